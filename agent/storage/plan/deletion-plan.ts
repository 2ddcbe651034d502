/** The next step for a volume or snapshot that is to be deleted. Begin with `planDeletion`. */

import { isCleanupMethod } from "../jobs/wipe.ts";
import * as lvm from "../lvm/commands.ts";
import type { Volume } from "../lvm/state.ts";
import { tagOf } from "../lvm/tags.ts";
import { hasExisted, operationOf, type VolumeDecision, type VolumeReason } from "./decision.ts";
import { groupTrouble } from "./group-report.ts";
import { readersOf, recallOf } from "./temporary-plan.ts";
import type { VolumeContext, VolumeMatch } from "./volume-match.ts";
import { missingDisksOf, reportOf } from "./volume-report.ts";
import { planWipe, progressOf, wipedPercent } from "./wipe-plan.ts";

/** Whether its lvcreate was cut off, and it has been neither reported nor handed out. */
export function isUnused({ item, input }: VolumeContext, volume: Volume): boolean {
  return tagOf(volume, "unfinished") !== undefined && !hasExisted(item, input) && !tagOf(volume, "content");
}

function waiting(reason: VolumeReason, message: string): VolumeDecision {
  return { report: reportOf("", reason, message), polls: reason === "InUse" };
}

/**
 * A node whose LVM scans logical volumes activates a tenant's group on the volume itself, with no loop device between.
 * And the kubelet does not unstage a volume whose staging was cut off, so nothing else would close its LUKS mapping.
 */
function inUse({ input }: VolumeContext, volume: Volume): VolumeDecision {
  const isRaw = tagOf(volume, "content")?.endsWith("block");
  const tenants = isRaw ? input.scan.tenantVolumes.get(volume.uuid)?.names : undefined;
  const names = tenants ?? (volume.idleMapping === undefined ? undefined : [volume.idleMapping]);
  return {
    ...waiting("InUse", `volume ${volume.name} is open on the node; it is removed once it is unmounted and closed`),
    operation: names && operationOf("InUse", { type: "unmap", names }),
  };
}

/** Undefined once the volume may be removed. */
function planCleanup(context: VolumeContext, volume: Volume): VolumeDecision | undefined {
  const { group, spec } = context;
  // One that was never finished holds nothing of its own, and may not even activate.
  if (spec.cleanup === "" || isUnused(context, volume)) return undefined;
  if (!isCleanupMethod(spec.cleanup))
    return waiting("ValidationFailed", `spec.volumeCleanup ${spec.cleanup} is unknown`);
  if (wipedPercent(volume, spec.cleanup) === 100) return undefined;
  const obstacle = missingDisksOf(group, volume) ?? groupTrouble(group)?.message;
  if (obstacle) return waiting("WipeBlocked", `${obstacle}; to delete without a wipe, remove spec.volumeCleanup`);
  const isOpenedByOthers = volume.open && !progressOf(context, volume, spec.cleanup);
  return isOpenedByOthers ? inUse(context, volume) : planWipe(context, volume, spec.cleanup);
}

/** For an item that is to be deleted. Deleted is said only from a read in which it has no volume. */
export function planDeletion(context: VolumeContext, match: VolumeMatch): VolumeDecision {
  if (match.is !== "ours") return { report: { state: "Deleted" } };
  const { volume } = match;
  const { group } = context;
  if (group.ambiguous) return waiting("GroupNotReady", `several volume groups on the node are named ${group.name}`);
  if (context.input.lent.has(volume.uuid)) {
    const recalls = [recallOf(volume, "Recalled", `volume ${volume.name} is being deleted`)];
    return { ...waiting("Deleting", "waiting for a restore or a move to let go of the volume"), recalls };
  }
  const readers = readersOf(context, volume, "be deleted");
  if (readers) return { ...waiting("Deleting", readers.why), recalls: readers.recalls };
  if (volume.hasThickSnapshots) return waiting("HasSnapshots", "LVM would remove snapshots that are not ours with it");
  const cleanup = planCleanup(context, volume);
  if (cleanup) return cleanup;
  if (volume.open) return inUse(context, volume);
  return {
    report: reportOf("", "Deleting", "waiting for LVM to remove the volume"),
    operation: operationOf("RemovalFailed", lvm.remove(group, volume)),
  };
}

/** With its group out of sight, nobody can say that a volume is gone. */
export function planDeletionWithoutGroup(group: string, mayExist: boolean): VolumeDecision {
  const message = `the volume group of LVMVolumeGroup ${group} is not ready; bring it back, delete that object, or run: nodeward disk replace ${group}`;
  return { report: mayExist ? reportOf("", "GroupNotReady", message) : { state: "Deleted" } };
}
