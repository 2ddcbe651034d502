/**
 * A loan is a backup's or a move's use of a device, for as long as its scope lasts. Storage removes no device that is
 * lent. To have one back, it recalls the loan: the holder's signal aborts, and the holder must close the device.
 */

import type { Scope } from "../../kube/scope.ts";
import { VolumeError } from "../node-volumes.ts";
import type { Recall } from "./plan/decision.ts";

/** A holder that has not released a recalled device by then is not waited for. */
const graceMs = 5000;

/** One device that a backup or a move has. */
export class Loan {
  readonly signal: AbortSignal;
  readonly #controller = new AbortController();
  readonly #giveBack: () => Promise<void>;
  readonly #tasks = new Set<Promise<unknown>>();
  #released: Promise<void> | undefined;

  constructor(holder: Scope, giveBack: () => Promise<void>) {
    this.#giveBack = giveBack;
    this.signal = AbortSignal.any([holder.signal, this.#controller.signal]);
  }

  /** Runs something on the device, which is not given back before that has ended. */
  async use<T>(task: () => Promise<T>): Promise<T> {
    this.signal.throwIfAborted();
    if (this.#released) throw new VolumeError("Unusable", "the device has been released");
    const running = task();
    this.#tasks.add(running);
    return running.finally(() => this.#tasks.delete(running));
  }

  recall({ reason, message }: Recall): void {
    this.#controller.abort(new VolumeError(reason, message));
  }

  release(): Promise<void> {
    this.#released ??= Promise.allSettled(this.#tasks).then(this.#giveBack);
    return this.#released;
  }
}

/** The devices that are lent out. It is kept only in memory, so whatever a killed agent had lent is swept by the next. */
export class Loans {
  readonly #scope: Scope;
  readonly #onReturn: () => void;
  /** With the UUID of each one's device. A volume may be lent to several readers. */
  readonly #loans = new Map<Loan, string>();
  /** What cancels the recalls that are waiting, by UUID and delay. */
  readonly #recalls = new Map<string, () => void>();

  constructor(scope: Scope, onReturn: () => void) {
    this.#scope = scope;
    this.#onReturn = onReturn;
  }

  get uuids(): ReadonlySet<string> {
    return new Set(this.#loans.values());
  }

  /** Must be called under the reconciler's lock. What `cleanUp` fails to do is left to the sweep. */
  lend(holder: Scope, uuid: string, cleanUp: () => Promise<unknown>): Loan {
    const { log, signal } = this.#scope;
    const loan: Loan = new Loan(holder, async () => {
      await cleanUp().catch((err: unknown) => signal.aborted || log.warn({ err, uuid }, "cannot take a device back"));
      this.#loans.delete(loan);
      this.#onReturn();
    });
    this.#loans.set(loan, uuid);
    holder.defer(() => loan.release());
    return loan;
  }

  /** To be given each pass's recalls. One that is waiting and is not among them is dropped. */
  recall(recalls: readonly Recall[]): void {
    const wanted = new Map(recalls.map((recall) => [`${recall.uuid} ${recall.afterMs}`, recall]));
    for (const [key, cancel] of this.#recalls) {
      if (wanted.has(key)) continue;
      cancel();
      this.#recalls.delete(key);
    }
    for (const [key, recall] of wanted) {
      if (this.#recalls.has(key)) continue;
      const waiting = this.#scope.child();
      this.#recalls.set(key, () => void waiting.close());
      waiting.spawn("recall", async () => {
        await waiting.sleep(recall.afterMs);
        this.#recalls.delete(key);
        void waiting.close();
        this.#takeBack(recall);
      });
    }
  }

  #takeBack(recall: Recall): void {
    for (const [loan, uuid] of this.#loans) {
      if (uuid !== recall.uuid || loan.signal.aborted) continue;
      this.#scope.log.warn({ uuid, reason: recall.message }, "recalling a lent device");
      loan.recall(recall);
      this.#scope.spawn("recall", () => this.#scope.sleep(graceMs).then(() => loan.release()));
    }
  }
}
