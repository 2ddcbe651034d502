import { backupAnnotations, claimOfRepository } from "../../api/backup-names.ts";
import type { Finding } from "../../api/conditions.ts";
import type { BackupStore } from "../../api/kinds/backup-store.ts";
import type { VolumeBackup } from "../../api/kinds/volume-backup.ts";
import { isDeleting, objectKey, timestamp } from "../../api/object.ts";
import { backupConditions } from "../../api/reasons/backups.ts";
import { volumeBackups } from "../../api/resources.ts";
import { eachAtOnce } from "../../kube/each-at-once.ts";
import { recordEvent } from "../../kube/events.ts";
import { Listeners } from "../../kube/listeners.ts";
import { WorkQueue } from "../../kube/work-queue.ts";
import type { HubContext } from "../context.ts";
import { type BackupIndex, hasSucceeded, repositoryKeyOf } from "./backup-index.ts";
import { wasFound, withdraw } from "./catalog.ts";
import type { Repositories } from "./repositories.ts";
import type { Damage, Repository } from "./repository.ts";
import { ResticError } from "./restic.ts";
import { StoreError } from "./s3.ts";
import { type Stores, storeTrouble } from "./stores.ts";

const { verified } = backupConditions;
/** A part of a small repository could be no file at all. */
const readWholeBelowBytes = 2 ** 30;

const upkeepMetric = {
  name: "nodeward_hub_backup_upkeep_total",
  help: "Prunes and checks of backup repositories that ended.",
  labelNames: ["job", "result"],
};

/** One check: the backups that it speaks for, as they were when it began, and how much it read. */
interface Check {
  backups: VolumeBackup[];
  readPercent: number;
}

function requestOf({ metadata }: VolumeBackup): string | undefined {
  return metadata.annotations?.[backupAnnotations.verify];
}

function isRequested(backup: VolumeBackup): boolean {
  return requestOf(backup) !== undefined && requestOf(backup) !== backup.status?.check?.request;
}

/** The objects say how far a scheduled check has come, so a hub that restarts goes on with the rest. */
function isDue({ metadata, status }: VolumeBackup, { status: { lastCheckTime = "" } = {} }: BackupStore): boolean {
  return !status?.missing && (status?.check?.at ?? metadata.creationTimestamp ?? "") < lastCheckTime;
}

export function isDamaged({ status }: VolumeBackup): boolean {
  return verified.find(status?.conditions)?.status === "False";
}

/** Damage that was not repaired shows only in the data, so a part would not clear it. */
function isSuspect({ status }: VolumeBackup): boolean {
  return verified.find(status?.conditions)?.reason === "RepositoryDamaged";
}

/** Which part of a repository's data a check reads. Scheduled checks take the parts in turn. */
export function planReading(
  { spec, status }: BackupStore,
  backups: readonly VolumeBackup[],
  dataBytes: number,
): { part: number; parts: number } {
  const readsAll = dataBytes < readWholeBelowBytes || backups.some((each) => isRequested(each) || isSuspect(each));
  const parts = readsAll ? 1 : Math.floor(100 / (spec.check?.readPercent ?? 10));
  return { part: ((status?.checks ?? 0) % parts) + 1, parts };
}

/** Deletes backups from their repositories, and checks and repairs those, one repository at a time. */
export class Upkeep {
  readonly #context: HubContext;
  readonly #stores: Stores;
  readonly #index: BackupIndex;
  readonly #repositories: Repositories;
  readonly #queue: WorkQueue;
  /** By UID, the backups that were deleted by name: whether each is out of the store. */
  readonly #deletions = new Map<string | undefined, boolean>();
  /** The rest is by repository. */
  readonly #repairs = new Map<string, { check: Check; damage: Damage }>();
  readonly #requests = new Map<string, "check" | "unlock">();
  readonly #troubles = new Map<string, string>();
  readonly #listeners: Listeners<[key: string]>;

