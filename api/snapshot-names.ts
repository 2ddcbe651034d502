/** What the hub writes on the LVMLogicalVolumeSnapshot behind a VolumeSnapshot. All of it is stored in clusters. */

/** `block`, or the filesystem of the claim that it was cut from, which may be gone by the time of a restore. */
export const snapshotContentAnnotation = "nodeward.dev/content";

/** It is also the content's `snapshotHandle`. LVM refuses names that start with `snapshot`. */
export function snapshotNameFor(volumeSnapshotUid: string): string {
  return `snap-${volumeSnapshotUid}`;
}
