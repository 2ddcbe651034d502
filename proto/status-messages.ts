import type { Finding } from "../api/conditions.ts";
import type { PendingEviction } from "../api/kinds/node-agent.ts";
import type { DrainSpec } from "../api/kinds/node-maintenance.ts";
import type { Filesystem } from "./filesystem-messages.ts";

// TRANSITIONAL: use status-service.ts and generated/status.ts.

export const statusServiceName = "nodeward.v1.StatusService";

export interface ListRequest {
  node: string;
  pageSize: number;
  pageToken: string;
}

export interface GetRequest {
  name: string;
  node: string;
}

export interface WatchRequest {
  kinds: string[];
  node: string;
}

/** An item comes in the field that is named as its kind, with a small first letter. */
export type Change = { kind: StatusKind; name: string; gone: boolean } & {
  [Kind in StatusKind as Uncapitalize<Kind>]?: StatusItems[Kind];
};

export interface WatchResponse {
  items: Change[];
  completeKinds: StatusKind[];
}

export interface Page<Item> {
  items: Item[];
  nextPageToken: string;
}

export interface ServedCondition extends Finding {
  lastTransitionTime: string;
  outdated: boolean;
}

export interface Agent {
  name: string;
  connected: boolean;
  connectedAt: string;
  agentId: string;
  version: string;
  workNamespace: string;
  createdAt: string;
  conditions: ServedCondition[];
  filesystems: Filesystem[];
  filesystemsUnknown: string;
  orphanCount: number;
  pool: string;
  desiredState: string;
  observedState: string;
}

export interface ServedObject {
  name: string;
  node: string;
  uid: string;
  createdAt: string;
  deleting: boolean;
  conditions: ServedCondition[];
}

export interface Work extends ServedObject {
  namespace: string;
  manifestCount: number;
  rollout: string;
}

export interface Volume extends ServedObject {
  volumeGroup: string;
  type: string;
  size: string;
  actualSize: string;
  phase: string;
  reason: string;
}

export interface Eviction extends PendingEviction {
  node: string;
}

export interface Maintenance extends ServedObject {
  namespace: string;
  requestorId: string;
  additionalRequestors: string[];
  phase: string;
  waitForCompletion: string[];
  waitForEviction: string[];
  drainProgress: number;
}

export interface Node {
  name: string;
  labels: Record<string, string>;
  ready: string;
  readyChangedAt: string;
  unschedulable: boolean;
}

export interface Group extends ServedObject {
  vgName: string;
  phase: string;
  sizeBytes: string;
  allocatedBytes: string;
  thinPools: { name: string; sizeBytes: string; usedBytes: string }[];
}

export interface Snapshot extends ServedObject {
  volume: string;
  phase: string;
}

export interface Claim extends ServedObject {
  namespace: string;
}

export interface Pool extends Omit<ServedObject, "node"> {
  nodes: number;
  readyNodes: number;
  volumeGroups: number;
  readyVolumeGroups: number;
}

export interface Rollout extends Omit<ServedObject, "node"> {
  pool: string;
  revision: number;
  total: number;
  succeeded: number;
  inFlight: number;
  failed: number;
  activeNodes: string[];
}

/** A message that was not sent is decoded as null. */
export interface PlanRequest {
  node: string;
  requestorId: string;
  drainSpec?: Omit<DrainSpec, "timeoutSeconds"> | null;
  waitForPodCompletion?: { podSelector?: string } | null;
}

export interface PlannedPod {
  namespace: string;
  name: string;
  action: "Evict" | "Stay" | "Wait" | "Block";
  reason: string;
  pinnedBy: string[];
  disruptionBudgets: string[];
}

export interface PlannedClaim {
  name: string;
  persistentVolume: string;
  size: string;
  pods: string[];
}

export interface MaintenancePlan {
  node: string;
  waitsFor: string;
  pods: PlannedPod[];
  claims: PlannedClaim[];
}

/** A kind K has the methods `ListKs` and `GetK`, and a field of its own name in `Change`. */
export interface StatusItems {
  Agent: Agent;
  Work: Work;
  Volume: Volume;
  Eviction: Eviction;
  Maintenance: Maintenance;
  Node: Node;
  Group: Group;
  Snapshot: Snapshot;
  Claim: Claim;
  Pool: Pool;
  Rollout: Rollout;
}

export type StatusKind = keyof StatusItems;

/** What a watch that names no kinds gets. A further kind here would refuse callers who have no right to it. */
export const defaultKinds: readonly StatusKind[] = ["Agent", "Work", "Volume", "Eviction", "Maintenance"];
