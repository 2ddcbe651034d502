import { createCipheriv, createDecipheriv, createHmac, randomBytes } from "node:crypto";
import { claimOfRepository, isResticId, prefixOf, repositoryPassword, secretKeys } from "../../api/backup-names.ts";
import type { BackupStoreSpec } from "../../api/kinds/backup-store.ts";
import type { VolumeBackupStatus } from "../../api/kinds/volume-backup.ts";
import { Bucket, StoreError } from "./s3.ts";

/** What the store keeps of each backup that succeeded, so that any cluster can list it without opening a repository. */
export interface BackupRecord {
  version: 1;
  /** Of the VolumeBackup that made it. */
  name: string;
  uid: string;
  /** The values of its label `policy` and its annotation `policyUid`. */
  policy?: { name: string; uid: string };
  status: Pick<
    VolumeBackupStatus,
    | "startedAt"
    | "cutAt"
    | "completedAt"
    | "sizeBytes"
    | "addedBytes"
    | "content"
    | "volumeBytes"
    | "claim"
    | "nodeName"
  >;
}

export interface SnapshotAddress {
  repository: string;
  snapshotID: string;
}

/** No namespace can have this name, so no repository lies there, and no node is given a request for it. */
const ownFolder = "_nodeward";
const minKeyLength = 16;
const [nonceBytes, tagBytes] = [12, 16];

/** A store's bucket and key together, and what the hub itself keeps in the bucket. */
export class OpenStore {
  readonly spec: BackupStoreSpec;
  readonly bucket: Bucket;
  readonly keyID: string;
  readonly #key: string;
  readonly #recordFolder: string;

  /** `secret` has the Secret's values as text. A file that ends in a newline makes the same key as one that does not. */
  constructor(spec: BackupStoreSpec, secret: Record<string, string | undefined>, signal?: AbortSignal) {
    const value = (name: string): string => secret[name]?.trim() ?? "";
    const lacking = Object.values(secretKeys).filter((name) => value(name) === "");
    const incomplete = (why: string): StoreError =>
      new StoreError("SecretIncomplete", `the Secret ${spec.secretName} ${why}`);
    if (lacking.length > 0) throw incomplete(`has no ${lacking.join(" and no ")}`);
    this.#key = value(secretKeys.backupKey);
    if (this.#key.length < minKeyLength) {
      throw incomplete(
        `has a key in ${secretKeys.backupKey} of under ${minKeyLength} characters, which could be guessed`,
      );
    }
    const accessKeyId = value(secretKeys.accessKeyId);
    if (!/^[!-~]+$/.test(accessKeyId))
      throw incomplete(`has a space or a strange character in ${secretKeys.accessKeyId}`);
    this.spec = spec;
    this.bucket = new Bucket(spec.s3, { accessKeyId, secretAccessKey: value(secretKeys.secretAccessKey) }, signal);
    this.keyID = this.#derive("key id").toString("hex").slice(0, 16);
    this.#recordFolder = `${prefixOf(spec)}${ownFolder}/backups/`;
  }

