import { createHmac } from "node:crypto";
import type { BackupStoreSpec } from "./kinds/backup-store.ts";
import type { VolumeBackup } from "./kinds/volume-backup.ts";
import { isDeleting, type KubeObject } from "./object.ts";
import { backupConditions } from "./reasons/backups.ts";

/** The names of backups, in clusters and in buckets. A later release must read all of them. */

/** On a VolumeBackup, while the store may hold something that its deletion must remove. */
export const backupFinalizer = "nodeward.dev/backup";

export const backupLabels = {
  /** On a VolumeBackup: `labelValueFor` the name of the policy that made it. Without it, no `keep` removes it. */
  policy: "nodeward.dev/backup-policy",
  /** On a VolumeBackup that the hub made for a backup in the store: "true". */
  found: "nodeward.dev/found",
} as const;

/** Those of a VolumeBackup are its author's word, and never open anything outside its namespace. */
export const backupAnnotations = {
  /** On a VolumeBackup: the UID of the policy that made it. */
  policyUid: "nodeward.dev/backup-policy-uid",
  /** On a VolumeBackup: the names of all that are cut at one instant, its own too. Commas part them. */
  cutWith: "nodeward.dev/cut-with",
  /** On a VolumeBackup: the time before which it does not start. */
  notBefore: "nodeward.dev/not-before",
  /** On a VolumeBackup: `namespace/claim/UID/snapshot`. One that has it and no status is read from the store, not run. */
  storedAs: "nodeward.dev/stored-as",
  /** On a VolumeBackup: each new value has all of its repository read back. */
  verify: "nodeward.dev/verify",
  /** On a BackupStore: each new value has it opened and listed again. */
  list: "nodeward.dev/list",
} as const;

/** On an LVMLogicalVolume that is filled from a backup. `restoreConditions` says how that goes. */
export const restoreAnnotations = {
  /** `restoreSourceOf` the backup, as JSON. The node is given the restore while this is there, until it is done. */
  source: "nodeward.dev/restore-from",
  /** "true" completes the volume with what can be read of a damaged backup. Adding it tries a failed restore again. */
  salvage: "nodeward.dev/salvage",
  /** `done/total` in bytes. The hub writes it while the restore runs. */
  progress: "nodeward.dev/restore-progress",
} as const;

/** The keys of a store's Secret. */
export const secretKeys = {
  accessKeyId: "AWS_ACCESS_KEY_ID",
  secretAccessKey: "AWS_SECRET_ACCESS_KEY",
  backupKey: "BACKUP_KEY",
} as const;

/** Empty, or ending in a slash. */
export function prefixOf({ s3: { prefix } }: BackupStoreSpec): string {
  return prefix ? prefix.replace(/\/?$/, "/") : "";
}

export interface ClaimIdentity {
  namespace: string;
  name: string;
  uid: string;
}

/** By the UID, a claim keeps its repository through moves and restores, and a new claim of its name gets another. */
export function repositoryPath(store: BackupStoreSpec, { namespace, name, uid }: ClaimIdentity): string {
  return `${prefixOf(store)}${namespace}/${name}/${uid}`;
}

/** The claim whose repository has that path. Undefined for a path that is no repository's of this store. */
export function claimOfRepository(store: BackupStoreSpec, path: string | undefined): ClaimIdentity | undefined {
  const prefix = prefixOf(store);
  const pattern = /^([a-z0-9][a-z0-9-]*)\/([a-z0-9][a-z0-9.-]*)\/([0-9a-f-]{36})$/;
  const [, namespace, name, uid] = (path?.startsWith(prefix) && pattern.exec(path.slice(prefix.length))) || [];
  return namespace && name && uid ? { namespace, name, uid } : undefined;
}

/** Whether a namespace may list and restore the backups of another. Only an admin writes a store, or in the hub's. */
export function mayRead(store: BackupStoreSpec, namespaces: { reader?: string; owner: string; hub: string }): boolean {
  const { reader, owner, hub } = namespaces;
  const isShared = store.sharing?.some((each) => each.fromNamespace === owner && each.toNamespace === reader);
  return reader === owner || reader === hub || isShared === true;
}

/** As `printf %s PATH | openssl dgst -sha256 -hmac KEY` gives it. */
export function repositoryPassword(backupKey: string, path: string): string {
  return createHmac("sha256", backupKey).update(path).digest("hex");
}

