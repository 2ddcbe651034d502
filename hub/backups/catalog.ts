import {
  backupAnnotations,
  backupFinalizer,
  backupLabels,
  claimOfRepository,
  isResticId,
} from "../../api/backup-names.ts";
import type { VolumeBackup } from "../../api/kinds/volume-backup.ts";
import { fitName } from "../../api/names.ts";
import { hasEnded, isDeleting, objectKey } from "../../api/object.ts";
import { volumeBackups } from "../../api/resources.ts";
import { ignoring } from "../../kube/api-error.ts";
import { namespaces } from "../../kube/built-in.ts";
import { eachAtOnce, tryEach } from "../../kube/each-at-once.ts";
import { MultiMap } from "../../kube/multi-map.ts";
import type { HubContext } from "../context.ts";
import { type BackupIndex, claimKeyOfBackup, hasSucceeded } from "./backup-index.ts";
import { type BackupRecord, type OpenStore, type SnapshotAddress, snapshotKey } from "./open-store.ts";

/** The snapshot that the object stands for, or is about to. */
export function addressOfBackup(store: OpenStore, backup: VolumeBackup): SnapshotAddress | undefined {
  const { repository = "", snapshotID } = backup.status ?? {};
  if (!hasEnded(backup)) return store.addressOf(backup.metadata.annotations?.[backupAnnotations.storedAs] ?? "");
  return hasSucceeded(backup) && claimOfRepository(store.spec, repository) && isResticId(snapshotID)
    ? { repository, snapshotID }
    : undefined;
}

export function wasFound({ metadata }: VolumeBackup): boolean {
  return metadata.labels?.[backupLabels.found] === "true";
}

/** Takes an object of the hub's own making away, and leaves the backup in the store. */
export async function withdraw({ client }: HubContext, backup: VolumeBackup): Promise<void> {
  const finalizers = backup.metadata.finalizers?.filter((each) => each !== backupFinalizer) ?? [];
  const released = await ignoring([404], client.patchSeen(volumeBackups, backup, { metadata: { finalizers } }));
  if (released) await client.delete(volumeBackups, released.metadata);
}

/**
 * Gives each backup in a store its VolumeBackups: one in its claim's namespace, or in the hub's while there is no such,
 * and one in each namespace that it is shared with. Nothing here writes to the store.
 */
export class Listing {
  readonly #context: HubContext;
  readonly #index: BackupIndex;
  readonly #storeName: string;
  readonly #store: OpenStore;
  readonly #unreadable: string[] = [];

  constructor(context: HubContext, index: BackupIndex, storeName: string, store: OpenStore) {
    this.#context = context;
    this.#index = index;
    this.#storeName = storeName;
    this.#store = store;
  }

