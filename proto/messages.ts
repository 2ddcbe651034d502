import type { Finding } from "../api/conditions.ts";
import type { FilesystemStatus } from "./filesystem-messages.ts";
import type {
  DeviceStatus,
  GroupSpec,
  GroupStatus,
  OrphanStatus,
  VolumeSpec,
  VolumeStatus,
} from "./storage-messages.ts";
import type { EvictionStatus, WorkSpec, WorkStatus } from "./work-messages.ts";

/** The messages of agent.proto, as `load.ts` decodes them: scalars and lists always present, `optional` fields not. */

export const protocolVersion = 1;
export const oldestProtocolVersion = 1;

export interface Hello {
  protocolVersion: number;
  node: string;
  agentId: string;
  version: string;
  machineId: string;
  gracePeriod: string;
  acknowledgesRetirement: boolean;
}

export const retirementKind = "Retirement";

export interface RetirementSpec {
  emptyKinds: string[];
}

/**
 * The hub's question whether an agent still runs, and how its groups are now. Each question is an item with a new name
 * and no spec. The agent reports an item of that name once it has reported its groups from a read that began later.
 */
export const rescanKind = "Rescan";

export interface Welcome {
  protocolVersion: number;
  hubHash: string;
  workNamespace: string;
}

export interface ItemName {
  kind: string;
  name: string;
  gone?: boolean;
}

export interface Batch<Item> {
  items: Item[];
  completeKinds: string[];
}

export interface AgentMessage extends Batch<Observed> {
  hello?: Hello;
  token?: string;
}

export interface HubMessage extends Batch<Desired> {
  welcome?: Welcome;
}

export type Intent = "Hold" | "Create" | "Delete";

export interface DesiredSpec {
  work?: WorkSpec;
  group?: GroupSpec;
  volume?: VolumeSpec;
  retirement?: RetirementSpec;
}

export interface Desired extends ItemName, DesiredSpec {
  uid: string;
  revision: string;
  intent: Intent;
  labels: Record<string, string>;
  annotations: Record<string, string>;
}

export interface Observed extends ItemName {
  uid: string;
  revision: string;
  state: "Pending" | "Created" | "Deleted";
  conditions: Finding[];
  work?: WorkStatus;
  eviction?: EvictionStatus;
  filesystems?: FilesystemStatus;
  group?: GroupStatus;
  volume?: VolumeStatus;
  device?: DeviceStatus;
  orphan?: OrphanStatus;
}
