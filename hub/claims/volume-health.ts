import { canUndoDeletion, volumeHealthyCondition } from "../../api/claim-names.ts";
import { type Finding, findCondition, finding } from "../../api/conditions.ts";
import type { LvmLogicalVolume } from "../../api/kinds/lvm-logical-volume.ts";
import { isDeleting } from "../../api/object.ts";
import { storageConditions } from "../../api/storage-names.ts";
import type { PersistentVolume } from "../../kube/volume-kinds.ts";
import type { ClaimOutcome } from "./claim-outcomes.ts";
import { holdsDataOf } from "./reclaim-plan.ts";
import { boundKeyOf } from "./records.ts";

function damageOf({ metadata, status }: LvmLogicalVolume): Finding | undefined {
  const found = findCondition(status?.conditions, storageConditions.filesystemHealthy);
  if (found?.status !== "False") return undefined;
  return finding(volumeHealthyCondition, false, found.reason, `LVMLogicalVolume ${metadata.name}: ${found.message}`);
}

function troubleOf(pv: PersistentVolume, volume: LvmLogicalVolume): Finding | undefined {
  if (!isDeleting(volume)) return damageOf(volume);
  const fate = `LVMLogicalVolume ${volume.metadata.name} is being deleted, and its data is destroyed once PersistentVolume ${pv.metadata.name} is gone, whatever the reclaim policy`;
  const canKeep = canUndoDeletion(volume) && holdsDataOf(volume, pv);
  const advice = canKeep ? `. To keep it, run: nodeward orphans adopt ${boundKeyOf(pv)}` : "";
  return finding(volumeHealthyCondition, false, "VolumeBeingDeleted", fate + advice);
}

/** Adds what is wrong with a bound claim's volume to the outcome, since the claim is all that its owner may read. */
export function withHealth(
  outcome: ClaimOutcome,
  pv: PersistentVolume,
  volume: LvmLogicalVolume | undefined,
): ClaimOutcome {
  const trouble = volume && troubleOf(pv, volume);
  const { conditions = [], removeConditions = [], events = [] } = outcome;
  if (!trouble) return { ...outcome, removeConditions: [...removeConditions, volumeHealthyCondition] };
  const { reason, message } = trouble;
  return {
    ...outcome,
    conditions: [...conditions, trouble],
    events: [...events, { type: "Warning", reason, message }],
  };
}
