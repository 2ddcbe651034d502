import { type Backoff, backoffMs } from "../../kube/clock.ts";
import { messageOf } from "../../kube/log.ts";
import type { Scope } from "../../kube/scope.ts";
import type { PoolContext, PoolFeature } from "../pool-context.ts";
import type { Membership } from "./membership.ts";

export const startTimeoutMs = 30_000;

interface SetOptions {
  parent: Scope;
  membership: Membership;
  features: readonly PoolFeature[];
  name: string | undefined;
  /** Told of every change of state. */
  notify(): void;
}

interface SetFailure {
  reason: "StartFailed" | "Crashed";
  message: string;
}

/** One life of a pool's controllers. Nothing here is awaited by the manager, so no pool can hold up another. */
class ControllerSet {
  readonly #options: SetOptions;
  readonly #scope: Scope;
  state: "Starting" | "Running" | "Stopping" | "Stopped" = "Starting";
  /** Why it stopped by itself. */
  failure: SetFailure | undefined;

  constructor(options: SetOptions, paused: boolean) {
    this.#options = options;
    this.#scope = options.parent.child({ pool: options.name ?? "(default)" });
    this.#scope.onTaskFailure((task, error) => this.#fail(task, error));
    this.#scope.spawn("pool start", () => this.#start(this.#contextFor(paused)));
  }

  /** Writes are refused from now on. It is Stopped once the workers have ended and the listeners are off. */
  stop(): void {
    if (this.state === "Stopping" || this.state === "Stopped") return;
    this.state = "Stopping";
    void this.#scope.close().then(() => {
      this.state = "Stopped";
      this.#options.notify();
    });
    this.#options.notify();
  }

  async #start(pool: PoolContext): Promise<void> {
    const { features, membership } = this.#options;
    for (const feature of features) {
      const late = `it did not start within ${startTimeoutMs / 1000}s`;
      const cancel = this.#scope.clock.after(startTimeoutMs, () => this.#fail(feature.name, late));
      try {
        await this.#scope.until(Promise.resolve(feature.start(pool, membership)));
      } catch (error) {
        this.#fail(feature.name, error);
      } finally {
        cancel();
      }
      if (this.#scope.signal.aborted) return;
    }
    this.state = "Running";
    this.#options.notify();
  }

  #fail(part: string, err: unknown): void {
    if (this.#scope.signal.aborted) return;
    this.#scope.log.warn({ err, part }, "pool controllers failed");
    const reason = this.state === "Starting" ? "StartFailed" : "Crashed";
    this.failure = { reason, message: `${part}: ${messageOf(err)}` };
    this.stop();
  }

  #contextFor(paused: boolean): PoolContext {
    const { membership, name } = this.#options;
    const scope = this.#scope;
    const members = new Set(membership.membersOf(name));
    const listeners: ((node: string) => void)[] = [];
    scope.defer(
      membership.onMove((node, placement) => {
        const belongs = placement !== undefined && placement.pool === name;
        if (scope.signal.aborted || belongs === members.has(node)) return;
        members[belongs ? "add" : "delete"](node);
        try {
          for (const listener of listeners) listener(node);
        } catch (error) {
          this.#fail("membership", error);
        }
      }),
    );
    return { scope, name, paused, members, onMember: (listener) => void listeners.push(listener) };
  }
}

const retries: Backoff = { baseMs: 1000, maxMs: 300_000 };
/** A set that crashes sooner than this counts as one more failure in a row. */
const settledAfterMs = 600_000;
const graceMs = 1000;

/** Keeps at most one set of a pool's controllers, and spaces out the attempts to start one. */
export class PoolControllers {
  readonly #options: SetOptions;
  #set: ControllerSet | undefined;
  #startedAt = 0;
  #resetAt: number;
  #failure: SetFailure | undefined;
  #failures = 0;
  #cancelRetry: (() => void) | undefined;

  constructor(options: SetOptions) {
    this.#options = options;
    this.#resetAt = options.parent.clock.elapsed();
  }

  /** Only when it is Idle may `start` be called. */
  get state(): "Idle" | "Starting" | "Running" | "Stopping" | "BackingOff" {
    if (this.#set) return this.#set.state === "Stopped" ? "Stopping" : this.#set.state;
    return this.#cancelRetry ? "BackingOff" : "Idle";
  }

  /** The last failure, until a set runs again. */
  get failure(): SetFailure | undefined {
    return this.#set?.failure ?? this.#failure;
  }

  /** How much longer the set may take to run before that is worth reporting. */
  get graceLeftMs(): number {
    return this.#resetAt + graceMs - this.#options.parent.clock.elapsed();
  }

  start(paused: boolean): void {
    this.#startedAt = this.#options.parent.clock.elapsed();
    this.#set = new ControllerSet({ ...this.#options, notify: () => this.#changed() }, paused);
  }

  /** Stops the set and forgets its failures, so that a corrected spec is tried at once. */
  reset(): void {
    this.#cancelRetry?.();
    this.#cancelRetry = undefined;
    this.#failure = undefined;
    this.#failures = 0;
    this.#resetAt = this.#options.parent.clock.elapsed();
    this.#set?.stop();
  }

  #changed(): void {
    const set = this.#set;
    if (set?.state === "Running") this.#failure = undefined;
    if (set?.state === "Stopped") {
      this.#set = undefined;
      if (set.failure) this.#backOff(set.failure);
    }
    this.#options.notify();
  }

  #backOff(failure: SetFailure): void {
    const { clock, signal } = this.#options.parent;
    if (signal.aborted) return;
    this.#failure = failure;
    this.#failures = clock.elapsed() - this.#startedAt > settledAfterMs ? 1 : this.#failures + 1;
    this.#cancelRetry = clock.after(backoffMs(retries, this.#failures), () => {
      this.#cancelRetry = undefined;
      this.#options.notify();
    });
  }
}
