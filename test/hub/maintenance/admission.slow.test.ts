import assert from "node:assert/strict";
import { type Condition, findCondition } from "../../../api/conditions.ts";
import { maintenanceAnnotations, phaseOf, queuedBehind } from "../../../api/maintenance.ts";
import { maintenanceOperatorConfigs, nodeMaintenances } from "../../../api/resources.ts";
import { createContext } from "../../../hub/context.ts";
import { startMaintenance } from "../../../hub/maintenance/maintenance.ts";
import { namespaces } from "../../../kube/built-in.ts";
import { Informer } from "../../../kube/informer.ts";
import { persistentVolumes } from "../../../kube/volume-kinds.ts";
import { disruptionBudgets } from "../../../kube/workload-kinds.ts";
import { agentAccount, systemNamespace } from "../../support/control-plane.ts";
import { loggedScope } from "../../support/rig.ts";
import { eventually } from "../../support/wait.ts";
import { configName } from "./cluster.ts";
import { useRig } from "./rig.ts";

describe("the admission of maintenance", () => {
  const rig = useRig();
  const inEffect = (name) =>
    eventually(async () => {
      const { metadata, status } = await rig.client.get(maintenanceOperatorConfigs, name);
      assert.equal(status.conditions[0].observedGeneration, metadata.generation);
      return status.conditions[0];
    });
  const configure = (spec) => rig.configure(spec).then(() => inEffect(configName));
  const admitted = async () =>
    (await rig.client.list(nodeMaintenances)).items.filter((request) => phaseOf(request) !== "Pending");

  /** Follows every change in the API server's order, and gives the most requests that were ever past Pending. */
  async function watchPeak() {
    const { scope, stop } = loggedScope("peak");
    const informer = new Informer(scope, rig.client, nodeMaintenances);
    let peak = 0;
    informer.onChange(() => {
      peak = Math.max(peak, [...informer.values()].filter((request) => phaseOf(request) !== "Pending").length);
    });
    await informer.whenSynced;
    return () => stop().then(() => peak);
  }

  it("takes one node at a time by default, says who holds the slot, and hands it on", async () => {
    const [first, second, third] = await rig.nodes(3);
    await rig.request(first);
    await rig.reaches(first, "Ready");
    await rig.request(second);
    await rig.request(third, { requestorID: "other.example.com" });
    await rig.request(first, { requestorID: "other.example.com" }, { name: "again" });
    const heldBy = (node) => `^waiting since 20.*allows 1 at a time .* held by ${node} \\(${rig.key(node)}\\)$`;
    await rig.reaches(second, "Pending", new RegExp(heldBy(first)));
    await rig.reaches("again", "Pending", new RegExp(`node ${first} is held by ${rig.key(first)}`));
    await rig.remove(first);
    assert.equal(
      (await rig.reaches(second, "Ready")).metadata.annotations[maintenanceAnnotations.queuedBehind],
      undefined,
    );
    assert.deepEqual(queuedBehind(await rig.reaches(third, "Pending", new RegExp(heldBy(second)))), [rig.key(second)]);
    assert.equal(await rig.isCordoned(third), false);
  });

  it("repairs a broken node past a healthy one for which there is no headroom", async () => {
    const [healthy, broken] = await rig.nodes(2);
    await rig.setReady(broken, false);
    await configure({ maxUnavailable: 1 });
    await rig.request(healthy);
    await rig.reaches(
      healthy,
      "Pending",
      new RegExp(`allows 1 of 2 nodes to be unavailable .* ${broken} \\(not Ready\\)`),
    );
    await rig.request(broken);
    await rig.reaches(broken, "Ready");
    await rig.setReady(broken, true);
    await rig.remove(broken);
    await rig.reaches(healthy, "Ready");
  });

  it("pauses at 0 without pre-empting, also across a restart, and forgets a deleted config", async () => {
    const [first, second] = await rig.nodes(2);
    await rig.request(first);
    await rig.reaches(first, "Ready");
    await configure({ maxParallelOperations: 0 });
    await rig.request(second);
    await rig.reaches(second, "Pending", /admits nothing: maxParallelOperations is 0/);
    await rig.reaches(first, "Ready");
    await rig.finish(first);
    await configure({ maxUnavailable: 0 });
    let refused = 0;
    rig.proxy.fault = ({ url, response }) =>
      url.pathname.endsWith("configs") && refused++ < 3 && !!response.writeHead(503).end("{}");
    await rig.hub.restart();
    await rig.caughtUp();
    await rig.reaches(second, "Pending", /is paused: maxUnavailable is 0/);
    await rig.client.delete(maintenanceOperatorConfigs, configName);
    await rig.reaches(second, "Ready");
  });

  it("says which config counts, and logs at its level", async () => {
    const [first, second] = await rig.nodes(2);
    await rig.client.create(maintenanceOperatorConfigs, { metadata: rig.at("default"), spec: { maxUnavailable: 0 } });
    assert.equal((await inEffect(rig.at("default"))).reason, "Ignored");
    for (const [node, logLevel, lines] of [
      [first, "error", 0],
      [second, "info", 1],
    ]) {
      assert.equal((await configure({ maxParallelOperations: "100%", logLevel })).status, "True");
      await rig.request(node);
      await rig.reaches(node, "Ready");
      assert.equal(rig.hub.logged("node cordoned").filter((line) => line.node === node).length, lines);
    }
  });

  it("never admits more than 5 of 11 at 50%, through a burst, late caches and hubs that die", async () => {
    const all = await rig.nodes(11);
    await configure({ maxParallelOperations: "100%", maxUnavailable: "50%" });
    const peak = await watchPeak();
    const thawNodes = await rig.freezeWatches("nodes");
    await Promise.all(all.map((node) => rig.request(node)));
    // Once its watch is frozen the hub learns of no more, so it must have seen enough to overshoot.
    await eventually(async () => {
      const { items } = await rig.client.list(nodeMaintenances);
      assert.ok(items.filter(({ status }) => status).length > 5);
    });
    const thawRequests = await rig.freezeWatches("nodemaintenances");
    await eventually(async () => assert.equal((await admitted()).length, 5));
    thawNodes();
    thawRequests();
    for (let left = all.length; left > 0; ) {
      const ready = await eventually(async () => {
        const now = await admitted();
        assert.deepEqual(now.map(phaseOf), Array(Math.min(5, left)).fill("Ready"));
        return now;
      });
      assert.equal((await Promise.all(all.map(rig.isCordoned))).filter(Boolean).length, ready.length);
      await Promise.all(ready.map(({ metadata }) => rig.finish(metadata.name)));
      left -= ready.length;
      if (left > 0) await rig.hub.restart();
    }
    assert.equal(await peak(), 5);
  });

  it("counts an admission whose answer was lost and that the cache does not show", async () => {
    const [first, second] = await rig.nodes(2);
    await configure({ maxUnavailable: 0 });
    for (const node of [first, second]) await rig.request(node).then(() => rig.reaches(node, "Pending", /paused/));
    const peak = await watchPeak();
    const thaw = await rig.freezeWatches("nodemaintenances");
    rig.proxy.fault = async ({ url, response }, forward) => {
      const [, name] = /nodemaintenances\/(.*)\/status$/.exec(url.pathname) ?? [];
      // The finalizer goes on just before the write of Scheduled.
      if (!name || !(await rig.read(name)).metadata.finalizers) return false;
      forward(() => !response.writeHead(504).end("{}"));
      return true;
    };
    await configure({});
    await eventually(async () => assert.equal((await admitted()).length, 1));
    // The hub's cache has both requests Pending, and now the one that it admitted would not fit, but the other would.
    const [{ spec }] = await admitted();
    const other = spec.nodeName === first ? second : first;
    await rig.setCordon(other, true);
    await configure({ maxUnavailable: 1 });
    await rig.reaches(other, "Pending", new RegExp(`held by ${spec.nodeName}`));
    rig.proxy.fault = undefined;
    thaw();
    await rig.reaches(spec.nodeName, "Ready");
    assert.equal(await peak(), 1);
  });

  it("hands no slot to a request whose namespace is being deleted", async () => {
    const [first, second] = await rig.nodes(2);
    await rig.request(first);
    await rig.reaches(first, "Ready");
    // Being shared, it outlasts the sweep, however soon that comes.
    await rig.request(second, { additionalRequestors: ["nic.example.com"] });
    await rig.reaches(second, "Pending", /held by/);
    await rig.client.delete(namespaces, { name: rig.namespace });
    await rig.finish(first);
    await rig.reaches(second, "Pending", /its namespace .* is being deleted/);
    assert.deepEqual(await Promise.all([first, second].map(rig.isCordoned)), [false, false]);
  });

  it("gives the slot back first to a request that has lost its status", async () => {
    const [held, queued] = await rig.nodes(2);
    await rig.request(held, { requestorID: "aa.example.com" });
    await rig.reaches(held, "Ready");
    await rig.request(held, { requestorID: "aa.example.com" }, { name: "lowers-the-rank" });
    await rig.request(queued);
    await rig.reaches(queued, "Pending", /held by/);
    await rig.client.patch(nodeMaintenances, rig.at(held), { status: null }, { subresource: "status" });
    await rig.reaches(held, "Ready");
    await rig.reaches(queued, "Pending");
    await rig.finish("lowers-the-rank");
    await rig.finish(held);
    await rig.reaches(queued, "Ready");
    assert.equal(await rig.isCordoned(held), false);
  });

  it("admits nothing before another feature's limits have synced, and then keeps to them", async () => {
    await rig.hub.stop();
    const [first, second, outside] = await rig.nodes(3);
    await rig.configure({ maxParallelOperations: 3 });
    const { scope, stop } = loggedScope("hub");
    const client = rig.client.within(scope);
    const switches = { works: true, storage: true, maintenance: true };
    const context = createContext({ scope, client, switches, namespace: systemNamespace, hubHash: "" });
    const { maintenanceLimits } = context;
    startMaintenance(context, { agentServiceAccount: agentAccount });
    const limit = { name: "NodePool db", nodes: new Set([first, second]), maxParallelOperations: "50%", paused: true };
    let sync = () => {};
    const whenSynced = new Promise<void>((resolve) => {
      sync = resolve;
    });
    maintenanceLimits.add({ whenSynced, limits: () => [limit] });
    try {
      await Promise.all([rig.request(first), rig.request(outside)]);
      await rig.reaches(outside, "Pending", /not yet read every pool's limits/);
      sync();
      await rig.reaches(outside, "Ready");
      await rig.reaches(first, "Pending", /NodePool db is paused/);
      limit.paused = false;
      maintenanceLimits.changed();
      await rig.reaches(first, "Ready");
      await rig.request(second);
      await rig.reaches(second, "Pending", new RegExp(`NodePool db allows 1 at a time .* held by ${first}`));
    } finally {
      await stop();
    }
  });

  it("lists the pinned pods before the cordon, and keeps their data", async () => {
    const [node, other] = await rig.nodes(2);
    const [local, zonal] = await Promise.all([rig.volumeOn(node), rig.volumeOn(node, other)]);
    const [pinned, movable] = await Promise.all([rig.pod(node, { spec: local }), rig.pod(node, { spec: zonal })]);
    const pinnedNow = async () => findCondition((await rig.read(node)).status.conditions, "nodeward.dev/PinnedPods");
    let atCordon: Condition | undefined;
    rig.proxy.fault = async ({ method, url }) => {
      if (method === "PATCH" && url.pathname.endsWith(`/nodes/${node}`)) atCordon ??= await pinnedNow();
      return false;
    };
    await rig.request(node, { drainSpec: {} });
    await Promise.all([rig.evicted(pinned), rig.evicted(movable)]);
    const { name } = local.volumes[0];
    assert.match(atCordon.message, new RegExp(`until the node returns: ${rig.key(pinned)} \\(volume ${name}\\)$`));
    assert.ok(
      (await rig.eventsOf(node)).some(({ type, reason }) => type === "Warning" && reason === "PinnedByVolumes"),
    );
    await rig.finish(node);
    assert.equal((await rig.client.get(persistentVolumes, { name })).metadata.deletionTimestamp, undefined);
  });

  it("admits in turn the nodes whose pinned pods share a disruption budget, also after a restart", async () => {
    const [first, second, unrelated] = await rig.nodes(3);
    const pinnedPod = async (node, app) => rig.pod(node, { labels: { app }, spec: await rig.volumeOn(node) });
    const podsOn = (node) => Promise.all([pinnedPod(node, "x"), pinnedPod(node, "y")]);
    const [onFirst, onSecond] = await Promise.all([podsOn(first), podsOn(second), pinnedPod(unrelated, "z")]);
    const budgets = await Promise.all(["x", "y"].map((app) => rig.disruptionBudget({ app }, 1, 2)));
    await configure({ maxParallelOperations: 0 });
    await Promise.all([first, second, unrelated].map((node) => rig.request(node, { drainSpec: {} })));
    await configure({ maxParallelOperations: 3 });
    await rig.reaches(unrelated, "Draining");
    const [winner, loser, evicted] = await eventually(async () => {
      const names = (await admitted()).map(({ metadata }) => metadata.name);
      assert.equal(names.length, 2);
      return names.includes(first) ? [first, second, onFirst] : [second, first, onSecond];
    });
    for (const pod of evicted) await rig.evicted(pod).then(() => rig.reap(pod));
    await rig.hub.restart();
    await rig.reaches(winner, "Ready");
    await rig.caughtUp();
    await rig.reaches(loser, "Pending", new RegExp(`pods pinned here and to ${winner} .* share disruption budget`));
    await Promise.all(budgets.map((name) => rig.client.delete(disruptionBudgets, rig.at(name))));
    await rig.reaches(loser, "Draining");
  });

  it("says so when it cannot read a node's pods, and admits the next request meanwhile", async () => {
    const [unreadable, next] = await rig.nodes(2);
    rig.proxy.fault = ({ url, response }) =>
      url.search.includes(unreadable) && !!response.writeHead(403).end('{"message":"no pods for you"}');
    await rig.request(unreadable);
    await rig.reaches(unreadable, "Pending", /cannot read the node's pods .*no pods for you/);
    await rig.request(next);
    await rig.reaches(next, "Ready");
    await rig.finish(next);
    rig.proxy.fault = undefined;
    await rig.skipUntil(1000, async () => assert.deepEqual(await rig.phases(), ["Ready"]));
  });
});
