/**
 * Where backups and moves meet storage: they read volumes through temporary snapshots, fill new volumes, and fence the
 * ones that they leave. Every refusal is a VolumeError whose message can be shown to a user.
 */

import type { Scope } from "../kube/scope.ts";
import type { Content, FsType, HeldVolume, NodeVolumes, VolumeName } from "./node-volumes.ts";

/** A run of bytes on a device. */
export interface Range {
  path: string;
  offset: bigint;
  length: bigint;
}

/** A device that storage lends out until a scope ends. */
export interface LentDevice {
  /** Of the volume, or of the snapshot's origin. */
  volume: Required<VolumeName>;
  devicePath: string;
  sizeBytes: bigint;
  /** Only on a node without device-mapper, where `devicePath` leads nowhere: where its bytes lie on the disks, in order. */
  extents?: Range[];
  /** Undefined for a thick one. The pool hands out and takes back whole chunks, which it `zeroes` first or not. */
  thin?: { pool: string; id: string; chunkBytes: bigint; zeroes: boolean };
  /**
   * Aborts when storage needs the device back, with a VolumeError that says why: "Overflowed", "PoolFull" or "Recalled".
   * Whatever has the device or its mount open must then stop. It also aborts when the scope ends.
   */
  signal: AbortSignal;
  /** Reads LVM anew, and throws if the device has been lost. It names the cause of an I/O error. */
  assertWhole(): Promise<void>;
  /**
   * For a thin one. Gives the device to pass to `thin_dump -m` or `thin_delta -m`, while the pool's one metadata
   * snapshot is reserved. Tasks take turns, so list the blocks and return before copying them.
   */
  withPoolMetadata<T>(task: (metadataPath: string) => Promise<T>): Promise<T>;
  /** Unmounts it and gives it back before the scope ends. A snapshot is removed. It never throws: storage tries again. */
  release(): Promise<void>;
}

/** What was read from a snapshot counts only if `assertWhole` passes afterwards. */
export interface TemporarySnapshot extends LentDevice {
  /** The origin's tags, as in HeldVolume. */
  content: string | undefined;
  check: string | undefined;
  history: HeldVolume["history"];
  cutAt: Date;
  /** Makes the directory, replays the filesystem's journal and mounts it read-only there. That changes the snapshot. */
  mount(directory: string, fsType: FsType): Promise<void>;
}

export interface Filled {
  /** "none" is for the copy of a volume that was never used. */
  content: Content | "none";
  /**
   * Every byte before this offset was written, or passed to `zero`. Of a thick volume that holds no filesystem, the rest
   * is zeroed, so that a former tenant's bytes do not show. Default: 0.
   */
  writtenBytes?: bigint;
  /** The `check` of the volume that it is a copy of. */
  check?: string;
}

/** An incomplete volume. It holds what the last filler left, until `blank` is called. */
export interface FillTarget extends LentDevice {
  /** A thin volume then reads as zeros. A thick one has no signatures, and old bytes wherever it is not written. */
  blank(): Promise<void>;
  /** Has the range read as zeros. A thin volume gives back the whole chunks in it. Both are multiples of 512. */
  zero(offset: bigint, length: bigint): Promise<void>;
  /** Reads LVM anew: what its thin pool can take before it is recalled as "PoolFull". Undefined for a thick volume. */
  roomBytes(): Promise<bigint | undefined>;
  /** Blanks and formats it as the CSI driver would, makes the directory, and mounts it there. */
  makeFilesystem(directory: string, fsType: FsType): Promise<void>;
  /** Unmounts and syncs it, records its content, and releases it. It is then Ready. Close the device first. */
  finish(filled: Filled): Promise<void>;
}

export interface VolumeFacts {
  uuid: string;
  sizeBytes: bigint;
  isThin: boolean;
  content: string | undefined;
  check: string | undefined;
  /** False until a filler has finished it. */
  isComplete: boolean;
  /** Who has fenced it. */
  fence: string | undefined;
  /** It is mounted, bound into a pod, held or open. */
  isOpen: boolean;
}

export interface VolumeData extends Pick<NodeVolumes, "hold"> {
  /** Reads LVM anew. Throws "NotFound" for a volume that is not made yet. */
  describe(name: VolumeName): Promise<VolumeFacts>;
  /**
   * Cuts all of the volumes at one instant, or none, and gives the snapshots in the same order. It throws "NoRoom" if a
   * pool or group is too full. The snapshots last until the scope ends, and never outlive the agent's process. One of a
   * thick volume is recalled once that volume has waited a minute to grow or to be deleted.
   */
  cut(scope: Scope, names: readonly VolumeName[]): Promise<TemporarySnapshot[]>;
  /** Lends the volume itself, to be read while it may be in use. It is recalled when its object is deleted. */
  borrow(scope: Scope, name: VolumeName): Promise<LentDevice>;
  /**
   * Lends an incomplete volume to one filler at a time. It throws "NotFound" until the volume is made, "Complete" once
   * it is finished, and "Unusable" while another filler has it. It is recalled when its object is deleted.
   */
  fill(scope: Scope, name: VolumeName): Promise<FillTarget>;
  /**
   * From its return, and across power cuts, the volume is staged and published nowhere new. It can still be cut and
   * held. `by` is the move's UID. It throws "Unusable" if another has fenced the volume.
   */
  fence(name: VolumeName, by: string): Promise<void>;
  /** Does nothing unless the fence is that of `by`. */
  unfence(name: VolumeName, by: string): Promise<void>;
  /**
   * Waits until a fenced volume is closed and synced, and throws if it is not fenced. A `hold` counts as open. The CSI
   * driver unstages it once no pod has it, even if a new pod on this node waits for it.
   */
  whenClosed(name: VolumeName, signal: AbortSignal): Promise<void>;
}
