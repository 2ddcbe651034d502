import {
  backupAnnotations,
  backupFinalizer,
  claimOfRepository,
  isResticId,
  newestFirst,
} from "../../api/backup-names.ts";
import type { VolumeBackup } from "../../api/kinds/volume-backup.ts";
import { epochMsOf, hasEnded, hasFinalizer, isDeleting, objectKey } from "../../api/object.ts";
import { backupConditions } from "../../api/reasons/backups.ts";
import { nodeConditions } from "../../api/reasons/nodes.ts";
import { volumeBackups } from "../../api/resources.ts";
import { isSweptAway } from "../../kube/built-in.ts";
import { Controller } from "../../kube/controller.ts";
import type { BackupStatus } from "../../proto/generated/agent.ts";
import { backupKind } from "../../proto/stream.ts";
import type { HubContext } from "../context.ts";
import { boundKeyOf } from "../inventory/inventory.ts";
import { countsAsConnected } from "../streams/delivery.ts";
import { isRevoked } from "../streams/fleet.ts";
import { type BackupIndex, hasSucceeded, isRunning, repositoryKeyOf } from "./backup-index.ts";
import {
  type BackupStep,
  disconnected,
  fails,
  type Obstacle,
  outcomeOf,
  planProgress,
  planResult,
  readinessOf,
  recordOf,
} from "./backup-plan.ts";
import { snapshotKey } from "./open-store.ts";
import { Pace } from "./pace.ts";
import type { Repositories } from "./repositories.ts";
import { ResticError } from "./restic.ts";
import { partnerGraceMs, type Runs } from "./runs.ts";
import { StoreError } from "./s3.ts";
import { backupUidHeader } from "./signing.ts";
import { Starts } from "./starts.ts";
import type { StoreStatus } from "./store-status.ts";
import { type Stores, storeTrouble } from "./stores.ts";
import { isDamaged, type Upkeep } from "./upkeep.ts";

const { ready } = backupConditions;
/** Long enough for a reboot, after which the node begins again. */
const nodeLostAfterMs = 10 * 60_000;
const storeRetryMs = 10_000;
const changedMeanwhile = fails(
  "VolumeUnavailable",
  "the claim's volume or the BackupStore was changed or deleted during the backup",
);

const endedMetric = { name: "nodeward_hub_backups_ended_total", help: "Backups that ended.", labelNames: ["phase"] };

interface Parts {
  stores: Stores;
  storeStatus: StoreStatus;
  index: BackupIndex;
  repositories: Repositories;
  runs: Runs;
  upkeep: Upkeep;
}

/** Takes each VolumeBackup to its end, and out of the store when it is deleted by name. */
export class VolumeBackups {
  readonly #context: HubContext;
  readonly #parts: Parts;
  readonly #controller: Controller<VolumeBackup>;
  readonly #starts: Starts;
  readonly #pace: Pace;
  readonly #unguarded = new Set<string | undefined>();

