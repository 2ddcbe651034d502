import { backupAnnotations } from "../../api/backup-names.ts";
import type { Finding } from "../../api/conditions.ts";
import type { BackupStore } from "../../api/kinds/backup-store.ts";
import { epochMsOf, timestamp } from "../../api/object.ts";
import { storeConditions } from "../../api/reasons/backups.ts";
import { counted, someOf } from "../../api/wording.ts";
import { isStale } from "../../kube/api-error.ts";
import { namespaces } from "../../kube/built-in.ts";
import { Controller, type Outcome } from "../../kube/controller.ts";
import { messageOf } from "../../kube/log.ts";
import type { HubContext } from "../context.ts";
import type { BackupIndex } from "./backup-index.ts";
import { Listing } from "./catalog.ts";
import type { OpenStore } from "./open-store.ts";
import { StoreError } from "./s3.ts";
import { Schedule } from "./schedule.ts";
import type { Stores } from "./stores.ts";

const { ready, listed, checkScheduled } = storeConditions;
const defaultCheckSchedule = "0 12 * * 0";
/** How often the Secret of a store that cannot be used is read. */
const secretPollMs = 3000;
const relistAfterMs = 30_000;

/** What is known of a store's listings in this term. */
interface Listings {
  isDue: boolean;
  request: string | undefined;
  last: { at?: string; request?: string; findings: Finding[] };
}

/** When the next check is due, and the beginning of one that is. The upkeep follows `lastCheckTime`. */
function planCheck({ metadata, spec, status = {} }: BackupStore, nowMs: number): Outcome<BackupStore> {
  const { schedule: expression = defaultCheckSchedule, timeZone, suspend } = spec.check ?? {};
  const schedule = Schedule.parse(expression, timeZone);
  const none = { status: { nextCheckTime: undefined } };
  if (typeof schedule === "string")
    return { ...none, conditions: [checkScheduled.make(false, "InvalidSchedule", schedule)] };
  if (suspend) return none;
  const isDue = schedule.next(epochMsOf(status.lastCheckTime ?? metadata.creationTimestamp) ?? nowMs) <= nowMs;
  const begun = isDue && { lastCheckTime: timestamp(nowMs), checks: (status.checks ?? 0) + 1 };
  const nextMs = schedule.next(nowMs);
  // The wall clock can jump, and a timer does not follow it.
  return { status: { ...begun, nextCheckTime: timestamp(nextMs) }, requeueAfterMs: Math.min(nextMs - nowMs, 600_000) };
}

/** Keeps the status of each BackupStore, and lists a store when something may have changed what its listing gives. */
export class StoreStatus {
  readonly #context: HubContext;
  readonly #stores: Stores;
  readonly #index: BackupIndex;
  readonly #controller: Controller<BackupStore>;
  readonly #listings = new Map<string, Listings>();
  #followsNamespaces = false;

