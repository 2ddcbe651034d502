import { crdNameOf, type KubeObject, type Resource } from "../api/object.ts";
import type { KubeClient, Listing, Selection } from "./client.ts";
import { Informer } from "./informer.ts";
import type { Scope } from "./scope.ts";
import { shareParts } from "./shared-parts.ts";

/** What a cache of a whole cluster's objects keeps of each. Specs are users' own, and may be of any size and depth. */
export function compacting<T extends KubeObject>({ trim }: Resource<T>): (object: T) => T {
  return (whole) => {
    const { managedFields: _, ...metadata } = whole.metadata;
    const object: T & { status?: unknown } = trim ? trim(whole) : { ...whole, metadata };
    const { apiVersion, kind, status } = object;
    return Object.assign(
      object,
      shareParts({ ...(kind && { apiVersion, kind }), metadata: object.metadata, ...(status ? { status } : {}) }),
    );
  };
}

/** Synced and empty for good. Its scope has ended before it begins, so it asks the API server nothing. */
class BlindInformer<T extends KubeObject> extends Informer<T> {
  override readonly whenSynced = Promise.resolve();

  constructor(parent: Scope, client: KubeClient, resource: Resource<T>) {
    const ended = parent.child();
    ended.abort();
    super(ended, client, resource);
  }

  override get synced(): boolean {
    return true;
  }
}

/** Has listed some kinds already, without a selection. */
export interface Listings {
  take<T extends KubeObject>(resource: Resource<T>): Promise<Listing<T> | undefined>;
}

/** One cluster-wide informer per kind and selection, started on first use and shared by all features. */
export class SharedInformers {
  readonly #scope: Scope;
  readonly #client: KubeClient;
  readonly #ignored: readonly Resource<KubeObject>[];
  readonly #listings: Listings | undefined;
  readonly #informers = new Map<string, unknown>();

  /** The `ignored` kinds are never read: their informers hold nothing, and keep nobody waiting. */
  constructor(scope: Scope, client: KubeClient, ignored: readonly Resource<KubeObject>[] = [], listings?: Listings) {
    this.#scope = scope;
    this.#client = client;
    this.#ignored = ignored;
    this.#listings = listings;
  }

  of<T extends KubeObject>(resource: Resource<T>, selection?: Selection): Informer<T> {
    const key = crdNameOf(resource) + (selection ? JSON.stringify(selection) : "");
    if (!this.#informers.has(key)) {
      const isIgnored = this.#ignored.some((each) => crdNameOf(each) === crdNameOf(resource));
      const listings = selection ? undefined : this.#listings;
      const informer = isIgnored
        ? new BlindInformer(this.#scope, this.#client, resource)
        : new Informer(this.#scope, this.#client, resource, {
            selection,
            trim: compacting(resource),
            takeListing: listings && (() => listings.take(resource)),
          });
      this.#informers.set(key, informer);
    }
    return this.#informers.get(key) as Informer<T>;
  }
}
