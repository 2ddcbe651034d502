import assert from "node:assert/strict";
import { setImmediate as turn } from "node:timers/promises";
import { Bandwidth } from "../../agent/bandwidth.ts";
import { createLogger } from "../../kube/log.ts";
import { Scope } from "../../kube/scope.ts";

/** Its time passes only when it is told to. */
function steppedScope() {
  let nowMs = 0;
  const timers = new Set<{ dueMs: number; callback: () => void }>();
  const after = (delayMs: number, callback: () => void) => {
    const timer = { dueMs: nowMs + delayMs, callback };
    timers.add(timer);
    return () => void timers.delete(timer);
  };
  const scope = new Scope(createLogger("silent"), { now: () => nowMs, elapsed: () => nowMs, after });
  async function pass(ms: number) {
    for (const endMs = nowMs + ms; nowMs < endMs; await turn()) {
      nowMs += 100;
      for (const timer of timers) if (timer.dueMs <= nowMs && timers.delete(timer)) timer.callback();
    }
  }
  return { scope, pass };
}

describe("a bandwidth", () => {
  it("is shared in turn, outlasts a stream that ends, saves up little, and follows its limit", async () => {
    const { scope, pass } = steppedScope();
    let limit = 1000;
    const bandwidth = new Bandwidth(() => limit);
    const sentAt = [];
    const send = (bytes: number) => bandwidth.take(scope, bytes).then(() => sentAt.push(scope.clock.elapsed()));
    const ending = scope.child();
    const sends = [send(1000), assert.rejects(bandwidth.take(ending, 500)), send(500)];
    ending.abort();
    await pass(10_000);
    sends.push(send(1100), send(1_000_000));
    await pass(2000);
    limit = Infinity;
    await pass(500);
    assert.deepEqual(sentAt, [1000, 2000, 11_000, 12_500]);
    await Promise.all(sends);
  });
});
