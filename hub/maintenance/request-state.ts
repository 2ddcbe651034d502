import type { NodeMaintenance } from "../../api/kinds/node-maintenance.ts";
import { annotationOf, listOf, type MaintenancePhase, maintenanceFinalizer, phaseOf } from "../../api/maintenance.ts";
import { hasFinalizer, isDeleting } from "../../api/object.ts";
import { maintenanceConditions } from "../../api/reasons/nodes.ts";
import type { Outcome } from "../../kube/controller.ts";

export type RequestOutcome = Outcome<NodeMaintenance>;

/** Undefined if the annotation is absent or is no time. */
export function timeOf(request: NodeMaintenance, name: "waitStartTime" | "readyTime"): number | undefined {
  const atMs = Date.parse(String(annotationOf(request, name)));
  return Number.isNaN(atMs) ? undefined : atMs;
}

/** A list that the hub recorded at admission. */
export function recorded(request: NodeMaintenance, name: "readyGroups" | "pinnedBudgets" | "pinnedClaims"): string[] {
  return listOf(annotationOf(request, name));
}

/** Also true of a request whose status was lost, as in a restore. */
export function wasAdmitted(request: NodeMaintenance): boolean {
  return hasFinalizer(request, maintenanceFinalizer) && annotationOf(request, "readyGroups") !== undefined;
}

/** Whether it has done anything to its node. Such a one is finished, whatever has become of the window. */
export function hasBegun(request: NodeMaintenance): boolean {
  const traces = ["wasUnschedulable", "waitStartTime", "readyTime"] as const;
  return wasAdmitted(request) && traces.some((name) => annotationOf(request, name) !== undefined);
}

export function sharersOf(request: NodeMaintenance): string[] {
  return request.spec.additionalRequestors ?? [];
}

/** A deleted request goes on for as long as others share it. */
export function isWanted(request: NodeMaintenance): boolean {
  return !isDeleting(request) || (hasFinalizer(request, maintenanceFinalizer) && sharersOf(request).length > 0);
}

export function holdsSlot(request: NodeMaintenance): boolean {
  return isWanted(request) ? phaseOf(request) !== "Pending" : hasFinalizer(request, maintenanceFinalizer);
}

/** The node is the requestor's. */
export function isPrepared(request: NodeMaintenance): boolean {
  const phase = phaseOf(request);
  return phase === "Ready" || phase === "RequestorFailed";
}

export function isQueued(request: NodeMaintenance): boolean {
  return isWanted(request) && phaseOf(request) === "Pending";
}

/** Sets the Ready condition, with an event if that changes the phase. */
export function inPhase(
  request: NodeMaintenance,
  phase: MaintenancePhase,
  message: string,
  rest: RequestOutcome = {},
): RequestOutcome {
  const { ready } = maintenanceConditions;
  const stays = ready.find(request.status?.conditions)?.reason === phase;
  return {
    ...rest,
    conditions: [ready.make(phase === "Ready", phase, message), ...(rest.conditions ?? [])],
    events: [
      ...(stays ? [] : [{ type: "Normal" as const, reason: "ConditionChanged", message: phase }]),
      ...(rest.events ?? []),
    ],
  };
}
