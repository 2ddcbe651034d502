import { parseJson, stringifyJson } from "../../../api/json.ts";
import { type AnyObject, type KubeObject, objectKey, type Resource } from "../../../api/object.ts";
import { hasCode } from "../../../kube/api-error.ts";
import type { KubeClient, Selection } from "../../../kube/client.ts";
import { Informer } from "../../../kube/informer.ts";
import type { Scope } from "../../../kube/scope.ts";
import { type Address, resourceAt } from "./address.ts";

/** An object is kept as text: parsed, it would take several times the memory. */
interface Packed extends KubeObject {
  json?: string;
}

function pack(object: KubeObject): Packed {
  const { name, namespace, uid, resourceVersion, managedFields = [] } = object.metadata;
  // Of the managed fields, only who else has written to the object is of use.
  const others = managedFields
    .filter(({ manager = "", subresource }) => !manager.startsWith("work-agent") && subresource !== "status")
    .map(({ manager, time }) => ({ manager, time }));
  const json = stringifyJson({
    ...object,
    metadata: { ...object.metadata, managedFields: others.length > 0 ? others : undefined },
  });
  return { metadata: { name, namespace, uid, resourceVersion }, json };
}

function unpack(packed: Packed | undefined): AnyObject | undefined {
  return packed?.json === undefined ? undefined : (parseJson(packed.json) as AnyObject);
}

/** One informer, and who follows which of its objects. */
class Watch {
  readonly informer: Informer<Packed>;
  /** Rejects if the first list fails. */
  readonly ready: Promise<void>;
  readonly followers = new Map<string, Subscription[]>();
  isAbandoned = false;
  readonly close: () => void;
  readonly selects: (object: KubeObject) => boolean;

  constructor(
    scope: Scope,
    client: KubeClient,
    what: { resource: Resource; selection: Selection },
    onClose: () => void,
  ) {
    const label = what.selection.labelSelector;
    this.selects = (object) => label === undefined || object.metadata.labels?.[label] !== undefined;
    let fail = (_error: unknown): void => {};
    const failed = new Promise<never>((_, reject) => {
      fail = reject;
    });
    this.informer = new Informer<Packed>(scope, client, what.resource as Resource<Packed>, {
      selection: { ...what.selection, pageSize: 250 },
      trim: pack,
      onError: (err) => {
        if (!this.informer.synced) fail(err);
        else if (hasCode(err, 403, 404)) this.#abandon();
        else scope.log.warn({ err }, "watch interrupted");
      },
    });
    this.close = () => {
      if (!scope.signal.aborted) onClose();
      void scope.close();
    };
    this.ready = scope.until(Promise.race([this.informer.whenSynced, failed]));
    this.ready.catch(this.close);
    this.informer.onChange((key, after, before) => {
      for (const follower of this.followers.get(key) ?? []) follower.changed(after ? undefined : before);
    });
  }

  /** The right or the resource is gone, so what the cache holds is no longer seen. */
  #abandon(): void {
    this.isAbandoned = true;
    this.close();
    for (const follower of [...this.followers.values()].flat()) follower.changed(undefined);
  }
}

/** One work's view of one object. */
export class Subscription {
  readonly #watch: Watch;
  readonly #key: string;
  readonly #onChange: () => void;
  #deleted: Packed | undefined;
  #busy = false;
  #missedChange = false;

  constructor(watch: Watch, key: string, onChange: () => void) {
    this.#watch = watch;
    this.#key = key;
    this.#onChange = onChange;
    watch.followers.set(key, [...(watch.followers.get(key) ?? []), this]);
  }

  get isAbandoned(): boolean {
    return this.#watch.isAbandoned;
  }

  /** Whether something has happened that `read` does not show. */
  get hasNews(): boolean {
    return this.#deleted !== undefined || this.isAbandoned;
  }

  get version(): string | undefined {
    return this.#watch.informer.get(this.#key)?.metadata.resourceVersion;
  }

  read(): AnyObject | undefined {
    return unpack(this.#watch.informer.get(this.#key));
  }

  /** The last state of an object that was deleted since the previous call. */
  takeDeleted(): AnyObject | undefined {
    const deleted = this.#deleted;
    this.#deleted = undefined;
    return unpack(deleted);
  }

  /**
   * Runs `work`, which gives the object as it last read or wrote it. The follower hears of changes made meanwhile only
   * if they leave the object different from that.
   */
  async during(work: () => Promise<AnyObject | undefined>): Promise<void> {
    this.#busy = true;
    const seen = await work().finally(() => {
      this.#busy = false;
    });
    // An object that the watch does not select would stay in the cache for ever.
    const expected = seen && this.#watch.selects(seen) ? seen.metadata.resourceVersion : undefined;
    if (seen && expected !== undefined && expected !== this.version) {
      this.#busy = true;
      this.#watch.informer.wrote(seen);
      this.#busy = false;
    }
    if (this.#missedChange && (this.version !== expected || this.isAbandoned)) this.#onChange();
    this.#missedChange = false;
  }

  changed(deleted: Packed | undefined): void {
    this.#deleted = deleted ?? this.#deleted;
    if (this.#busy) this.#missedChange = true;
    else this.#onChange();
  }

  end(): void {
    const { followers } = this.#watch;
    const rest = followers.get(this.#key)?.filter((each) => each !== this) ?? [];
    if (rest.length > 0) followers.set(this.#key, rest);
    else if (followers.delete(this.#key) && followers.size === 0) this.#watch.close();
  }
}

/** Watches on this node's objects, one per resource, open while a work follows one of them. */
export class Watches {
  readonly #scope: Scope;
  readonly #client: KubeClient;
  readonly #nodeLabel: string;
  readonly #watches = new Map<string, Watch>();
  /** Resources that the agent may not watch across the cluster. */
  readonly #confined = new Set<string>();

  constructor(scope: Scope, client: KubeClient, nodeLabel: string) {
    this.#scope = scope;
    this.#client = client;
    this.#nodeLabel = nodeLabel;
  }

  /** `byName` is for an object that does not carry the node's label. */
  async follow(address: Address, byName: boolean, onChange: () => void): Promise<Subscription> {
    const { group, resource, namespace, name } = address;
    const subscribe = (selection: Selection): Promise<Subscription> => this.#subscribe(address, selection, onChange);
    if (byName) return subscribe({ namespace, fieldSelector: `metadata.name=${name.replace(/[\\,=]/g, "\\$&")}` });
    if (!this.#confined.has(`${resource}.${group}`)) {
      try {
        return await subscribe({ labelSelector: this.#nodeLabel });
      } catch (error) {
        if (!hasCode(error, 403) || !namespace) throw error;
        this.#confined.add(`${resource}.${group}`);
      }
    }
    return subscribe({ namespace, labelSelector: this.#nodeLabel });
  }

  async #subscribe(address: Address, selection: Selection, onChange: () => void): Promise<Subscription> {
    const id = JSON.stringify([address.group, address.version, address.resource, selection]);
    const watch = this.#watches.get(id) ?? this.#open(id, resourceAt(address), selection);
    const subscription = new Subscription(watch, objectKey(address), onChange);
    await watch.ready;
    return subscription;
  }

  #open(id: string, resource: Resource, selection: Selection): Watch {
    const scope = this.#scope.child({ resource: resource.plural });
    const watch = new Watch(scope, this.#client, { resource, selection }, () => this.#watches.delete(id));
    this.#watches.set(id, watch);
    return watch;
  }
}
