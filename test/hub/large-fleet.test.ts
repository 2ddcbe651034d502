import assert from "node:assert/strict";
import { lvmVolumeGroups, nodeAgents } from "../../api/resources.ts";
import { optionsOf } from "../../hub/claims/class-options.ts";
import { classReach } from "../../hub/claims/class-reach.ts";
import { Presence } from "../../hub/nodes/presence.ts";
import { EvictionBrake } from "../../hub/works/eviction-brake.ts";
import { systemClock } from "../../kube/clock.ts";
import { loggedScope } from "../support/rig.ts";
import { eventually } from "../support/wait.ts";
import { offlineContext } from "./offline-context.ts";

describe("a hub with 5,000 nodes", () => {
  const names = Array.from({ length: 5000 }, (_, at) => `node-${at}`);
  let logged, context, agents, elapsedMs;

  beforeEach(() => {
    elapsedMs = 0;
    logged = loggedScope("hub", { ...systemClock, elapsed: () => elapsedMs });
    context = offlineContext(logged.scope);
    agents = context.informers.of(nodeAgents);
  });

  afterEach(() => logged.stop());

  it("waits 200 s for agents after its start, not 30 s, before it calls one away or lets force count", () => {
    const presence = new Presence(context);
    const waits = () => [presence.unknownForMs("node-0"), presence.untilAwayMs("node-0")];
    for (const name of names.slice(0, 750)) agents.set({ metadata: { name } });
    assert.deepEqual(waits(), [30_000, 30_000]);
    for (const name of names) agents.set({ metadata: { name } });
    elapsedMs = 30_000;
    assert.deepEqual(waits(), [170_000, 170_000]);
    elapsedMs = 200_000;
    assert.deepEqual(waits(), [0, 0]);
  });

  it("begins that wait only when its port is open", () => {
    context.fleet.setReachable(false);
    const presence = new Presence(context);
    const waits = () => [presence.unknownForMs("node-0"), presence.untilAwayMs("node-0")];
    elapsedMs = 25_000;
    assert.deepEqual(waits(), [30_000, 30_000]);
    context.fleet.setReachable(true);
    elapsedMs = 45_000;
    assert.deepEqual(waits(), [10_000, 10_000]);
  });

  it("counts for the brake only the nodes that have changed", async () => {
    const losing = (name, count) => ({
      metadata: { name },
      status: { evictionCounts: { pending: count, missing: count, deletingObjects: count } },
    });
    const decisions = () => logged.logged("eviction brake changed").map((line) => [line.engaged, line.deletingObjects]);
    for (const [at, name] of names.entries()) agents.set(losing(name, at < 2 ? 11 : 0));
    const works = { whenSynced: Promise.resolve(), size: () => 0, onChange: () => () => {} };
    new EvictionBrake(context, { evictionBrakeWorks: 20, evictionBrakePercent: 50 }, works);
    await eventually(() => assert.deepEqual(decisions(), [[true, 22]]));

    const [read, get] = [new Set(), agents.get.bind(agents)];
    agents.get = (name) => read.add(name) && get(name);
    agents.delete("node-1");
    await eventually(() => assert.deepEqual(decisions()[1], [false, 11]));
    assert.deepEqual([...read], ["node-1"]);
  });

  it("looks through the groups for a class again when their labels or pools change, and not their free space", () => {
    const groups = context.informers.of(lvmVolumeGroups);
    const set = (name, status = {}, labels = { tier: "db" }) =>
      groups.set({ metadata: { name, labels }, spec: { local: { nodeName: name } }, status });
    const thinPools = [{ name: "pool" }];
    for (const name of names) set(name, { thinPools });
    const parameters = { volumeGroupSelector: "tier=db", thinPool: "pool" };
    const options = optionsOf({ metadata: { name: "fast" }, parameters });
    const reachOf = classReach(context);
    const first = reachOf(options);
    set("node-0", { thinPools, vgFree: "1Gi" });
    assert.equal(reachOf(options), first);
    set("node-0");
    assert.equal(reachOf(options).nodes.length, 4999);
    set("node-1", { thinPools }, { tier: "web" });
    assert.equal(reachOf(options).nodes.length, 4998);
  });
});
