import type { KubeObject } from "./object.ts";
import type { ReasonOf } from "./reasons/reasons.ts";
import type { deviceConditions } from "./reasons/storage.ts";

/** The labels, annotations, finalizer and condition types of the storage kinds. */

export const storageFinalizer = "storage.deckhouse.io/sds-node-configurator";

export const storageAnnotations = {
  /** On a group, volume or snapshot: its UUID in LVM. The hub writes it before the status first shows the thing. */
  uuid: "nodeward.dev/uuid",
  /** On a snapshot: its LVMVolumeGroup, which must be known after the origin is gone. */
  volumeGroup: "nodeward.dev/volume-group",
  /** On a snapshot: its thin pool, or nothing if it is thick. */
  thinPool: "nodeward.dev/thin-pool",
  /** On a thin volume or snapshot, as "true": it needs room in its pool, but not under the pool's allocationLimit. */
  temporary: "nodeward.dev/temporary",
  /** On a volume: the `namespace/name` of its claim. An empty one takes the claim's tag off the volume. */
  claim: "nodeward.dev/claim",
  /** On a volume that is not to be adopted, as "true": our tags come off it, so deleting the object then leaves its data. */
  disown: "nodeward.dev/disown",
  /** On a group: the UUIDs of missing disks to give up, or the group's own UUID if all of it is gone. */
  dropDisks: "nodeward.dev/drop-disks",
  /** On a thick volume. "true": if it is made blank, it is zeroed first. "false": nor is what a raw one grows by. */
  zero: "nodeward.dev/zero",
  /**
   * On a new volume: what is to fill it, such as `VolumeMove shop/off-node-1`. It is made incomplete, and is Ready only
   * once its node's agent has filled it. On a volume that is complete it has no effect.
   */
  filledBy: "nodeward.dev/filled-by",
  /** On a volume: the UID of what fences it, after which it is staged nowhere new. Removing this lifts no fence. */
  fence: "nodeward.dev/fence",
  /** On a volume: the UID in a fence. That fence is lifted, whatever `fence` says. */
  unfence: "nodeward.dev/unfence",
  /** On a snapshot: when it was cut. The hub writes it once the cut was seen, which for a thick one is before Created. */
  cutAt: "nodeward.dev/cut-at",
  /** On a group, as "false": its thin pools keep the size of the spec however full they get. */
  growThinPools: "nodeward.dev/grow-thin-pools",
  /** On a group: `pool=size` of each thin pool's metadata, for which the status has no field. The hub writes it. */
  poolMetadata: "nodeward.dev/thin-pool-metadata",
  /** On a BlockDevice that may be wiped: a digest of what is on it. The hub writes it. */
  contents: "nodeward.dev/contents",
  /** On a BlockDevice: `contents:nonce` asks for one wipe of just those contents. The hub removes it with the answer. */
  wipe: "nodeward.dev/wipe",
  /** On a NodeAgent: nodes that this cluster never knew, whose groups its node may take over. Commas part them. */
  replaces: "nodeward.dev/replaces",
  deletionProtection: "storage.deckhouse.io/deletion-protection",
} as const;

/** The kind of source, on the stream, of a volume with the annotation `filledBy`. */
export const externalSource = "External";

export type ConsumableReason = ReasonOf<typeof deviceConditions.consumable>;

/** Those of a device that only its contents keep from being taken. */
export const wipeableReasons: readonly (ConsumableReason | undefined)[] = [
  "HasFilesystem",
  "HasPartitions",
  "NotBlank",
];

export const deviceNameLabel = "kubernetes.io/metadata.name";
export const deviceLabelPrefix = "status.blockdevice.storage.deckhouse.io/";
export const defaultAllocationLimit = "150%";

/** Empty until the hub has recorded it. */
export function groupOfSnapshot({ metadata }: KubeObject): string {
  return metadata.annotations?.[storageAnnotations.volumeGroup] ?? "";
}

/** The reasons of Ready for a volume that was made, and cannot be used now. */
export const volumeOutages: readonly string[] = [
  "Lost",
  "Remapping",
  "Suspended",
  "ThinPoolFailed",
  "ActivationFailed",
  "Incomplete",
];
