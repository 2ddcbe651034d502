import { provisioningAnnotations, waitingCondition } from "../../api/claim-names.ts";
import { findCondition, finding } from "../../api/conditions.ts";
import { hasCode } from "../../kube/api-error.ts";
import type { Outcome } from "../../kube/controller.ts";
import type { Claim } from "../../kube/volume-kinds.ts";
import type { Reach } from "./class-reach.ts";

export interface ClaimOutcome extends Outcome<Claim> {
  /** Run again when some node's room or orphans change. */
  followsNodes?: boolean;
  /** Such waits are usual, and are told only if they last. */
  isBrief?: boolean;
}

const handedBack = "Rescheduling";

export const notWaiting: ClaimOutcome = { removeConditions: [waitingCondition] };

/** The condition outlasts the Event, and keeps a restarted hub from repeating it. */
export function waiting(reason: string, message: string, more: ClaimOutcome = {}): ClaimOutcome {
  return {
    conditions: [finding(waitingCondition, true, reason, message)],
    events: [{ type: "Warning", reason, message }],
    ...more,
  };
}

/** The populator has a claim of its own provisioned, fills it, and binds that PersistentVolume to this claim. */
export function awaitingPopulator({ spec: { dataSourceRef: source } }: Claim): ClaimOutcome {
  const reason = "WaitingForPopulator";
  const message = `a volume populator is to fill it from ${source?.kind} ${source?.name}; one for ${source?.kind}.${source?.apiGroup} must be installed`;
  return waiting(reason, message, { events: [{ type: "Normal", reason, message }] });
}

/** The message has the progress, so only the start is an Event. */
export function zeroing({ status }: Claim, message: string): ClaimOutcome {
  const reason = "Zeroing";
  const hasBegun = findCondition(status?.conditions, waitingCondition)?.reason === reason;
  return waiting(reason, message, { events: hasBegun ? [] : [{ type: "Normal", reason, message }] });
}

/** A write that admission, a quota or a missing right turned down. It will not pass by being repeated at once. */
export function refused(error: unknown): ClaimOutcome | undefined {
  if (!hasCode(error, 400, 403, 422)) return undefined;
  return waiting("WriteRefused", `the API server refuses the hub: ${error.message}`, { requeueAfterMs: 10_000 });
}

export function handBack(why: string): ClaimOutcome {
  const annotations = { [provisioningAnnotations.selectedNode]: null };
  return waiting(handedBack, `${why}; the scheduler is asked for another node`, { annotations });
}

/** For a claim that is not ours to act on yet. Why it was handed back is still worth reading. */
export function awaitingOthers({ status }: Claim, { problem, refusal }: Reach): ClaimOutcome {
  const classProblem = problem ?? refusal;
  if (findCondition(status?.conditions, waitingCondition)?.reason === handedBack) return {};
  return classProblem ? waiting("NoRoom", classProblem, { followsNodes: true }) : notWaiting;
}
