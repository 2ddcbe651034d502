import type { Condition } from "../../api/conditions.ts";
import type { ManifestWork } from "../../api/kinds/manifest-work.ts";
import { rebootAnnotations } from "../../api/maintenance-reboots.ts";
import { timestamp } from "../../api/object.ts";
import { requestPolicyConditions } from "../../api/reasons/policies.ts";
import type { ConditionType } from "../../api/reasons/reasons.ts";
import { workConditions } from "../../api/reasons/works.ts";
import { isNotReady } from "../../kube/nodes.ts";
import type { WorkState } from "./node-state.ts";
import { type NodePlan, type NodeView, untilDeadline } from "./node-state.ts";
import { describeRequest, givingBack, holdingNode } from "./request-plan.ts";

// From the moment a node is given the work until it has finished.

/** What the agent said of an earlier spec does not count. */
export function present<Reason extends string>(
  work: ManifestWork,
  type: ConditionType<Reason>,
): (Condition & { reason: Reason }) | undefined {
  const condition = type.find(work.status?.conditions);
  return condition?.observedGeneration === work.metadata.generation ? condition : undefined;
}

const holds = (work: ManifestWork, type: ConditionType): boolean => present(work, type)?.status === "True";

export function failureOf(work: ManifestWork): string | undefined {
  const [health, applied] = [present(work, workConditions.healthy), present(work, workConditions.applied)];
  if (health?.reason !== "Failed") return undefined;
  return applied?.status === "False" ? applied.message : health.message;
}

/** Why the work is not seen to be healthy now. The last word of an agent that has gone is not that. */
function awaitedOf({ isConnected }: NodeView, work: ManifestWork, state: WorkState): string | undefined {
  if (!isConnected) return "waiting for the node's agent, which is offline";
  if (state.completeAt !== undefined || holds(work, workConditions.healthy)) return undefined;
  const causes = [present(work, workConditions.applied), workConditions.delivered.find(work.status?.conditions)];
  const cause = causes.find((each) => each?.status === "False") ?? present(work, workConditions.healthy);
  return cause?.message || "waiting for the agent's answer to this revision";
}

function nodeAwaited({ node }: NodeView, bootIDBefore: string | undefined): string | undefined {
  const bootID = node?.status?.nodeInfo?.bootID;
  if (bootIDBefore !== undefined && (!bootID || bootID === bootIDBefore)) return "waiting for the node to reboot";
  return !node || isNotReady(node) ? "waiting for the node to be Ready" : undefined;
}

/** Under IfNeeded, the hub's reboots look for the file once the work is done. Undefined once they have found none. */
function rebootIfNeeded(view: NodeView, { startedAt: since }: WorkState, file: string): NodePlan | undefined {
  const { request } = view;
  const question = `${since}:${file}`;
  const waiting = (message = `the work is done, and the node is rebooted if it has ${file}`): NodePlan =>
    holdingNode(view, untilDeadline(view, { phase: "Progressing", since, message }));
  if (!request) return waiting();
  const { annotations = {} } = request.metadata;
  if (annotations[rebootAnnotations.notNeeded] === question) return undefined;
  if (annotations[rebootAnnotations.ifExists] === question) {
    return waiting(requestPolicyConditions.rebooted.find(request.status?.conditions)?.message);
  }
  const plan = waiting();
  return { ...plan, action: plan.action ?? { type: "AskForReboot", question } };
}

/** The file to look for, while a node under IfNeeded has not rebooted. */
function undecidedReboot({ node }: NodeView, { maintenance }: WorkState): string | undefined {
  const bootID = node?.status?.nodeInfo?.bootID;
  return bootID && bootID !== maintenance?.bootID ? undefined : maintenance?.rebootFile;
}

function passing({ now }: NodeView, since: number, suspendJobs: boolean): NodePlan {
  const action = { type: "RecordProgress", change: { passedAt: now }, suspendJobs } as const;
  return { phase: "Progressing", since, message: "the work is done", action };
}

/** A Job that the reboot cut short would try again, and reboot a node that is back in service. */
function isCutShort(view: NodeView, work: ManifestWork, state: WorkState): boolean {
  const mayBe = state.maintenance?.rebootEndsJobs === true && undecidedReboot(view, state) === undefined;
  return mayBe && view.isConnected && holds(work, workConditions.applied);
}

