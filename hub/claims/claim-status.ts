import { restoreAnnotations, restoreProgressOn, restoreSourceOn } from "../../api/backup-names.ts";
import { canUndoDeletion, provisioningAnnotations } from "../../api/claim-names.ts";
import { type Finding, findCondition } from "../../api/conditions.ts";
import type { LvmLogicalVolume } from "../../api/kinds/lvm-logical-volume.ts";
import { isDeleting } from "../../api/object.ts";
import { formatQuantity } from "../../api/quantity.ts";
import { restoreConditions } from "../../api/reasons/backups.ts";
import type { ReasonOf } from "../../api/reasons/reasons.ts";
import { claimConditions, volumeConditions } from "../../api/reasons/storage.ts";
import { restoreRequestOf } from "../../api/restore-request.ts";
import { hasCode } from "../../kube/api-error.ts";
import type { Outcome } from "../../kube/controller.ts";
import { type Claim, type PersistentVolume, requestedBytes } from "../../kube/volume-kinds.ts";
import { boundKeyOf, holdsDataOf } from "../inventory/inventory.ts";
import type { Reach } from "./class-reach.ts";

/** What a claim is told. It is all that its owner may read, so it also repeats what is wrong with its volume. */
export interface ClaimOutcome extends Outcome<Claim> {
  /** Run again when some node's room or orphans change. */
  followsNodes?: boolean;
  /** Such waits are usual, and are told only if they last. */
  isBrief?: boolean;
}

type WaitingReason = ReasonOf<typeof claimConditions.waiting>;

const routine: WaitingReason[] = ["Creating", "Created", "Tagging", "Resizing", "Deleting"];

/** No cause for a warning. Their messages change as the work goes on, so only the start is an Event. */
const progress: string[] = ["Zeroing", "Copying", "Restoring", "StoppingPods", "Switching"];

export const notWaiting: ClaimOutcome = { removeConditions: [claimConditions.waiting.type] };

/** The condition outlasts the Event, and keeps a restarted hub from repeating it. */
export function waiting(reason: WaitingReason, message: string, more: ClaimOutcome = {}): ClaimOutcome {
  const type = progress.includes(reason) || reason === "WaitingForPopulator" ? "Normal" : "Warning";
  return {
    conditions: [claimConditions.waiting.make(true, reason, message)],
    events: [{ type, reason, message }],
    ...more,
  };
}

function waitingReasonOf({ status }: Claim): WaitingReason | undefined {
  return claimConditions.waiting.find(status?.conditions)?.reason;
}

/** In steps, since each is a write to the claim. */
function percentRestored(volume: LvmLogicalVolume): number {
  const { doneBytes = 0, totalBytes = 0 } = restoreProgressOn(volume) ?? {};
  return totalBytes > 0 ? Math.floor((doneBytes / totalBytes) * 20) * 5 : 0;
}

function isHeldUp({ status }: LvmLogicalVolume): boolean {
  const { ready, delivered } = volumeConditions;
  const isMade = ready.isTrue(status?.conditions) || ready.find(status?.conditions)?.reason === "Filling";
  return !isMade || delivered.find(status?.conditions) !== undefined;
}

/** How the filling of a volume from a backup goes, or went wrong. Undefined while the volume itself is held up. */
export function restoreStateOf(
  volume: LvmLogicalVolume,
): { reason: "Restoring" | "RestoreFailed"; message: string } | undefined {
  const source = restoreSourceOn(volume);
  if (!source) return undefined;
  const { status, reason, message } = restoreConditions.restored.find(volume.status?.conditions) ?? {};
  const backup = `VolumeBackup ${source.name}`;
  if (status === "False")
    return { reason: "RestoreFailed", message: `the restore of ${backup} failed as ${reason}: ${message}` };
  if (isHeldUp(volume)) return undefined;
  const holdup = status === "Unknown" && reason !== "Running" ? `; ${message}` : "";
  return { reason: "Restoring", message: `${backup} is being restored, ${percentRestored(volume)}% done${holdup}` };
}

export function volumeStateOf({ metadata, status }: LvmLogicalVolume): { reason: WaitingReason; message: string } {
  const { reason = "Creating", message = "it is being made" } =
    volumeConditions.delivered.find(status?.conditions) ?? volumeConditions.ready.find(status?.conditions) ?? {};
  return { reason, message: `LVMLogicalVolume ${metadata.name}: ${message}` };
}

function adviceAfterFailure({ metadata, status }: LvmLogicalVolume): string {
  const isDamaged = restoreConditions.restored.find(status?.conditions)?.reason === "Damaged";
  return isDamaged && !metadata.annotations?.[restoreAnnotations.salvage]
    ? `. For what can still be read, annotate this claim ${restoreAnnotations.salvage}=true`
    : ". To try again, delete this claim and create it again";
}

/** For a claim whose volume is being made. */
export function progressOf(claim: Claim, volume: LvmLogicalVolume): ClaimOutcome {
  const { reason, message } = restoreStateOf(volume) ?? volumeStateOf(volume);
  if (routine.includes(reason)) return notWaiting;
  if (reason === "RestoreFailed") return waiting(reason, message + adviceAfterFailure(volume));
  const isProgress = progress.includes(reason) && waitingReasonOf(claim) === reason;
  return waiting(reason, message, isProgress ? { events: [] } : { isBrief: reason === "AgentDisconnected" });
}

