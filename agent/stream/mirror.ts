import type { Clock } from "../../kube/clock.ts";
import { Listeners } from "../../kube/listeners.ts";
import type { Logger } from "../../kube/log.ts";
import { Inbox } from "../../proto/inbox.ts";
import type { Desired, Kind } from "../../proto/stream.ts";

/** What the hub last said about each item of one kind. It is kept while the hub is away. */
export class Mirror<K extends Kind = Kind> {
  readonly #clock: Clock;
  readonly #inbox = new Inbox<Desired<K>>((name) => this.#changeListeners.emit(name));
  readonly #changeListeners: Listeners<[name: string]>;
  readonly #syncListeners: Listeners;
  #syncedAt = 0;

  constructor(log: Logger, clock: Clock) {
    this.#clock = clock;
    this.#changeListeners = new Listeners(log);
    this.#syncListeners = new Listeners(log);
  }

  get items(): ReadonlyMap<string, Desired<K>> {
    return this.#inbox.items;
  }

  /** Whether a live stream has sent a complete snapshot. Only then is an absent item missing. */
  get synced(): boolean {
    return this.#inbox.complete;
  }

  get syncedForMs(): number {
    return this.synced ? this.#clock.elapsed() - this.#syncedAt : 0;
  }

  onChange(listener: (name: string) => void): () => void {
    return this.#changeListeners.add(listener);
  }

  /** Called when `synced` changes. */
  onSync(listener: () => void): () => void {
    return this.#syncListeners.add(listener);
  }

  receive(item: Desired<K>): void {
    this.#inbox.receive(item);
  }

  remove(name: string): void {
    this.#inbox.remove(name);
  }

  finish(): void {
    this.#syncedAt = this.#clock.elapsed();
    this.#inbox.finish();
    this.#syncListeners.emit();
  }

  interrupt(): void {
    const wasSynced = this.synced;
    this.#inbox.interrupt();
    if (wasSynced) this.#syncListeners.emit();
  }

  /** What one hub said does not hold for another. */
  clear(): void {
    this.#inbox.clear();
  }
}
