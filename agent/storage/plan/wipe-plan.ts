/** Overwriting thick and deleted volumes, so that no tenant reads another's bytes. A thin pool zeroes new blocks by itself. */

import { storageAnnotations } from "../../../api/storage-names.ts";
import type { JobProgress } from "../jobs/jobs.ts";
import type { WipeJob, WipeMethod } from "../jobs/wipe.ts";
import * as lvm from "../lvm/commands.ts";
import { isMirror } from "../lvm/mirrors.ts";
import type { Group, Volume } from "../lvm/state.ts";
import { tagOf } from "../lvm/tags.ts";
import { type Operation, operationOf, type Reservation, type VolumeDecision, type VolumeReason } from "./decision.ts";
import { liesOnFiles } from "./disk-plan.ts";
import { inOrderOfLegs, type Step } from "./mirror-space.ts";
import type { VolumeContext } from "./volume-match.ts";
import { observedReport } from "./volume-report.ts";

function jobId(volume: Volume, method: WipeMethod): string {
  return `${method} ${volume.name} ${volume.uuid}`;
}

export function progressOf({ input }: VolumeContext, volume: Volume, method: WipeMethod): JobProgress | undefined {
  return input.jobs.get(jobId(volume, method));
}

function jobFor({ group, input }: VolumeContext, volume: Volume, method: WipeMethod, fromPercent: number): WipeJob {
  const [mapped, keepsSpace] = [input.scan.canActivate, liesOnFiles(group, input.scan)];
  // Through its own device a wipe can reach nothing else, so one that hangs there need not be waited for.
  return { id: jobId(volume, method), method, group, volume, fromPercent, mapped, keepsSpace, awaitsStop: !mapped };
}

/** The percent that the tag records for this method. */
export function wipedPercent(volume: Volume, method: WipeMethod): number | undefined {
  const [tagged, percent = ""] = tagOf(volume, "wipe")?.split(":") ?? [];
  return tagged === method && /^\d{1,3}$/.test(percent) ? Number(percent) : undefined;
}

/** The tag goes on before the first byte is overwritten, and then follows what is safely on the disk. */
export function planWipe(context: VolumeContext, volume: Volume, method: WipeMethod): VolumeDecision {
  const record = (percent: number): Operation<VolumeReason> =>
    operationOf("WipeFailed", lvm.retag(context.group, volume, { wipe: `${method}:${percent}` }));
  const percent = wipedPercent(volume, method);
  const report = observedReport(context, volume, ["Cleaning", "Cleaning", `${method}: ${percent ?? 0}% done`]);
  if (percent === undefined) return { report, operation: record(0) };
  const { percent: reached = percent, error } = progressOf(context, volume, method) ?? {};
  const failure = `${method} failed and is tried again: ${error}; spec.volumeCleanup can be changed or removed`;
  return {
    report: error ? observedReport(context, volume, ["Cleaning", "WipeFailed", failure]) : report,
    job: jobFor(context, volume, method, percent),
    operation: reached > percent ? record(reached) : undefined,
  };
}

/** Goes by the tag alone. `shown` is the item's own volume, which is another than `volume` when it grows. */
export function planZeroing(
  context: VolumeContext,
  volume: Volume,
  shown: Volume = volume,
): VolumeDecision | undefined {
  const tag = tagOf(volume, "zero");
  if (tag === undefined) return undefined;
  const percent = /^\d{1,2}$/.test(tag) ? Number(tag) : 0;
  const { percent: reached, error } = progressOf(context, volume, "Zero") ?? { percent };
  const record = (done: number): Operation<VolumeReason> =>
    operationOf("ZeroingFailed", lvm.retag(context.group, volume, { zero: done < 100 ? String(done) : undefined }));
  const [phase, what] = shown === volume ? (["Pending", "volume"] as const) : (["Resizing", "space"] as const);
  const report = error
    ? observedReport(context, shown, [
        phase,
        "ZeroingFailed",
        `zeroing the new ${what} failed and is tried again: ${error}`,
      ])
    : observedReport(context, shown, [phase, "Zeroing", `zeroing the new ${what}: ${percent}% done`]);
  // It was handed out while the node ran a release that does not know the tag.
  if (tagOf(volume, "content") !== undefined) return { report, operation: record(100) };
  const job = jobFor(context, volume, "Zero", percent);
  return { report, job, operation: reached > percent ? record(reached) : undefined };
}

/** A filesystem never shows a block that it has not written, so this is for raw volumes, unless their class opts out. */
export function growsOntoZeros({ item }: VolumeContext, volume: Volume): boolean {
  const setting = item.annotations[storageAnnotations.zero];
  const isOnExtents = volume.linear || isMirror(volume);
  return isOnExtents && (setting === "true" || (setting !== "false" && tagOf(volume, "content") === "block"));
}

/** By the UUID of the volume that grows. */
export function growthsIn({ volumes }: Group): Map<string, Volume> {
  return new Map(volumes.flatMap((volume) => [tagOf(volume, "growthOf") ?? []].flat().map((uuid) => [uuid, volume])));
}

/**
 * A pod sees new extents, and may write to them, from the moment of the lvextend. So they are first given to a volume of
 * their own and zeroed there. For a mirror, that is a plain volume that holds the `step` of both legs.
 */
export function startZeroedGrowth(
  { group }: VolumeContext,
  volume: Volume,
  space: Reservation,
  step: Step | undefined,
): Operation<VolumeReason> {
  const name = `growth_${volume.uuid.replaceAll("-", "").slice(0, 8)}`;
  const growth = { name, sizeBytes: space.amount, tags: { growthOf: volume.uuid, zero: "0" } };
  const command = lvm.createThick(group, growth, volume.contiguous);
  command.operands.push(...(step?.runs ?? []));
  const last = volume.extents.at(-1);
  if (volume.contiguous && last) {
    const next = { ...last, first: last.first + last.count, count: space.amount / group.extentBytes };
    command.operands.push(lvm.inNotation(group, next));
  }
  return { ...operationOf("ResizeFailed", command), reservations: [space] };
}

export function planZeroedGrowth(
  context: VolumeContext,
  volume: Volume,
  growth: Volume,
  target: bigint,
): VolumeDecision {
  const { group } = context;
  const sizeBytes = volume.sizeBytes + growth.sizeBytes / (isMirror(volume) ? 2n : 1n);
  const report = observedReport(context, volume, [
    "Resizing",
    "Resizing",
    "waiting for LVM to hand over the new space",
  ]);
  if (sizeBytes > target) return { report, operation: operationOf("ResizeFailed", lvm.remove(group, growth)) };
  const extents = inOrderOfLegs(group, volume, growth.extents).map((run) => lvm.inNotation(group, run));
  const commands = [lvm.removeKeepingZeros(group, growth), lvm.extendOnto(group, volume, sizeBytes, extents)];
  return (
    planZeroing(context, growth, volume) ?? {
      report,
      operation: operationOf("ResizeFailed", ...commands),
      mayRecur: true,
    }
  );
}
