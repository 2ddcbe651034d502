/** What a migration keeps in the cluster, so that any later run can go on with it or take it back. */
import { fieldAt } from "../../api/json.ts";
import type { KubeObject } from "../../api/object.ts";
import type { PersistentVolume } from "../../kube/volume-kinds.ts";

export const migrationAnnotations = {
  /** On an LVMLogicalVolume, until `--finish` or `--undo`: the other driver's PersistentVolume, as JSON. */
  from: "nodeward.dev/migrated-from",
  /** On an LVMLogicalVolume, while its claim changes drivers: a `Change` as JSON. */
  change: "nodeward.dev/migrating",
  /** On the other driver's record, once deleting it no longer destroys the volume. */
  released: "nodeward.dev/released",
} as const;

/** On an LVMLogicalVolume whose data another driver's PersistentVolume names, of which the hub knows nothing. */
export const migrationFinalizer = "nodeward.dev/migration";

/** On each LVMVolumeGroup that was taken over: its name in LVM, by which a StorageClass can select it on all nodes. */
export const groupLabel = "nodeward.dev/vg-name";

/** One PersistentVolume that takes the place of another of the same name. */
export interface Change {
  formerUid: string;
  /** To be made again if the pods do not stop. */
  former: PersistentVolume;
  coming: PersistentVolume;
  node: string;
}

function parsed(object: KubeObject | undefined, annotation: string): unknown {
  const text = object?.metadata.annotations?.[annotation];
  try {
    return text === undefined ? undefined : JSON.parse(text);
  } catch {
    return undefined;
  }
}

export function savedPvOf(volume: KubeObject | undefined): PersistentVolume | undefined {
  const pv = parsed(volume, migrationAnnotations.from);
  return fieldAt(pv, "spec", "csi", "driver") ? (pv as PersistentVolume) : undefined;
}

export function changeOf(volume: KubeObject | undefined): Change | undefined {
  const change = parsed(volume, migrationAnnotations.change);
  return fieldAt(change, "coming", "spec", "claimRef") && fieldAt(change, "former") ? (change as Change) : undefined;
}

export function isReleased(record: KubeObject | undefined): boolean {
  return record?.metadata.annotations?.[migrationAnnotations.released] !== undefined;
}

/** What it takes to make the PersistentVolume again, bound to the same claim. */
export function copyOf({ metadata, spec }: PersistentVolume): PersistentVolume {
  const { name, labels, annotations, finalizers, ownerReferences } = metadata;
  const { apiVersion, kind, namespace, name: claim = "", uid } = spec.claimRef ?? {};
  return {
    metadata: { name, labels, annotations, finalizers, ownerReferences },
    spec: { ...spec, claimRef: { apiVersion, kind, namespace, name: claim, uid } },
  };
}
