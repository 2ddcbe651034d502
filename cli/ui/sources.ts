import { crdNameOf, type KubeObject, type Resource, timestamp } from "../../api/object.ts";
import type { Fleet } from "../../diagnosis/problems.ts";
import type { KubeClient, Selection } from "../../kube/client.ts";
import { backoffMs } from "../../kube/clock.ts";
import { Informer } from "../../kube/informer.ts";
import { messageOf } from "../../kube/log.ts";
import type { Scope } from "../../kube/scope.ts";
import type { Store } from "../../kube/store.ts";
import type { Known, Session } from "../../proto/page.ts";
import type { Connection } from "../connection.ts";
import { allKinds, fleetOf } from "../status/fleet.ts";
import { LiveFleet } from "../status/watch.ts";

/** Waits turn into warnings, and backups grow old, with no word from anyone. */
export const tickMs = 10_000;
/** What no page has shown for this long is let go. */
const unusedMs = 60_000;
const lookupMaxAgeMs = 30_000;

export interface Watched<T extends KubeObject> extends Resource<T> {
  /** Whether a view could differ by this change. The default is that each could. */
  isNews?(after: T | undefined, before: T | undefined): boolean;
}

interface Watch {
  informer: Informer<KubeObject>;
  scope: Scope;
  /** Infinite for one that stays. */
  usedAtMs: number;
  failure?: string;
  isRefused?: boolean;
  outageSinceMs?: number;
}

interface Lookup {
  result: Known<unknown>;
  stamp?: string;
  readAtMs: number;
  usedAtMs: number;
  isReading?: boolean;
}

/** All that the page is made from: the hub's fleet, watches of the API server, and answers that take a request. */
export class Sources {
  readonly connection: Connection;
  readonly client: KubeClient;
  readonly #scope: Scope;
  readonly #watches = new Map<string, Watch>();
  readonly #lookups = new Map<string, Lookup>();
  #live: LiveFleet;
  #hubFailure: { sinceMs: number; why: string } | undefined;
  #attempts = 0;
  #changes = 0;
  #answers = 0;

