import { setImmediate as nextTurn } from "node:timers/promises";
import { hasCode } from "./api-error.ts";
import { type Backoff, backoffMs } from "./clock.ts";
import type { Labels } from "./meter.ts";
import { inPass } from "./pass-context.ts";
import type { Scope } from "./scope.ts";

export interface QueueOptions {
  /** A label of its metrics, so it must not vary with objects or nodes. */
  name: string;
  /** How many keys are handled at once. */
  workers: number;
  /** After a failure. Default 10 ms, doubling to 30 s. */
  backoff?: Backoff;
  /** Nothing is handled before this resolves. */
  after?: Promise<unknown>;
  /** Throws to be retried with back-off, or returns a delay in milliseconds to run again. */
  handle(key: string): Promise<number | undefined | void>;
}

const metrics = {
  depth: { name: "nodeward_queue_depth", help: "Keys that wait for a worker.", labelNames: ["queue"] },
  failing: { name: "nodeward_queue_failing", help: "Keys whose last 5 reconciles failed.", labelNames: ["queue"] },
  reconciles: { name: "nodeward_reconciles_total", help: "Reconciles that ended.", labelNames: ["queue", "result"] },
  duration: { name: "nodeward_reconcile_duration_seconds", help: "How long reconciles took.", labelNames: ["queue"] },
};

/** Fewer failures in a row are the ordinary way to learn that a cache was behind. */
const troubleAfterFailures = 5;

/** How long a queue may keep the event loop to itself. */
const sliceMs = 20;

/** Keys waiting for a handler, in order of arrival. A key waits once however often it is added, and never runs twice at once. */
export class WorkQueue {
  readonly #scope: Scope;
  readonly #options: QueueOptions;
  readonly #waiting = new Set<string>();
  /** Never run to its end. A new iterator would scan again all the slots that earlier keys have left empty. */
  readonly #inOrder = this.#waiting.values();
  readonly #running = new Set<string>();
  readonly #addedWhileRunning = new Set<string>();
  readonly #failures = new Map<string, number>();
  readonly #timers = new Map<string, () => void>();
  readonly #count: (labels: Labels) => void;
  readonly #time: (seconds: number, labels: Labels) => void;
  #workers = 0;
  #slice: { endsAt: number; next: Promise<void> } | undefined;

  constructor(scope: Scope, options: QueueOptions) {
    this.#scope = scope;
    this.#options = options;
    this.#count = scope.meter.counter(metrics.reconciles);
    this.#time = scope.meter.histogram(metrics.duration);
    const labels = { queue: options.name };
    scope.gauge(metrics.depth, () => [[this.#waiting.size, labels]]);
    scope.gauge(metrics.failing, () => [
      [[...this.#failures.values()].filter((failures) => failures >= troubleAfterFailures).length, labels],
    ]);
    scope.defer(() => {
      for (const cancel of this.#timers.values()) cancel();
    });
  }

  /** Whether the key is waiting or running. */
  has(key: string): boolean {
    return this.#waiting.has(key) || this.#running.has(key);
  }

  add(key: string): void {
    if (this.#running.has(key)) {
      this.#addedWhileRunning.add(key);
      return;
    }
    this.#waiting.add(key);
    if (this.#workers >= this.#options.workers) return;
    this.#workers++;
    this.#scope.spawn(this.#options.name, () => this.#work());
  }

  async #work(): Promise<void> {
    // Also when there is nothing to wait for: `add` is called from handlers, which must finish first.
    await this.#scope.until(this.#options.after ?? Promise.resolve());
    while (this.#waiting.size > 0 && !this.#scope.signal.aborted) {
      const key = this.#inOrder.next().value as string;
      this.#waiting.delete(key);
      this.#running.add(key);
      this.#timers.get(key)?.();
      this.#timers.delete(key);
      const againInMs = await inPass(this.#options.name, key, () => this.#attempt(key));
      this.#running.delete(key);
      if (this.#addedWhileRunning.delete(key)) this.#waiting.add(key);
      else if (againInMs !== undefined) this.#addLater(key, againInMs);
      await this.#giveWay();
    }
    this.#workers--;
  }

  /** Passes that find nothing to write do no I/O. A whole fleet's would keep the Lease from being renewed. */
  #giveWay(): Promise<void> | undefined {
    const now = this.#scope.clock.elapsed();
    this.#slice ??= { endsAt: now + sliceMs, next: nextTurn().then(() => void (this.#slice = undefined)) };
    return now >= this.#slice.endsAt ? this.#slice.next : undefined;
  }

  #addLater(key: string, delayMs: number): void {
    this.#timers.set(
      key,
      this.#scope.clock.after(delayMs, () => this.add(key)),
    );
  }

  async #attempt(key: string): Promise<number | undefined> {
    const { name, backoff = { baseMs: 10, maxMs: 30_000 } } = this.#options;
    const { clock } = this.#scope;
    const startedAt = clock.elapsed();
    const ended = (result: string): void => {
      this.#count({ queue: name, result });
      this.#time((clock.elapsed() - startedAt) / 1000, { queue: name });
    };
    try {
      const againInMs = await this.#options.handle(key);
      ended("ok");
      this.#failures.delete(key);
      return againInMs ?? undefined;
    } catch (err) {
      if (this.#scope.signal.aborted) return undefined;
      const failures = (this.#failures.get(key) ?? 0) + 1;
      this.#failures.set(key, failures);
      ended(hasCode(err, 409) ? "conflict" : "error");
      const level = hasCode(err, 409) && failures < troubleAfterFailures ? "debug" : "warn";
      this.#scope.log[level]({ err, key, failures }, "reconcile failed");
      return backoffMs(backoff, failures);
    }
  }
}