function planMaintained(view: NodeView, work: ManifestWork, state: WorkState): NodePlan {
  const [since, failure] = [state.startedAt, failureOf(work)];
  if (failure) return holdingNode(view, { phase: "Failed", since, message: failure });
  const file = undecidedReboot(view, state);
  const ofWork = awaitedOf(view, work, state);
  const ofNode = nodeAwaited(view, file ? undefined : state.maintenance?.bootID);
  if (!ofNode && !ofWork) return (file && rebootIfNeeded(view, state, file)) || passing(view, since, false);
  if (!ofNode && isCutShort(view, work, state)) return passing(view, since, true);
  const message = [ofWork, ofNode].filter(Boolean).join("; ");
  return holdingNode(view, untilDeadline(view, { phase: "Progressing", since, message }));
}

/** Pinned pods cannot start on a cordoned node. So the request ends first, and the rollout's own slot waits for them. */
function planRelease(view: NodeView, work: ManifestWork, state: WorkState, since: number): NodePlan {
  const { request, now } = view;
  const pinned = state.maintenance?.pinned ?? [];
  const wait = (message: string, rest?: Partial<NodePlan>): NodePlan =>
    untilDeadline(view, { phase: "Releasing", message, awaitsPods: pinned.length > 0, ...rest, since });
  const isAtRest = state.completeAt !== undefined || holds(work, workConditions.applied);
  if (request && !isAtRest) return wait("waiting for the agent to suspend the work's Jobs");
  if (request) return wait(describeRequest(request), { action: givingBack(request) });
  const away = view.claimsAway(pinned);
  if (away.length > 0) return wait(`waiting for a Ready pod to use each pinned claim again: ${away.join(", ")}`);
  return {
    phase: "Releasing",
    since,
    message: "the node is back",
    action: { type: "RecordProgress", change: { releasedAt: now } },
  };
}

function finishing({ now }: NodeView, work: ManifestWork, state: WorkState, plan: NodePlan): NodePlan {
  const isComplete = state.completeAt !== undefined || holds(work, workConditions.complete);
  return { ...plan, action: { type: "RecordProgress", change: { finishedAt: now, isComplete } } };
}

function planSoak(view: NodeView, work: ManifestWork, state: WorkState): NodePlan {
  const { settings, now } = view;
  const done: NodePlan = { phase: "Progressing", since: state.startedAt, message: "the work is healthy" };
  if (settings.soakMs === 0) return finishing(view, work, state, done);
  if (state.healthyAt === undefined) return { ...done, action: { type: "RecordProgress", change: { healthyAt: now } } };
  // The condition's own time tells of a lapse that the hub was not there to see.
  const health = present(work, workConditions.healthy);
  const since = Math.max(state.healthyAt, health ? Date.parse(health.lastTransitionTime) : 0);
  const dueAt = since + settings.soakMs;
  const plan: NodePlan = { phase: "Soaking", since, message: `it must stay healthy until ${timestamp(dueAt)}` };
  return now < dueAt ? { ...plan, dueAt } : finishing(view, work, state, plan);
}

/** Suspended Jobs never turn healthy. The node's own health stands in for theirs. */
function soakAwaited(view: NodeView, work: ManifestWork, state: WorkState): string | undefined {
  const { maintenance } = state;
  const ofWork = maintenance?.rebootEndsJobs && view.isConnected ? undefined : awaitedOf(view, work, state);
  return ofWork ?? (maintenance && nodeAwaited(view, undefined));
}

function planHealth(view: NodeView, work: ManifestWork, state: WorkState): NodePlan {
  const { healthyAt, releasedAt = state.startedAt } = state;
  const failure = failureOf(work);
  if (failure) return { phase: "Failed", since: releasedAt, message: failure };
  const message = soakAwaited(view, work, state);
  if (!message) return planSoak(view, work, state);
  const plan = untilDeadline(view, { phase: "Progressing", since: releasedAt, message });
  if (healthyAt === undefined) return plan;
  // The soak begins anew, and so does the wait for health.
  const change = { healthyAt: undefined, releasedAt: view.now };
  return { phase: "Progressing", since: healthyAt, message, action: { type: "RecordProgress", change } };
}

export function planWork(view: NodeView, work: ManifestWork, state: WorkState): NodePlan {
  const { complete, applied, healthy } = workConditions;
  const hasRun = [complete, applied, healthy].every((type) => holds(work, type));
  if (hasRun && state.runsOnce && state.completeAt === undefined) {
    const action = { type: "RecordProgress", change: { completeAt: view.now } } as const;
    return { phase: "Progressing", since: state.startedAt, message: "the work is complete", action };
  }
  if (!state.maintenance || state.releasedAt !== undefined) return planHealth(view, work, state);
  const { passedAt } = state;
  return passedAt === undefined ? planMaintained(view, work, state) : planRelease(view, work, state, passedAt);
}