  constructor(scope: Scope, connection: Connection, client: KubeClient) {
    this.#scope = scope;
    this.connection = connection;
    this.client = client;
    this.#live = new LiveFleet(scope);
    scope.spawn("fleet", () => this.#followHub());
    scope.spawn("sweep", () => this.#sweep());
  }

  get nowMs(): number {
    return this.#scope.clock.now();
  }

  /** Each of these three changes with the one before it: the hub's fleet, the watches, and the lookups. */
  get fleetVersion(): string {
    return `${Math.floor(this.nowMs / tickMs)} ${this.#attempts} ${this.#live.version}`;
  }

  get objectsVersion(): string {
    return `${this.fleetVersion} ${this.#changes}`;
  }

  get version(): string {
    return `${this.objectsVersion} ${this.#answers}`;
  }

  get fleet(): Fleet {
    if (this.#live.version > 0) return this.#live.fleet;
    const gap = { message: this.#hubFailure?.why ?? "the hub is still being read", isSwitchedOff: false };
    return fleetOf(() => [], Object.fromEntries(allKinds.map((kind) => [kind, gap])));
  }

  get stale(): Session["stale"] {
    const outages = [...this.#watches.values()].flatMap(({ informer: { outage }, outageSinceMs: sinceMs = 0 }) =>
      outage && outage.reason !== "Forbidden" ? { sinceMs, why: outage.message } : [],
    );
    const lost = (this.#live.version > 0 ? this.#live.lost : this.#hubFailure) ?? outages[0];
    return lost && { since: timestamp(lost.sinceMs), why: lost.why };
  }

  /** The problems come from the hub, so long lists from the API server must not hold it up. A failure is an answer too. */
  get #hasHubAnswered(): boolean {
    return this.#live.version > 0 || this.#attempts > 0;
  }

  /** For what will be asked for anyway. */
  readAhead(read: () => void): void {
    this.#scope.spawn("read ahead", async () => {
      while (!this.#hasHubAnswered) await this.#scope.sleep(100);
      read();
    });
  }

  /** Watches them from now on. A watch of a selection ends once it is no longer asked for. */
  objects<T extends KubeObject>(resource: Watched<T>, selection?: Selection): Known<Store<T>> {
    if (!this.#hasHubAnswered) return { unknown: `${resource.plural} are still being read` };
    const key = JSON.stringify([crdNameOf(resource), selection]);
    const watch = this.#watches.get(key) ?? this.#watch(resource, selection);
    this.#watches.set(key, watch);
    watch.usedAtMs = selection ? this.nowMs : Number.POSITIVE_INFINITY;
    if (watch.informer.synced && !watch.isRefused) return { value: watch.informer as unknown as Store<T> };
    return { unknown: watch.failure ?? `${resource.plural} are still being read` };
  }

  /** The last answer of `read`, which is asked again when `stamp` has changed, and every half minute. */
  lookUp<T>(key: string, stamp: string, read: () => Promise<T>): Known<T> {
    const { nowMs } = this;
    const lookup = this.#lookups.get(key) ?? {
      result: { unknown: "it is still being read" },
      readAtMs: 0,
      usedAtMs: 0,
    };
    this.#lookups.set(key, lookup);
    lookup.usedAtMs = nowMs;
    if (!lookup.isReading && (lookup.stamp !== stamp || nowMs - lookup.readAtMs > lookupMaxAgeMs)) {
      Object.assign(lookup, { isReading: true, stamp, readAtMs: nowMs });
      this.#scope.spawn("lookup", async () => {
        lookup.result = await this.#scope.until(read()).then(
          (value) => ({ value }),
          (error: unknown) => ({ unknown: messageOf(error) }),
        );
        lookup.isReading = false;
        this.#answers++;
      });
    }
    return lookup.result as Known<T>;
  }

  #watch<T extends KubeObject>(resource: Watched<T>, selection: Selection | undefined): Watch {
    const scope = this.#scope.child();
    const note = (news: Partial<Watch>): void => {
      Object.assign(watch, news);
      this.#changes++;
    };
    const informer = new Informer(scope, this.client, resource, {
      selection,
      onError(error) {
        const failure = messageOf(error);
        if (failure !== watch.failure) note({ failure });
      },
    });
    const watch: Watch = { informer: informer as unknown as Informer<KubeObject>, scope, usedAtMs: 0 };
    informer.onChange((_, after, before) => {
      if (resource.isNews?.(after, before) ?? true) this.#changes++;
    });
    informer.onOutage(() => note({ outageSinceMs: this.nowMs, isRefused: informer.outage?.reason === "Forbidden" }));
    void informer.whenSynced.then(() => note({}));
    return watch;
  }

  /** A LiveFleet gives up if it gets no first state, or loses a right. The next one finds out what may be read now. */
  async #followHub(): Promise<never> {
    for (let failures = 1; ; failures++) {
      const why = await this.#live.follow(this.connection).catch(messageOf);
      if (this.#live.version > 0) [failures, this.#hubFailure] = [1, undefined];
      this.#hubFailure = { sinceMs: this.#hubFailure?.sinceMs ?? this.nowMs, why };
      this.#live = new LiveFleet(this.#scope);
      this.#attempts++;
      await this.#scope.sleep(backoffMs({ baseMs: 250, maxMs: 5000 }, failures));
    }
  }

  async #sweep(): Promise<never> {
    for (;;) {
      await this.#scope.sleep(unusedMs);
      const isUnused = ([, { usedAtMs }]: [string, Watch | Lookup]): boolean => this.nowMs - usedAtMs > unusedMs;
      for (const [key] of [...this.#lookups].filter(isUnused)) this.#lookups.delete(key);
      for (const [key, { scope }] of [...this.#watches].filter(isUnused)) {
        this.#watches.delete(key);
        void scope.close();
      }
    }
  }
}
