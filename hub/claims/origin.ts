import { objectKey } from "../../api/object.ts";
import { volumeBackups } from "../../api/resources.ts";
import { volumeSnapshots } from "../../kube/snapshot-kinds.ts";
import type { Claim } from "../../kube/volume-kinds.ts";

/** Where a new volume's first data comes from. Only a blank one is ever zeroed or formatted. */
export type VolumeOrigin =
  | { kind: "blank" }
  | { kind: "claim" | "snapshot" | "backup"; namespace: string | undefined; name: string }
  /** A volume populator has a blank claim of its own provisioned, fills it, and passes its PersistentVolume on. */
  | { kind: "populator"; apiGroup: string; sourceKind: string; name: string };

/** The only reader of a claim's data source. The API server allows no kind but a claim without a group. */
export function originOf({ metadata, spec: { dataSourceRef: source } }: Claim): VolumeOrigin {
  if (!source) return { kind: "blank" };
  const { apiGroup, kind, name } = source;
  const namespace = source.namespace || metadata.namespace;
  if (!apiGroup) return { kind: "claim", namespace, name };
  if (apiGroup === volumeSnapshots.group && kind === volumeSnapshots.kind) return { kind: "snapshot", namespace, name };
  if (apiGroup === volumeBackups.group && kind === volumeBackups.kind) return { kind: "backup", namespace, name };
  return { kind: "populator", apiGroup, sourceKind: kind, name };
}

/** The namespace and name of the claim's source, if that is of this kind. */
export function sourceKeyOf(claim: Claim, kind: "claim" | "snapshot" | "backup"): string | undefined {
  const origin = originOf(claim);
  return origin.kind === kind ? objectKey(origin) : undefined;
}

/** Whether its volume can only be made beside its source. */
export function isCopy(claim: Claim): boolean {
  return ["claim", "snapshot"].includes(originOf(claim).kind);
}

/** Velero's data mover fills a claim of its own, and then labels that PersistentVolume for this one's selector. */
export function awaitsVelero({ spec }: Claim): boolean {
  return spec.selector?.matchLabels?.["velero.io/dynamic-pv-restore"] !== undefined;
}

/** The claim through which Velero's data mover reads a snapshot, and which it then deletes. */
export function isReadByVelero({ metadata }: Claim): boolean {
  const owners = metadata.ownerReferences ?? [];
  return owners.some(({ apiVersion, kind }) => kind === "DataUpload" && apiVersion.startsWith("velero.io/"));
}

/**
 * Whether its author named a source that the API server dropped without a word, so that it seems to ask for a blank
 * volume. Where that cannot be told from a chart's empty one, it counts only if there is a backup that it could name.
 * Velero removes a claim's source on purpose, and then puts the old record of its fields back.
 */
export function hasLostSource({ metadata, droppedSource }: Claim, hasBackups: boolean): boolean {
  if (metadata.labels?.["velero.io/restore-name"] !== undefined) return false;
  return droppedSource === "Named" || (droppedSource === "NamedOrEmpty" && hasBackups);
}