/** Adds how a restore in place goes. A hub that has just started does not know yet, and leaves what was said. */
export function withRestore(outcome: ClaimOutcome, claim: Claim, found: Finding | undefined): ClaimOutcome {
  const { conditions = [], removeConditions = [], events = [] } = outcome;
  if (!restoreRequestOf(claim))
    return { ...outcome, removeConditions: [...removeConditions, claimConditions.restoring.type] };
  if (!found) return outcome;
  const { reason, message } = found;
  const isNews = claimConditions.restoring.find(claim.status?.conditions)?.reason !== reason;
  const note = { type: progress.includes(reason) ? "Normal" : "Warning", reason, message } as const;
  return { ...outcome, conditions: [...conditions, found], events: isNews ? [...events, note] : events };
}

/** A write that admission, a quota or a missing right turned down. It will not pass by being repeated at once. */
export function refused(error: unknown): ClaimOutcome | undefined {
  if (!hasCode(error, 400, 403, 422)) return undefined;
  return waiting("WriteRefused", `the API server refuses the hub: ${error.message}`, { requeueAfterMs: 10_000 });
}

export function reschedule(why: string): ClaimOutcome {
  const annotations = { [provisioningAnnotations.selectedNode]: null };
  return waiting("Rescheduling", `${why}; the scheduler is asked for another node`, { annotations });
}

/** For a claim that is not ours to act on yet. Why it went back to the scheduler is still worth reading. */
export function awaitingOthers(claim: Claim, { problem, refusal }: Reach, ofPods?: ClaimOutcome): ClaimOutcome {
  const classProblem = problem ?? refusal;
  if (waitingReasonOf(claim) === "Rescheduling" && !ofPods) return {};
  if (!classProblem) return ofPods ?? notWaiting;
  return waiting("NoRoom", `no room for ${formatQuantity(requestedBytes(claim))}: ${classProblem}`, {
    followsNodes: true,
  });
}

/** Whether all that it would change is the text of a wait for room, whose figures follow every other volume. */
export function isNewFigure({ status }: Claim, { conditions = [] }: ClaimOutcome): boolean {
  const stated = (found: Finding): Finding | undefined => findCondition(status?.conditions, found.type);
  const changed = conditions.filter((found) => stated(found)?.message !== found.message);
  const isOfRoom = ({ reason }: Finding): boolean => reason === "NoRoom" || reason === "VolumeResizeFailed";
  return changed.length > 0 && changed.every((found) => isOfRoom(found) && stated(found)?.reason === found.reason);
}

function salvageOf({ metadata, status }: LvmLogicalVolume): Finding | undefined {
  const restored = restoreConditions.restored.find(status?.conditions);
  if (restored?.reason !== "Salvaged" || !metadata.annotations?.[restoreAnnotations.salvage]) return undefined;
  const dismiss = `Once that is dealt with, remove the annotation ${restoreAnnotations.salvage} from LVMLogicalVolume ${metadata.name}`;
  return claimConditions.volumeHealthy.make(false, "Salvaged", `${restored.message}. ${dismiss}`);
}

function troubleOf(pv: PersistentVolume, volume: LvmLogicalVolume): Finding | undefined {
  const object = `LVMLogicalVolume ${volume.metadata.name}`;
  if (isDeleting(volume)) {
    const fate = `${object} is being deleted, and its data is destroyed once PersistentVolume ${pv.metadata.name} is gone, whatever the reclaim policy`;
    const canKeep = canUndoDeletion(volume) && holdsDataOf(volume, pv);
    const advice = canKeep ? `. To keep it, run: nodeward orphans adopt ${boundKeyOf(pv)}` : "";
    return claimConditions.volumeHealthy.make(false, "VolumeBeingDeleted", fate + advice);
  }
  const { ready, filesystemHealthy, redundant } = volumeConditions;
  for (const type of [ready, filesystemHealthy, redundant]) {
    const { status, reason, message } = findCondition(volume.status?.conditions, type.type) ?? {};
    if (status !== "False" || !claimConditions.volumeHealthy.declares(reason)) continue;
    // Its progress would be a write and an Event at each step.
    const text = reason === "Rebuilding" ? "its mirror is being rebuilt" : message;
    return claimConditions.volumeHealthy.make(false, reason, `${object}: ${text}`);
  }
  return salvageOf(volume);
}

/** Adds what is wrong with a bound claim's volume. */
export function withHealth(
  outcome: ClaimOutcome,
  pv: PersistentVolume,
  volume: LvmLogicalVolume | undefined,
  keyTrouble?: Finding,
): ClaimOutcome {
  const trouble = keyTrouble ?? (volume && troubleOf(pv, volume));
  const { conditions = [], removeConditions = [], events = [] } = outcome;
  if (!trouble) return { ...outcome, removeConditions: [...removeConditions, claimConditions.volumeHealthy.type] };
  const { reason, message } = trouble;
  return {
    ...outcome,
    conditions: [...conditions, trouble],
    events: [...events, { type: "Warning", reason, message }],
  };
}
