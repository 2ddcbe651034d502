import assert from "node:assert/strict";
import { poolFinalizer } from "../../../api/pool-names.ts";
import { nodePools } from "../../../api/resources.ts";
import { startNodes } from "../../../hub/nodes/nodes.ts";
import { startTimeoutMs } from "../../../hub/pools/controllers.ts";
import { sharedControlPlane, uniqueName } from "../../support/control-plane.ts";
import { loggedScope } from "../../support/rig.ts";
import { skippingClock } from "../../support/skipping-clock.ts";
import { eventually } from "../../support/wait.ts";
import { gate, poolObjects, runPools, scriptedFeature } from "./fixtures.ts";

/** Its timers fire only when the test skips past them, so that nothing is retried behind the test's back. */
function steppedClock() {
  const clock = skippingClock();
  const held = new Set();
  return {
    ...clock,
    after(delayMs, callback) {
      if (delayMs < 400) return clock.after(delayMs, callback);
      const timer = { delayMs, callback };
      held.add(timer);
      return () => held.delete(timer);
    },
    /** Fires the timers that were set for at most this long. */
    fire(upToMs: number) {
      clock.skip(1000);
      const due = [...held].filter(({ delayMs }) => delayMs <= upToMs);
      for (const timer of due) if (held.delete(timer)) timer.callback();
    },
  };
}

