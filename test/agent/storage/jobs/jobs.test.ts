import assert from "node:assert/strict";
import { JobRunner } from "../../../../agent/storage/jobs/jobs.ts";
import { loggedScope } from "../../../support/rig.ts";
import { skippingClock } from "../../../support/skipping-clock.ts";
import { eventually } from "../../../support/wait.ts";

describe("long jobs", () => {
  let clock, stop, runner, calls;
  const job = (id, more = {}) => ({ id, fromPercent: 0, ...more });
  const progressOf = (id) => [runner.progress.get(id).percent, runner.progress.get(id).error];

  beforeEach(() => {
    clock = skippingClock();
    const logged = loggedScope("jobs", clock);
    [stop, calls] = [logged.stop, []];
    const worker = (given, context) =>
      new Promise((resolve, reject) => calls.push({ ...given, ...context, resolve, reject }));
    runner = new JobRunner(logged.scope, worker, { limit: 2, onProgress: () => {} });
  });
  afterEach(async () => {
    for (const { resolve } of calls) resolve();
    await stop();
  });

  it("keep to their limit, and one that is cancelled makes room for the next", async () => {
    const [first, ...rest] = ["a", "b", "c"].map((id) => job(id));
    await runner.keepOnly([first, ...rest]);
    assert.deepEqual([...runner.progress.keys()], ["a", "b"]);
    await runner.keepOnly(rest);
    assert.deepEqual(
      calls.map(({ id, scope }) => `${id} ${scope.signal.aborted}`),
      ["a true", "b false", "c false"],
    );
  });

  it("resume from what was recorded, and after a failure from their last checkpoint", async () => {
    await runner.keepOnly([job("a", { fromPercent: 40 })]);
    calls[0].checkpoint(70);
    calls[0].reject(new Error("the disk is busy"));
    await eventually(() => assert.deepEqual(progressOf("a"), [70, "the disk is busy"]));
    clock.skip(60_000);
    await eventually(() => assert.equal(calls.length, 2));
    assert.deepEqual([calls[0].fromPercent, calls[1].fromPercent], [40, 70]);
  });

  it("are done only once their worker has returned, and do not start again", async () => {
    await runner.keepOnly([job("a")]);
    calls[0].checkpoint(100);
    assert.deepEqual(progressOf("a"), [99, undefined]);
    calls[0].resolve();
    await eventually(() => assert.deepEqual(progressOf("a"), [100, undefined]));
    await runner.keepOnly([job("a")]);
    assert.equal(calls.length, 1);
  });

  it("hold everything up until they have stopped, if they ask for that", async () => {
    await runner.keepOnly([job("a", { awaitsStop: true })]);
    const replaced = runner.keepOnly([job("b")]);
    await new Promise(setImmediate);
    assert.deepEqual([calls[0].scope.signal.aborted, calls.length], [true, 1]);
    calls[0].resolve();
    await replaced;
    assert.equal(calls[1].id, "b");
  });
});