  constructor(context: HubContext, stores: Stores, index: BackupIndex) {
    const { scope, client, inventory } = context;
    this.#context = context;
    this.#stores = stores;
    this.#index = index;
    this.#controller = new Controller(scope, client, {
      informer: stores.informer,
      after: Promise.all([index.informer.whenSynced, inventory.whenClaimsSynced()]),
      reconcile: (store) => this.#reconcile(store),
    });
    scope.defer(
      stores.onChange((name) => {
        if (stores.informer.get(name)) this.relist(name);
        else this.#listings.delete(name);
      }),
    );
  }

  relist(name: string): void {
    const listings = this.#listings.get(name);
    if (listings) listings.isDue = true;
    this.#controller.enqueue(name);
  }

  async #reconcile(store: BackupStore): Promise<Outcome<BackupStore>> {
    const { name, generation, annotations } = store.metadata;
    const request = annotations?.[backupAnnotations.list];
    const listings = this.#listingsOf(store, request);
    const wasReady = ready.isTrue(store.status?.conditions);
    try {
      // A pass that only the clock brought reads nothing.
      const opened = await this.#stores.open(name, wasReady && !listings.isDue ? Number.POSITIVE_INFINITY : 0);
      const outcome = await this.#usable(store, opened, listings);
      return { ...outcome, status: { ...outcome.status, keyID: opened.keyID, observedGeneration: generation } };
    } catch (error) {
      if (!(error instanceof StoreError)) throw error;
      const { reason, message } = error;
      return {
        status: { observedGeneration: generation, listRequest: request },
        conditions: [ready.make(false, reason, message)],
        removeConditions: [listed.type],
        events: [{ type: "Warning", reason, message }],
        requeueAfterMs: secretPollMs,
      };
    }
  }

  #listingsOf({ metadata: { name }, status }: BackupStore, request: string | undefined): Listings {
    const listings = this.#listings.get(name) ?? { isDue: true, request, last: { at: status?.listedAt, findings: [] } };
    this.#listings.set(name, listings);
    if (listings.request === request) return listings;
    this.#stores.reset(name);
    return Object.assign(listings, { isDue: true, request });
  }

  async #usable(store: BackupStore, opened: OpenStore, listings: Listings): Promise<Outcome<BackupStore>> {
    const may = store.spec.readOnly ? "read" : "read and write";
    const reachable = ready.make(true, "Reachable", `the key fits, and the hub may ${may} the bucket`);
    // A large store's first listing is long, and backups need not wait for it.
    if (!ready.isTrue(store.status?.conditions)) return { conditions: [reachable], requeueAfterMs: 0 };
    const check = planCheck(store, this.#context.scope.clock.now());
    if (listings.isDue || check.status?.lastCheckTime) await this.#list(store, opened, listings);
    const { at, request, findings } = listings.last;
    return {
      status: { ...check.status, listedAt: at, listRequest: request },
      conditions: [reachable, ...findings, ...(check.conditions ?? [])],
      removeConditions: [checkScheduled.type],
      requeueAfterMs: listings.isDue ? relistAfterMs : check.requeueAfterMs,
    };
  }

  async #list({ metadata: { name } }: BackupStore, opened: OpenStore, listings: Listings): Promise<void> {
    const { scope } = this.#context;
    const { request } = listings;
    const ended = (finding: Finding): void => {
      const at = finding.reason === "ListFailed" ? listings.last.at : timestamp(scope.clock.now());
      listings.last = { at, request, findings: [finding] };
    };
    await this.#followNamespaces();
    listings.isDue = false;
    try {
      const unreadable = await new Listing(this.#context, this.#index, name, opened).run();
      if (unreadable.length === 0)
        return ended(listed.make(true, "Listed", "each backup in the store has a VolumeBackup"));
      const why =
        "are damaged, or were made with another key or prefix, or by a later release; restic may still restore them";
      ended(
        listed.make(
          false,
          "RecordsUnreadable",
          `the records of ${counted(unreadable.length, "backup")} ${why}: ${someOf(unreadable)}`,
        ),
      );
    } catch (error) {
      listings.isDue = true;
      if (isStale(error) || scope.signal.aborted) throw error;
      if (error instanceof StoreError) this.#stores.doubt(name);
      ended(listed.make(false, "ListFailed", messageOf(error)));
    }
  }

  /** A namespace that comes takes over what waited for it in the hub's, and is given what is shared with it. */
  async #followNamespaces(): Promise<void> {
    const { scope, informers } = this.#context;
    const informer = informers.of(namespaces);
    await scope.until(informer.whenSynced);
    if (this.#followsNamespaces) return;
    scope.defer(
      informer.onChange((name, _, before) => (this.#followsNamespaces && !before ? this.#came(name) : undefined)),
    );
    this.#followsNamespaces = true;
  }

  #came(namespace: string): void {
    for (const { metadata, spec } of this.#index.inNamespace(this.#context.namespace)) {
      if (metadata.annotations?.[backupAnnotations.storedAs]?.startsWith(`${namespace}/`)) this.relist(spec.storeName);
    }
    for (const { metadata, spec } of this.#stores.informer.values()) {
      if (spec.sharing?.some(({ toNamespace }) => toNamespace === namespace)) this.relist(metadata.name);
    }
  }
}
