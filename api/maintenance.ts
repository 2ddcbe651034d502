import { findCondition } from "./conditions.ts";
import type { NodeMaintenance } from "./kinds/node-maintenance.ts";

/** What requestors of maintenance and the hub agree on, beside the schema. */

export const maintenanceFinalizer = "maintenance.nvidia.com/finalizer";

export const maintenanceAnnotations = {
  /** "true" or "false": whether the node was cordoned before. */
  wasUnschedulable: "maintenance.nvidia.com/node-initial-state.unschedulable",
  waitStartTime: "maintenance.nvidia.com/wait-pod-completion-start-time",
  readyTime: "maintenance.nvidia.com/ready-time",
  /** A requestor sets it to "true" to keep a request from expiring. */
  neverExpire: "maintenance.nvidia.com/garbage-collector.ignore",
  /** An admin sets it to "true" to let a deleted request go without waiting for anything. */
  forceFinish: "nodeward.dev/force-finish",
  /** JSON: the node's agent and volume groups as they were at admission. */
  healthBefore: "nodeward.dev/health-before",
  /** JSON: the disruption budgets of the node's pinned pods at admission. */
  pinnedBudgets: "nodeward.dev/pinned-budgets",
  /** On a Node: the UID of the request that cordoned it. */
  cordonedBy: "nodeward.dev/cordoned-by",
} as const;

export const maintenanceConditions = {
  ready: "Ready",
  requestorFailed: "RequestorFailed",
  pinnedPods: "nodeward.dev/PinnedPods",
  released: "nodeward.dev/Released",
  /** On a MaintenanceOperatorConfig. */
  inEffect: "nodeward.dev/InEffect",
} as const;

export type MaintenancePhase =
  "Pending" | "Scheduled" | "Cordon" | "WaitForPodCompletion" | "Draining" | "Ready" | "RequestorFailed";

/** The reason of the Ready condition. A request that the hub has not yet seen is Pending. */
export function phaseOf(request: NodeMaintenance): MaintenancePhase {
  return (findCondition(request.status?.conditions, maintenanceConditions.ready)?.reason ??
    "Pending") as MaintenancePhase;
}
