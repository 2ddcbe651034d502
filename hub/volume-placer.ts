import type { LvmLogicalVolumeSpec } from "../api/kinds/lvm-logical-volume.ts";
import type { VolumePlace } from "../api/mirrors.ts";
import type { ObjectMeta } from "../api/object.ts";

/** A new volume's spec. Its name in LVM is that of its object. */
export type VolumeShape = Omit<LvmLogicalVolumeSpec, "actualLVNameOnTheNode">;

/** Why there is no room. While it is `unsure`, that may change in a moment, and nothing is given up for it. */
export interface Obstacle {
  why: string;
  unsure?: boolean;
  /** When it ends or hardens by itself. */
  recheckMs?: number;
}

/**
 * The provisioner's account of free space, for other features. `startClaims` returns it. It knows nothing of pods,
 * cordons or classes. Nothing in it waits, so a look at a room and the calls of `create` in the same tick are one step.
 */
export interface VolumePlacer {
  /** What a group, or a thin pool in it, has for new volumes, less what has been promised. */
  roomIn(place: VolumePlace): { freeBytes: bigint; extentBytes: bigint } | Obstacle;
  /**
   * Makes the LVMLogicalVolume, with its finalizer. Its space is taken from this call on. It must not get the claim
   * annotation, which `commitSwap` gives it.
   */
  create(metadata: Pick<ObjectMeta, "name" | "labels" | "annotations">, shape: VolumeShape): Promise<void>;
  /** Calls back, a few times a second at most, with the nodes whose room may have changed. Returns what ends that. */
  onChange(listener: (nodes: ReadonlySet<string>) => void): () => void;
}
