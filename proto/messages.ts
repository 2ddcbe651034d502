// TRANSITIONAL: use stream.ts and generated/agent.ts.
import type { Finding } from "../api/conditions.ts";
import type { FilesystemStatus } from "./filesystem-messages.ts";
import type { Intent, RetirementSpec, Hello as WireHello } from "./generated/agent.ts";
import type {
  DeviceStatus,
  GroupSpec,
  GroupStatus,
  OrphanStatus,
  VolumeSpec,
  VolumeStatus,
} from "./storage-messages.ts";
import type { EvictionStatus, WorkSpec, WorkStatus } from "./work-messages.ts";

export type { Intent, RetirementSpec, Welcome } from "./generated/agent.ts";
export const protocolVersion = 1;
export const retirementKind = "Retirement" as const;
export const rescanKind = "Rescan" as const;
export type Hello = WireHello & { acknowledgesRetirement?: boolean };

export interface LegacySpec {
  work?: WorkSpec;
  group?: GroupSpec;
  volume?: VolumeSpec;
  retirement?: RetirementSpec;
}

export interface Desired extends LegacySpec {
  kind: string;
  name: string;
  uid: string;
  revision: string;
  intent: Intent;
  labels: Record<string, string>;
  annotations: Record<string, string>;
}

export interface LegacyStatus {
  work?: WorkStatus;
  eviction?: EvictionStatus;
  filesystems?: FilesystemStatus;
  group?: GroupStatus;
  volume?: VolumeStatus;
  device?: DeviceStatus;
  orphan?: OrphanStatus;
}

export interface Observed extends LegacyStatus {
  kind: string;
  name: string;
  uid: string;
  revision: string;
  state: "Pending" | "Created" | "Deleted";
  conditions: Finding[];
}
