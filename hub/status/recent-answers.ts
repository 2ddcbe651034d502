import type { Clock } from "../../kube/clock.ts";

interface Bounds {
  lifetimeMs: number;
  maxEntries: number;
}

interface Entry<Answer> {
  expiresAt: number;
  answer: Promise<Answer>;
  isRenewing?: boolean;
}

/** A renewal waits this long, so that the call that brought it on is answered first. */
const renewalDelayMs = 5;

/**
 * Remembers answers for a moment. Those who ask the same thing at once share one question. An answer that is used late
 * in its life is asked for again in the background, so that a steady caller never waits.
 */
export class RecentAnswers<Answer> {
  readonly #clock: Clock;
  readonly #bounds: Bounds;
  /** Oldest first. */
  readonly #entries = new Map<string, Entry<Answer>>();

  constructor(clock: Clock, bounds: Bounds) {
    this.#clock = clock;
    this.#bounds = bounds;
  }

  /** A failure is never kept. An answer's life is counted from the question, so a slow one lives no longer. */
  get(key: string, ask: () => Promise<Answer>, isKept: (answer: Answer) => boolean): Promise<Answer> {
    const { lifetimeMs } = this.#bounds;
    const now = this.#clock.elapsed();
    const known = this.#entries.get(key);
    const isUsable = known !== undefined && known.expiresAt > now;
    if (isUsable && (known.isRenewing || known.expiresAt - now > lifetimeMs / 4)) return known.answer;
    const answer = isUsable ? new Promise<void>((go) => this.#clock.after(renewalDelayMs, go)).then(ask) : ask();
    const entry = { expiresAt: now + lifetimeMs, answer };
    const current = isUsable ? known : entry;
    if (isUsable) known.isRenewing = true;
    else this.#put(key, entry);
    const settle = (keeps: boolean): void => {
      if (this.#entries.get(key) !== current) return;
      if (keeps) this.#put(key, entry);
      else this.#entries.delete(key);
    };
    entry.answer.then(
      (given) => settle(isKept(given)),
      () => settle(false),
    );
    return current.answer;
  }

  #put(key: string, entry: Entry<Answer>): void {
    this.#entries.delete(key);
    for (const [oldest, { expiresAt }] of this.#entries) {
      if (expiresAt > this.#clock.elapsed() && this.#entries.size < this.#bounds.maxEntries) break;
      this.#entries.delete(oldest);
    }
    this.#entries.set(key, entry);
  }
}
