import { setMaxListeners } from "node:events";
import { type Backoff, backoffMs, type Clock, delay } from "./clock.ts";
import type { Logger } from "./log.ts";
import { type Meter, type Metric, noMeter, type Sample } from "./meter.ts";

/** A lifetime. Everything that runs belongs to one, and closing it stops its children and awaits its tasks. */
export class Scope {
  readonly log: Logger;
  readonly clock: Clock;
  readonly meter: Meter;
  /** Made when the signal is first asked for. A hub has two scopes for each agent, and neither needs one. */
  #controller: AbortController | undefined;
  #isAborted = false;
  readonly #children = new Set<Scope>();
  readonly #tasks = new Set<Promise<void>>();
  readonly #cleanups: (() => unknown)[] = [];
  #closed: Promise<void> | undefined;
  #drained = false;
  #onTaskFailure: ((task: string, error: unknown) => void) | undefined;

  constructor(log: Logger, clock: Clock, meter: Meter = noMeter) {
    this.log = log;
    this.clock = clock;
    this.meter = meter;
  }

  get signal(): AbortSignal {
    if (!this.#controller) {
      this.#controller = new AbortController();
      setMaxListeners(0, this.#controller.signal);
      if (this.#isAborted) this.#controller.abort();
    }
    return this.#controller.signal;
  }

  /** A scope that ends with this one, or earlier. `fields` are added to its log lines. */
  child(fields?: Record<string, unknown>): Scope {
    const child = new Scope(fields ? this.log.child(fields) : this.log, this.clock, this.meter);
    child.#onTaskFailure = this.#onTaskFailure;
    this.#children.add(child);
    child.defer(() => this.#children.delete(child));
    if (this.#isAborted) void child.close();
    return child;
  }

  /** Runs a task that `close` waits for. A failure is logged, unless the scope's end caused it. */
  spawn(name: string, task: () => Promise<unknown>): void {
    if (this.#isAborted) return;
    const running: Promise<void> = (async () => task())()
      .catch((err: unknown) => {
        if (this.#isAborted) return;
        this.log.error({ err, task: name }, "task failed");
        this.#onTaskFailure?.(name, err);
      })
      .then(() => void this.#tasks.delete(running));
    this.#tasks.add(running);
  }

  /** For a supervisor: told of each task that fails here, or in a child made from now on. */
  onTaskFailure(listener: (task: string, error: unknown) => void): void {
    this.#onTaskFailure = listener;
  }

  /** Runs at close, after the tasks have ended, last added first. If the scope has closed already, it runs now. */
  defer(cleanup: () => unknown): void {
    if (this.#drained) void this.#clean(cleanup);
    else this.#cleanups.push(cleanup);
  }

  /** Has a gauge read at each scrape, for as long as the scope lasts. */
  gauge(metric: Metric, read: () => Iterable<Sample>): void {
    this.defer(this.meter.gauge(metric, () => (this.#isAborted ? [] : read())));
  }

  sleep(delayMs: number): Promise<void> {
    return delay(this.clock, delayMs, this.signal);
  }

  /** Calls `action` until it returns. `onFailure` is told of each error, and gives up by throwing. */
  async retry<T>(backoff: Backoff, action: () => Promise<T>, onFailure: (err: unknown) => void): Promise<T> {
    for (let failures = 1; ; failures++) {
      try {
        return await action();
      } catch (err) {
        this.signal.throwIfAborted();
        onFailure(err);
      }
      await this.sleep(backoffMs(backoff, failures));
    }
  }

  /** Waits for a promise that knows nothing of this scope, and rejects if the scope ends first. */
  until<T>(promise: Promise<T>): Promise<T> {
    return new Promise((resolve, reject) => {
      const abort = (): void => reject(this.signal.reason);
      if (this.signal.aborted) abort();
      this.signal.addEventListener("abort", abort, { once: true });
      // Also after the end, or the promise's rejection would go unhandled and end the process.
      void promise.then(resolve, reject).finally(() => this.signal.removeEventListener("abort", abort));
    });
  }

  /** Signals the end to the whole tree at once, without waiting. */
  abort(): void {
    this.#isAborted = true;
    this.#controller?.abort();
    for (const child of this.#children) child.abort();
  }

  /** Must not be awaited from one of the scope's own tasks. */
  close(): Promise<void> {
    this.abort();
    this.#closed ??= this.#drain();
    return this.#closed;
  }

  async #drain(): Promise<void> {
    await Promise.all([...[...this.#children].map((child) => child.close()), ...this.#tasks]);
    for (let next = this.#cleanups.pop(); next; next = this.#cleanups.pop()) await this.#clean(next);
    this.#drained = true;
  }

  async #clean(cleanup: () => unknown): Promise<void> {
    try {
      await cleanup();
    } catch (err) {
      this.log.error({ err }, "clean-up failed");
    }
  }
}
