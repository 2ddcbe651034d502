import type { KubeObject, Resource } from "../api/object.ts";

/** The standard snapshot API, with the fields that a driver reads and writes. A cluster need not have its CRDs. */

const group = "snapshot.storage.k8s.io";
const prefix = "snapshot.storage.kubernetes.io";

export const snapshotNames = {
  /** The snapshot-controller puts it on a content, and only the driver takes it off. */
  contentFinalizer: `${prefix}/volumesnapshotcontent-bound-protection`,
  /** On a content, as "yes", from the driver: a cut has been asked for and has not ended. */
  beingCreated: `${prefix}/volumesnapshot-being-created`,
  /** On a content, as "yes", from the snapshot-controller: its VolumeSnapshot is going, and no claim needs it. */
  beingDeleted: `${prefix}/volumesnapshot-being-deleted`,
  /** On a content, as "true", from an admin. */
  allowVolumeModeChange: `${prefix}/allow-volume-mode-change`,
  /** On a VolumeSnapshot, from a provisioner, while a restore reads it. */
  sourceFinalizer: "provisioner.storage.kubernetes.io/volumesnapshot-as-source-protection",
} as const;

interface SnapshotError {
  message?: string;
  time?: string;
}

export interface VolumeSnapshot extends KubeObject {
  spec: {
    source: { persistentVolumeClaimName?: string; volumeSnapshotContentName?: string };
    volumeSnapshotClassName?: string;
  };
  status?: {
    boundVolumeSnapshotContentName?: string;
    creationTime?: string;
    readyToUse?: boolean;
    restoreSize?: string | number;
    error?: SnapshotError;
  };
}

export interface VolumeSnapshotContent extends KubeObject {
  spec: {
    driver: string;
    deletionPolicy: "Delete" | "Retain";
    /** A volume to cut a snapshot of, or a snapshot that exists already. */
    source: { volumeHandle?: string; snapshotHandle?: string };
    sourceVolumeMode?: "Filesystem" | "Block";
    volumeSnapshotClassName?: string;
    volumeSnapshotRef: { namespace: string; name: string; uid?: string };
  };
  status?: {
    snapshotHandle?: string;
    /** Nanoseconds since the epoch, which is past 2^53: see `integerValue`. */
    creationTime?: number;
    readyToUse?: boolean;
    /** In bytes. */
    restoreSize?: number;
    error?: SnapshotError;
    conditions?: never;
  };
}

export interface VolumeSnapshotClass extends KubeObject {
  driver: string;
  deletionPolicy: "Delete" | "Retain";
  parameters?: Record<string, string>;
}

function inApi<T extends KubeObject>(kind: string, plural: string, namespaced: boolean): Resource<T> {
  return { group, version: "v1", kind, plural, namespaced, optional: true };
}

export const volumeSnapshots = inApi<VolumeSnapshot>("VolumeSnapshot", "volumesnapshots", true);
export const snapshotContents = inApi<VolumeSnapshotContent>("VolumeSnapshotContent", "volumesnapshotcontents", false);
export const snapshotClasses = inApi<VolumeSnapshotClass>("VolumeSnapshotClass", "volumesnapshotclasses", false);
