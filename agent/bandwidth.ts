import type { Scope } from "../kube/scope.ts";

/** Time not used is saved up this far, which makes up for timers that fire late. */
const burstMs = 100;
/** A stream that waits sees a new limit within this time. */
const longestSleepMs = 500;

/** A rate that any number of streams share. Bytes are paid for before they go, so it holds from the first of them. */
export class Bandwidth {
  readonly #bytesPerSecond: () => number;
  #askedBytes = 0;
  #paidBytes = 0;
  #paidAt: number | undefined;

  /** A limit of Infinity is none. */
  constructor(bytesPerSecond: () => number) {
    this.#bytesPerSecond = bytesPerSecond;
  }

  async take(scope: Scope, bytes: number): Promise<void> {
    this.#pay(scope);
    this.#askedBytes += bytes;
    const turn = this.#askedBytes;
    for (let bytesPerMs = this.#pay(scope); this.#paidBytes < turn; bytesPerMs = this.#pay(scope))
      await scope.sleep(Math.min(longestSleepMs, Math.ceil((turn - this.#paidBytes) / bytesPerMs)));
  }

  async *paced(scope: Scope, chunks: AsyncIterable<Buffer>): AsyncGenerator<Buffer> {
    for await (const chunk of chunks) {
      await this.take(scope, chunk.length);
      yield chunk;
    }
  }

  /** Credits the time that has passed, and gives the present limit for a millisecond. */
  #pay({ clock }: Scope): number {
    const [now, bytesPerMs] = [clock.elapsed(), this.#bytesPerSecond() / 1000];
    const earned = this.#paidBytes + (now - (this.#paidAt ?? now)) * bytesPerMs;
    this.#paidBytes = Number.isFinite(bytesPerMs)
      ? Math.min(earned, this.#askedBytes + burstMs * bytesPerMs)
      : this.#askedBytes;
    this.#paidAt = now;
    return bytesPerMs;
  }
}
