import type { LvmLogicalVolume, LvmLogicalVolumeSpec } from "../api/kinds/lvm-logical-volume.ts";
import type { ObjectMeta } from "../api/object.ts";

/** A further volume for a claim that has one. */
export interface WantedVolume {
  /** The claim's. If it is gone or another driver's, any group will do. */
  storageClassName: string;
  /** The claim's present volume, if it has one. Without a class of ours, this says Thick or Thin, and names the pool. */
  like?: LvmLogicalVolumeSpec;
  sizeBytes: bigint;
  /** Only this LVMVolumeGroup, which the class must still allow. */
  group?: string;
  /** Any LVMVolumeGroup but this. */
  exceptGroup?: string;
}

/** Where one wanted volume fits. */
export interface Placement {
  node: string;
  /** All but `actualLVNameOnTheNode`. The size is rounded up to the group's extents. */
  spec: Omit<LvmLogicalVolumeSpec, "actualLVNameOnTheNode">;
  /** What its group or pool has left once it, and those before it, are made. */
  leftBytes: bigint;
}

/** Why there is no room. While it is `unsure`, that may change in a moment, and nothing is given up for it. */
export interface Obstacle {
  why: string;
  unsure?: boolean;
  /** When it ends or hardens by itself. */
  recheckMs?: number;
}

/**
 * The provisioner's account of free space, for other features. `startClaims` returns it. It knows nothing of pods,
 * cordons or readiness. Nothing in it waits, so a `fit` and the calls of `create` in the same tick are one step.
 */
export interface VolumePlacer {
  /** A place on the node for each of the volumes, in their order, if all fit at once. */
  fit(node: string, wanted: readonly WantedVolume[]): Placement[] | Obstacle;
  /**
   * Makes the LVMLogicalVolume, with its finalizer and with its name as its name in LVM. Its space is taken from this
   * call on. It must not get the claim annotation, which `commitSwap` gives it.
   */
  create(metadata: Pick<ObjectMeta, "name" | "labels" | "annotations">, placement: Placement): Promise<void>;
  /** Calls back, a few times a second at most, with the nodes whose room may have changed. Returns what ends that. */
  onChange(listener: (nodes: ReadonlySet<string>) => void): () => void;
}
