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
  /** An admin sets it to "true" to let a deleted request go although it failed or its node is unhealthy. */
  forceFinish: "nodeward.dev/force-finish",
  /** A requestor sets it to a duration: how long past its grace period a terminating pod is still awaited. */
  skipStuckPodsAfter: "nodeward.dev/skip-stuck-pods-after",
  /** The node's volume groups that were Ready at admission, with commas between. */
  readyGroups: "nodeward.dev/ready-groups",
  /** Likewise, the disruption budgets of the node's pinned pods. */
  pinnedBudgets: "nodeward.dev/pinned-budgets",
  /** The UID of the Node at admission. */
  nodeUid: "nodeward.dev/node-uid",
  /** A digest of the drainSpec with which the request became Ready. */
  drainedWith: "nodeward.dev/drained-with",
  /** On a Node: the namespace/name of the request that cordoned it. */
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
