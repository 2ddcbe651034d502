import { fieldAt } from "./json.ts";
import { annotations } from "./names.ts";
import { lvmLogicalVolumes, manifestWorks, nodeRollouts } from "./resources.ts";

/** What holds data, and so goes only when a delete names it. kube/claim-owners.ts finds what owns a claim. */

export interface GroupResource {
  group?: string;
  /** The plural. */
  resource: string;
}

const dataResources = new Set([
  "/namespaces",
  "/persistentvolumes",
  "/persistentvolumeclaims",
  "apiextensions.k8s.io/customresourcedefinitions",
  // Deleting one of these would pass for a person's word on the data that it holds.
  ...[manifestWorks, nodeRollouts].map(({ group, plural }) => `${group}/${plural}`),
]);

/** Snapshots and backups of any project, as in volumesnapshotcontents or podvolumebackups. */
const copies = /(snapshots|snapshotcontents|backups)$/;

export function isDataKind({ group = "", resource }: GroupResource): boolean {
  return dataResources.has(`${group}/${resource}`) || group === lvmLogicalVolumes.group || copies.test(resource);
}

export function isDisposable(object: unknown): boolean {
  return fieldAt(object, "metadata", "annotations", annotations.disposable) === "true";
}

/** Whether a manifest itself says that the object will own claims, as a StatefulSet's can. */
export function takesClaimsAlong(manifest: unknown): boolean {
  const policy = fieldAt(manifest, "spec", "persistentVolumeClaimRetentionPolicy", "whenDeleted");
  return policy === "Delete" && !isDisposable(manifest);
}
