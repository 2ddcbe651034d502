export interface Place {
  node: string;
  name: string;
}

const none: ReadonlyMap<string, string> = new Map();

/** Which node each object is for, and under which name it goes down that node's stream. */
export class Placement {
  readonly #places = new Map<string, Place>();
  readonly #keysByNode = new Map<string, Map<string, string>>();

  get size(): number {
    return this.#places.size;
  }

  /** The objects' keys, by name. */
  on(node: string): ReadonlyMap<string, string> {
    return this.#keysByNode.get(node) ?? none;
  }

  of(key: string): Place | undefined {
    return this.#places.get(key);
  }

  put(key: string, place: Place): void {
    this.#places.set(key, place);
    const keys = this.#keysByNode.get(place.node) ?? new Map();
    this.#keysByNode.set(place.node, keys.set(place.name, key));
  }

  remove(key: string): void {
    const place = this.#places.get(key);
    if (!place) return;
    this.#places.delete(key);
    const keys = this.#keysByNode.get(place.node);
    if (keys?.delete(place.name) && keys.size === 0) this.#keysByNode.delete(place.node);
  }
}
