// TRANSITIONAL: use stream.ts and generated/agent.ts.
import type { VolumeStatus as WireVolumeStatus } from "./generated/agent.ts";

export type {
  DeviceStatus,
  GroupSpec,
  GroupSpecFileDevice as FileDeviceSpec,
  GroupSpecThinPool as ThinPoolSpec,
  GroupStatus,
  GroupStatusDisk as DiskStatus,
  GroupStatusThinPool as ThinPoolStatus,
  OrphanStatus,
  VolumeSpec,
} from "./generated/agent.ts";
export {
  deviceKind,
  diskWipeKind,
  groupKind,
  orphanKind,
  snapshotKind,
  storageHealthKind,
  taggedGroupKind,
  volumeKind,
} from "./stream.ts";

export type VolumePhase = "" | "Pending" | "Created" | "Resizing" | "Cleaning" | "Failed";
export type VolumeStatus = WireVolumeStatus & { phase: VolumePhase };
