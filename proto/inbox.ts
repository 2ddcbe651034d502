import type { ItemName } from "./stream.ts";

const none = new Map<string, never>();

/** The newest state that a peer has sent of each item of one kind. It outlives the streams that fill it. */
export class Inbox<Item extends ItemName> {
  /** Made at the first item. A hub has an inbox for each node and kind, and most stay empty. */
  #items: Map<string, Item> | undefined;
  readonly #onChange: (name: string) => void;
  /** What earlier streams said, and the present one has not yet repeated. */
  #unconfirmed: Set<string> | undefined;
  #synced = false;

  constructor(onChange: (name: string) => void) {
    this.#onChange = onChange;
  }

  /** Whether a live stream has sent the kind in full. Only then does absence mean anything. */
  get synced(): boolean {
    return this.#synced;
  }

  get items(): ReadonlyMap<string, Item> {
    return this.#items ?? none;
  }

  receive(item: Item): void {
    this.#unconfirmed?.delete(item.name);
    this.#items ??= new Map();
    this.#items.set(item.name, item);
    this.#onChange(item.name);
  }

  remove(name: string): void {
    this.#unconfirmed?.delete(name);
    this.#items?.delete(name);
    this.#onChange(name);
  }

  /** The end marker has come. */
  finish(): void {
    this.#synced = true;
    this.#forget(this.#unconfirmed ?? []);
  }

  /** The stream has ended. The items stay. */
  interrupt(): void {
    this.#synced = false;
    this.#unconfirmed = this.#items && new Set(this.#items.keys());
  }

  clear(): void {
    this.#forget([...this.items.keys()]);
  }

  #forget(names: Iterable<string>): void {
    this.#unconfirmed = undefined;
    for (const name of names) this.#items?.delete(name);
    for (const name of names) this.#onChange(name);
  }
}
