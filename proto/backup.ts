// What the hub and the agents share about backups, beside the messages of backup.proto. The tags, the host and the paths
// are stored in every backup, so they never change.

import type { ServiceDefinition } from "@grpc/grpc-js";
import { loadProto } from "./load.ts";

export function loadBackupService(): ServiceDefinition {
  return loadProto("backup.proto")["nodeward.v1.BackupService"] as ServiceDefinition;
}

/** The host of every snapshot, so that a volume's next backup finds its parent from any node. */
export const snapshotHost = "nodeward";
/** In a snapshot: the folder that is a filesystem's root, and the file that is a raw device. */
export const filesFolder = "volume";
export const deviceFile = "volume.img";

/** The node adds the tags `content=ext4` and `volume-bytes=1073741824`, as in BackupStatus. */
export const contentTag = "content";
export const volumeBytesTag = "volume-bytes";

/** The hub signs it into the Write of a lock. By it a node, or the hub, knows the locks that a killed run left. */
export const lockOwnerHeader = "x-amz-meta-nodeward-owner";

export function lockOwner(hubHash: string, nodeName: string): string {
  return `${hubHash}/${nodeName}`;
}

/** Why a job on a node waits, or has failed. */
export type JobReason =
  /** Other jobs have the node's slots, or the repository. */
  | "Queued"
  | "HubUnavailable"
  /** No connection, or an error of the store's own. */
  | "StoreUnavailable"
  /** The hub would not sign, the store refused the request, or its certificate is not trusted. */
  | "StoreRefused"
  /** There is no repository, or the password does not open it. */
  | "RepositoryUnusable"
  | "RepositoryLocked"
  /** The volume is missing or unusable, or could not be cut or mounted. */
  | "VolumeUnavailable"
  | "TooLarge"
  /** There is no room for the temporary snapshot, it overflowed, or its pool filled. */
  | "SnapshotFull"
  /** A file or a part of the device could not be read. */
  | "Unreadable"
  /** The backup does not fit into the volume. */
  | "NoSpace"
  /** The snapshot, or some of its data, is missing from the store or corrupt. */
  | "Damaged"
  | "OutOfMemory"
  | "ResticFailed";
