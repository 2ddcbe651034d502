/** Keeps the bytes of earlier volumes out of new thick ones. A thin pool zeroes its blocks by itself. */
import { storageAnnotations } from "../../../api/storage-names.ts";
import type { Desired } from "../../../proto/messages.ts";
import * as lvm from "../lvm/commands.ts";
import type { Extents, Group, Volume } from "../lvm/inventory.ts";
import { tagOf } from "../lvm/tags.ts";
import { type Claim, lvmStep, type Step, type Verdict } from "./decision.ts";
import { observedReport, type Subject } from "./volume-report.ts";

export function wantsZeros({ annotations }: Desired): boolean {
  return annotations[storageAnnotations.zero] === "true";
}

/** Goes by the tag alone. `shown` is the item's own volume, which is another than `volume` when it grows. */
export function planZeroing(subject: Subject, volume: Volume, shown: Volume = volume): Verdict | undefined {
  const tag = tagOf(volume, "zero");
  if (tag === undefined) return undefined;
  const { group, situation } = subject;
  const percent = /^\d{1,2}$/.test(tag) ? Number(tag) : 0;
  const running = situation.wipes.get(volume.uuid);
  const { percent: reached, error } = running?.method === "Zero" ? running : { percent, error: undefined };
  const record = (zero?: string): Step => lvmStep("ZeroingFailed", lvm.retag(group, volume, { zero }));
  const [phase, what] =
    shown === volume ? (["Pending", "the new volume"] as const) : (["Resizing", "the new space"] as const);
  const report = error
    ? observedReport(subject, shown, [phase, "ZeroingFailed", `zeroing ${what} failed and is tried again: ${error}`])
    : observedReport(subject, shown, [phase, "Zeroing", `zeroing ${what}: ${percent}% done`]);
  // An earlier release, which does not know the tag, has handed it out.
  if (tagOf(volume, "content") !== undefined) return { report, step: record() };
  const wipe = { method: "Zero", group, volume, fromPercent: percent, mapped: situation.view.canActivate } as const;
  return { report, wipe, step: recording(percent, reached, record) };
}

function recording(recorded: number, reached: number, record: (zero?: string) => Step): Step | undefined {
  if (reached === 100) return record();
  return reached > recorded ? record(String(reached)) : undefined;
}

/** By the UUID of the volume that grows. */
export function growthsIn({ volumes }: Group): Map<string, Volume> {
  return new Map(volumes.flatMap((volume) => [tagOf(volume, "growthOf") ?? []].flat().map((uuid) => [uuid, volume])));
}

function inNotation({ disks }: Group, { diskUuid, first, count }: Extents): string {
  return `${disks.find(({ uuid }) => uuid === diskUuid)?.path}:${first}-${first + count - 1n}`;
}

/**
 * A pod sees new extents, and may write to them, from the moment of the lvextend. So they are first given to a volume of
 * their own and zeroed there.
 */
export function startZeroedGrowth({ group }: Subject, volume: Volume, claim: Claim): Step {
  const name = `growth_${volume.uuid.replaceAll("-", "")}`;
  const growth = { name, sizeBytes: claim.amount, tags: { growthOf: volume.uuid, zero: "0" } };
  const command = lvm.createThick(group, growth, volume.contiguous);
  const last = volume.extents.at(-1);
  if (volume.contiguous && last) {
    const next = { ...last, first: last.first + last.count, count: claim.amount / group.extentBytes };
    command.operands.push(inNotation(group, next));
  }
  return { ...lvmStep("ResizeFailed", command), claims: [claim] };
}

export function planZeroedGrowth(subject: Subject, volume: Volume, growth: Volume, target: bigint): Verdict {
  const { group } = subject;
  const sizeBytes = volume.sizeBytes + growth.sizeBytes;
  const report = observedReport(subject, volume, [
    "Resizing",
    "Resizing",
    "waiting for LVM to hand over the new space",
  ]);
  if (sizeBytes > target) return { report, step: lvmStep("ResizeFailed", lvm.remove(group, growth)) };
  const extents = growth.extents.map((run) => inNotation(group, run));
  const step = lvmStep("ResizeFailed", lvm.remove(group, growth), lvm.extendOnto(group, volume, sizeBytes, extents));
  return planZeroing(subject, growth, volume) ?? { report, step, recurs: true };
}
