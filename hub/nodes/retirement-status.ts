import type { NodeAgent, Retirement } from "../../api/kinds/node-agent.ts";
import { nodeConditions } from "../../api/reasons/nodes.ts";
import type { ReasonOf } from "../../api/reasons/reasons.ts";
import { retirementAnnotations } from "../../api/retirement.ts";
import type { Outcome } from "../../kube/controller.ts";
import type { LeftoverStatus } from "./node-objects.ts";

export type NodeOutcome = Outcome<NodeAgent>;

const { retired } = nodeConditions;

/** A reason of the condition Retired, and its message. */
export type RetiredReason = [reason: ReasonOf<typeof retired>, message: string];

/** Sets the condition, with an event if its reason is new. */
export function retiredAs(agent: NodeAgent, [reason, message]: RetiredReason, isRetired = false): NodeOutcome {
  const isNews = retired.find(agent.status?.conditions)?.reason !== reason;
  return {
    conditions: [retired.make(isRetired, reason, message)],
    events: isNews ? [{ type: reason === "Forced" ? "Warning" : "Normal", reason, message }] : [],
  };
}

/** The time stays for as long as the step does. */
export function atStep({ status }: NodeAgent, step: Retirement["step"], now: string): Retirement {
  const before = status?.retirement;
  return { ...before, step, since: before?.step === step ? before.since : now };
}

/** This one write revokes the agent, and records the leftovers before any of their objects goes. */
export function ending(
  agent: NodeAgent,
  how: NonNullable<Retirement["ending"]>,
  left: LeftoverStatus,
  now: string,
): NodeOutcome {
  const isAcknowledged = how === "Acknowledged" || agent.status?.observedState === "Deleted";
  return {
    ...retiredAs(agent, ["Revoking", "revoking the agent, and letting go of what the node held"]),
    status: {
      ...left,
      observedState: isAcknowledged ? "Deleted" : "Deleting",
      retirement: { step: "Revoking", since: now, ending: how },
      evictions: undefined,
      evictionCounts: undefined,
    },
  };
}

export function endedMessage({ status = {} }: NodeAgent, isReplaced: boolean): string {
  const { retirement, observedState, leftoverCount = 0 } = status;
  const forced = `the node was forced out, and its agent has ${observedState === "Deleted" ? "also" : "not"} acknowledged that`;
  return [
    retirement?.ending === "Forced" ? forced : "the agent has acknowledged the retirement, and is revoked",
    leftoverCount > 0 && `status.leftovers lists what was left behind (${leftoverCount})`,
    `to enrol ${isReplaced ? "the other machine that now has this name" : "the node anew"}, set desiredState: Create`,
  ]
    .filter(Boolean)
    .join("; ");
}

export function cancelled({ status }: NodeAgent): NodeOutcome {
  const hadEnded = status?.retirement?.ending !== undefined;
  const [reason, message] = hadEnded
    ? ["EnrolledAnew", "the node's agent is served again"]
    : ["RetirementCancelled", "the node stays; what was already deleted does not come back"];
  return {
    annotations: { [retirementAnnotations.byCommand]: null },
    status: {
      observedState: hadEnded || !status?.agentID ? undefined : "Created",
      retirement: undefined,
      leftovers: undefined,
      leftoverCount: undefined,
    },
    removeConditions: [retired.type],
    events: [{ type: "Normal", reason, message }],
  };
}
