import type { NodeMaintenance } from "../../api/kinds/node-maintenance.ts";
import { maintenanceAnnotations, phaseOf } from "../../api/maintenance.ts";
import { rebootAnnotations, rebootRecordOn } from "../../api/maintenance-reboots.ts";
import { epochMsOf, isDeleting, objectKey } from "../../api/object.ts";
import { maintenanceConditions } from "../../api/reasons/nodes.ts";
import { requestPolicyConditions } from "../../api/reasons/policies.ts";
import { isNotReady } from "../../kube/nodes.ts";
import { keepsCordon } from "../maintenance-requests.ts";
import {
  type Action,
  isUnderWay,
  type NodePlan,
  type NodeView,
  reportsFailure,
  requestStateOf,
  untilDeadline,
  workStateOf,
} from "./node-state.ts";

// A node's NodeMaintenance, read by upstream's fields alone: another operator may be serving it.

export function describeRequest(request: NodeMaintenance): string {
  const said = maintenanceConditions.ready.find(request.status?.conditions)?.message;
  const state = isDeleting(request) ? "giving the node back" : phaseOf(request);
  return `NodeMaintenance ${objectKey(request.metadata)} is ${state}${said ? `: ${said}` : ""}`;
}

function isDrained(request: NodeMaintenance): boolean {
  const phase = phaseOf(request);
  return !isDeleting(request) && (phase === "Ready" || phase === "RequestorFailed");
}

/** Whether a work may have run under it, so that its node is not known to be fit for service. */
export function isUsed({ work }: Pick<NodeView, "work">, request: NodeMaintenance): boolean {
  const hadFailed = maintenanceConditions.requestorFailed.find(request.status?.conditions) !== undefined;
  return hadFailed || isUnderWay(workStateOf(work));
}

/** The next action that gives the node back. A reported failure would keep it, so that is cleared first. */
export function givingBack(request: NodeMaintenance | undefined): Action | undefined {
  if (request && reportsFailure(request)) return { type: "ReportFailure", failure: undefined };
  return request && !isDeleting(request) ? { type: "EndMaintenance" } : undefined;
}

/**
 * For a retiring node, whose own request needs the turn. One that is down or half upgraded would never be given back,
 * and must not be: its request ends whatever its health, and leaves the cordon.
 */
export function handingOver({ work, request, node }: NodeView): Action | undefined {
  if (!request) return undefined;
  const isUnfit = reportsFailure(request) || isUnderWay(workStateOf(work)) || (node !== undefined && isNotReady(node));
  return isUnfit && !keepsCordon(request) ? { type: "KeepCordon" } : givingBack(request);
}

/** The bootID is noted as the work is given. A node that is down then would pass its next start off as the reboot. */
function upWait(view: NodeView, since: number): NodePlan | undefined {
  const { settings, isConnected, offlineSince, node } = view;
  if (!settings.maintenance?.expectReboot) return undefined;
  const waitFor = (what: string, downSince: number | undefined): NodePlan => {
    const plan: NodePlan = { phase: "Draining", since, message: `it is drained, and gets the work once ${what}` };
    return downSince === undefined ? plan : untilDeadline(view, { ...plan, since: Math.max(since, downSince) });
  };
  if (!isConnected) return waitFor("its agent is no longer offline", offlineSince);
  if (!node || !isNotReady(node)) return undefined;
  const changedAt = node.status?.conditions?.find(({ type }) => type === "Ready")?.lastTransitionTime;
  return waitFor("it is Ready", changedAt ? Date.parse(changedAt) : since);
}

/** An earlier work's question would have the node rebooted in the middle of this one. An order is seen out first. */
function endingQuestion({ request, node, now }: NodeView, since: number): NodePlan | undefined {
  if (request?.metadata.annotations?.[rebootAnnotations.ifExists] === undefined) return undefined;
  const plan: NodePlan = { phase: "Draining", since, message: "it gets the work once its last reboot is over" };
  const record = rebootRecordOn(node);
  const dueAt = record && !record.backAt ? Date.parse(record.deadline) : now;
  return now < dueAt ? { ...plan, dueAt } : { ...plan, action: { type: "AskForReboot", question: null } };
}

