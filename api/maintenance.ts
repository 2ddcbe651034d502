import type { NodeMaintenance } from "./kinds/node-maintenance.ts";
import type { KubeObject } from "./object.ts";
import { maintenanceConditions } from "./reasons/nodes.ts";
import type { ReasonOf } from "./reasons/reasons.ts";

/** What requestors of maintenance and the hub agree on, beside the schema. */

export const maintenanceFinalizer = "maintenance.nvidia.com/finalizer";

/** Who asks when `nodeward maintenance start` is given no other name. */
export const commandRequestor = "cli.nodeward.dev";

export const maintenanceAnnotations = {
  /** "true" or "false": whether the node was cordoned before. */
  wasUnschedulable: "maintenance.nvidia.com/node-initial-state.unschedulable",
  waitStartTime: "maintenance.nvidia.com/wait-pod-completion-start-time",
  readyTime: "maintenance.nvidia.com/ready-time",
  /** A requestor sets it to "true" to keep a request from expiring. */
  neverExpire: "maintenance.nvidia.com/garbage-collector.ignore",
  /** A requestor sets it to a duration, which takes the place of the cluster's `maxNodeMaintenanceTimeSeconds`. */
  expireAfter: "nodeward.dev/expire-after",
  /** An admin sets it to "true" to let a deleted request go although it failed or its node is unhealthy. */
  forceFinish: "nodeward.dev/force-finish",
  /** A requestor sets it to a duration: how long past its grace period a terminating pod is still awaited. */
  skipStuckPodsAfter: "nodeward.dev/skip-stuck-pods-after",
  /** A requestor sets it to "true" to pass the policies' windows, freezes and holds. It passes no budget. */
  urgent: "nodeward.dev/urgent",
  /** A requestor sets it to say why, in words. */
  reason: "nodeward.dev/reason",
  /** The node's volume groups that were Ready at admission, with commas between. */
  readyGroups: "nodeward.dev/ready-groups",
  /** Likewise, the disruption budgets of the node's pinned pods. */
  pinnedBudgets: "nodeward.dev/pinned-budgets",
  /** Likewise, on a request for a reboot, the claims of the node's pinned pods. */
  pinnedClaims: "nodeward.dev/pinned-claims",
  /** The UID of the Node at admission. */
  nodeUid: "nodeward.dev/node-uid",
  /** A digest of the drainSpec with which the request became Ready. */
  drainedWith: "nodeward.dev/drained-with",
  /** The UIDs of the first pods that the drain met which tolerate the cordon. Any other such pod has come back. */
  toleratingPods: "nodeward.dev/tolerating-pods",
  /** The message of a RequestorFailed condition that is True. A restore drops the status, and keeps this. */
  requestorFailure: "nodeward.dev/requestor-failure",
  /** On a Pending request: the namespace/name of the first few requests that use up what it waits for. */
  queuedBehind: "nodeward.dev/queued-behind",
  /** On a Node: the namespace/name of the request that cordoned it. */
  cordonedBy: "nodeward.dev/cordoned-by",
  /** On a Node: what `kubectl replace` would drop from the request that holds it, as JSON. */
  copy: "nodeward.dev/maintenance",
} as const;

export type MaintenancePhase = ReasonOf<typeof maintenanceConditions.ready>;

/** The reason of the Ready condition. A request that the hub has not yet seen is Pending. */
export function phaseOf(request: NodeMaintenance): MaintenancePhase {
  return maintenanceConditions.ready.find(request.status?.conditions)?.reason ?? "Pending";
}

export function annotationOf({ metadata }: KubeObject, name: keyof typeof maintenanceAnnotations): string | undefined {
  return metadata.annotations?.[maintenanceAnnotations[name]];
}

/** Of a request, or of a rollout, whose requests then are. */
export function isUrgent(object: KubeObject): boolean {
  return annotationOf(object, "urgent") === "true";
}

/** The entries of an annotation that has commas between them. */
export function listOf(text: string | undefined): string[] {
  return text?.split(",").filter(Boolean) ?? [];
}

export function queuedBehind(request: NodeMaintenance): string[] {
  return phaseOf(request) === "Pending" ? listOf(annotationOf(request, "queuedBehind")) : [];
}
