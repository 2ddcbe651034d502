import assert from "node:assert/strict";
import { setImmediate as nextTurn } from "node:timers/promises";
import { WorkQueue } from "../../kube/work-queue.ts";
import { loggedScope } from "../support/rig.ts";

describe("WorkQueue", () => {
  let rig, timers, runs;
  const fire = () => {
    const [timer] = timers;
    timers.delete(timer);
    timer.callback();
    return nextTurn();
  };
  const queueOf = (handle, options = {}) =>
    new WorkQueue(rig.scope, {
      name: "test",
      workers: 2,
      handle: async (key) => {
        runs.push(key);
        return handle(key);
      },
      ...options,
    });

  beforeEach(() => {
    timers = new Set();
    runs = [];
    const after = (delayMs, callback) => {
      const timer = { delayMs, callback };
      timers.add(timer);
      return () => timers.delete(timer);
    };
    rig = loggedScope("queue", { now: () => 0, elapsed: () => 0, after });
  });
  afterEach(() => rig.stop());

  it("keeps a key once, never runs it twice at a time, and keeps to its number of workers", async () => {
    const finishes = [];
    const queue = queueOf(() => new Promise((resolve) => finishes.push(resolve)));
    for (const key of "aaa") queue.add(key);
    await nextTurn();
    for (const key of "aabcc") queue.add(key);
    await nextTurn();
    assert.deepEqual(runs, ["a", "b"]);
    while (finishes.length > 0) await nextTurn(finishes.shift()());
    assert.deepEqual(runs, ["a", "b", "c", "a"]);
  });

  it("lets timers and sockets in between passes that do no I/O", async () => {
    let nowMs = 0;
    rig.scope.clock.elapsed = () => nowMs;
    const queue = queueOf(() => {
      nowMs++;
    });
    for (let key = 0; key < 1000; key++) queue.add(String(key));
    const seen = [0];
    while (runs.length < 1000) seen.push(await nextTurn().then(() => runs.length));
    assert.ok(Math.max(...seen.map((count, at) => count - (seen[at - 1] ?? 0))) < 50, seen.join());
  });

  it("backs off each key by itself, up to the limit, and starts over after a success", async () => {
    let failing = true;
    const queue = queueOf((key) => assert.ok(key === "good" || !failing), { backoff: { baseMs: 100, maxMs: 400 } });
    const waitsUpTo = (maxMs) =>
      assert.deepEqual(
        [...timers].map(({ delayMs }) => delayMs > maxMs / 2 && delayMs <= maxMs),
        [true],
      );
    queue.add("bad");
    await nextTurn();
    for (const maxMs of [100, 200, 400, 400]) {
      waitsUpTo(maxMs);
      await fire();
    }
    queue.add("good");
    await nextTurn();
    assert.equal(runs.at(-1), "good");
    failing = false;
    await fire();
    failing = true;
    queue.add("bad");
    await nextTurn();
    waitsUpTo(100);
  });

  it("runs a key again when asked, with one timer at most and none after its scope", async () => {
    const queue = queueOf(() => 5000);
    queue.add("a");
    await nextTurn();
    queue.add("a");
    await nextTurn();
    await fire();
    assert.deepEqual([runs.length, [...timers].map(({ delayMs }) => delayMs)], [3, [5000]]);
    await rig.stop();
    queue.add("a");
    await nextTurn();
    assert.deepEqual([runs.length, timers.size], [3, 0]);
  });

  it("handles nothing before what it waits for", async () => {
    let open;
    queueOf(() => {}, { after: new Promise((resolve) => (open = resolve)) }).add("a");
    await nextTurn();
    assert.deepEqual(runs, []);
    await nextTurn(open());
    assert.deepEqual(runs, ["a"]);
  });
});
