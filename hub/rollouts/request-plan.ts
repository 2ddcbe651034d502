import { findCondition } from "../../api/conditions.ts";
import type { NodeMaintenance } from "../../api/kinds/node-maintenance.ts";
import { maintenanceAnnotations, maintenanceConditions, phaseOf } from "../../api/maintenance.ts";
import { isDeleting, objectKey } from "../../api/object.ts";
import { isNotReady, type Node } from "../../kube/nodes.ts";
import { isFlagged, isUnderWay, requestStateOf, workStateOf } from "./node-state.ts";
import { type Action, type Situation, type Step, untilDeadline } from "./step.ts";

// A node's NodeMaintenance, read by upstream's fields alone: another operator may be serving it.

export function describeRequest(request: NodeMaintenance): string {
  const said = findCondition(request.status?.conditions, maintenanceConditions.ready)?.message;
  const state = isDeleting(request) ? "giving the node back" : phaseOf(request);
  return `NodeMaintenance ${objectKey(request.metadata)} is ${state}${said ? `: ${said}` : ""}`;
}

function isDrained(request: NodeMaintenance): boolean {
  return !isDeleting(request) && ["Ready", "RequestorFailed"].includes(phaseOf(request));
}

/** Whether a work may have run under it, so that its node is not known to be fit for service. */
export function isUsed({ work }: Pick<Situation, "work">, request: NodeMaintenance): boolean {
  const wasFlagged = findCondition(request.status?.conditions, maintenanceConditions.requestorFailed) !== undefined;
  return wasFlagged || isUnderWay(workStateOf(work));
}

/** The next action that gives the node back. A reported failure would keep it, so that is cleared first. */
export function givingBack(request: NodeMaintenance | undefined): Action | undefined {
  if (request && isFlagged(request)) return { type: "Flag", failure: undefined };
  return request && !isDeleting(request) ? { type: "Release" } : undefined;
}

/**
 * For a retiring node, whose own request needs the turn. One that is down or half upgraded would never be given back,
 * and must not be: its request ends whatever its health, and leaves the cordon.
 */
export function handingOver({ work, request, node }: Situation): Action | undefined {
  if (!request) return undefined;
  const isUnfit = isFlagged(request) || isUnderWay(workStateOf(work)) || (node !== undefined && isNotReady(node));
  const isHandedOver = request.metadata.annotations?.[maintenanceAnnotations.forceFinish] === "true";
  return isUnfit && !isHandedOver ? { type: "KeepCordon" } : givingBack(request);
}

/** The bootID is noted as the work is given. A node that is down then would pass its next start off as the reboot. */
function upWait(situation: Situation, since: number): Step | undefined {
  const { settings, isConnected, offlineSince, node } = situation;
  if (!settings.maintenance?.expectReboot) return undefined;
  const waitFor = (what: string, downSince: number | undefined): Step => {
    const step: Step = { phase: "Draining", since, message: `it is drained, and gets the work once ${what}` };
    return downSince === undefined ? step : untilDeadline(situation, { ...step, since: Math.max(since, downSince) });
  };
  if (!isConnected) return waitFor("its agent is no longer offline", offlineSince);
  if (!node || !isNotReady(node)) return undefined;
  return waitFor("it is Ready", readinessChangedAt(node) || since);
}

function readinessChangedAt({ status }: Node): number {
  return Date.parse(status?.conditions?.find(({ type }) => type === "Ready")?.lastTransitionTime ?? "");
}

/** `step` is where the node stands if it may have the work now. */
function giving(situation: Situation, since: number, step: Step): Step {
  return { ...step, ...(upWait(situation, since) ?? { action: { type: "Give" }, isAdvance: true }) };
}

/** Waiting for the budget or for pods to finish is no failure. A drain that is stuck is, and so is an offline node. */
function drainWait(situation: Situation, request: NodeMaintenance, step: Step): Step {
  const { requestedAt, drainingAt } = requestStateOf(request);
  const phase = phaseOf(request);
  if (phase === "Draining") {
    if (drainingAt !== undefined) return untilDeadline(situation, { ...step, since: drainingAt });
    return { ...step, action: { type: "NoteDraining" } };
  }
  const { isConnected, offlineSince } = situation;
  if (isConnected || offlineSince === undefined) return step;
  const since = Math.max(requestedAt, offlineSince);
  return untilDeadline(situation, { ...step, since, message: `its agent is offline; ${step.message}` });
}

/** For a node that has a request, and is yet to be given the present work. */
export function planDrain(situation: Situation, request: NodeMaintenance): Step {
  const { maintenance } = situation.settings;
  const { requestedAt: since, rules } = requestStateOf(request);
  const message = describeRequest(request);
  if (isDeleting(request)) return untilDeadline(situation, { phase: "Releasing", since, message });
  const wasUsed = isUsed(situation, request);
  if (wasUsed && isDrained(request)) return giving(situation, since, { phase: "Waiting", isUrgent: true });
  if (!wasUsed && !maintenance) return { phase: "Releasing", since, message, action: givingBack(request) };
  const step: Step = { phase: "Draining", since, message, unused: wasUsed ? undefined : stageOf(request) };
  if (isDrained(request)) return giving(situation, since, step);
  if (maintenance && rules !== maintenance.digest) return { ...step, action: { type: "AmendRequest" } };
  return drainWait(situation, request, step);
}

/** A restored request is Pending again, but has kept its operator's note of how the node was found. */
function stageOf(request: NodeMaintenance): Step["unused"] {
  const hasCordoned = request.metadata.annotations?.[maintenanceAnnotations.wasUnschedulable] !== undefined;
  return phaseOf(request) === "Pending" && !hasCordoned ? "Queued" : "Admitted";
}

/** Keeps the node out of service while its work runs, and has the request say whether that has failed. */
export function holdingNode({ request }: Situation, step: Step): Step {
  const hasFailed = step.phase === "Failed";
  // The work may reboot the node at any moment. After a failure, whoever ended the request has taken over.
  if (!request) return hasFailed ? step : { ...step, action: { type: "Request" } };
  const failure = hasFailed ? step.message : undefined;
  const mustFlag = hasFailed !== isFlagged(request) && (!hasFailed || isDrained(request));
  const message = hasFailed && !isDeleting(request) ? `${step.message}; the node stays cordoned` : step.message;
  return { ...step, message, action: mustFlag ? { type: "Flag", failure } : undefined };
}
