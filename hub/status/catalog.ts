import { truncate } from "../../api/conditions.ts";
import { jsonEqual } from "../../api/json.ts";
import { isDeleting, type KubeObject, type Resource } from "../../api/object.ts";
import type { StatusObject } from "../../kube/controller.ts";
import { Listeners } from "../../kube/listeners.ts";
import type { Logger } from "../../kube/log.ts";
import { MultiMap } from "../../kube/multi-map.ts";
import type { GetRequest, Condition as ServedCondition } from "../../proto/generated/status.ts";
import type { ServedObject, StatusItems, StatusKind } from "../../proto/status-service.ts";
import type { HubContext } from "../context.ts";

/** The node of an item that is on none, or on one that is not known yet. */
export const noNode = "";

export interface CatalogOptions<Item> {
  kind: StatusKind;
  /** What a caller must be allowed to read. */
  resource: Resource<KubeObject>;
  /** The part of the resource that a request is confined to. `name` is given for a get only. */
  confine(node: string | undefined, name?: string): { namespace?: string; name?: string };
  /** Until this resolves the kind is unknown, not empty. */
  whenSynced: Promise<unknown>;
  /** Whether a get must name the node. */
  needsNode?: boolean;
  /** Whether its items belong to no one node, so that a request for a node gets them all. */
  spansNodes?: boolean;
  keyOf(request: GetRequest): string;
  read(key: string, node: string): Item | undefined;
}

/** The items of one kind that StatusService serves, by key and by node. Items are made when they are read. */
export class Catalog<Item extends object = object> {
  readonly options: CatalogOptions<Item>;
  readonly #nodeByKey = new Map<string, string>();
  readonly #keysByNode = new MultiMap();
  readonly #listeners: Listeners<[key: string, node: string]>;
  #sortedKeys: string[] | undefined;
  #synced = false;

  constructor(log: Logger, options: CatalogOptions<Item>) {
    this.options = options;
    this.#listeners = new Listeners(log);
    void options.whenSynced.then(() => (this.#synced = true));
  }

  get synced(): boolean {
    return this.#synced;
  }

  get size(): number {
    return this.#nodeByKey.size;
  }

  /** Says that an item has come or changed. An undefined `node` means that it has gone. */
  place(key: string, node: string | undefined): void {
    const former = this.#nodeByKey.get(key);
    if ((former === undefined) !== (node === undefined)) this.#sortedKeys = undefined;
    if (former !== undefined && former !== node) {
      this.#nodeByKey.delete(key);
      this.#keysByNode.delete(former, key);
      this.#listeners.emit(key, former);
    }
    if (node === undefined) return;
    this.#nodeByKey.set(key, node);
    this.#keysByNode.add(node, key);
    this.#listeners.emit(key, node);
  }

  /** In order. An empty `node` stands for all, here and in `read`. */
  keys(node: string): readonly string[] {
    if (node && !this.options.spansNodes) return [...this.#keysByNode.get(node)].sort();
    this.#sortedKeys ??= [...this.#nodeByKey.keys()].sort();
    return this.#sortedKeys;
  }

  read(key: string, node: string): Item | undefined {
    const actual = this.#nodeByKey.get(key);
    return actual !== undefined && this.covers(node, actual) ? this.options.read(key, actual) : undefined;
  }

  /** Whether a request for `node` is about the items on `actual`. */
  covers(node: string, actual: string): boolean {
    return node === "" || node === actual || this.options.spansNodes === true;
  }

  onChange(listener: (key: string, node: string) => void): () => void {
    return this.#listeners.add(listener);
  }
}

export function conditionsOf({ metadata, status }: StatusObject): ServedCondition[] {
  return (status?.conditions ?? []).map((condition) => ({
    type: condition.type,
    status: condition.status,
    reason: condition.reason,
    message: truncate(condition.message ?? ""),
    lastTransitionTime: condition.lastTransitionTime,
    outdated: (condition.observedGeneration ?? metadata.generation) !== metadata.generation,
  }));
}

/** Annotations are never served: kubectl copies the whole spec into one. */
export function servedParts(object: StatusObject): Omit<ServedObject, "node"> {
  const { name, uid = "", creationTimestamp: createdAt = "" } = object.metadata;
  return { name, uid, createdAt, deleting: isDeleting(object), conditions: conditionsOf(object) };
}

export function servedObject(object: StatusObject, node: string): ServedObject {
  return { ...servedParts(object), node };
}

interface ObjectKind<T extends KubeObject, Kind extends StatusKind> {
  kind: Kind;
  resource: Resource<T>;
  /** Undefined for an object that is not served. Left out for a kind that spans nodes. */
  nodeOf?: (object: T) => string | undefined;
  served: (object: T, node: string) => StatusItems[Kind];
}

/** The parts of NAMESPACE/NAME. Anything else confines a request to nothing. */
export function namedBy(key = ""): { namespace?: string; name?: string } {
  const [, namespace, name] = /^([^/]+)\/([^/]+)$/.exec(key) ?? [];
  return { namespace, name };
}

/** For a kind whose every item is made from one object of a shared informer. */
export function objectCatalog<T extends KubeObject, Kind extends StatusKind>(
  { scope, informers }: HubContext,
  { kind, resource, nodeOf, served }: ObjectKind<T, Kind>,
): Catalog<StatusItems[Kind]> {
  const objects = informers.of(resource);
  const catalog = new Catalog(scope.log, {
    kind,
    resource,
    confine: (_, name) => (resource.namespaced ? namedBy(name) : { name }),
    whenSynced: objects.whenSynced,
    spansNodes: nodeOf === undefined,
    keyOf: ({ name }) => name,
    read(key, node) {
      const object = objects.get(key);
      return object && served(object, node);
    },
  });
  scope.defer(
    objects.onChange((key, now, before) => {
      const [node, formerNode] = [now, before].map((object) => object && (nodeOf ? nodeOf(object) : noNode));
      // Most changes, such as a kubelet's heartbeat, are to what is not served.
      const isSame = now && before && node === formerNode && jsonEqual(served(now, noNode), served(before, noNode));
      if (!isSame) catalog.place(key, node);
    }),
  );
  return catalog;
}
