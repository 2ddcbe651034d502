import type { KubeObject, Resource } from "../../api/object.ts";
import { Listeners } from "../../kube/listeners.ts";
import type { Logger } from "../../kube/log.ts";
import { MultiMap } from "../../kube/multi-map.ts";
import type { GetRequest } from "../../proto/generated/status.ts";
import type { StatusKind } from "../../proto/status-service.ts";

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

  constructor(log: Logger, options: CatalogOptions<Item>) {
    this.options = options;
    this.#listeners = new Listeners(log);
  }

  get size(): number {
    return this.#nodeByKey.size;
  }

  /** Says that an item has come or changed. An empty `node` is none; an undefined one means the item has gone. */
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
