import { jsonEqual } from "../api/json.ts";
import { crdNameOf, type KubeObject, objectKey, type Resource } from "../api/object.ts";
import { ApiError, hasCode } from "./api-error.ts";
import { customResourceDefinitions } from "./built-in.ts";
import type { KubeClient, Listing, Selection, WatchEvent } from "./client.ts";
import { Listeners } from "./listeners.ts";
import { messageOf } from "./log.ts";
import type { Scope } from "./scope.ts";
import { Store } from "./store.ts";

export interface InformerOptions<T> {
  selection?: Selection & { pageSize?: number };
  /** What to keep of each object. The default is the resource's own, or else drops only `managedFields`. */
  trim?: (object: T) => T;
  /**
   * A watch this quiet is taken for dead. Default 330 s, which outlasts a watch: on a quiet resource the server may
   * send nothing, not even a bookmark, until it ends the watch.
   */
  stallMs?: number;
  /** Watches are renewed after this, and up to a quarter more. Default 240. */
  watchSeconds?: number;
  /** Asked before each list. What it gives, which is another informer's `listing`, stands in for that list. */
  takeListing?: () => Promise<Listing<T> | undefined>;
  /** Told of each failed list or watch, which is then retried. The default logs it. */
  onError?: (error: unknown, step: "list" | "watch") => void;
}

/** Failures that end sooner than this, as when one API server of several restarts, are no outage. */
const outageAfterMs = 10_000;
/** A watch that has stayed open this long has been accepted. */
const acceptedAfterMs = 1000;
/** The back-off starts afresh once watches have lasted this long. A list that is slow to fail does not count. */
const steadyAfterMs = 30_000;

const labelNames = ["resource"];
const metrics = {
  broken: { name: "nodeward_watches_broken", help: "Watches whose cache is not following the API server.", labelNames },
  lists: { name: "nodeward_watch_lists_total", help: "Lists that started or restarted a watch.", labelNames },
  cached: { name: "nodeward_cached_objects", help: "Objects in the watches' caches.", labelNames },
};

function dropManagedFields<T extends KubeObject>(object: T): T {
  const { managedFields: _, ...metadata } = object.metadata;
  return { ...object, metadata };
}

function versionOf(object: KubeObject | undefined): number {
  return Number(object?.metadata.resourceVersion ?? 0);
}

/**
 * A store that follows the API server until its scope ends.
 *
 * Only a watch that ran its full time, or was throttled, is resumed. After anything else (410, an error, a stall, an
 * early end) it lists again: a watch resumed on a restored etcd gets no error, and silently misses writes.
 */
export class Informer<T extends KubeObject> extends Store<T> {
  readonly resource: Resource<T>;
  /** Resolves after the first complete list. Until then, absence from the store means nothing. */
  readonly whenSynced: Promise<void>;
  readonly #scope: Scope;
  readonly #client: KubeClient;
  readonly #options: InformerOptions<T>;
  readonly #trim: (object: T) => T;
  /** How far the list and watch have come. */
  #version = "0";
  #synced = false;
  #following = false;
  #writesDuringList: T[] | undefined;
  #failingSinceMs: number | undefined;
  #outage: Outage | undefined;
  readonly #outageListeners: Listeners;