/** restic names each file, and so each snapshot, by the SHA-256 of its content. */
export function isResticId(text: string | undefined): text is string {
  return /^[0-9a-f]{64}$/.test(text ?? "");
}

/** A filesystem's files, a raw device, an encrypted volume's ciphertext, or a volume that was never formatted. */
const contents = ["ext4", "xfs", "block", "luks", "blank"] as const;
type Content = (typeof contents)[number];

export function isContent(text: string | undefined): text is Content {
  return contents.some((each) => each === text);
}

/** Whether it is whole in its store, as far as is known. */
export function isGood(backup: VolumeBackup): boolean {
  const { phase, conditions } = backup.status ?? {};
  return phase === "Succeeded" && !isDeleting(backup) && backupConditions.ready.isTrue(conditions);
}

/** For `sort`. Times are in whole seconds, so later fields break a tie. */
export function newestFirst(one: VolumeBackup, other: VolumeBackup): number {
  const rank = ({ metadata: { creationTimestamp, name }, status }: VolumeBackup): string =>
    [status?.cutAt ?? status?.completedAt ?? creationTimestamp, status?.completedAt, creationTimestamp, name].join(" ");
  return Number(rank(one) < rank(other)) - Number(rank(one) > rank(other));
}

/** A backup of an earlier claim of its name has other data, and protects nothing. */
export function ownLastBackup({ metadata }: KubeObject, backups: Iterable<VolumeBackup>): VolumeBackup | undefined {
  return [...backups].filter((each) => isGood(each) && each.status?.claim?.uid === metadata.uid).sort(newestFirst)[0];
}

/**
 * The newest good backup of a claim, among any VolumeBackups. If its UID is given and it has backups of its own, those
 * of an earlier claim of its name, or of another cluster's, do not count.
 */
export function lastGoodBackup(
  backups: Iterable<VolumeBackup>,
  { namespace, name, uid }: { namespace?: string; name: string; uid?: string },
): VolumeBackup | undefined {
  const good = [...backups]
    .filter((each) => each.metadata.namespace === namespace && each.status?.claim?.namespace === namespace)
    .filter((each) => each.spec.claimName === name && isGood(each))
    .sort(newestFirst);
  return good.find(({ status }) => status?.claim?.uid === uid) ?? good[0];
}

/** All that a restore needs, so that it outlasts its VolumeBackup. */
export interface RestoreSource {
  /** The VolumeBackup. The hub restores only what the store lets this namespace read. */
  namespace: string;
  name: string;
  storeName: string;
  repository: string;
  snapshotID: string;
  content: Content;
  volumeBytes: number;
}

/** Undefined until the backup has succeeded. */
export function restoreSourceOf({ metadata, spec, status }: VolumeBackup): RestoreSource | undefined {
  const { phase, repository, snapshotID, content, volumeBytes } = status ?? {};
  if (phase !== "Succeeded" || !repository || !snapshotID || !isContent(content) || !volumeBytes) return undefined;
  const { namespace = "", name } = metadata;
  return { namespace, name, storeName: spec.storeName, repository, snapshotID, content, volumeBytes };
}

/** What an LVMLogicalVolume is filled from. Undefined also if the annotation is not whole. */
export function restoreSourceOn({ metadata }: KubeObject): RestoreSource | undefined {
  const text = metadata.annotations?.[restoreAnnotations.source];
  if (text === undefined) return undefined;
  try {
    const source = JSON.parse(text) as RestoreSource;
    const texts = [source.namespace, source.name, source.storeName, source.repository];
    const isWhole = texts.every((each) => typeof each === "string") && Number.isSafeInteger(source.volumeBytes);
    return isWhole && isResticId(source.snapshotID) && isContent(source.content) ? source : undefined;
  } catch {
    return undefined;
  }
}

export function restoreProgressOn({ metadata }: KubeObject): { doneBytes: number; totalBytes: number } | undefined {
  const [, done, total] = /^(\d+)\/(\d+)$/.exec(metadata.annotations?.[restoreAnnotations.progress] ?? "") ?? [];
  return done && total ? { doneBytes: Number(done), totalBytes: Number(total) } : undefined;
}
