import { backupAnnotations, claimOfRepository, mayRead } from "../../api/backup-names.ts";
import type { VolumeBackup, VolumeBackupStatus } from "../../api/kinds/volume-backup.ts";
import { objectKey, timestamp } from "../../api/object.ts";
import { backupConditions } from "../../api/reasons/backups.ts";
import { WorkQueue } from "../../kube/work-queue.ts";
import type { HubContext } from "../context.ts";
import { isRevoked } from "../streams/fleet.ts";
import { type BackupIndex, claimKeyOfBackup, hasSucceeded, repositoryKey } from "./backup-index.ts";
import {
  type BackupStep,
  disconnected,
  fails,
  type Obstacle,
  planStart,
  readinessOf,
  type Source,
} from "./backup-plan.ts";
import { addressOfBackup, wasFound, withdraw } from "./catalog.ts";
import type { OpenStore, SnapshotAddress } from "./open-store.ts";
import type { Repositories } from "./repositories.ts";
import { runIdOf } from "./runs.ts";
import type { Stores } from "./stores.ts";

interface Parts {
  stores: Stores;
  index: BackupIndex;
  repositories: Repositories;
}

/** Takes a VolumeBackup out of Pending: to its node, or straight to Succeeded if the store has it already. */
export class Starts {
  readonly #context: HubContext;
  readonly #parts: Parts;
  /** Repositories are made one at a time, and beside the upkeep, whose jobs can be long. By the backup's key. */
  readonly #inits: WorkQueue;
  readonly #initFailures = new Map<string, unknown>();

  /** `onInit` is called with a backup's key once the making of its repository has ended. */
  constructor(context: HubContext, parts: Parts, onInit: (key: string) => void) {
    const { scope } = context;
    this.#context = context;
    this.#parts = parts;
    // The call comes once the queue has let go of the key.
    const handle = (key: string): Promise<void> => this.#init(key).finally(() => setImmediate(onInit, key));
    this.#inits = new WorkQueue(scope, { name: "backup-repositories", workers: 1, handle });
    scope.defer(parts.index.informer.onChange((key, now) => now ?? this.#initFailures.delete(key)));
  }

  sourceOf(backup: VolumeBackup): Source {
    const { inventory } = this.#context;
    const claim = inventory.claims.get(claimKeyOfBackup(backup));
    const pv = inventory.pvBoundTo(claim);
    const volume = inventory.volumeOf(pv);
    return { claim, pv, volume, nodeName: inventory.nodeOf(volume) };
  }

  step(backup: VolumeBackup): Promise<BackupStep> {
    const isStored = backup.metadata.annotations?.[backupAnnotations.storedAs] !== undefined;
    return isStored ? this.#adopt(backup) : this.#start(backup);
  }

  #plan(backup: VolumeBackup): Obstacle | VolumeBackupStatus {
    const store = this.#parts.stores.informer.get(backup.spec.storeName);
    if (!store) return { reason: "StoreNotReady", message: `there is no BackupStore ${backup.spec.storeName}` };
    return planStart(backup, store, this.sourceOf(backup), this.#context.scope.clock.now());
  }

  async #start(backup: VolumeBackup): Promise<BackupStep> {
    const { fleet, scope } = this.#context;
    const plan = this.#plan(backup);
    if ("reason" in plan) return plan;
    const { nodeName = "", repository = "" } = plan;
    const store = await this.#parts.stores.open(backup.spec.storeName);
    if (isRevoked(fleet.enrolmentOf(nodeName))) return fails("NodeLost", `node ${nodeName} is retired`);
    if (!fleet.sessions.has(nodeName)) return disconnected(nodeName);
    if (!(await this.#hasRepository(backup, store, repository))) {
      return { reason: "Queued", message: "waiting for the hub to make the claim's repository" };
    }
    const message = `node ${nodeName} is backing up the claim ${backup.spec.claimName}`;
    const startedAt = timestamp(scope.clock.now());
    return {
      finalizer: "add",
      status: { ...plan, phase: "Running", runID: runIdOf(backup), startedAt, progress: "0%" },
      conditions: [backupConditions.ready.make(false, "Running", message)],
      events: [{ type: "Normal", reason: "Started", message }],
    };
  }

  /** Has it made if it is not there, and throws what that has met. */
  async #hasRepository({ metadata, spec }: VolumeBackup, store: OpenStore, repository: string): Promise<boolean> {
    const key = objectKey(metadata);
    const failure = this.#initFailures.get(key);
    if (this.#initFailures.delete(key)) throw failure;
    if (this.#inits.has(key)) return false;
    if (await this.#parts.repositories.open(store, repositoryKey(spec.storeName, repository)).exists()) return true;
    this.#inits.add(key);
    return false;
  }

  async #init(key: string): Promise<void> {
    const { stores, index, repositories } = this.#parts;
    const backup = index.informer.get(key);
    const plan = backup && this.#plan(backup);
    if (!backup || !plan || "reason" in plan) return;
    const { storeName } = backup.spec;
    try {
      const store = await stores.open(storeName);
      await repositories.open(store, repositoryKey(storeName, plan.repository ?? ""), "init").create();
    } catch (error) {
      if (index.informer.get(key)) this.#initFailures.set(key, error);
    }
  }

  /** The snapshot that the annotation names, if the object may stand for it. */
  #claimedBy(backup: VolumeBackup, store: OpenStore): SnapshotAddress | Obstacle {
    const { metadata, spec } = backup;
    const refused = (why: string): Obstacle =>
      fails("NotPermitted", `the annotation ${backupAnnotations.storedAs} ${why}`);
    const address = addressOfBackup(store, backup);
    const { name, namespace: owner = "" } = claimOfRepository(store.spec, address?.repository) ?? {};
    const isReadable = mayRead(store.spec, { reader: metadata.namespace, owner, hub: this.#context.namespace });
    if (!address || name !== spec.claimName || !isReadable) {
      return refused(`names no backup of a claim ${spec.claimName} that this namespace may read`);
    }
    // Deleting a copy of a manifest must not delete the backup that it was copied from.
    const twin = this.#parts.index
      .inRepository(repositoryKey(spec.storeName, address.repository))
      .filter(hasSucceeded)
      .find(
        (other) => other.metadata.namespace === metadata.namespace && other.status?.snapshotID === address.snapshotID,
      );
    return twin ? refused(`names the backup of ${twin.metadata.name}; leave it out to make a new backup`) : address;
  }

  async #adopt(backup: VolumeBackup): Promise<BackupStep> {
    const { metadata, spec } = backup;
    const { stores } = this.#parts;
    const store = await stores.open(spec.storeName, 30_000);
    const address = this.#claimedBy(backup, store);
    if ("reason" in address) return address;
    const record = await store.readRecord(address);
    if (typeof record === "string") {
      if (wasFound(backup)) return withdraw(this.#context, backup).then(() => ({}));
      return fails("Missing", `the record of the backup that it names is ${record} in the store`);
    }
    const status: VolumeBackupStatus = {
      ...record.status,
      ...address,
      phase: "Succeeded",
      progress: "100%",
      found: true,
    };
    const conditions = [readinessOf({ ...backup, status }, stores.informer.get(spec.storeName))];
    const isShared = ![this.#context.namespace, status.claim?.namespace].includes(metadata.namespace);
    return { finalizer: isShared ? undefined : "add", status, conditions };
  }
}
