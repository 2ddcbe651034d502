import { type Condition, type Finding, mergeConditions, type Stamp } from "../api/conditions.ts";
import { jsonEqual, mergePatch } from "../api/json.ts";
import { hasFinalizer, isDeleting, type KubeObject, timestamp } from "../api/object.ts";
import { ignoring } from "./api-error.ts";
import type { KubeClient } from "./client.ts";
import { type EventNote, recordEvent } from "./events.ts";
import type { Informer } from "./informer.ts";
import type { Scope } from "./scope.ts";
import { WorkQueue } from "./work-queue.ts";

export interface StatusObject extends KubeObject {
  status?: { conditions?: Condition[] };
}

/** What a reconciler wants. The loop does the writing, and skips whatever is already so. */
export interface Outcome<T extends StatusObject> {
  /** "add" is written first and "remove" last. */
  finalizer?: "add" | "remove";
  /** Written before the status. Null removes one. */
  annotations?: Record<string, string | null>;
  /** Fields to set. One set to undefined is removed, and one not named is kept. */
  status?: Partial<Omit<NonNullable<T["status"]>, "conditions">>;
  conditions?: Finding[];
  removeConditions?: string[];
  /** Recorded only if the status changed, so that a repeated pass is silent. */
  events?: EventNote[];
  requeueAfterMs?: number;
}

export interface ControllerOptions<T extends StatusObject> {
  informer: Informer<T>;
  /** Of its queue, for a second controller of one kind. The default is the kind's plural. */
  name?: string;
  /** With false, a change of the object brings no pass. */
  only?: (object: T) => boolean;
  finalizer?: string;
  /** Default 16. */
  workers?: number;
  /** What must be synced before the first pass, beside the informer. */
  after?: Promise<unknown>;
  /** Takes over the recording of events. By default each is written before the pass ends. */
  record?: (object: T, note: EventNote) => Promise<void>;
  reconcile(object: T, stamp: Stamp): Outcome<T> | Promise<Outcome<T>>;
}

/** Runs a reconciler for every change to an object, and owns its finalizer, conditions, events and status write. */
export class Controller<T extends StatusObject> {
  readonly #scope: Scope;
  readonly #client: KubeClient;
  readonly #options: ControllerOptions<T>;
  readonly #queue: WorkQueue;

  constructor(scope: Scope, client: KubeClient, options: ControllerOptions<T>) {
    const { informer, workers = 16 } = options;
    this.#scope = scope;
    this.#client = client.within(scope);
    this.#options = options;
    this.#queue = new WorkQueue(scope, {
      name: options.name ?? informer.resource.plural,
      workers,
      after: Promise.all([informer.whenSynced, options.after]),
      handle: (key) => this.#pass(key),
    });
    scope.defer(
      informer.onChange((key, now) => (now && options.only?.(now) === false ? undefined : this.enqueue(key))),
    );
  }

  /** For a change in something else that the object depends on. */
  enqueue(key: string): void {
    this.#queue.add(key);
  }

  async #pass(key: string): Promise<number | undefined> {
    const object = this.#options.informer.get(key);
    if (!object) return undefined;
    const stamp = { now: timestamp(this.#scope.clock.now()), generation: object.metadata.generation };
    const outcome = await this.#options.reconcile(object, stamp);
    await ignoring([404], this.#write(object, outcome, stamp));
    return outcome.requeueAfterMs;
  }

  async #write(seen: T, outcome: Outcome<T>, stamp: Stamp): Promise<void> {
    const { informer, finalizer = "" } = this.#options;
    const object = await this.#writeStatus(await this.#writeMetadata(seen, outcome), outcome, stamp);
    if (outcome.finalizer !== "remove" || !hasFinalizer(object, finalizer)) return;
    const finalizers = object.metadata.finalizers?.filter((name) => name !== finalizer);
    // The answer is not cached: it shows an object that this very write may have deleted.
    await this.#client.patchSeen(informer.resource, object, { metadata: { finalizers } });
  }

  async #writeMetadata(object: T, { finalizer: finalizerAction, annotations = {} }: Outcome<T>): Promise<T> {
    const { informer, finalizer = "" } = this.#options;
    const metadata = {
      ...(finalizerAction === "add" && finalizerPatch(object, finalizer)),
      ...annotationPatch(object, annotations),
    };
    if (Object.keys(metadata).length === 0) return object;
    return informer.wrote(await this.#client.patchSeen(informer.resource, object, { metadata }));
  }

  async #writeStatus(object: T, outcome: Outcome<T>, stamp: Stamp): Promise<T> {
    const { informer, record } = this.#options;
    const before = object.status ?? {};
    const after = statusAfter(before, outcome, stamp);
    if (jsonEqual(before, after)) return object;
    const patch = { status: mergePatch(before, after) };
    const written = informer.wrote(
      await this.#client.patchSeen(informer.resource, object, patch, { subresource: "status" }),
    );
    // The API server may have pruned or defaulted the whole difference.
    if (written.metadata.resourceVersion === object.metadata.resourceVersion) return written;
    this.#scope.log.debug("status written");
    for (const note of outcome.events ?? []) {
      if (record) await record(object, note);
      else await recordEvent({ scope: this.#scope, client: this.#client }, informer.resource, object, note);
    }
    return written;
  }
}

function statusAfter<T extends StatusObject>(
  before: NonNullable<StatusObject["status"]>,
  outcome: Outcome<T>,
  stamp: Stamp,
): object {
  const change = { findings: outcome.conditions ?? [], remove: outcome.removeConditions };
  const conditions = mergeConditions(before.conditions ?? [], change, stamp);
  return { ...before, ...outcome.status, conditions: conditions.length > 0 ? conditions : undefined };
}

function finalizerPatch(object: KubeObject, finalizer: string): object {
  if (hasFinalizer(object, finalizer) || isDeleting(object)) return {};
  return { finalizers: [...(object.metadata.finalizers ?? []), finalizer] };
}

function annotationPatch({ metadata }: KubeObject, annotations: Record<string, string | null>): object {
  const differs = Object.entries(annotations).some(([name, value]) => (metadata.annotations?.[name] ?? null) !== value);
  return differs ? { annotations } : {};
}
