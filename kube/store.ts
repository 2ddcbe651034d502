import { type KubeObject, objectKey } from "../api/object.ts";
import { Listeners } from "./listeners.ts";
import type { Logger } from "./log.ts";

/** `after` is undefined for a deletion and `before` for an addition. A replaced object is a deletion, then an addition. */
export type ChangeHandler<T> = (key: string, after: T | undefined, before: T | undefined) => void;

interface Index<T> {
  valuesOf: (object: T) => readonly string[];
  keys: KeysByValue;
}

/** Most values, such as a UID, have one key. A set for each would take four times the room. */
class KeysByValue {
  readonly #keys = new Map<string, string | Set<string>>();

  get(value: string): string[] {
    const keys = this.#keys.get(value) ?? [];
    return typeof keys === "string" ? [keys] : [...keys];
  }

  add(value: string, key: string): void {
    const keys = this.#keys.get(value) ?? key;
    if (typeof keys !== "string") keys.add(key);
    else this.#keys.set(value, keys === key ? key : new Set([keys, key]));
  }

  delete(value: string, key: string): void {
    const keys = this.#keys.get(value);
    const isLast = typeof keys === "object" ? keys.delete(key) && keys.size === 0 : keys === key;
    if (isLast) this.#keys.delete(value);
  }
}

/** Objects by `objectKey`, with indexes and change handlers. What it hands out is shared: never modify it. */
export class Store<T extends KubeObject> {
  readonly #log: Logger;
  readonly #objects = new Map<string, T>();
  readonly #indexes: Index<T>[] = [];
  readonly #handlers: Listeners<Parameters<ChangeHandler<T>>>;

  constructor(log: Logger) {
    this.#log = log;
    this.#handlers = new Listeners(log);
  }

  get size(): number {
    return this.#objects.size;
  }

  get(key: string | undefined): T | undefined {
    return key === undefined ? undefined : this.#objects.get(key);
  }

  keys(): IterableIterator<string> {
    return this.#objects.keys();
  }

  values(): IterableIterator<T> {
    return this.#objects.values();
  }

  /** Adds an index, and returns its look-up. An absent value is not indexed, and finds nothing. */
  index(valuesOrThrow: (object: T) => readonly (string | undefined)[]): (value: string | undefined) => T[] {
    // One object of an unexpected shape must not fail every list, and so hold up all the others.
    const valuesOf = (object: T): readonly string[] => {
      try {
        return valuesOrThrow(object).filter((value) => value !== undefined);
      } catch (err) {
        this.#log.error({ err, key: objectKey(object.metadata) }, "object not indexed");
        return [];
      }
    };
    const keys = new KeysByValue();
    for (const [key, object] of this.#objects) for (const value of valuesOf(object)) keys.add(value, key);
    this.#indexes.push({ valuesOf, keys });
    return (value) => (value === undefined ? [] : keys.get(value).flatMap((key) => this.#objects.get(key) ?? []));
  }

  /** Calls the handler for what is there now and for every change. Returns the function that removes it. */
  onChange(handler: ChangeHandler<T>): () => void {
    for (const [key, object] of this.#objects) handler(key, object, undefined);
    return this.#handlers.add(handler);
  }

  protected put(object: T): void {
    const key = objectKey(object.metadata);
    if (this.#objects.get(key)?.metadata.uid !== object.metadata.uid) this.remove(key);
    const before = this.#objects.get(key);
    this.#objects.set(key, object);
    this.#changed(key, object, before);
  }

  protected remove(key: string): void {
    const before = this.#objects.get(key);
    if (this.#objects.delete(key)) this.#changed(key, undefined, before);
  }

  #changed(key: string, after: T | undefined, before: T | undefined): void {
    for (const { valuesOf, keys } of this.#indexes) {
      for (const value of before ? valuesOf(before) : []) keys.delete(value, key);
      for (const value of after ? valuesOf(after) : []) keys.add(value, key);
    }
    this.#handlers.emit(key, after, before);
  }
}