/** `plan` is where the node stands if it may have the work now. */
function giving(view: NodeView, since: number, plan: NodePlan): NodePlan {
  return {
    ...plan,
    ...(endingQuestion(view, since) ?? upWait(view, since) ?? { action: { type: "ApplyWork" }, isAdvance: true }),
  };
}

/** From when a deadline may run. None does while a policy's window, freeze or hold keeps the request waiting. */
function clockStartOf(request: NodeMaintenance): number {
  const said = requestPolicyConditions.permitted.find(request.status?.conditions);
  return Math.max(requestStateOf(request).requestedAt, epochMsOf(said?.lastTransitionTime) ?? 0);
}

/** Waiting for the budget or for pods to finish is no failure. A drain that is stuck is, and so is an offline node. */
function drainWait(view: NodeView, request: NodeMaintenance, plan: NodePlan): NodePlan {
  const { drainingAt } = requestStateOf(request);
  const phase = phaseOf(request);
  if (phase === "Draining") {
    if (drainingAt !== undefined) return untilDeadline(view, { ...plan, since: drainingAt });
    return { ...plan, action: { type: "NoteDraining" } };
  }
  const { isConnected, offlineSince } = view;
  const isKeptOut = requestPolicyConditions.permitted.find(request.status?.conditions)?.status === "False";
  if (isConnected || offlineSince === undefined || isKeptOut) return plan;
  const since = Math.max(clockStartOf(request), offlineSince);
  return untilDeadline(view, { ...plan, since, message: `its agent is offline; ${plan.message}` });
}

/** For a node that has a request, and is yet to be given the present work. */
export function planDrain(view: NodeView, request: NodeMaintenance): NodePlan {
  const { maintenance } = view.settings;
  const [since, { rules }] = [clockStartOf(request), requestStateOf(request)];
  const message = describeRequest(request);
  if (isDeleting(request)) return untilDeadline(view, { phase: "Releasing", since, message });
  const wasUsed = isUsed(view, request);
  if (wasUsed && isDrained(request)) return giving(view, since, { phase: "Waiting", isUrgent: true });
  if (!wasUsed && !maintenance) return { phase: "Releasing", since, message, action: givingBack(request) };
  const plan: NodePlan = { phase: "Draining", since, message, unused: wasUsed ? undefined : stageOf(request) };
  if (isDrained(request)) return giving(view, since, plan);
  if (maintenance && rules !== maintenance.digest) return { ...plan, action: { type: "AmendRequest" } };
  return drainWait(view, request, plan);
}

/** A restored request is Pending again, but has kept its operator's note of how the node was found. */
function stageOf(request: NodeMaintenance): NodePlan["unused"] {
  const hasCordoned = request.metadata.annotations?.[maintenanceAnnotations.wasUnschedulable] !== undefined;
  return phaseOf(request) === "Pending" && !hasCordoned ? "Queued" : "Admitted";
}

/** Keeps the node out of service while its work runs, and has the request say whether that has failed. */
export function holdingNode({ request }: NodeView, plan: NodePlan): NodePlan {
  const hasFailed = plan.phase === "Failed";
  // The work may reboot the node at any moment. After a failure, whoever ended the request has taken over.
  if (!request) return hasFailed ? plan : { ...plan, action: { type: "RequestMaintenance" } };
  const failure = hasFailed ? plan.message : undefined;
  const mustReport = hasFailed !== reportsFailure(request) && (!hasFailed || isDrained(request));
  const message = hasFailed && !isDeleting(request) ? `${plan.message}; the node stays cordoned` : plan.message;
  return { ...plan, message, action: mustReport ? { type: "ReportFailure", failure } : undefined };
}