  constructor(context: HubContext, parts: { stores: Stores; index: BackupIndex; repositories: Repositories }) {
    const { scope, inventory } = context;
    const { stores, index } = parts;
    this.#context = context;
    this.#stores = stores;
    this.#index = index;
    this.#repositories = parts.repositories;
    this.#listeners = new Listeners(scope.log);
    this.#queue = new WorkQueue(scope, {
      name: "backup-upkeep",
      workers: 1,
      backoff: { baseMs: 1000, maxMs: 120_000 },
      after: Promise.all([stores.informer.whenSynced, index.informer.whenSynced, inventory.whenStorageSynced()]),
      handle: (key) => this.#handle(key),
    });
    for (const job of ["prune", "check"]) scope.meter.counter(upkeepMetric)({ job, result: "error" }, 0);
    const wakeAll = (name: string): void => index.ofStore(name).forEach((backup) => this.wake(repositoryKeyOf(backup)));
    scope.defer(stores.onChange(wakeAll));
    scope.defer(
      stores.informer.onChange((name, now, before) => {
        if (now?.status?.lastCheckTime !== before?.status?.lastCheckTime) wakeAll(name);
      }),
    );
    scope.defer(index.informer.onChange((_, now, before) => this.#backupChanged(now, before)));
  }

  /** Called when there is news of a repository's deletions. */
  onProgress(listener: (key: string) => void): () => void {
    return this.#listeners.add(listener);
  }

  wake(key: string | undefined): void {
    if (key) this.#queue.add(key);
  }

  /** A check to see whether a backup has mended its forerunners, or the removal of stale locks. */
  request(key: string, job: "check" | "unlock"): void {
    this.#requests.set(key, job);
    this.wake(key);
  }

  /** Has a backup taken out of its store. Gives what that waits for, and undefined once it is done. */
  remove(backup: VolumeBackup): string | undefined {
    const [{ uid }, key = ""] = [backup.metadata, repositoryKeyOf(backup)];
    if (!this.#deletions.has(uid)) {
      this.#deletions.set(uid, false);
      this.wake(key);
    }
    if (this.#deletions.get(uid)) return undefined;
    const user = this.#repositories.userOf(key);
    return user
      ? `waiting for ${user} to end`
      : (this.#troubles.get(key) ?? "waiting for the hub to prune the repository");
  }

  /** Takes back a `remove` that has not been done, and says whether it was. */
  spare({ metadata: { uid } }: VolumeBackup): boolean {
    const isRemoved = this.#deletions.get(uid) === true;
    this.#deletions.delete(uid);
    return isRemoved;
  }

  #backupChanged(now: VolumeBackup | undefined, before: VolumeBackup | undefined): void {
    const stateOf = (backup?: VolumeBackup): string | undefined =>
      backup && `${backup.status?.phase} ${requestOf(backup)}`;
    if (stateOf(now) !== stateOf(before)) this.wake(repositoryKeyOf((now ?? before) as VolumeBackup));
  }

  async #handle(key: string): Promise<void> {
    const storeName = key.slice(0, key.indexOf(" "));
    const store = this.#stores.informer.get(storeName);
    try {
      if (!store || !claimOfRepository(store.spec, key.slice(storeName.length + 1))) return;
      const open = async (): Promise<Repository> => this.#repositories.open(await this.#stores.open(storeName), key);
      // A deletion that is stuck must not keep the checks from running.
      await this.#removeDeleted(key, store, open).finally(() => this.#checkAndRepair(key, store, open));
      this.#troubles.delete(key);
    } catch (error) {
      if (error instanceof StoreError) this.#stores.doubt(storeName);
      if (error instanceof StoreError) this.#troubles.set(key, storeTrouble(storeName, error));
      if (error instanceof ResticError) this.#troubles.set(key, error.message);
      this.#listeners.emit(key);
      throw error;
    }
  }

  async #removeDeleted(key: string, store: BackupStore, open: () => Promise<Repository>): Promise<void> {
    const isDeleted = (backup: VolumeBackup): boolean =>
      isDeleting(backup) && this.#deletions.get(backup.metadata.uid) === false;
    const isWanted = this.#index.inRepository(key).some(isDeleted) || this.#requests.get(key) === "unlock";
    if (!isWanted || store.spec.readOnly) return;
    await this.#repositories.change(key, async () => {
      const repository = await open();
      const deleted = this.#index.inRepository(key).filter(isDeleted);
      if (this.#requests.get(key) === "unlock") this.#requests.delete(key);
      if (deleted.length === 0) return repository.unlock();
      const ids = deleted.map(({ status }) => status?.snapshotID ?? "");
      await repository.forget(ids);
      await this.#prune(repository, deleted);
      const shown = this.#index.inRepository(key).filter((each) => wasFound(each) && !isDeleting(each));
      for (const each of shown) if (ids.includes(each.status?.snapshotID ?? "")) await withdraw(this.#context, each);
      for (const { metadata } of deleted)
        if (this.#deletions.has(metadata.uid)) this.#deletions.set(metadata.uid, true);
      this.#listeners.emit(key);
    });
  }

  /** Where trying again would not help, the backups go all the same, and a later prune frees their space. */
  async #prune(repository: Repository, deleted: VolumeBackup[]): Promise<void> {
    try {
      await repository.prune();
      this.#count("prune", "ok");
    } catch (err) {
      this.#count("prune", "error");
      if (!(err instanceof ResticError) || err.reason === "RepositoryLocked") throw err;
      this.#context.scope.log.warn({ err }, "repository not pruned");
      const note = {
        type: "Warning",
        reason: "NotPruned",
        message: `its space is not freed yet: ${err.message}`,
      } as const;
      for (const backup of deleted) await recordEvent(this.#context, volumeBackups, backup, note);
    }
  }

  async #checkAndRepair(key: string, store: BackupStore, open: () => Promise<Repository>): Promise<void> {
    const backups = this.#index.inRepository(key).filter((each) => hasSucceeded(each) && !isDeleting(each));
    const isAskedFor = this.#requests.get(key) === "check";
    const isWanted = isAskedFor || backups.some((each) => isRequested(each) || isDue(each, store));
    const check = this.#repairs.get(key)?.check ?? { backups, readPercent: 0 };
    try {
      if (isWanted && !this.#repairs.has(key)) await this.#check(key, store, await open(), check);
      if (isAskedFor) this.#requests.delete(key);
      const { damage } = this.#repairs.get(key) ?? {};
      if (damage) await this.#repositories.change(key, async () => this.#repair(key, await open(), check, damage));
    } catch (error) {
      await this.#checkFailed(key, check, error);
    }
  }

  /** A scheduled check outlasts an outage of the store. One that a person waits for ends with the cause. */
  async #checkFailed(key: string, check: Check, error: unknown): Promise<void> {
    const { damage } = this.#repairs.get(key) ?? {};
    if (!(error instanceof ResticError) && !(error instanceof StoreError && check.backups.some(isRequested)))
      throw error;
    this.#repairs.delete(key);
    this.#count("check", "error");
    if (error instanceof StoreError) this.#stores.doubt(key.slice(0, key.indexOf(" ")));
    await this.#conclude({ ...check, readPercent: 0 }, (backup) => {
      if (isDamaged(backup)) return undefined;
      if (error.reason === "RepositoryUnusable") return verified.make(false, "Damaged", error.message);
      if (damage)
        return verified.make(false, "RepositoryDamaged", `${damage.cause}; its repair failed: ${error.message}`);
      return verified.make("Unknown", "CheckFailed", error.message);
    });
  }

  async #check(key: string, store: BackupStore, repository: Repository, check: Check): Promise<void> {
    const { backups } = check;
    const dataBytes = await repository.dataBytes();
    const { part, parts } = planReading(store, backups, dataBytes);
    check.readPercent = Math.round(100 / parts);
    await eachAtOnce(backups, async (backup) => {
      const isThere = await repository.hasSnapshot(backup.status?.snapshotID ?? "");
      await this.#index.amend(backup, { missing: isThere ? undefined : true });
    });
    const damage = await this.#showingProgress(backups.filter(isRequested), dataBytes, (onDataRead) =>
      repository.check(part, parts, onDataRead),
    );
    this.#count("check", damage ? "damaged" : "ok");
    if (!damage) return this.#conclude(check, () => wholeAfter(check));
    if (!store.spec.readOnly) return void this.#repairs.set(key, { check, damage });
    const message = `its repository is damaged (${damage.cause}); a cluster that may write the store can tell which backups are`;
    await this.#conclude(check, () => verified.make(false, "RepositoryDamaged", message));
  }

  async #showingProgress<T>(
    asking: VolumeBackup[],
    totalBytes: number,
    run: (onDataRead: (bytes: number) => void) => Promise<T>,
  ): Promise<T> {
    const showing = this.#context.scope.child();
    let readBytes = 0;
    if (asking.length > 0) {
      showing.spawn("check's progress", async () => {
        for (; ; await showing.sleep(2000)) {
          const progress = { doneBytes: Math.min(readBytes, totalBytes), totalBytes };
          const show = (backup: VolumeBackup): Promise<void> =>
            this.#index.amend(backup, { check: { ...backup.status?.check, ...progress } });
          await eachAtOnce(asking, show).catch((err: unknown) => showing.log.debug({ err }, "progress not written"));
        }
      });
    }
    return run((bytes) => (readBytes += bytes)).finally(() => showing.close());
  }

  async #repair(key: string, repository: Repository, check: Check, damage: Damage): Promise<void> {
    // Those that ended while the repair waited may build on what is lost.
    const later = this.#index.inRepository(key).filter((each) => hasSucceeded(each) && !isDeleting(each));
    const isKnown = (backup: VolumeBackup): boolean =>
      check.backups.some((each) => each.metadata.uid === backup.metadata.uid);
    const backups = [...check.backups, ...later.filter((each) => !isKnown(each))];
    const whole = await repository.repair(damage);
    const message = `some of its data is lost or corrupt in the store (${damage.cause}); the claim's next backup sends what it can again`;
    await this.#conclude({ ...check, backups }, ({ status }) =>
      whole.has(status?.snapshotID ?? "") ? wholeAfter(check) : verified.make(false, "Damaged", message),
    );
    this.#repairs.delete(key);
  }

  /** A finding that is undefined leaves the earlier one. */
  async #conclude(
    { backups, readPercent }: Check,
    findingOf: (backup: VolumeBackup) => Finding | undefined,
  ): Promise<void> {
    const at = timestamp(this.#context.scope.clock.now());
    const write = (backup: VolumeBackup): Promise<void> => {
      const isMissing = this.#index.informer.get(objectKey(backup.metadata))?.status?.missing;
      const finding = isMissing
        ? verified.make("Unknown", "CheckFailed", "the store lacks its snapshot")
        : findingOf(backup);
      return this.#index.amend(backup, { check: { at, readPercent, request: requestOf(backup) } }, finding);
    };
    // Whoever asked reads the other backups' verdicts as soon as there is an answer.
    await eachAtOnce(
      backups.filter((each) => !isRequested(each)),
      write,
    );
    await eachAtOnce(backups.filter(isRequested), write);
  }

  #count(job: string, result: string): void {
    this.#context.scope.meter.counter(upkeepMetric)({ job, result });
  }
}

function wholeAfter({ readPercent }: Check): Finding {
  return verified.make(
    true,
    "Verified",
    `nothing of it is missing, and ${readPercent}% of the repository's data was read back`,
  );
}
