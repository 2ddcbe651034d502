import { canUndoDeletion, provisioningAnnotations } from "../../api/claim-names.ts";
import type { Finding } from "../../api/conditions.ts";
import type { LvmLogicalVolume } from "../../api/kinds/lvm-logical-volume.ts";
import { isDeleting } from "../../api/object.ts";
import type { ReasonOf } from "../../api/reasons/reasons.ts";
import { claimConditions, volumeConditions } from "../../api/reasons/storage.ts";
import { hasCode } from "../../kube/api-error.ts";
import type { Outcome } from "../../kube/controller.ts";
import type { Claim, PersistentVolume } from "../../kube/volume-kinds.ts";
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

export const notWaiting: ClaimOutcome = { removeConditions: [claimConditions.waiting.type] };

/** The condition outlasts the Event, and keeps a restarted hub from repeating it. */
export function waiting(reason: WaitingReason, message: string, more: ClaimOutcome = {}): ClaimOutcome {
  const type = reason === "Zeroing" || reason === "WaitingForPopulator" ? "Normal" : "Warning";
  return {
    conditions: [claimConditions.waiting.make(true, reason, message)],
    events: [{ type, reason, message }],
    ...more,
  };
}

function waitingReasonOf({ status }: Claim): WaitingReason | undefined {
  return claimConditions.waiting.find(status?.conditions)?.reason;
}

/** For a claim whose volume is being made. */
export function progressOf(claim: Claim, { metadata, status }: LvmLogicalVolume): ClaimOutcome {
  const { reason = "Creating", message } =
    volumeConditions.delivered.find(status?.conditions) ?? volumeConditions.ready.find(status?.conditions) ?? {};
  if (routine.includes(reason)) return notWaiting;
  // The message has the progress, so only the start is an Event.
  const isProgress = reason === "Zeroing" && waitingReasonOf(claim) === reason;
  const more = isProgress ? { events: [] } : { isBrief: reason === "AgentDisconnected" };
  return waiting(reason, `LVMLogicalVolume ${metadata.name}: ${message}`, more);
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
export function awaitingOthers(claim: Claim, { problem, refusal }: Reach): ClaimOutcome {
  const classProblem = problem ?? refusal;
  if (waitingReasonOf(claim) === "Rescheduling") return {};
  return classProblem ? waiting("NoRoom", classProblem, { followsNodes: true }) : notWaiting;
}

function troubleOf(pv: PersistentVolume, volume: LvmLogicalVolume): Finding | undefined {
  const object = `LVMLogicalVolume ${volume.metadata.name}`;
  if (isDeleting(volume)) {
    const fate = `${object} is being deleted, and its data is destroyed once PersistentVolume ${pv.metadata.name} is gone, whatever the reclaim policy`;
    const canKeep = canUndoDeletion(volume) && holdsDataOf(volume, pv);
    const advice = canKeep ? `. To keep it, run: nodeward orphans adopt ${boundKeyOf(pv)}` : "";
    return claimConditions.volumeHealthy.make(false, "VolumeBeingDeleted", fate + advice);
  }
  const damage = volumeConditions.filesystemHealthy.find(volume.status?.conditions);
  if (damage?.status !== "False") return undefined;
  return claimConditions.volumeHealthy.make(false, damage.reason, `${object}: ${damage.message}`);
}

/** Adds what is wrong with a bound claim's volume. */
export function withHealth(
  outcome: ClaimOutcome,
  pv: PersistentVolume,
  volume: LvmLogicalVolume | undefined,
): ClaimOutcome {
  const trouble = volume && troubleOf(pv, volume);
  const { conditions = [], removeConditions = [], events = [] } = outcome;
  if (!trouble) return { ...outcome, removeConditions: [...removeConditions, claimConditions.volumeHealthy.type] };
  const { reason, message } = trouble;
  return {
    ...outcome,
    conditions: [...conditions, trouble],
    events: [...events, { type: "Warning", reason, message }],
  };
}
