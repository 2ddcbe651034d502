import { csiDriverName } from "../../api/csi-names.ts";
import type { LvmVolumeGroup } from "../../api/kinds/lvm-volume-group.ts";
import type { NodeAgentSpec } from "../../api/kinds/node-agent.ts";
import { hasFinalizer } from "../../api/object.ts";
import { storageAnnotations, storageFinalizer } from "../../api/storage-names.ts";
import { handleOf } from "../../kube/volume-kinds.ts";
import type { Holdings } from "./holdings.ts";

type Storage = Pick<Holdings, "snapshots" | "volumes" | "groups" | "persistentVolumes">;

/** The storage that a retirement destroys. The hub follows it, and `nodeward retire` shows it. */
export interface Destruction extends Storage {
  /** Not even marked for deletion until `persistentVolumes` are gone, since a cancellation could not take that back. */
  volumesInUse: Storage["volumes"];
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
  { snapshots, volumes, groups, persistentVolumes }: Storage,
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