  /** Gives the names of the records that could not be read. */
  async run(): Promise<string[]> {
    const store = this.#store;
    const records = await store.listRecords();
    const objects = new MultiMap<VolumeBackup>();
    const known = this.#index.ofStore(this.#storeName);
    for (const backup of known) {
      const address = addressOfBackup(store, backup);
      if (address) objects.add(store.nameOf(address), backup);
    }
    const listed = new Set(records.map((address) => store.nameOf(address)));
    await eachAtOnce(known.filter(hasSucceeded), (backup) => this.#seeIfMissing(backup, listed));
    await tryEach(records, (address) => this.#place(address, [...objects.get(store.nameOf(address))]));
    return this.#unreadable.sort();
  }

  /** A listing's silence proves nothing, so the snapshot itself is asked for. */
  async #seeIfMissing(backup: VolumeBackup, listed: Set<string>): Promise<void> {
    const address = addressOfBackup(this.#store, backup);
    if (isDeleting(backup) || (address && listed.has(this.#store.nameOf(address)) && !backup.status?.missing)) return;
    const isThere = address && (await this.#store.bucket.head(snapshotKey(address)));
    await this.#index.amend(backup, { missing: isThere ? undefined : true });
  }

  async #place(address: SnapshotAddress, objects: VolumeBackup[]): Promise<void> {
    const owner = claimOfRepository(this.#store.spec, address.repository)?.namespace ?? "";
    const wanted = this.#namespacesFor(owner);
    const lacking = [...wanted].filter((name) => !objects.some(({ metadata }) => metadata.namespace === name));
    if (lacking.length > 0) {
      const record = await this.#store.readRecord(address);
      if (record === "unreadable") this.#unreadable.push(this.#store.nameOf(address));
      if (typeof record === "string") return;
      for (const namespace of lacking) await this.#create(namespace, address, record);
    }
    const misplaced = objects.filter(
      ({ metadata: { namespace = "" } }) => namespace !== owner && !wanted.has(namespace),
    );
    for (const backup of misplaced) if (wasFound(backup) && !isDeleting(backup)) await withdraw(this.#context, backup);
  }

  #namespacesFor(owner: string): Set<string> {
    const { sharing = [] } = this.#store.spec;
    const shared = sharing.filter((each) => each.fromNamespace === owner).map((each) => each.toNamespace);
    return new Set([
      this.#isOpen(owner) ? owner : this.#context.namespace,
      ...shared.filter((name) => this.#isOpen(name)),
    ]);
  }

  #isOpen(name: string): boolean {
    const namespace = this.#context.informers.of(namespaces).get(name);
    return namespace !== undefined && !isDeleting(namespace);
  }

  async #create(namespace: string, address: SnapshotAddress, record: BackupRecord): Promise<void> {
    const claim = claimOfRepository(this.#store.spec, address.repository);
    if (!claim) return;
    const storedAs = this.#store.nameOf(address);
    const isHome = namespace === claim.namespace;
    const plainName = fitName(isHome ? record.name : `${claim.namespace}.${record.name}`, 253);
    const spec = { storeName: this.#storeName, claimName: claim.name };
    const { policy } = isHome ? record : {};
    const labels = { [backupLabels.found]: "true", ...(policy && { [backupLabels.policy]: policy.name }) };
    const annotations = {
      [backupAnnotations.storedAs]: storedAs,
      ...(policy && { [backupAnnotations.policyUid]: policy.uid }),
    };
    for (const name of [plainName, fitName(`${plainName}-${address.snapshotID.slice(0, 8)}`, 253)]) {
      if (await this.#offer({ metadata: { namespace, name, labels, annotations }, spec }, record)) return;
    }
    throw new Error(`the name ${namespace}/${plainName} is taken by another VolumeBackup`);
  }

  /** Says whether an object of that name now stands for the backup. */
  async #offer(wanted: VolumeBackup, record: BackupRecord): Promise<boolean> {
    const { client } = this.#context;
    const { informer } = this.#index;
    const holder = informer.get(objectKey(wanted.metadata));
    if (!holder) {
      const created = await ignoring([409], client.create(volumeBackups, wanted));
      if (created) informer.wrote(created);
      return created !== undefined;
    }
    if (holder.spec.storeName !== wanted.spec.storeName || holder.spec.claimName !== wanted.spec.claimName)
      return false;
    // The record is written just before the status of the object that made it.
    if (holder.metadata.uid === record.uid) return holder.status?.phase !== "Failed";
    return this.#handTo(holder, wanted.metadata.annotations?.[backupAnnotations.storedAs]);
  }

  async #handTo(holder: VolumeBackup, storedAs: string | undefined): Promise<boolean> {
    const { client, inventory } = this.#context;
    const { informer } = this.#index;
    const itsStoredAs = holder.metadata.annotations?.[backupAnnotations.storedAs];
    if (itsStoredAs !== undefined) return itsStoredAs === storedAs;
    // The same manifests applied to an empty cluster: the object waits for its claim, which may wait for this backup.
    const isBound = inventory.pvBoundTo(inventory.claims.get(claimKeyOfBackup(holder))) !== undefined;
    if (isBound || (holder.status?.phase ?? "Pending") !== "Pending") return false;
    const patch = { metadata: { annotations: { [backupAnnotations.storedAs]: storedAs } } };
    informer.wrote(await client.patchSeen(volumeBackups, holder, patch));
    return true;
  }
}
