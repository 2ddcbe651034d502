export interface Clock {
  /** Wall time, in milliseconds since the epoch. It can jump. */
  now(): number;
  /** Milliseconds that only go forward, for measuring how long something has lasted. */
  elapsed(): number;
  /** Calls `callback` once after the delay, and returns a function that cancels it. */
  after(delayMs: number, callback: () => void): () => void;
}

const longestTimerMs = 2 ** 31 - 1;

export const systemClock: Clock = {
  now: () => Date.now(),
  elapsed: () => performance.now(),
  after(delayMs, callback) {
    let timer: NodeJS.Timeout;
    // setTimeout fires at once when given more than 24 days.
    const arm = (leftMs: number): void => {
      timer =
        leftMs > longestTimerMs
          ? setTimeout(arm, longestTimerMs, leftMs - longestTimerMs)
          : setTimeout(callback, Math.ceil(leftMs));
    };
    arm(delayMs);
    return () => clearTimeout(timer);
  },
};

/** Resolves after the delay, and rejects as soon as the signal aborts. */
export function delay(clock: Clock, delayMs: number, signal: AbortSignal): Promise<void> {
  return new Promise((resolve, reject) => {
    signal.throwIfAborted();
    const abort = (): void => {
      cancel();
      reject(signal.reason);
    };
    const cancel = clock.after(delayMs, () => {
      signal.removeEventListener("abort", abort);
      resolve();
    });
    signal.addEventListener("abort", abort, { once: true });
  });
}

export interface Backoff {
  baseMs: number;
  maxMs: number;
}

/** Doubles with each failure after the first. Jitter takes off up to half, so that a fleet spreads out. */
export function backoffMs({ baseMs, maxMs }: Backoff, failures: number): number {
  return Math.min(maxMs, baseMs * 2 ** (failures - 1)) * (1 - Math.random() / 2);
}
