import type { Batch, ItemName } from "./stream.ts";

export interface OutboxEnds<Item> {
  /** The item's present state, or undefined if it is gone. */
  read(kind: string, name: string): Item | undefined;
  /** Calls `done` when the batch has left for the peer. */
  write(batch: Batch<Item | ItemName>, done: () => void): void;
}

/** One with no name is a kind's end marker. */
interface Entry {
  kind: string;
  name?: string;
  isUnchanged?: true;
}

const batchBytes = 256 * 1024;

export function approximateBytes(value: unknown): number {
  if (typeof value === "string" || value instanceof Uint8Array) return value.length + 4;
  if (typeof value !== "object" || value === null) return 4;
  return Object.values(value).reduce((sum: number, part) => sum + approximateBytes(part), 4);
}

/**
 * What one side has yet to send. It holds names, and reads an item's state only when the peer can take it: so only
 * the newest state goes out, and a peer that reads nothing costs one batch.
 */
export class Outbox<Item> {
  readonly #ends: OutboxEnds<Item>;
  /** In order. */
  readonly #unsent = new Map<string, Entry>();
  #state: "idle" | "sending" | "closed" = "idle";

  constructor(ends: OutboxEnds<Item>) {
    this.#ends = ends;
  }

  /** How many names wait. Those of items that came and went wait too, so the owner must set a limit. */
  get size(): number {
    return this.#unsent.size;
  }

  changed(kind: string, name: string): void {
    this.#push(`${kind}/${name}`, { kind, name });
  }

  /** Queues the whole of a kind, and then its end marker. */
  snapshot(kind: string, names: Iterable<string>): void {
    for (const name of names) this.changed(kind, name);
    this.#push(kind, { kind });
  }

  /** In place of a snapshot, for a peer that has shown that it holds exactly what the snapshot would bring. */
  unchanged(kind: string): void {
    this.#push(kind, { kind, isUnchanged: true });
  }

  close(): void {
    this.#state = "closed";
    this.#unsent.clear();
  }

  #push(key: string, entry: Entry): void {
    if (this.#state === "closed") return;
    this.#unsent.set(key, entry);
    if (this.#state !== "idle") return;
    this.#state = "sending";
    queueMicrotask(() => this.#send());
  }

  #send(): void {
    if (this.#state === "closed") return;
    if (this.#unsent.size === 0) this.#state = "idle";
    else this.#ends.write(this.#takeBatch(), () => this.#send());
  }

  #takeBatch(): Batch<Item | ItemName> {
    const batch: Batch<Item | ItemName> = { items: [], completeKinds: [] };
    let bytes = 0;
    for (const [key, { kind, name, isUnchanged }] of this.#unsent) {
      this.#unsent.delete(key);
      if (name === undefined) {
        batch.completeKinds.push(kind);
        if (isUnchanged) batch.unchangedKinds = [...(batch.unchangedKinds ?? []), kind];
        continue;
      }
      const item = this.#ends.read(kind, name) ?? { kind, name, gone: true };
      batch.items.push(item);
      bytes += approximateBytes(item);
      if (bytes >= batchBytes) break;
    }
    return batch;
  }
}
