import { parseJson, stringifyJson } from "../../../api/json.ts";
import { type AnyObject, type KubeObject, type ObjectName, objectKey, type Resource } from "../../../api/object.ts";
import { hasCode } from "../../../kube/api-error.ts";
import type { KubeClient, Selection } from "../../../kube/client.ts";
import type { Outage } from "../../../kube/informer.ts";
import { Informer } from "../../../kube/informer.ts";
import type { Scope } from "../../../kube/scope.ts";
import { type Pod, pods } from "../../../kube/workload-kinds.ts";
import { type Address, addressIn, resourceAt } from "./address.ts";
import { isAgentManager, isPlainWrite } from "./managed-fields.ts";

/** An object is kept as text: parsed, it would take several times the memory. */
interface Packed extends KubeObject {
  json?: string;
  /** The keys of other objects, whose followers hear of this one. */
  dependsOn?: string[];
}

function pack(object: KubeObject): Packed {
  const { name, namespace, uid, resourceVersion, managedFields = [] } = object.metadata;
  // Of the managed fields, only who else has written to the object is of use, and our rare plain writes.
  const others = managedFields
    .filter(({ manager, subresource }) => !isAgentManager(manager) && subresource !== "status")
    .map(({ manager, time }) => ({ manager, time }));
  const kept = [...others, ...managedFields.filter(isPlainWrite)];
  const json = stringifyJson({
    ...object,
    metadata: { ...object.metadata, managedFields: kept.length > 0 ? kept : undefined },
  });
  return { metadata: { name, namespace, uid, resourceVersion }, json };
}

function packClaimsOf(pod: KubeObject): Packed {
  const { name, namespace, uid, resourceVersion } = pod.metadata;
  const claims = (pod as Pod).spec.volumes?.flatMap((volume) => volume.persistentVolumeClaim?.claimName ?? []) ?? [];
  const dependsOn = claims.map((claim) => objectKey({ namespace, name: claim }));
  return { metadata: { name, namespace, uid, resourceVersion }, dependsOn };
}

interface Watched {
  resource: Resource;
  selection: Selection;
  trim: (object: KubeObject) => Packed;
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
  readonly dependentsOf: (key: string) => Packed[];
  readonly selects: (object: KubeObject) => boolean;

  constructor(scope: Scope, client: KubeClient, what: Watched, onClose: () => void) {
    const label = what.selection.labelSelector;
    this.selects = (object) => label === undefined || object.metadata.labels?.[label] !== undefined;
    let fail = (_error: unknown): void => {};
    const failed = new Promise<never>((_, reject) => {
      fail = reject;
    });
    this.informer = new Informer<Packed>(scope, client, what.resource as Resource<Packed>, {
      selection: { ...what.selection, pageSize: 250 },
      trim: what.trim,
      onError: (err, step) => {
        if (!this.informer.synced) fail(err);
        else if (step === "list" && hasCode(err, 403, 404)) this.#abandon();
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
      for (const followed of (after ?? before)?.dependsOn ?? [key]) {
        for (const follower of this.followers.get(followed) ?? []) follower.changed(after ? undefined : before);
      }
    });
    this.informer.onOutage(() => this.#tellAll());
    this.dependentsOf = this.informer.index(({ dependsOn = [] }) => dependsOn);
  }

  #tellAll(): void {
    for (const follower of [...this.followers.values()].flat()) follower.changed(undefined);
  }

  /** The right or the resource is gone, so what the cache holds is no longer seen. */
  #abandon(): void {
    this.isAbandoned = true;
    this.close();
    this.#tellAll();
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
    watch.followers.set(key, (watch.followers.get(key) ?? []).concat(this));
  }

  get isAbandoned(): boolean {
    return this.#watch.isAbandoned;
  }

  get outage(): Outage | undefined {
    return this.#watch.informer.outage;
  }

  /** The names of the watched objects that depend on this one. */
  dependents(): string[] {
    return this.#watch.dependentsOf(this.#key).map(({ metadata }) => metadata.name);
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
    const { outage } = this;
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
    if (this.#missedChange && (this.version !== expected || this.isAbandoned || this.outage !== outage))
      this.#onChange();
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

  /** Follows a claim through the Pending pods of its namespace, which are its `dependents`. */
  followPendingPods(claim: ObjectName, onChange: () => void): Promise<Subscription> {
    const selection = { namespace: claim.namespace, fieldSelector: "status.phase=Pending" };
    return this.#subscribe(addressIn(pods, claim), selection, onChange, packClaimsOf);
  }

  async #subscribe(address: Address, selection: Selection, onChange: () => void, trim = pack): Promise<Subscription> {
    const id = JSON.stringify([address.group, address.version, address.resource, selection]);
    const watch = this.#watches.get(id) ?? this.#open(id, { resource: resourceAt(address), selection, trim });
    const subscription = new Subscription(watch, objectKey(address), onChange);
    await watch.ready;
    return subscription;
  }

  #open(id: string, what: Watched): Watch {
    const scope = this.#scope.child({ resource: what.resource.plural });
    const watch = new Watch(scope, this.#client, what, () => this.#watches.delete(id));
    this.#watches.set(id, watch);
    return watch;
  }
}
