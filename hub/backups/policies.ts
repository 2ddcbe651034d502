import { isGood, newestFirst } from "../../api/backup-names.ts";
import type { Finding } from "../../api/conditions.ts";
import type { BackupPolicy } from "../../api/kinds/backup-policy.ts";
import type { VolumeBackup } from "../../api/kinds/volume-backup.ts";
import { matchesSelector } from "../../api/label-selector.ts";
import { epochMsOf, isDeleting, objectKey, timestamp } from "../../api/object.ts";
import { backupPolicyConditions, storeConditions } from "../../api/reasons/backups.ts";
import { backupPolicies, volumeBackups } from "../../api/resources.ts";
import { counted, someOf } from "../../api/wording.ts";
import { hasCode, ignoring } from "../../kube/api-error.ts";
import { Controller, type Outcome } from "../../kube/controller.ts";
import { tryEach } from "../../kube/each-at-once.ts";
import { messageOf } from "../../kube/log.ts";
import type { Claim } from "../../kube/volume-kinds.ts";
import { pods } from "../../kube/workload-kinds.ts";
import type { HubContext } from "../context.ts";
import { volumeNameIn } from "../inventory/inventory.ts";
import { claimsUsedBy } from "../inventory/node-claims.ts";
import type { BackupIndex } from "./backup-index.ts";
import { cutsOf, hasLastFailed, planRetention, planRun } from "./policy-plan.ts";
import { Schedule } from "./schedule.ts";
import type { Stores } from "./stores.ts";

const { ready, upToDate } = backupPolicyConditions;
/** The wall clock can jump, and a timer does not follow it. */
const longestSleepMs = 600_000;

type PolicyOutcome = Outcome<BackupPolicy>;

/** Makes each BackupPolicy's VolumeBackups when they are due, deletes those that have expired, and says how they stand. */
export class Policies {
  readonly #context: HubContext;
  readonly #stores: Stores;
  readonly #index: BackupIndex;
  /** Built for the first policy, so that a cluster without one does not pay for it. */
  #claimIndex: ((namespace: string) => Claim[]) | undefined;

  constructor(context: HubContext, { stores, index }: { stores: Stores; index: BackupIndex }) {
    const { scope, client, informers, inventory } = context;
    this.#context = context;
    this.#stores = stores;
    this.#index = index;
    const informer = informers.of(backupPolicies);
    const controller = new Controller(scope, client, {
      informer,
      after: Promise.all([stores.informer.whenSynced, index.informer.whenSynced, inventory.whenClaimsSynced()]),
      reconcile: (policy) => this.#reconcile(policy),
    });
    const inNamespace = informer.index(({ metadata }) => [metadata.namespace]);
    const ofStore = informer.index(({ spec }) => [spec.storeName]);
    const enqueue = (some: BackupPolicy[]): void =>
      some.forEach(({ metadata }) => controller.enqueue(objectKey(metadata)));
    const stateOf = (backup?: VolumeBackup): string | undefined =>
      backup && `${backup.status?.completedAt} ${backup.status?.cutAt} ${isGood(backup)}`;
    const stops = [
      stores.informer.onChange((name) => enqueue(ofStore(name))),
      inventory.claims.onChange((_, now, before) => enqueue(inNamespace((now ?? before)?.metadata.namespace))),
      inventory.pvs.onChange((_, now) => enqueue(inNamespace(now?.spec.claimRef?.namespace))),
      index.informer.onChange((_, now, before) => {
        if (stateOf(now) !== stateOf(before)) enqueue(inNamespace((now ?? before)?.metadata.namespace));
      }),
    ];
    for (const stop of stops) scope.defer(stop);
  }

