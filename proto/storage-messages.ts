/** The messages of storage.proto. Byte counts are decimal strings, since they have 64 bits. */

export const groupKind = "LVMVolumeGroup";
export const volumeKind = "LVMLogicalVolume";
export const snapshotKind = "LVMLogicalVolumeSnapshot";
export const deviceKind = "BlockDevice";
/** Named as a BlockDevice. Its revision is the value of that object's wipe annotation, and it has no spec. */
export const diskWipeKind = "DiskWipe";
/** Every group that is tagged as managed, by UUID, whether or not it has an object. */
export const taggedGroupKind = "TaggedVolumeGroup";
export const orphanKind = "OrphanVolume";
/** One report, named as the node, whose conditions go on the NodeAgent. */
export const storageHealthKind = "StorageHealth";

export interface ThinPoolSpec {
  name: string;
  size: string;
  allocationLimit: string;
}

export interface FileDeviceSpec {
  name: string;
  directory: string;
  size: string;
}

export interface GroupSpec {
  vgName: string;
  uuid: string;
  selectedDevices: string[];
  namedDevices: string[];
  thinPools: ThinPoolSpec[];
  fileDevices: FileDeviceSpec[];
  contestedDevices: string[];
  departedNode: string;
  pvUuids: string[];
}

export interface VolumeSpec {
  group: string;
  lvName: string;
  size: string;
  thinPool: string;
  contiguous: boolean;
  source?: { kind: string; name: string };
  cleanup: string;
  existed: boolean;
}

export interface DiskStatus {
  pvUuid: string;
  path: string;
  blockDevice: string;
  sizeBytes: string;
  deviceBytes: string;
  fileName: string;
  filePath: string;
}

export interface ThinPoolStatus {
  name: string;
  sizeBytes: string;
  usedBytes: string;
  allocatedBytes: string;
  availableBytes: string;
  allocationLimit: string;
  ready: boolean;
  message: string;
  metadataBytes: string;
}

export interface GroupStatus {
  uuid: string;
  vgName: string;
  owner: string;
  sizeBytes: string;
  freeBytes: string;
  extentBytes: string;
  disks: DiskStatus[];
  thinPools: ThinPoolStatus[];
  dropped: string;
  node: string;
}

export type VolumePhase = "" | "Pending" | "Created" | "Resizing" | "Cleaning" | "Failed";

export interface VolumeStatus {
  phase: VolumePhase;
  uuid: string;
  sizeBytes: string;
  contiguous: boolean;
  vgName: string;
  usedBytes: string;
  originLvName: string;
}

export interface DeviceStatus {
  path: string;
  type: string;
  sizeBytes: string;
  rota: boolean;
  hotPlug: boolean;
  fsType: string;
  model: string;
  serial: string;
  wwn: string;
  partUuid: string;
  pvUuid: string;
  vgUuid: string;
  vgName: string;
  group: string;
  machineId: string;
  contents: string;
}

export interface OrphanStatus {
  vgName: string;
  lvName: string;
  sizeBytes: string;
  ownerKind: string;
  ownerName: string;
  claim: string;
  thinPool: string;
}