  constructor(scope: Scope, client: KubeClient, resource: Resource<T>, options: InformerOptions<T> = {}) {
    super(scope.log);
    this.resource = resource;
    this.#scope = scope;
    this.#client = client.within(scope);
    this.#options = options;
    this.#outageListeners = new Listeners(scope.log);
    this.#trim = options.trim ?? resource.trim ?? dropManagedFields;
    const labels = { resource: resource.plural };
    scope.gauge(metrics.broken, () => [[this.#following ? 0 : 1, labels]]);
    scope.gauge(metrics.cached, () => [[this.size, labels]]);
    this.whenSynced = new Promise((resolve) => scope.spawn("informer", () => this.#run(resolve)));
  }

  get synced(): boolean {
    return this.#synced;
  }

  /** Set while lists or watches keep failing. What the store holds is then only what was last seen. */
  get outage(): Outage | undefined {
    return this.#outage;
  }

  /** What a list would give, as far as the watch has come. Undefined unless it follows the API server. */
  listing(): Listing<T> | undefined {
    return this.#following ? { items: [...this.values()], resourceVersion: this.#version } : undefined;
  }

  /** Called when an outage begins, ends or gets another reason. */
  onOutage(listener: () => void): () => void {
    return this.#outageListeners.add(listener);
  }

  /** Takes in the answer to our own write, so that the next read does not see the state before it. */
  wrote(object: T): T {
    const kept = this.#keep(object);
    this.#writesDuringList?.push(kept);
    this.#putIfAhead(kept);
    return kept;
  }

  #keep(object: T): T {
    const trimmed = this.#trim(object);
    return withSpecOf(this.get(objectKey(object.metadata)), trimmed);
  }

  #putIfAhead(object: T): void {
    const known = Math.max(Number(this.#version), versionOf(this.get(objectKey(object.metadata))));
    if (versionOf(object) > known) this.put(object);
  }

  async #run(onSynced: () => void): Promise<void> {
    const { clock, log, signal } = this.#scope;
    const { onError = (err) => log.warn({ err, resource: this.resource.plural }, "watch interrupted") } = this.#options;
    for (let failures = 1, mayResume = false; ; failures++) {
      let followedAt = Number.POSITIVE_INFINITY;
      try {
        await this.#follow(mayResume, () => {
          followedAt = clock.elapsed();
          onSynced();
        });
        mayResume = false;
      } catch (error) {
        signal.throwIfAborted();
        onError(error, this.#following ? "watch" : "list");
        this.#noteFailure(error);
        // A list is the last thing that a busy API server needs.
        mayResume = this.#following && hasCode(error, 429);
      }
      this.#following = false;
      if (clock.elapsed() - followedAt > steadyAfterMs) failures = 1;
      await this.#scope.sleep(this.#client.recovery.pauseMs(failures));
    }
  }

  /** Returns when a watch has ended early, or a kind that was not served has been defined. */
  async #follow(mayResume: boolean, onFollowing: () => void): Promise<void> {
    if (!mayResume) this.#scope.meter.counter(metrics.lists)({ resource: this.resource.plural });
    const isServed = mayResume || (await this.#listIfServed());
    this.#synced = true;
    this.#following = true;
    onFollowing();
    if (!isServed) await this.#awaitDefinition();
    while (isServed && (await this.#watch()));
  }

  #noteFailure(error: unknown): void {
    const nowMs = this.#scope.clock.elapsed();
    this.#failingSinceMs ??= nowMs;
    if (nowMs - this.#failingSinceMs >= outageAfterMs) this.#setOutage(outageOf(error));
  }

  /** The first message of a reason stands, since the next may differ in no more than a port. */
  #setOutage(outage: Outage | undefined): void {
    if (outage?.reason === this.#outage?.reason) return;
    this.#outage = outage;
    this.#outageListeners.emit();
  }

  async #awaitRecovery(watch: Scope): Promise<void> {
    await watch.sleep(acceptedAfterMs);
    this.#failingSinceMs = undefined;
    this.#setOutage(undefined);
  }

  /** A 404 alone proves nothing: a CRD that exists may not be served yet. */
  async #listIfServed(): Promise<boolean> {
    try {
      await this.#list();
      return true;
    } catch (error) {
      if (!this.resource.optional || !hasCode(error, 404)) throw error;
      if (await this.#client.get(customResourceDefinitions, { name: crdNameOf(this.resource) })) throw error;
      for (const key of this.keys()) this.remove(key);
      this.#failingSinceMs = undefined;
      this.#setOutage(undefined);
      return false;
    }
  }

  async #awaitDefinition(): Promise<void> {
    const wait = this.#scope.child();
    const selection = { fieldSelector: `metadata.name=${crdNameOf(this.resource)}` };
    const definitions = new Informer(wait, this.#client, customResourceDefinitions, { selection });
    await wait.until(new Promise((resolve) => definitions.onChange(resolve))).finally(() => wait.close());
  }

  async #list(): Promise<void> {
    const writes: T[] = [];
    this.#writesDuringList = writes;
    try {
      const { takeListing } = this.#options;
      const taken = takeListing && (await takeListing());
      const { items, resourceVersion } = taken ?? (await this.#read());
      const newer = writes.filter((object) => versionOf(object) > Number(resourceVersion));
      const listed = new Map([...items, ...newer].map((object) => [objectKey(object.metadata), object]));
      this.#version = resourceVersion;
      for (const key of this.keys()) if (!listed.has(key)) this.remove(key);
      for (const [key, object] of listed) {
        // After a restore one version can stand for two contents, so equal versions prove nothing.
        const known = this.get(key);
        const hasSameVersion = known?.metadata.resourceVersion === object.metadata.resourceVersion;
        if (!hasSameVersion || !isSame(known, object)) this.put(withSpecOf(known, object));
      }
    } finally {
      this.#writesDuringList = undefined;
    }
  }

  /**
   * A consistent list by label can make etcd read every object of the kind, once for each node. The watch cache will do
   * if it has come as far as we had: it is then no worse than a watch that lags. One that is behind may be stale, or
   * that of a restored etcd.
   */
  async #read(): Promise<Listing<T>> {
    const { selection = {} } = this.#options;
    const fitsOnePage = this.size <= (selection.pageSize ?? 0);
    if (this.#client.recovery.triesCache && this.#synced && selection.labelSelector && fitsOnePage) {
      const seen = Math.max(Number(this.#version), ...[...this.values()].map(versionOf));
      const cached = await this.#client.list(this.resource, { ...selection, resourceVersion: "0" }, this.#trim);
      if (Number(cached.resourceVersion) >= seen) return cached;
    }
    return this.#client.list(this.resource, selection, this.#trim);
  }

  /** Returns whether the watch ran its full time. */
  async #watch(): Promise<boolean> {
    const { stallMs = 330_000, watchSeconds = 240, selection: { pageSize: _, ...selection } = {} } = this.#options;
    const { clock } = this.#scope;
    const timeoutSeconds = Math.floor(watchSeconds * (1 + Math.random() / 4));
    const options = { ...selection, resourceVersion: this.#version, timeoutSeconds: String(timeoutSeconds) };
    const attempt = this.#scope.child();
    const startedAt = clock.elapsed();
    let heardAt = startedAt;
    attempt.spawn("stall check", async () => {
      while (clock.elapsed() < heardAt + stallMs) await attempt.sleep(heardAt + stallMs - clock.elapsed());
      attempt.abort();
    });
    if (this.#failingSinceMs !== undefined) attempt.spawn("recovery", () => this.#awaitRecovery(attempt));
    try {
      for await (const event of this.#client.within(attempt).watch(this.resource, options)) {
        heardAt = clock.elapsed();
        this.#receive(event);
      }
      return clock.elapsed() - startedAt >= timeoutSeconds * 900;
    } catch (error) {
      throw attempt.signal.aborted ? new Error(`the watch was silent for ${stallMs} ms`) : error;
    } finally {
      // A watch that lasted was accepted, even if the clock jumped past its timer: its end begins a new failure.
      if (clock.elapsed() - startedAt >= acceptedAfterMs) this.#failingSinceMs = undefined;
      await attempt.close();
    }
  }

  #receive({ type, object }: WatchEvent<T>): void {
    this.#version = object.metadata.resourceVersion ?? this.#version;
    if (type === "BOOKMARK") return;
    const key = objectKey(object.metadata);
    // The store is ahead of the watch where it has taken in one of our writes.
    const ahead = versionOf(this.get(key)) - versionOf(object);
    if (type === "DELETED") {
      if (!(ahead > 0)) this.remove(key);
    } else if (!(ahead >= 0)) {
      this.put(this.#keep(object));
    }
  }
}

/**
 * Versions of one generation share their `spec`, so that what is worked out from it can be remembered by its identity.
 * After a restore one generation can stand for two specs, so they are compared too.
 */
function withSpecOf<T extends KubeObject & { spec?: unknown }>(known: T | undefined, next: T): T {
  const { uid, generation } = next.metadata;
  if (!known?.spec || generation === undefined) return next;
  const isUnchanged = known.metadata.uid === uid && known.metadata.generation === generation;
  return isUnchanged && isSame(known.spec, next.spec) ? { ...next, spec: known.spec } : next;
}

function isSame(known: unknown, next: unknown): boolean {
  try {
    return jsonEqual(known, next);
  } catch {
    // Nested too deeply to compare.
    return false;
  }
}

/** Why a cache has stopped following the API server. */
export interface Outage {
  reason: "Unauthorized" | "Forbidden" | "Unreachable";
  message: string;
}

/** For the failure of a list or a watch, whose answer holds no object's content. */
function outageOf(error: unknown): Outage {
  if (!(error instanceof ApiError)) {
    return { reason: "Unreachable", message: `the API server cannot be reached: ${messageOf(error)}` };
  }
  const reason = ({ 401: "Unauthorized", 403: "Forbidden" } as const)[error.code] ?? "Unreachable";
  return { reason, message: `the API server answers ${error.code}: ${error.message}` };
}
