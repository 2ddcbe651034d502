import type { Clock } from "../../kube/clock.ts";

/** Spaces out writes of progress, so that all jobs together make at most 25 a second. */
export class Pace {
  readonly #clock: Clock;
  readonly #wroteAtMs = new Map<string, number>();

  constructor(clock: Clock) {
    this.#clock = clock;
  }

  /** How long the job's next write must wait. With 0, it counts as made. */
  waitMs(key: string): number {
    const nowMs = this.#clock.elapsed();
    const dueMs = (this.#wroteAtMs.get(key) ?? Number.NEGATIVE_INFINITY) + Math.max(1000, 40 * this.#wroteAtMs.size);
    if (dueMs <= nowMs) this.#wroteAtMs.set(key, nowMs);
    return Math.max(0, dueMs - nowMs);
  }

  forget(key: string): void {
    this.#wroteAtMs.delete(key);
  }
}
