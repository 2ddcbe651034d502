import { createHmac } from "node:crypto";
import { truncate } from "../../api/conditions.ts";
import { backoffMs } from "../../kube/clock.ts";
import { Listeners } from "../../kube/listeners.ts";
import { messageOf } from "../../kube/log.ts";
import type { Scope } from "../../kube/scope.ts";
import { Wakeup } from "../../kube/wakeup.ts";
import type { MoveProblem, MoveSpec, MoveStatus, MoveVolume } from "../../proto/generated/agent.ts";
import { VolumeError, type VolumeName } from "../node-volumes.ts";
import type { Programs } from "../programs.ts";
import type { VolumeData } from "../volume-data.ts";

const longestTicketSeconds = 3600;

/** What the ends use of the rest of the agent. */
export interface Tools {
  volumes: VolumeData;
  /** They are killed when the scope ends. */
  programsIn(scope: Scope): Programs;
}

export class MoveError extends Error {
  override readonly name = "MoveError";
  readonly reason: MoveProblem["reason"];

  constructor(reason: MoveProblem["reason"], message: string) {
    super(message);
    this.reason = reason;
  }
}

/** What the hub wants of an end. */
export interface Order {
  name: string;
  uid: string;
  revision: string;
  spec: MoveSpec;
}

/** One try at an end's work. */
export interface Attempt {
  scope: Scope;
  /** Ends it. The first error is the one that is reported, and with none it is begun again at once. */
  stop: (error?: unknown) => void;
}

/** Runs the task in a scope of its own, and gives the error that ended it. */
export async function attemptIn(parent: Scope, task: (attempt: Attempt) => Promise<void>): Promise<unknown> {
  const scope = parent.child();
  let cause: unknown;
  const stop = (error?: unknown): void => {
    if (!scope.signal.aborted) cause = error;
    scope.abort();
  };
  await task({ scope, stop }).catch(stop);
  await scope.close();
  return cause;
}

/** For an attempt that has nothing left to do but to last. */
export function untilStopped(scope: Scope): Promise<never> {
  return scope.until(new Promise<never>(() => {}));
}

/** Stops the attempt when storage needs the device back, unless the scope that it was lent to has ended anyway. */
export function stopOnRecall({ signal }: { signal: AbortSignal }, scope: Scope, stop: Attempt["stop"]): void {
  signal.throwIfAborted();
  signal.addEventListener("abort", () => signal.reason instanceof VolumeError && stop(signal.reason), {
    signal: scope.signal,
  });
}

export function nameOf(volume: MoveVolume | null): Required<VolumeName> {
  return { id: volume?.name ?? "", uuid: volume?.uuid ?? "" };
}

/** What a sender and a receiver have in common: an order with its ticket, a status, and work that is tried again. */
export class End {
  readonly scope: Scope;
  /** The first copy has got this far. It only saves sending, since all that it skips is compared. */
  copiedTo = 0;
  sentBytes = 0;
  #order: Order;
  #ticket = { key: "", isValid: false, cancel: (): void => {} };
  readonly #listeners: Listeners;
  readonly #report: (order: Order, status: MoveStatus) => void;
  #failures = 0;
  #status: MoveStatus = {
    phase: "Waiting",
    host: "",
    port: 0,
    digest: "",
    round: 0,
    totalBytes: "0",
    doneBytes: "0",
    bytesPerSecond: "0",
    sentBytes: "0",
  };

  constructor(scope: Scope, order: Order, report: (order: Order, status: MoveStatus) => void) {
    this.scope = scope;
    this.#order = order;
    this.#report = report;
    this.#listeners = new Listeners(scope.log);
    scope.defer(() => this.#ticket.cancel());
    this.update(order);
  }

  get order(): Order {
    return this.#order;
  }

  get status(): MoveStatus {
    return this.#status;
  }

  /** The connection's key, while the ticket lasts. It fits only this move, from this source to this target. */
  get key(): Buffer | undefined {
    const { name, uid, spec } = this.#order;
    if (!this.#ticket.isValid || this.scope.signal.aborted) return undefined;
    const purpose = JSON.stringify(["move", name, uid, spec.source?.uuid, spec.target?.uuid]);
    return createHmac("sha256", Buffer.from(this.#ticket.key, "hex")).update(purpose).digest();
  }

  /** Throws unless there is a ticket. */
  requireKey(): Buffer {
    const { key } = this;
    if (key) return key;
    throw new MoveError("TicketExpired", "the agent has no valid ticket for the move; check that it reaches the hub");
  }

  update(order: Order): void {
    const isRevised = order.revision !== this.#order.revision;
    this.#order = order;
    this.#takeTicket();
    if (isRevised) this.forgetVerified();
    this.#listeners.emit();
    this.say({});
  }

  forgetVerified(): void {
    if (this.#status.phase !== "Verified") return;
    this.say({ phase: this.#status.port > 0 ? "Listening" : "Waiting", digest: "", contents: undefined });
  }

  noteFence(fenced: boolean | undefined): void {
    this.say({ fenced });
    this.#listeners.emit();
  }

  /** Called now and at each change of the order, the ticket or the fence, until the scope ends. */
  watch(scope: Scope, listener: () => void): void {
    scope.defer(this.#listeners.add(listener));
    listener();
  }

  /** Wakes at each change. */
  wakeup(scope: Scope): Wakeup {
    const wakeup = new Wakeup(scope);
    scope.defer(this.#listeners.add(() => wakeup.wake()));
    return wakeup;
  }

  /** Stops the attempt when the ticket expires. */
  needTicket({ scope, stop }: Attempt): void {
    this.watch(scope, () => {
      try {
        this.requireKey();
      } catch (error) {
        stop(error);
      }
    });
    scope.signal.throwIfAborted();
  }

  say(changes: Partial<MoveStatus>): void {
    this.#status = { ...this.#status, ...changes };
    if (!this.scope.signal.aborted) this.#report(this.#order, this.#status);
  }

  /** An error that is no MoveError gets the reason `otherwise`. */
  complain(err: unknown, otherwise: MoveProblem["reason"]): MoveProblem {
    const problem = { reason: err instanceof MoveError ? err.reason : otherwise, message: truncate(messageOf(err)) };
    if (problem.message !== this.#status.problem?.message) this.scope.log.warn({ err }, "move held up");
    this.say({ problem });
    return problem;
  }

  /** Says that the work has got somewhere, so that the next failure is again followed by a short pause. */
  noteSuccess(): void {
    this.#failures = 0;
  }

  /** Until the task returns without having been stopped. */
  async keepTrying(otherwise: MoveProblem["reason"], task: (attempt: Attempt) => Promise<void>): Promise<void> {
    const wakeup = this.wakeup(this.scope);
    for (let isDone = false; !isDone; ) {
      const error = await attemptIn(this.scope, async (attempt) => {
        await task(attempt);
        isDone = !attempt.scope.signal.aborted;
      });
      this.scope.signal.throwIfAborted();
      if (error === undefined) continue;
      this.complain(error, otherwise);
      await wakeup.pause(backoffMs({ baseMs: 200, maxMs: 10_000 }, ++this.#failures));
    }
  }

  #takeTicket(): void {
    const { key = "", validSeconds = 0 } = this.#order.spec.ticket ?? {};
    if (key === this.#ticket.key) return;
    this.#ticket.cancel();
    const cancel = this.scope.clock.after(Math.min(validSeconds, longestTicketSeconds) * 1000, () => {
      this.#ticket.isValid = false;
      this.#listeners.emit();
    });
    this.#ticket = { key, isValid: /^[0-9a-f]{64}$/.test(key) && validSeconds > 0, cancel };
  }
}