  passwordOf(repository: string): string {
    return repositoryPassword(this.#key, repository);
  }

  /** Says whether a key has been used here already, and throws if that was another. It writes nothing. */
  async checkKey(): Promise<boolean> {
    const known = (await this.bucket.list(this.#keyMark(""))).map(({ key }) => key.slice(this.#keyMark("").length));
    if (known.length === 0 || known.includes(this.keyID)) return known.length > 0;
    const { s3, secretName } = this.spec;
    throw new StoreError(
      "WrongKey",
      `the key ${secretKeys.backupKey} of the Secret ${secretName} is wrong: its fingerprint is ${this.keyID}, and ` +
        `${s3.bucket}/${prefixOf(this.spec)} was begun with ${known[0]}; put that key in the Secret, or choose another prefix`,
    );
  }

  /** Each key has a mark of its own, so two clusters that begin at once do not lock each other out. */
  async markKey(): Promise<void> {
    await this.bucket.putNew(
      this.#keyMark(this.keyID),
      Buffer.from("Nodeward's backups here are made with this key.\n"),
    );
  }

  /** Writes, reads and deletes an object, as backups and retention will. */
  async tryWriting(): Promise<void> {
    const [key, body] = [`${prefixOf(this.spec)}${ownFolder}/trial-${crypto.randomUUID()}`, randomBytes(64)];
    await this.bucket.put(key, body);
    const read = await this.bucket.get(key);
    await this.bucket.remove(key);
    if (!read?.equals(body))
      throw new StoreError("StoreFailing", `${this.spec.s3.endpoint} did not give back what was written`);
  }

  /** `namespace/claim/UID/snapshot`. */
  nameOf({ repository, snapshotID }: SnapshotAddress): string {
    return `${repository.slice(prefixOf(this.spec).length)}/${snapshotID}`;
  }

  /** The reverse of `nameOf`. Undefined for anything else, so that no text can lead out of the store. */
  addressOf(name: string): SnapshotAddress | undefined {
    const cut = name.lastIndexOf("/");
    const [repository, snapshotID] = [prefixOf(this.spec) + name.slice(0, cut), name.slice(cut + 1)];
    return claimOfRepository(this.spec, repository) && isResticId(snapshotID) ? { repository, snapshotID } : undefined;
  }

  async listRecords(): Promise<SnapshotAddress[]> {
    const listed = await this.bucket.list(this.#recordFolder);
    return listed.flatMap(({ key }) => this.addressOf(key.slice(this.#recordFolder.length)) ?? []);
  }

  /** AES-256-GCM: the nonce, the tag and the JSON. The tag covers the address, so a record cannot be moved. */
  writeRecord(address: SnapshotAddress, record: BackupRecord): Promise<void> {
    const nonce = randomBytes(nonceBytes);
    const cipher = createCipheriv("aes-256-gcm", this.#derive("record key"), nonce).setAAD(boundTo(address));
    const sealed = Buffer.concat([cipher.update(JSON.stringify(record)), cipher.final()]);
    return this.bucket.put(this.#recordKey(address), Buffer.concat([nonce, cipher.getAuthTag(), sealed]));
  }

  /** One that is unreadable is damaged, or is of another key, prefix or release. */
  async readRecord(address: SnapshotAddress): Promise<BackupRecord | "absent" | "unreadable"> {
    const bytes = await this.bucket.get(this.#recordKey(address));
    if (!bytes) return "absent";
    try {
      const decipher = createDecipheriv("aes-256-gcm", this.#derive("record key"), bytes.subarray(0, nonceBytes));
      decipher.setAAD(boundTo(address)).setAuthTag(bytes.subarray(nonceBytes, nonceBytes + tagBytes));
      const plain = Buffer.concat([decipher.update(bytes.subarray(nonceBytes + tagBytes)), decipher.final()]);
      const record = JSON.parse(plain.toString()) as BackupRecord;
      return record.version === 1 ? record : "unreadable";
    } catch {
      return "unreadable";
    }
  }

  /** All that `restic forget` does is to delete the snapshot's file. The record goes first, so none names nothing. */
  async forget(address: SnapshotAddress): Promise<void> {
    await this.bucket.remove(this.#recordKey(address));
    await this.bucket.remove(snapshotKey(address));
  }

  #recordKey(address: SnapshotAddress): string {
    return this.#recordFolder + this.nameOf(address);
  }

  #keyMark(keyID: string): string {
    return `${prefixOf(this.spec)}${ownFolder}/keys/${keyID}`;
  }

  /** A purpose has a space, which no repository's path has, so none of these is a password. */
  #derive(purpose: "key id" | "record key"): Buffer {
    return createHmac("sha256", this.#key).update(purpose).digest();
  }
}

function boundTo({ repository, snapshotID }: SnapshotAddress): Buffer {
  return Buffer.from(`${repository}/${snapshotID}`);
}

export function snapshotKey({ repository, snapshotID }: SnapshotAddress): string {
  return fileKey(repository, "snapshots", snapshotID);
}

/** Where restic's own S3 back end has the file. Without a name, the folder of that type. */
export function fileKey(repository: string, type: string, name = ""): string {
  if (type === "config") return `${repository}/config`;
  return `${repository}/${type}/${type === "data" && name ? `${name.slice(0, 2)}/` : ""}${name}`;
}
