import { field, fieldAt } from "./json.ts";
import { annotations } from "./names.ts";
import { lvmLogicalVolumes } from "./resources.ts";

/** What holds data, and so goes only when a delete names it. kube/claim-owners.ts finds what owns a claim. */

export interface GroupKind {
  group: string;
  kind: string;
}

const dataKinds = new Set([
  "/Namespace",
  "/PersistentVolume",
  "/PersistentVolumeClaim",
  "apiextensions.k8s.io/CustomResourceDefinition",
]);

/** Snapshots and backups of any project, as in VolumeSnapshotContent or PodVolumeBackup. Not their classes or policies. */
const copyKinds = /(Snapshot|SnapshotContent|Backup)$/;

export function isDataKind({ group, kind }: GroupKind): boolean {
  return dataKinds.has(`${group}/${kind}`) || group === lvmLogicalVolumes.group || copyKinds.test(kind);
}

export function isDisposable(object: unknown): boolean {
  return field(fieldAt(object, "metadata", "annotations"), annotations.disposable) === "true";
}
