import assert from "node:assert/strict";
import { status } from "@grpc/grpc-js";
import { findCondition } from "../../api/conditions.ts";
import { manifestWorks } from "../../api/resources.ts";
import { startApiProxy } from "../support/api-proxy.ts";
import { sharedControlPlane } from "../support/control-plane.ts";
import { withLimits } from "../support/limits.ts";
import { runHub } from "../support/rig.ts";
import { configMapWork, scriptedAgent } from "../support/scripted-agent.ts";
import { statusCaller } from "../support/status-caller.ts";
import { groupSpec, storageObjects, thick } from "../support/storage-rig.ts";
import { eventually } from "../support/wait.ts";

const kind = "ManifestWork";
const bulk = { text: "x".repeat(450_000) };

describe("what a stream carries", () => {
  let plane, hub, agent;
  const dataOf = (item) => JSON.parse(Buffer.from(item.work.manifests[0]).toString()).data;
  const isSent = (name, to = agent) => eventually(() => assert.equal(to.latest(kind, name).intent, "Create"));

  before(async () => {
    plane = await sharedControlPlane();
    hub = await runHub(plane);
  });
  beforeEach(async () => {
    agent = await scriptedAgent(plane, hub);
  });
  afterEach(async () => {
    await agent.stop();
    // Every later hub would have to read the large ones.
    for (const { metadata } of (await plane.client.list(manifestWorks, { namespace: agent.node })).items) {
      if (metadata.name.startsWith("large"))
        await plane.client.patch(manifestWorks, metadata, configMapWork(agent.node, metadata.name));
    }
  });
  after(() => hub.stop());

  it("sends an agent its own node's works and no others", async () => {
    const other = await scriptedAgent(plane, hub);
    await plane.client.create(manifestWorks, configMapWork(other.node, "theirs"));
    await isSent("theirs", other);
    await plane.client.create(manifestWorks, configMapWork(agent.node, "ours"));
    await isSent("ours");
    const again = await scriptedAgent(plane, hub, agent.node);
    await again.completes(kind);
    for (const stream of [agent, again])
      assert.deepEqual(new Set(stream.items(kind).map(({ name }) => name)), new Set(["ours"]));
    await Promise.all([other.stop(), again.stop()]);
  });

  it("keeps from an agent of the last release only the deletes that would cost data, until it is upgraded", async () => {
    const old = await scriptedAgent(plane, hub, agent.node, { keepsData: false });
    const [plain, keeping] = ["plain", "keeping"].map((name) => configMapWork(old.node, name));
    keeping.metadata.annotations = { "nodeward.dev/keep-data": "its node was retired" };
    for (const work of [keeping, plain]) {
      await plane.client.create(manifestWorks, work);
      await isSent(work.metadata.name, old);
      await plane.client.delete(manifestWorks, work.metadata);
    }
    await eventually(async () => {
      const { status } = await plane.client.get(manifestWorks, keeping.metadata);
      assert.equal(findCondition(status.conditions, "nodeward.dev/Delivered").reason, "AgentOutdated");
      assert.equal(old.latest(kind, "plain").intent, "Delete");
    });
    assert.deepEqual(
      old.items(kind).filter(({ name, intent }) => name === "keeping" && intent === "Delete"),
      [],
    );
    const upgraded = await scriptedAgent(plane, hub, agent.node);
    await eventually(() => assert.equal(upgraded.latest(kind, "keeping").intent, "Delete"));
    await Promise.all([old.stop(), upgraded.stop()]);
  });

  it("withholds a work past the node's limit, and names the limit", () =>
    withLimits({ itemsPerNode: 1 }, async () => {
      await plane.client.create(manifestWorks, configMapWork(agent.node, "fits"));
      await isSent("fits");
      const { metadata } = await plane.client.create(manifestWorks, configMapWork(agent.node, "extra"));
      await eventually(async () => {
        const { status } = await plane.client.get(manifestWorks, metadata);
        const delivered = findCondition(status.conditions, "nodeward.dev/Delivered");
        assert.deepEqual([delivered.status, delivered.reason], ["False", "LimitReached"]);
        assert.match(delivered.message, /limit of 1 /);
      });
      assert.notEqual(agent.latest(kind, "extra")?.intent, "Create");
    }));

  it("withholds a volume past the node's limit, and names the limit", () =>
    withLimits({ itemsPerNode: 1 }, async () => {
      const { groups, volumes } = storageObjects(plane.client);
      const { node } = agent;
      const [fits, extra] = [`${node}-fits`, `${node}-extra`];
      await groups.create(node, groupSpec(node, "data", { blockDeviceSelector: {} }));
      await volumes.create(fits, thick(node, fits, "4Mi"));
      await eventually(() => assert.equal(agent.latest("LVMLogicalVolume", fits)?.intent, "Create"));
      await volumes.create(extra, thick(node, extra, "4Mi"));
      assert.match((await volumes.reason(extra, "LimitReached", "nodeward.dev/Delivered")).message, /limit of 1 /);
      assert.notEqual(agent.latest("LVMLogicalVolume", extra)?.intent, "Create");
      await volumes.delete(extra);
      await volumes.vanish(fits);
      await groups.vanish(node);
    }));

  it("sends a snapshot of over 4 MiB in pieces, with the end marker last", async () => {
    const names = Array.from({ length: 10 }, (_, at) => `large-${at}`);
    await Promise.all(names.map((name) => plane.client.create(manifestWorks, configMapWork(agent.node, name, bulk))));
    await Promise.all(names.map((name) => isSent(name)));
    agent = await scriptedAgent(plane, hub, agent.node);
    await agent.completes(kind);
    const marked = agent.messages.findIndex(({ completeKinds }) => completeKinds.includes(kind));
    const pieces = agent.messages.slice(0, marked + 1).map(({ items }) => items);
    assert.deepEqual(
      pieces.flat().map(dataOf),
      names.map(() => bulk),
    );
    assert.ok(pieces.every((items) => items.length <= 1));
  });

  it("keeps only the newest state for an agent that does not read", async () => {
    const caller = await statusCaller(plane, hub);
    const edit = (name, data) =>
      plane.client.apply(manifestWorks, configMapWork(agent.node, name, data), { fieldManager: "test" });
    const hubHas = (name) => eventually(() => caller.call("GetWork", { node: agent.node, name }));
    agent.call.pause();
    // Enough messages to fill the client's own buffer of 16, and then the HTTP/2 window.
    for (let round = 0; round < 20; round++) await edit(`small-${round}`, {}).then(() => hubHas(`small-${round}`));
    await edit("large", bulk);
    await eventually(async () =>
      assert.ok((await plane.client.get(manifestWorks, { name: "large", namespace: agent.node })).metadata.finalizers),
    );
    for (let round = 1; round <= 10; round++) await edit("busy", { round: String(round) });
    await edit("marker", {}).then(() => hubHas("marker"));
    agent.call.resume();
    await isSent("busy");
    assert.deepEqual(
      agent
        .items(kind)
        .filter(({ name, intent }) => name === "busy" && intent === "Create")
        .map(dataOf),
      [{ round: "10" }],
    );
    await caller.stop();
  });

  it("reads no more from a stream that has been replaced, though its agent does not read that", async () => {
    const stalled = agent;
    stalled.call.pause();
    // They fill the client's buffer and the window, so that the status waits behind them.
    const caller = await statusCaller(plane, hub);
    for (const [at, data] of [...Array(20).fill({}), bulk].entries()) {
      await plane.client.create(manifestWorks, configMapWork(agent.node, `large-${at}`, data));
      await eventually(() => caller.call("GetWork", { node: agent.node, name: `large-${at}` }));
    }
    await eventually(async () =>
      assert.ok(
        (await plane.client.get(manifestWorks, { name: "large-20", namespace: agent.node })).metadata.finalizers,
      ),
    );
    agent = await scriptedAgent(plane, hub, agent.node);
    let taken = 0;
    const noise = { items: [{ kind: "Noise", name: "x".repeat(100_000) }] };
    for (let count = 0; count < 40; count++) stalled.call.write(noise, () => taken++);
    for (let count = 0; count < 300; count++) await caller.call("GetWork", { node: agent.node, name: "large-0" });
    assert.ok(taken < 30, `${taken} messages were taken`);
    stalled.call.resume();
    assert.equal((await stalled.ended).code, status.ABORTED);
    await caller.stop();
  });

  it("checks a deletion afresh after a restore has undone an earlier one", async () => {
    const proxy = await startApiProxy(plane);
    await hub.restart({ kubeconfig: await plane.kubeconfigFor(plane.token, proxy.server) });
    agent = await scriptedAgent(plane, hub, agent.node);
    const { metadata } = await plane.client.create(manifestWorks, configMapWork(agent.node, "undone"));
    await isSent("undone");
    const alive = await plane.client.get(manifestWorks, metadata);
    await plane.client.delete(manifestWorks, { name: "undone", namespace: agent.node });
    await eventually(() => assert.equal(agent.latest(kind, "undone").intent, "Delete"));
    const deleting = await plane.client.get(manifestWorks, metadata);
    const { response } = proxy.calls.findLast(({ isWatch, url }) => isWatch && url.pathname.endsWith("/manifestworks"));
    const show = (work, resourceVersion) =>
      response.write(
        `${JSON.stringify({ type: "MODIFIED", object: { ...work, metadata: { ...work.metadata, resourceVersion } } })}\n`,
      );
    show(alive, "987654321");
    await isSent("undone");
    // The hub cannot learn whether this one is a CRD's.
    proxy.fault = ({ url }) => url.pathname.includes("/customresourcedefinitions/");
    show(deleting, "987654322");
    await eventually(() => assert.equal(agent.latest(kind, "undone").intent, "Hold"));
    await hub.restart();
    await proxy.stop();
  });

  it("gives neither agents nor watchers an end marker until the hub's cache is synced", async () => {
    await plane.client.create(manifestWorks, configMapWork(agent.node, "existing"));
    const proxy = await startApiProxy(plane);
    let release;
    const released = new Promise((resolve) => (release = () => resolve(false)));
    proxy.fault = ({ url }) => url.pathname.endsWith("/manifestworks") && released;
    await hub.restart({ kubeconfig: await plane.kubeconfigFor(plane.token, proxy.server) });
    agent = await scriptedAgent(plane, hub, agent.node);
    const caller = await statusCaller(plane, hub);
    const watch = caller.watch({ node: agent.node });
    await watch.completes("Agent");
    assert.deepEqual([agent.isComplete(kind), agent.items(kind), watch.isComplete("Work")], [false, [], false]);
    release();
    await Promise.all([agent.completes(kind), watch.completes("Work")]);
    const marked = agent.messages.find(({ completeKinds }) => completeKinds.includes(kind));
    assert.deepEqual(
      marked.items.filter((item) => item.kind === kind).map(({ name }) => name),
      ["existing"],
    );
    watch.call.cancel();
    await Promise.all([caller.stop(), hub.stop()]);
    await proxy.stop();
  });
});
