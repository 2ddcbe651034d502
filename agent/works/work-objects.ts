import { backoffMs } from "../../kube/clock.ts";
import type { WorksContext } from "./context.ts";
import { addressKey } from "./objects/address.ts";
import type { Pending } from "./objects/removal.ts";
import { TrackedObject } from "./tracked-object.ts";

/** The objects that are followed for one work's name. A pass names those it needs, and the rest are dropped after it. */
export class WorkObjects {
  readonly #context: WorksContext;
  readonly #onChange: () => void;
  readonly #objects = new Map<string, TrackedObject>();
  #needed: Set<string> | undefined;
  #retries = 0;
  #retriedThisPass = false;

  constructor(context: WorksContext, onChange: () => void) {
    this.#context = context;
    this.#onChange = onChange;
  }

  get isIdle(): boolean {
    return this.#objects.size === 0 && this.#retries === 0;
  }

  get(key: string): TrackedObject {
    const object = this.#objects.get(key) ?? new TrackedObject(this.#context, this.#onChange);
    this.#objects.set(key, object);
    this.#needed ??= new Set();
    this.#needed.add(key);
    return object;
  }

  /** For a wait that no watch will end. It grows while pass after pass asks for it. */
  retryDelayMs(): number {
    if (!this.#retriedThisPass) this.#retries++;
    this.#retriedThisPass = true;
    return backoffMs({ baseMs: 100, maxMs: 30_000 }, this.#retries);
  }

  /** Has the work woken when the objects go. Returns a delay if one of them cannot be watched. */
  async awaitRemoval(pending: readonly Pending[]): Promise<number | undefined> {
    let watched = true;
    for (const { entry, obstacle } of pending) {
      if (!obstacle) continue;
      const object = this.get(addressKey(entry));
      await object.follow(entry, false).catch(() => this.#context.scope.signal.throwIfAborted());
      watched &&= object.isWatched && !obstacle.failed;
    }
    return watched ? undefined : this.retryDelayMs();
  }

  endPass(): void {
    for (const [key, object] of this.#objects) {
      if (this.#needed?.has(key)) continue;
      object.end();
      this.#objects.delete(key);
    }
    if (!this.#retriedThisPass) this.#retries = 0;
    this.#retriedThisPass = false;
    this.#needed = undefined;
  }
}
