import { csiDriverName } from "../api/csi-names.ts";
import type { LvmLogicalVolume } from "../api/kinds/lvm-logical-volume.ts";
import type { LvmLogicalVolumeSnapshot } from "../api/kinds/lvm-logical-volume-snapshot.ts";
import type { LvmVolumeGroup } from "../api/kinds/lvm-volume-group.ts";
import type { NodeAgentSpec } from "../api/kinds/node-agent.ts";
import { hasFinalizer, type ObjectName, objectKey } from "../api/object.ts";
import { storageAnnotations, storageFinalizer } from "../api/storage-names.ts";
import { handleOf, type PersistentVolume } from "../kube/volume-kinds.ts";
import type { Pod } from "../kube/workload-kinds.ts";

// What is lost when a node is retired: by its volume policy, and along with its works and pods.

export interface NodeStorage {
  snapshots: LvmLogicalVolumeSnapshot[];
  volumes: LvmLogicalVolume[];
  groups: LvmVolumeGroup[];
  /** Those that name one of the volumes. */
  persistentVolumes: PersistentVolume[];
}

/** The storage that a retirement destroys. The hub follows it, and `nodeward retire` shows it. */
interface Destruction extends NodeStorage {
  /** Not even marked for deletion until `persistentVolumes` are gone, since a cancellation could not take that back. */
  volumesInUse: LvmLogicalVolume[];
}

/** Without our finalizer, a delete would not reach a group that exists, and it would be imported again. */
function isSpared(group: LvmVolumeGroup): boolean {
  const { annotations = {} } = group.metadata;
  const isUnguarded = storageAnnotations.uuid in annotations && !hasFinalizer(group, storageFinalizer);
  return isUnguarded || storageAnnotations.deletionProtection in annotations;
}

/** A group with an orphan would never go, and its deletion could not be taken back. Those are given by LVM name. */
export function planDestruction(
  volumePolicy: NodeAgentSpec["volumePolicy"],
  { snapshots, volumes, groups, persistentVolumes }: NodeStorage,
  groupsWithOrphans: ReadonlySet<string> | undefined,
): Destruction {
  if (volumePolicy !== "Delete")
    return { snapshots: [], volumes: [], volumesInUse: [], groups: [], persistentVolumes: [] };
  const used = new Set(persistentVolumes.map((pv) => handleOf(pv, csiDriverName)));
  return {
    snapshots,
    volumes: volumes.filter(({ metadata }) => !used.has(metadata.name)),
    volumesInUse: volumes.filter(({ metadata }) => used.has(metadata.name)),
    groups: groups.filter((group) => !isSpared(group) && !groupsWithOrphans?.has(group.spec.actualVGNameOnTheNode)),
    persistentVolumes,
  };
}

/** An object that its work's withdrawal deletes. */
interface DeletedObject extends ObjectName {
  kind: string;
  uid?: string;
  work: string;
  disposable?: boolean;
}

export interface OwnedClaim {
  volume: PersistentVolume;
  /** The UIDs of the objects that the garbage collector would delete the volume's claim with. */
  owners: ReadonlySet<string | undefined>;
}

export function lossKey(kind: string, name: string): string {
  return `${kind} ${name}`;
}

/**
 * What goes whatever the volume policy, by `lossKey`, with the cause: a work's disposable objects, those of a work that
 * a person has deleted, a pod's ephemeral claims, and all that Kubernetes then deletes with them.
 */
export function lossesOf(
  deleted: readonly DeletedObject[],
  claims: readonly OwnedClaim[],
  evicted: readonly Pod[],
): Map<string, string> {
  const losses = new Map<string, string>();
  const byUid = new Map(evicted.map(({ metadata }) => [metadata.uid, lossKey("Pod", objectKey(metadata))]));
  for (const object of deleted) {
    const key = lossKey(object.kind, objectKey(object));
    losses.set(key, `DESTROYED with work ${object.work}${object.disposable ? ", as it is disposable" : ""}`);
    byUid.set(object.uid, key);
  }
  for (const { volume, owners } of claims) {
    const [owner] = [...owners].flatMap((uid) => byUid.get(uid) ?? []);
    followClaim(losses, volume, owner);
  }
  return losses;
}

/** A claim goes with its owner or its namespace, and its volume with it if the reclaim policy says so. */
function followClaim(losses: Map<string, string>, volume: PersistentVolume, lostOwner: string | undefined): void {
  const { claimRef, persistentVolumeReclaimPolicy } = volume.spec;
  if (!claimRef) return;
  const key = lossKey("PersistentVolumeClaim", objectKey(claimRef));
  const cause = lostOwner ?? [lossKey("Namespace", String(claimRef.namespace))].find((each) => losses.has(each));
  if (cause && !losses.has(key)) losses.set(key, `DESTROYED with ${cause}`);
  if (losses.has(key) && persistentVolumeReclaimPolicy === "Delete") {
    losses.set(lossKey("LVMLogicalVolume", String(handleOf(volume, csiDriverName))), `DESTROYED with ${key}`);
  }
}