describe("the pool manager", () => {
  const feature = scriptedFeature();
  const clock = steppedClock();
  let plane;
  let pools;
  let hub;
  let stop = async () => {};

  async function restart() {
    await stop();
    const logged = loggedScope("pools", clock);
    stop = logged.stop;
    hub = await runPools(plane, logged.scope, [feature]);
    startNodes(hub, () => false);
    await hub.directory.whenSynced;
  }
  const running = (name) => pools.says(name, "Running", "Running");
  const finalizersOf = async (name) => (await pools.get(name)).metadata.finalizers;
  const startsReach = (name, count, upToMs) =>
    eventually(() => {
      if (feature.startsOf(name).length < count) clock.fire(upToMs);
      assert.equal(feature.startsOf(name).length, count);
    });
  const scripted = (onStart, spec = {}, metadata = {}) => {
    const name = uniqueName("pool");
    feature.onStart.set(name, onStart);
    return pools.add(spec, { name, ...metadata });
  };
  const refuse = () => Promise.reject(new Error("no way"));

  before(async () => {
    plane = await sharedControlPlane();
    pools = poolObjects(plane);
    await restart();
  });
  after(async () => {
    await stop();
    await pools.clear();
  });

  it("puts the finalizer on, then starts a set that sees only its own nodes come and go", async () => {
    const name = uniqueName("pool");
    const [member, other] = [await pools.node([name]), await pools.node()];
    const [standard] = feature.startsOf(undefined);
    await eventually(() => assert.ok(standard.members.has(member) && standard.members.has(other)));
    const seen = { moves: [] };
    feature.onStart.set(name, async (pool) => {
      seen.members = [...pool.members];
      pool.onMember((node) => seen.moves.push([node, pool.members.has(node)]));
      seen.finalizers = await finalizersOf(name);
    });
    await pools.add({}, { name });
    const { status } = await running(name);
    assert.deepEqual(seen, { members: [member], finalizers: [poolFinalizer], moves: [] });
    assert.deepEqual([status.nodes, status.readyNodes, status.observedGeneration], [1, 1, 1]);
    assert.equal(standard.members.has(member), false);

    await pools.label(other, name);
    await pools.label(member, name, null);
    await eventually(() =>
      assert.deepEqual(seen.moves, [
        [other, true],
        [member, false],
      ]),
    );
    assert.deepEqual([standard.members.has(member), standard.members.has(other)], [true, false]);
    assert.equal(feature.startsOf(name).length, 1);
  });

  it("rolls back the finalizer of a failed start, says why, and retries only after a growing wait", async () => {
    const name = await scripted(refuse);
    await pools.says(name, "Running", "StartFailed", /^scripted: no way/);
    await eventually(async () => assert.equal(await finalizersOf(name), undefined));
    await pools.hasEvent(name, "StartFailed", "Warning");
    await pools.label(await pools.node(), name);
    await pools.until(name, ({ nodes }) => nodes === 1);
    assert.equal(feature.startsOf(name).length, 1, "an event must not cut the wait short");

    await startsReach(name, 2, 1000);
    await startsReach(name, 3, 2000);
    await eventually(async () => assert.equal(await finalizersOf(name), undefined));
    clock.fire(1999);
    await running(await pools.add());
    assert.equal(feature.startsOf(name).length, 3, "the third wait is at least two seconds");

    feature.onStart.delete(name);
    await startsReach(name, 4, 4000);
    assert.deepEqual((await running(name)).metadata.finalizers, [poolFinalizer]);
  });

  it("keeps the finalizer of a failed start if it was there before, or if the pool owns something", async () => {
    const older = await scripted(refuse, {}, { finalizers: [poolFinalizer] });
    const owner = await scripted(({ name }) => feature.owning.add(name) && refuse());
    for (const name of [older, owner]) {
      await pools.says(name, "Running", "StartFailed");
      await pools.node([name]);
      await pools.until(name, ({ nodes }) => nodes === 1);
      assert.deepEqual(await finalizersOf(name), [poolFinalizer]);
      await pools.delete(name);
      await pools.gone(name);
      assert.ok(feature.withdrawals.includes(name));
    }
  });

  it("lets a hung start time out alone, while other pools are deleted, added and kept current", async () => {
    const hang = () => new Promise(() => {});
    const hung = await Promise.all(Array.from({ length: 3 }, () => scripted(hang)));
    const [first, second] = await Promise.all([pools.add(), pools.add()]);
    await Promise.all([first, second].map(running));
    await pools.delete(first);
    await pools.gone(first);
    const third = await pools.add();
    await Promise.all([pools.node([second]), pools.node([third])]);
    for (const name of [second, third]) await pools.until(name, ({ nodes }) => nodes === 1);

    clock.fire(1000);
    await pools.says(hung[0], "Running", "Starting");
    await pools.delete(hung[1]);
    await pools.gone(hung[1]);
    feature.onStart.delete(hung[2]);
    await pools.patch(hung[2], { spec: { paused: false } });
    await running(hung[2]);

    clock.fire(startTimeoutMs);
    await pools.says(hung[0], "Running", "StartFailed", /scripted: it did not start within 30s/);
    assert.ok(feature.startsOf(hung[0])[0].scope.signal.aborted);
    assert.deepEqual(
      [second, third].map((name) => feature.startsOf(name).map(({ scope }) => scope.signal.aborted)),
      [[false], [false]],
    );
    await pools.delete(hung[0]);
  });

  it("restarts a set whose task or listener crashes, and no other", async () => {
    const bystander = await pools.add();
    const name = await scripted((pool) => pool.onMember(() => assert.fail("listener broke")));
    await Promise.all([name, bystander].map(running));
    feature.startsOf(name)[0].scope.child().spawn("worker", refuse);
    const crashed = await pools.says(name, "Running", "Crashed", /^worker: no way/);
    assert.deepEqual(crashed.metadata.finalizers, [poolFinalizer]);
    await startsReach(name, 2, 1000);
    await running(name);
    await pools.node([name]);
    await pools.says(name, "Running", "Crashed", /listener broke/);
    await startsReach(name, 3, 2000);
    assert.equal(feature.startsOf(bystander).length, 1);

    feature.startsOf(undefined)[0].scope.spawn("worker", refuse);
    await startsReach(undefined, 2, 1000);
  });

  it("restarts for a changed spec once the old workers have ended, and refuses their writes meanwhile", async () => {
    const worker = gate();
    const name = await scripted(({ scope }) => scope.spawn("worker", () => worker.opened));
    await running(name);
    await pools.annotate(name, { note: "no restart" });
    await pools.patch(name, { spec: { paused: true } });
    const [old] = feature.startsOf(name);
    await eventually(() => assert.ok(old.scope.signal.aborted));
    clock.fire(1000);
    await pools.says(name, "Running", "Restarting");
    await assert.rejects(hub.client.within(old.scope).patch(nodePools, { name }, {}), { name: "AbortError" });
    assert.equal(feature.startsOf(name).length, 1);
    worker.open();
    await pools.says(name, "Running", "Paused");
    assert.deepEqual(
      feature.startsOf(name).map(({ paused }) => paused),
      [false, true],
    );
    assert.equal(hub.directory.isPaused(name), true);
    assert.equal(feature.withdrawals.includes(name), false);
  });

  it("withdraws, then stops, then drops the finalizer, and resumes that after a restart", async () => {
    const worker = gate();
    const name = await pools.add({}, { finalizers: ["example.com/other"] });
    const kept = await pools.add();
    const node = await pools.node([name]);
    await Promise.all([running(name), running(kept), pools.recorded(node, name)]);
    feature.onWithdraw.set(name, () => "1 work is left");
    await pools.delete(name);
    await pools.says(name, "Running", "Deleting", /^1 work is left$/);
    assert.equal(feature.startsOf(name)[0].scope.signal.aborted, false);

    feature.onStart.set(name, ({ scope }) => scope.spawn("worker", () => worker.opened));
    feature.onWithdraw.set(name, refuse);
    await restart();
    await pools.says(name, "Running", "Deleting", /scripted: no way/);
    const resumed = feature.startsOf(name)[1];
    assert.deepEqual([...resumed.members], [node]);

    feature.onWithdraw.delete(name);
    await eventually(() => {
      clock.fire(10_000);
      assert.ok(resumed.scope.signal.aborted);
    });
    const stopping = await pools.says(name, "Running", "Deleting", /controllers to finish/);
    assert.ok(stopping.metadata.finalizers.includes(poolFinalizer));
    worker.open();
    await pools.until(name, ({ nodes }, { metadata }) => nodes === 0 && metadata.finalizers.length === 1);
    await pools.recorded(node, undefined);
    assert.equal(hub.directory.exists(name), false);
    assert.equal(feature.withdrawals.includes(kept), false, "a restart withdraws nothing");
    assert.deepEqual(await finalizersOf(kept), [poolFinalizer]);
  });

  it("stops the set of a pool that vanishes, and has a namesake wait for it", async () => {
    const worker = gate();
    const name = await scripted(({ scope }) => scope.spawn("worker", () => worker.opened));
    await running(name);
    feature.onWithdraw.set(name, () => "never done");
    await pools.delete(name);
    await pools.patch(name, { metadata: { finalizers: null } });
    await pools.add({}, { name });
    await eventually(async () => {
      clock.fire(1000);
      assert.equal((await pools.get(name)).status?.conditions[0].reason, "Restarting");
    });
    assert.deepEqual(
      feature.startsOf(name).map(({ scope }) => scope.signal.aborted),
      [true],
    );
    worker.open();
    await running(name);
    assert.equal(feature.startsOf(name).length, 2);
  });
});