  constructor(context: HubContext, parts: Parts) {
    const { scope, client, fleet } = context;
    this.#context = context;
    this.#parts = parts;
    this.#pace = new Pace(scope.clock);
    this.#starts = new Starts(context, parts, (key) => this.#controller.enqueue(key));
    this.#controller = new Controller(scope, client, {
      informer: parts.index.informer,
      finalizer: backupFinalizer,
      after: Promise.all([parts.runs.whenSynced, fleet.whenEnrolmentsKnown]),
      reconcile: async (backup) => {
        const step = await this.#step(backup).catch((error: unknown) => this.#stepAfter(error, backup));
        if (isRunning(backup)) parts.runs.refresh(backup);
        return outcomeOf(backup, step, scope.clock.now());
      },
    });
    for (const phase of ["Succeeded", "Failed"]) scope.meter.counter(endedMetric)({ phase }, 0);
    this.#follow();
  }

  #enqueue(backups: VolumeBackup[]): void {
    for (const { metadata } of backups) this.#controller.enqueue(objectKey(metadata));
  }

  #follow(): void {
    const { scope, fleet, inventory } = this.#context;
    const { stores, index, repositories, runs, upkeep } = this.#parts;
    const pending = index.informer.index((backup) => (hasEnded(backup) || isRunning(backup) ? [] : [""]));
    const ofClaim = (key = ""): void => this.#enqueue(index.ofClaim(key).filter((each) => !hasEnded(each)));
    const onNode = (node: string): void => {
      this.#enqueue(index.runningOn(node));
      this.#enqueue(pending("").filter((each) => this.#starts.sourceOf(each).nodeName === node));
    };
    const inRepository = (key: string): void =>
      this.#enqueue(index.inRepository(key).filter((each) => isDeleting(each) || isRunning(each)));
    const stops = [
      stores.onChange((name) => this.#enqueue(index.ofStore(name))),
      inventory.claims.onChange((key) => ofClaim(key)),
      inventory.pvs.onChange((_, now, before) => ofClaim(boundKeyOf(now ?? before))),
      inventory.agents.onChange((node) => this.#enqueue(index.runningOn(node))),
      fleet.onSession(onNode),
      fleet.onEnrolment(onNode),
      fleet.reports(backupKind).onChange((node, runID) => this.#enqueue(runs.membersOf(node, runID))),
      repositories.onReopened(inRepository),
      upkeep.onProgress(inRepository),
      index.informer.onChange((_, now, before) => {
        if (!now) this.#unguarded.delete(before?.metadata.uid);
        else if (before && hasFinalizer(before, backupFinalizer) && !hasFinalizer(now, backupFinalizer)) {
          this.#unguarded.add(now.metadata.uid);
        }
      }),
      index.informer.onChange((key, now, before) => {
        if (!before || (now && now.status?.phase === before.status?.phase)) return;
        this.#pace.forget(key);
        this.#enqueue(runs.partnersOf(before));
        if (!now) this.#gone(before);
        else if (isRunning(before)) this.#ended(now);
      }),
    ];
    for (const stop of stops) scope.defer(stop);
  }

  /** A backup that has lost its object, but is still in the store, gets another. */
  #gone(last: VolumeBackup): void {
    const isRemoved = this.#parts.upkeep.spare(last);
    if (!isRemoved && (hasSucceeded(last) || isRunning(last))) this.#parts.storeStatus.relist(last.spec.storeName);
  }

  #ended(backup: VolumeBackup): void {
    const { stores, upkeep } = this.#parts;
    this.#context.scope.meter.counter(endedMetric)({ phase: hasSucceeded(backup) ? "Succeeded" : "Failed" });
    const reason = ready.find(backup.status?.conditions)?.reason;
    if (reason === "RepositoryLocked") upkeep.request(repositoryKeyOf(backup) ?? "", "unlock");
    if (reason === "StoreUnavailable" || reason === "StoreRefused") stores.doubt(backup.spec.storeName);
    if (hasSucceeded(backup)) this.#succeeded(backup);
  }

  #succeeded(backup: VolumeBackup): void {
    const { stores, storeStatus, index, upkeep } = this.#parts;
    const { metadata, spec } = backup;
    const key = repositoryKeyOf(backup) ?? "";
    // It may have sent again what its forerunner lacks.
    const [, forerunner] = index.inRepository(key).filter(hasSucceeded).sort(newestFirst);
    if (forerunner && isDamaged(forerunner)) upkeep.request(key, "check");
    const { sharing = [] } = stores.informer.get(spec.storeName)?.spec ?? {};
    if (sharing.some(({ fromNamespace }) => fromNamespace === metadata.namespace)) storeStatus.relist(spec.storeName);
  }

  async #step(backup: VolumeBackup): Promise<BackupStep> {
    if (isDeleting(backup)) return hasFinalizer(backup, backupFinalizer) ? this.#finalize(backup) : {};
    if (hasSucceeded(backup)) return this.#stored(backup);
    if (hasEnded(backup)) return hasFinalizer(backup, backupFinalizer) ? this.#release(backup) : {};
    return isRunning(backup) ? this.#observe(backup) : this.#starts.step(backup);
  }

  /** An uninstall takes the finalizer off, and a new hub puts it back. One that a person has just removed stays off. */
  #stored(backup: VolumeBackup): BackupStep {
    const isGuarded = this.#mayChange(backup) && !this.#unguarded.has(backup.metadata.uid);
    const conditions = [readinessOf(backup, this.#parts.stores.informer.get(backup.spec.storeName))];
    return { finalizer: isGuarded ? "add" : undefined, conditions };
  }

  #stepAfter(error: unknown, backup: VolumeBackup): BackupStep {
    if (error instanceof ResticError) return fails(error.reason, error.message);
    if (!(error instanceof StoreError)) throw error;
    const { storeName } = backup.spec;
    this.#parts.stores.doubt(storeName);
    // The cause of a failure stays in its condition.
    if (hasEnded(backup) && !isDeleting(backup)) return { requeueAfterMs: storeRetryMs };
    return { reason: "StoreNotReady", message: storeTrouble(storeName, error), retryAfterMs: storeRetryMs };
  }

  async #observe(backup: VolumeBackup): Promise<BackupStep> {
    const { stores, runs } = this.#parts;
    const report = runs.reportOf(backup);
    if (report?.state === "Created" && report.status) return this.#complete(backup, report.status);
    const obstacle = this.#interruptionOf(backup);
    if (obstacle) return obstacle;
    if (!stores.lastOpened(backup.spec.storeName)) await stores.open(backup.spec.storeName);
    if (report) {
      const waitMs = this.#pace.waitMs(objectKey(backup.metadata));
      return waitMs > 0 ? { requeueAfterMs: waitMs } : planProgress(backup, report.status);
    }
    const awaited = runs.awaitedBy(backup);
    return awaited
      ? { reason: "Queued", message: awaited, retryAfterMs: partnerGraceMs / 4 }
      : planProgress(backup, undefined);
  }

  /** Why a running backup has no node at work on it. */
  #interruptionOf(backup: VolumeBackup): Obstacle | undefined {
    const { fleet, scope } = this.#context;
    const { nodeName = "", startedAt } = backup.status ?? {};
    if (isRevoked(fleet.enrolmentOf(nodeName)))
      return fails("NodeLost", `node ${nodeName} was retired during the backup`);
    if (!this.#parts.runs.isOwnData(backup)) return changedMeanwhile;
    if (countsAsConnected(this.#context, nodeName)) return undefined;
    const since = this.#awaySince(nodeName) ?? startedAt;
    const leftMs = (epochMsOf(since) ?? 0) + nodeLostAfterMs - scope.clock.now();
    if (leftMs > 0) return { ...disconnected(nodeName), retryAfterMs: leftMs };
    return fails("NodeLost", `node ${nodeName} has been away since ${since}`);
  }

  #awaySince(node: string): string | undefined {
    return nodeConditions.connected.find(this.#context.inventory.agents.get(node)?.status?.conditions)
      ?.lastTransitionTime;
  }

  /** Succeeded is said only once the hub has seen the snapshot in the store, and has put its record there. */
  async #complete(backup: VolumeBackup, reported: BackupStatus): Promise<BackupStep> {
    const { stores, repositories } = this.#parts;
    const { metadata, spec, status = {} } = backup;
    const result = planResult(backup, reported, this.#context.scope.clock.now());
    if ("reason" in result) return result;
    if (!this.#mayChange(backup)) return changedMeanwhile;
    const store = await stores.open(spec.storeName);
    const address = { repository: status.repository ?? "", snapshotID: result.snapshotID };
    const headers = await store.bucket.head(snapshotKey(address));
    if (!headers || (headers[backupUidHeader] ?? metadata.uid) !== metadata.uid) {
      return fails(
        "Missing",
        `node ${status.nodeName} reported the snapshot ${result.snapshotID}, which it has not put in the store`,
      );
    }
    await repositories.open(store, repositoryKeyOf(backup) ?? "").sweep(metadata.uid, result.snapshotID);
    await store.writeRecord(address, recordOf(backup, { ...status, ...result }));
    const message = `the claim ${spec.claimName} is backed up as it was at ${result.cutAt}`;
    return {
      annotations: { [backupAnnotations.storedAs]: store.nameOf(address) },
      status: { ...result, phase: "Succeeded", progress: "100%", doneBytes: undefined },
      conditions: [readinessOf(backup, stores.informer.get(spec.storeName))],
      events: [{ type: "Normal", reason: "Succeeded", message }],
    };
  }

  /** Whether the object speaks for the repository that it names: as its namespace's, or in the hub's, which is an admin's. */
  #mayChange({ metadata: { namespace }, spec, status }: VolumeBackup): boolean {
    const store = this.#parts.stores.informer.get(spec.storeName);
    const owner = store && !store.spec.readOnly && claimOfRepository(store.spec, status?.repository);
    return !!owner && (owner.namespace === namespace || namespace === this.#context.namespace);
  }

  /** Clears away what a run that did not succeed has left. */
  async #release(backup: VolumeBackup): Promise<BackupStep> {
    const { stores, repositories } = this.#parts;
    if (!this.#mayChange(backup)) return { finalizer: "remove" };
    const store = await stores.open(backup.spec.storeName);
    await repositories.open(store, repositoryKeyOf(backup) ?? "").sweep(backup.metadata.uid);
    return { finalizer: "remove" };
  }

  async #finalize(backup: VolumeBackup): Promise<BackupStep> {
    if (!this.#mayChange(backup)) return { finalizer: "remove" };
    if (await isSweptAway(this.#context.client, volumeBackups, backup.metadata.namespace)) {
      // A store that is down must not keep a namespace from going.
      if (!hasSucceeded(backup)) await this.#release(backup).catch(() => {});
      return { finalizer: "remove" };
    }
    if (isRunning(backup)) return this.#stop(backup);
    if (!hasSucceeded(backup) || !isResticId(backup.status?.snapshotID)) return this.#release(backup);
    const awaited = this.#parts.upkeep.remove(backup);
    return awaited ? { reason: "Deleting", message: awaited } : { finalizer: "remove" };
  }

  async #stop(backup: VolumeBackup): Promise<BackupStep> {
    const { state = "Pending" } = this.#parts.runs.reportOf(backup) ?? {};
    const { isFinal, retryAfterMs } = this.#interruptionOf(backup) ?? {};
    if (state !== "Pending" || isFinal) return this.#release(backup);
    const message = `waiting for node ${backup.status?.nodeName} to stop, or to finish the backups that were cut with it`;
    return { reason: "Deleting", message, retryAfterMs };
  }
}
