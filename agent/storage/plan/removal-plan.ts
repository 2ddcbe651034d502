import type { Report } from "../../stream/reporter.ts";
import { remove, retag } from "../lvm/commands.ts";
import type { Volume } from "../lvm/inventory.ts";
import { tagOf } from "../lvm/tags.ts";
import { isWipeMethod, type WipeMethod } from "../wipe/wipe-job.ts";
import { lvmStep, type Step, type Verdict } from "./decision.ts";
import { liesOnFiles } from "./disk-plan.ts";
import { groupTrouble } from "./group-report.ts";
import type { VolumeMatch } from "./volume-match.ts";
import { missingDisksOf, observedReport, reportOf, type Subject } from "./volume-report.ts";

function waiting(reason: string, message: string): Verdict {
  return { report: reportOf("", reason, message), recheck: reason === "InUse" };
}

/** A node whose LVM scans logical volumes activates a tenant's group on the volume itself, with no loop device between. */
function inUse({ situation }: Subject, volume: Volume): Verdict {
  const names = tagOf(volume, "content") === "block" ? situation.view.stacked.get(volume.uuid)?.names : undefined;
  return {
    ...waiting("InUse", `volume ${volume.name} is open on the node; it is removed once it is unmounted and closed`),
    step: names && { failure: "InUse", actions: [{ type: "unmap", names }] },
  };
}

/** The percent that the tag records for this method. */
function recordedPercent(volume: Volume, method: WipeMethod): number | undefined {
  const [tagged, percent] = tagOf(volume, "wipe")?.split(":") ?? [];
  return tagged === method && /^\d{1,3}$/.test(percent ?? "") ? Number(percent) : undefined;
}

/** The tag goes on before the first byte is overwritten, and then follows what is safely on the disk. */
function planWipe(subject: Subject, volume: Volume, method: WipeMethod): Verdict {
  const { group, situation } = subject;
  const { view } = situation;
  const running = situation.wipes.get(volume.uuid);
  if (volume.open && !running) return inUse(subject, volume);
  const record = (percent: number): Step =>
    lvmStep("WipeFailed", retag(group, volume, { wipe: `${method}:${percent}` }));
  const cleaning = (reason: string, message: string): Report =>
    observedReport(subject, volume, ["Cleaning", reason, message]);
  const percent = recordedPercent(volume, method);
  if (percent === undefined) return { report: cleaning("Cleaning", `${method}: 0% done`), step: record(0) };
  const { percent: reached, error } = running?.method === method ? running : { percent, error: undefined };
  return {
    report: error
      ? cleaning(
          "WipeFailed",
          `${method} failed and is tried again: ${error}; spec.volumeCleanup can be changed or removed`,
        )
      : cleaning("Cleaning", `${method}: ${percent}% done`),
    wipe: {
      method,
      group,
      volume,
      fromPercent: percent,
      mapped: view.canActivate,
      keepsSpace: liesOnFiles(group, view),
    },
    step: reached > percent ? record(reached) : undefined,
  };
}

/** Undefined once the volume may be removed. */
function planCleanup(subject: Subject, volume: Volume): Verdict | undefined {
  const { group, spec } = subject;
  if (spec.cleanup === "") return undefined;
  if (!isWipeMethod(spec.cleanup)) return waiting("ValidationFailed", `spec.volumeCleanup ${spec.cleanup} is unknown`);
  if (recordedPercent(volume, spec.cleanup) === 100) return undefined;
  const obstacle = missingDisksOf(group, volume) ?? groupTrouble(group)?.message;
  if (obstacle) return waiting("WipeBlocked", `${obstacle}; to delete without a wipe, remove spec.volumeCleanup`);
  return planWipe(subject, volume, spec.cleanup);
}

/** For an item that is to be deleted. Deleted is said only from a read in which it has no volume. */
export function planRemoval(subject: Subject, match: VolumeMatch): Verdict {
  if (match.is !== "ours") return { report: { state: "Deleted" } };
  const { volume } = match;
  const { group } = subject;
  if (group.ambiguous) return waiting("GroupNotReady", `several volume groups on the node are named ${group.name}`);
  if (volume.hasThickSnapshots) return waiting("HasSnapshots", "LVM would remove snapshots that are not ours with it");
  const cleanup = planCleanup(subject, volume);
  if (cleanup) return cleanup;
  if (volume.open) return inUse(subject, volume);
  return {
    report: reportOf("", "Deleting", "waiting for LVM to remove the volume"),
    step: lvmStep("RemovalFailed", remove(group, volume)),
  };
}
