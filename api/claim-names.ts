import type { LvmLogicalVolume } from "./kinds/lvm-logical-volume.ts";
import { isDeleting, type KubeObject } from "./object.ts";
import { volumeConditions } from "./reasons/storage.ts";
import { storageFinalizer } from "./storage-names.ts";

/** What the hub and the command line write on claims and their volumes. All of it is stored in clusters. */

/** On a PersistentVolume that the hub made. It keeps the object until its policy has been followed. */
export const persistentVolumeFinalizer = "nodeward.dev/volume";

/** On an LVMLogicalVolume. */
export const handoverAnnotations = {
  /** The UID of the claim that is to get a PersistentVolume for it. It goes once there is one. */
  awaitedBy: "nodeward.dev/awaited-by",
  /**
   * Until it has a PersistentVolume, and so holds nobody's data: the UID of its LVMVolumeGroup. A restore changes that
   * UID and so voids the mark, since the volume may have been used after the backup was taken.
   */
  unused: "nodeward.dev/unused",
  /** "true" gives the coming PersistentVolume the policy Retain, whatever the StorageClass says. */
  retain: "nodeward.dev/retain",
} as const;

/** On an LVMLogicalVolume, while a claim changes from one volume to another. */
export const swapAnnotations = {
  /**
   * On the claim's volume: the work that is about to replace it, such as `VolumeMove shop/off-node-1`. Whoever writes it
   * must find it absent, so only one such work runs. The volume does not grow meanwhile.
   */
  heldBy: "nodeward.dev/held-by",
  /** On the coming volume: a `SwapRecord` as JSON. From this write on, the swap only goes forward. */
  record: "nodeward.dev/swap",
  /** On the former volume, in place of its claim annotation: that claim. The hub never deletes it for that alone. */
  replaced: "nodeward.dev/replaced",
} as const;

/** On a claim: the UID of the PersistentVolume that a swap gave it. The write makes Kubernetes bind it again at once. */
export const swappedToAnnotation = "nodeward.dev/swapped-to";

/**
 * On a PersistentVolume: its own UID, once it has had a claim in this cluster. One that is restored from a backup is
 * Released at once, since its claim has a new UID. It has a new UID too, and so that release deletes nothing.
 */
export const boundAsAnnotation = "nodeward.dev/bound-as";

/** On a claim: "true" asks for a new volume even though an earlier claim of its name may have left data. */
export const newVolumeAnnotation = "nodeward.dev/new-volume";

/** On a VolumeSnapshot: the finalizer that every provisioner puts on a restore's source is this hub's. */
export const protectedAnnotation = "nodeward.dev/protected";

/** On a Node: "true" says that no claim need wait for its agent to list its orphans. */
export const noVolumesLabel = "nodeward.dev/no-volumes";

/** Kubernetes' own. */
export const provisioningAnnotations = {
  /** On a claim, from the scheduler. Removing it makes the scheduler choose again. */
  selectedNode: "volume.kubernetes.io/selected-node",
  /** On a claim, from the controller manager, once it has found no existing volume to bind. */
  provisioner: "volume.kubernetes.io/storage-provisioner",
  /** On a claim, where it wins over `spec.storageClassName`. */
  betaClass: "volume.beta.kubernetes.io/storage-class",
  /** On a PersistentVolume. It leaves the deletion to that provisioner. */
  provisionedBy: "pv.kubernetes.io/provisioned-by",
} as const;

export function volumeNameFor(claimUid: string | undefined): string {
  return `pvc-${claimUid}`;
}

/** The UID of the claim that is to get a PersistentVolume for it. */
export function awaitedBy(volume: LvmLogicalVolume | undefined): string | undefined {
  return volume?.metadata.annotations?.[handoverAnnotations.awaitedBy];
}

/** The node that the scheduler has chosen for a claim. */
export function selectedNodeOf({ metadata }: KubeObject): string | undefined {
  return metadata.annotations?.[provisioningAnnotations.selectedNode];
}

export function wasBoundHere({ metadata }: KubeObject): boolean {
  return metadata.annotations?.[boundAsAnnotation] === metadata.uid;
}

/** Whether only a PersistentVolume keeps the deleted object from its node. Its data is whole, and can be adopted. */
export function canUndoDeletion(volume: LvmLogicalVolume): boolean {
  const { conditions, phase } = volume.status ?? {};
  const isHeld = volumeConditions.delivered.find(conditions)?.reason === "UsedByPersistentVolume";
  const isOursAlone = volume.metadata.finalizers?.join() === storageFinalizer;
  return isDeleting(volume) && isHeld && isOursAlone && phase !== "Cleaning";
}

/** The work that is about to replace the volume. */
export function holderOf(volume: LvmLogicalVolume | undefined): string | undefined {
  return volume?.metadata.annotations?.[swapAnnotations.heldBy];
}

/** The namespace and name of the claim that had this volume until a swap gave it another. */
export function replacedFor(volume: LvmLogicalVolume | undefined): string | undefined {
  return volume?.metadata.annotations?.[swapAnnotations.replaced];
}