  #claimsIn(namespace = ""): Claim[] {
    this.#claimIndex ??= this.#context.inventory.claims.index(({ metadata }) => [metadata.namespace]);
    return this.#claimIndex(namespace);
  }

  /** A claim is Lost for a moment while it is moved, and for good once its volume is. Neither may go unnoticed. */
  #selectedBy({ metadata, spec }: BackupPolicy): Claim[] {
    const { inventory } = this.#context;
    const isOurs = (claim: Claim): boolean => {
      const pv = inventory.pvBoundTo(claim);
      return pv
        ? volumeNameIn(pv) !== undefined
        : claim.status?.phase === "Lost" && this.#index.ofClaim(objectKey(claim.metadata)).length > 0;
    };
    return this.#claimsIn(metadata.namespace).filter(
      (claim) => matchesSelector(spec.claimSelector ?? {}, claim.metadata.labels) && isOurs(claim),
    );
  }

  async #reconcile(policy: BackupPolicy): Promise<PolicyOutcome> {
    const { metadata, spec } = policy;
    if (isDeleting(policy)) return {};
    const claims = this.#selectedBy(policy);
    const schedule = Schedule.parse(spec.schedule, spec.timeZone);
    const common = { claims: claims.length, observedGeneration: metadata.generation };
    if (typeof schedule === "string" || spec.suspend) {
      const finding =
        typeof schedule === "string"
          ? ready.make(false, "InvalidSchedule", schedule)
          : ready.make(false, "Suspended", "spec.suspend is set");
      const status = { ...common, nextScheduleTime: undefined, overdueClaims: undefined, failedClaims: undefined };
      return { status, conditions: [finding], removeConditions: [upToDate.type] };
    }
    const readiness = this.#readinessOf(policy, claims);
    const run = readiness.reason === "StoreReadOnly" ? {} : await this.#runIfDue(policy, schedule, claims);
    if (["Scheduled", "NoClaims"].includes(readiness.reason)) await this.#expire(policy);
    const standing = this.#standingOf(policy, schedule, claims);
    const nowMs = this.#context.scope.clock.now();
    // From the pass's own start, so that a time which came during the pass is not slept through.
    const nextMs = schedule.next(run.checkedMs ?? nowMs);
    return {
      status: { ...common, ...standing.status, ...run.status, nextScheduleTime: timestamp(nextMs) },
      conditions: [run.refusal ?? readiness, standing.finding],
      events: run.events,
      requeueAfterMs: Math.max(
        0,
        Math.min(nextMs - nowMs, standing.changesAtMs - nowMs, run.refusal ? 30_000 : longestSleepMs),
      ),
    };
  }

  #readinessOf({ spec: { storeName } }: BackupPolicy, claims: Claim[]): Finding {
    const store = this.#stores.informer.get(storeName);
    if (!store) return ready.make(false, "StoreNotReady", `there is no BackupStore ${storeName}`);
    if (store.spec.readOnly) return ready.make(false, "StoreReadOnly", `the BackupStore ${storeName} is read-only`);
    const { status, message = "the hub has not opened it yet" } =
      storeConditions.ready.find(store.status?.conditions) ?? {};
    if (status !== "True")
      return ready.make(false, "StoreNotReady", `the BackupStore ${storeName} cannot be used: ${message}`);
    if (claims.length === 0)
      return ready.make(false, "NoClaims", "it selects no claim that has a volume of Nodeward's");
    return ready.make(true, "Scheduled", `it backs up ${counted(claims.length, "claim")}`);
  }

  /** The run's time is recorded last, and its names follow from that time, so a run that was cut short is finished. */
  async #runIfDue(
    policy: BackupPolicy,
    schedule: Schedule,
    claims: Claim[],
  ): Promise<Pick<PolicyOutcome, "status" | "events"> & { checkedMs?: number; refusal?: Finding }> {
    const { client, scope } = this.#context;
    const { metadata, spec, status } = policy;
    const nowMs = scope.clock.now();
    const scheduledMs = schedule.due(epochMsOf(status?.lastScheduleTime ?? metadata.creationTimestamp) ?? nowMs, nowMs);
    if (scheduledMs === undefined) return { checkedMs: nowMs };
    const { namespace = "" } = metadata;
    const { items: mounts } = claims.length > 1 ? await client.list(pods, { namespace }, claimsUsedBy) : { items: [] };
    const run = { scheduledMs, nowMs, spreadMs: schedule.spreadMs(scheduledMs, spec.spread) };
    const backups = planRun(policy, cutsOf(claims, mounts), this.#index.inNamespace(namespace), run);
    try {
      await tryEach(backups, async (backup) => {
        const created = await ignoring([409], client.create(volumeBackups, backup));
        if (created) this.#index.informer.wrote(created);
      });
    } catch (error) {
      if (!hasCode(error, 403, 422)) throw error;
      return {
        checkedMs: nowMs,
        refusal: ready.make(false, "Refused", `a VolumeBackup was refused: ${messageOf(error)}`),
      };
    }
    const events = eventsOfRun(backups.length, claims.length - backups.length);
    return { checkedMs: nowMs, status: { lastScheduleTime: timestamp(scheduledMs) }, events };
  }

  /** Each is deleted by name, and only as it was seen. */
  async #expire(policy: BackupPolicy): Promise<void> {
    const { namespace = "" } = policy.metadata;
    const store = this.#stores.informer.get(policy.spec.storeName);
    const claimUids = new Set(this.#claimsIn(namespace).map(({ metadata }) => metadata.uid));
    const expired = store ? planRetention(policy, store, this.#index.inNamespace(namespace), claimUids) : [];
    await tryEach(expired, ({ metadata }) => this.#context.client.delete(volumeBackups, metadata));
  }

  #standingOf(
    { metadata, spec }: BackupPolicy,
    schedule: Schedule,
    claims: Claim[],
  ): { status: PolicyOutcome["status"]; finding: Finding; changesAtMs: number } {
    const nowMs = this.#context.scope.clock.now();
    const standings = claims.map((claim) => {
      const backups = this.#index
        .ofClaim(objectKey(claim.metadata))
        .filter((each) => each.spec.storeName === spec.storeName);
      const [last] = backups
        .filter((each) => isGood(each) && each.status?.claim?.uid === claim.metadata.uid)
        .sort(newestFirst);
      const times = [
        last?.status?.completedAt,
        ...(last ? [] : [metadata.creationTimestamp, claim.metadata.creationTimestamp]),
      ];
      const overdueAtMs = schedule.overdueAt(Math.max(...times.map((time) => epochMsOf(time) ?? 0)), spec.spread);
      return {
        name: claim.metadata.name,
        cutAt: last?.status?.cutAt ?? "",
        hasFailed: hasLastFailed(backups),
        overdueAtMs,
      };
    });
    const overdue = standings
      .filter(({ overdueAtMs }) => overdueAtMs <= nowMs)
      .map(({ name }) => name)
      .sort();
    const failed = standings
      .filter(({ hasFailed }) => hasFailed)
      .map(({ name }) => name)
      .sort();
    const [oldest] = standings.map(({ cutAt }) => cutAt).sort();
    return {
      status: { overdueClaims: overdue.length, failedClaims: failed.length, lastSuccessfulTime: oldest || undefined },
      finding: upToDateOf(overdue, failed),
      changesAtMs: Math.min(...standings.map(({ overdueAtMs }) => overdueAtMs).filter((atMs) => atMs > nowMs)),
    };
  }
}

function eventsOfRun(begun: number, skipped: number): PolicyOutcome["events"] {
  const message = `left out ${counted(skipped, "claim")} whose last backup has not ended`;
  return [
    ...(begun > 0
      ? [{ type: "Normal", reason: "Scheduled", message: `made ${counted(begun, "VolumeBackup")}` } as const]
      : []),
    ...(skipped > 0 ? [{ type: "Warning", reason: "Skipped", message } as const] : []),
  ];
}

function upToDateOf(overdue: string[], failed: string[]): Finding {
  if (overdue.length > 0)
    return upToDate.make(false, "Overdue", `these claims have no recent good backup: ${someOf(overdue)}`);
  if (failed.length > 0)
    return upToDate.make(false, "BackupFailed", `the newest backup of these claims failed: ${someOf(failed)}`);
  return upToDate.make(true, "UpToDate", "no claim's backup has failed or is overdue");
}
