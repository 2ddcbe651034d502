import { setTimeout as sleep } from "node:timers/promises";
import "./plain-ok.ts";

/** Polls until the assertion passes, and gives its result. When time runs out it rethrows the last error. */
export async function eventually<T>(
  assertion: () => T | Promise<T>,
  { timeoutMs = 40_000, pauseMs: longestPauseMs = 100 } = {},
): Promise<T> {
  const deadline = performance.now() + timeoutMs;
  for (let pauseMs = 5; ; pauseMs = Math.min(longestPauseMs, pauseMs * 2)) {
    try {
      return await assertion();
    } catch (error) {
      if (performance.now() > deadline) throw error;
    }
    await sleep(pauseMs);
  }
}
