import assert from "node:assert/strict";
import { manifestWorks, nodeAgents, nodePools, nodeRollouts, rolloutRevisions } from "../../../api/resources.ts";
import { rolloutAnnotations } from "../../../api/rollout.ts";
import { events } from "../../../kube/built-in.ts";
import { nodes } from "../../../kube/nodes.ts";
import { eventually } from "../../support/wait.ts";
import { a, b, c, useRollouts } from "./rig.ts";

describe("a NodeRollout", () => {
  const rig = useRollouts();
  const versions = () => Promise.all([a, b, c].map(async (node) => (await rig.dataOn(node))?.version));
  const atOnce = { strategy: { maxConcurrency: "100%" } };

  it("gives every node its own work, under a long name too, rests, and takes all away when deleted", async () => {
    rig.id.name = `${"long-".repeat(14)}name`;
    const note = '"}, {"x": 1}\n$& ${{ node.name }}';
    await rig.client.patch(nodes, { name: a }, { metadata: { annotations: { "example.com/note": note } } });
    for (const name of [b, c])
      await rig.client.patch(nodes, { name }, { metadata: { annotations: { "example.com/note": "" } } });
    await rig.select("007", a, b, c);
    await rig.create([
      rig.configMap({ tier: "${{ node.labels.tier }}", note: "${{ node.annotations['example.com/note'] }}" }),
    ]);
    const { status } = await rig.reaches("Complete", /3 of 3/);
    assert.deepEqual([status.counts.total, status.counts.succeeded, status.revision], [3, 3, 1]);
    assert.deepEqual(await rig.dataOn(a), { tier: "007", note });

    await rig.caughtUp();
    rig.proxy.calls.length = 0;
    await rig.hub.restart();
    await rig.client.patch(nodes, { name: b }, { metadata: { annotations: { unrelated: "1" } } });
    await eventually(() => assert.ok(rig.proxy.calls.some(({ url }) => url.pathname.endsWith("noderolloutrevisions"))));
    await rig.caughtUp();
    const ofRollout = (write) =>
      /long-|noderolloutrevisions|manifestworks$/.test(write) && !/manifestworks.*status/.test(write);
    assert.deepEqual(rig.writes().filter(ofRollout), []);

    await rig.client.delete(nodeRollouts, rig.id);
    await eventually(async () => assert.equal(await rig.read(), undefined));
    assert.deepEqual([await rig.holders(), await rig.dataOn(a)], [[], undefined]);
    assert.deepEqual((await rig.client.list(rolloutRevisions)).items, []);
  });

  it("advances on health, within maxConcurrency, and halts past maxFailures", async () => {
    await rig.create([rig.pod()], { strategy: { maxConcurrency: 2 } });
    await rig.nodeIs(a, "Progressing", /Pod to be ready/);
    await rig.nodeIs(b, "Progressing", /Pod to be ready/);
    await rig.setPod(a, "Failed");
    await rig.reaches("Halted", /1 failed.*node-a.*Pod failed/);
    await rig.setPod(b, "Running");
    await rig.reaches("Halted", /1 of 3/);
    assert.deepEqual(await rig.holders(), [a, b]);
    const { items } = await rig.client.list(events, { fieldSelector: `involvedObject.name=${rig.id.name}` });
    assert.ok(items.some(({ reason, type }) => reason === "NodeFailed" && type === "Warning"));

    await rig.edit({ strategy: { maxFailures: 1 } });
    await rig.setPod(c, "Running");
    await rig.reaches("NodesFailed", /2 of 3/);
    await rig.client.delete(manifestWorks, { name: rig.id.name, namespace: a });
    await rig.setPod(a, "Running");
    await rig.reaches("Complete", /3 of 3/);
  });

  it("keeps to the soak time when its template changes", async () => {
    await rig.create([rig.configMap({ version: "1" })], atOnce);
    await rig.reaches("Complete");
    const template = { workload: { manifests: [rig.configMap({ version: "2" })] } };
    await rig.edit({ template, strategy: { maxConcurrency: 1, minSuccessTime: "100s" } });
    for (const [at, node] of [a, b, c].entries()) {
      await rig.nodeIs(node, "Soaking");
      rig.clock.skip(50_000);
      await rig.caughtUp();
      assert.deepEqual(await versions(), ["2", "2", "2"].fill("1", at + 1));
      rig.clock.skip(50_000);
    }
    assert.equal((await rig.reaches("Complete")).status.revision, 2);
  });

  it("counts an offline node against the deadline, and goes on when it returns", async () => {
    await rig.agents[a].stop();
    await rig.create([rig.configMap()], { strategy: { progressDeadline: "1m" } });
    await rig.nodeIs(a, "Progressing", /offline/);
    rig.clock.skip(60_000);
    await rig.reaches("Halted", /past the deadline of 1m.*offline/);
    assert.deepEqual(await rig.holders(), [a]);
    await rig.agents[a].restart();
    await rig.reaches("Complete");
  });

  it("follows nodes that join and leave, but not while it is paused", async () => {
    await rig.create([rig.configMap()], { nodeSelector: await rig.select("db", a) });
    await rig.reaches("Complete", /1 of 1/);
    await rig.edit({ paused: true });
    await rig.reaches("Complete");
    await rig.select("db", b);
    await rig.select("web", a);
    await rig.nodeIs(a, "Leaving");
    await rig.reaches("Paused");
    assert.deepEqual(await rig.holders(), [a]);
    await rig.edit({ paused: false });
    await rig.isOn(b);
    await rig.reaches("Complete", /1 of 1/);
  });

  it("blocks only the nodes that lack a label or share a name, and leaves another's work alone", async () => {
    await Promise.all([a, b].map((node) => rig.label(node, { rack: "r1" })));
    await rig.create([{ ...rig.configMap(), metadata: rig.on("${{ node.labels.rack }}") }]);
    await rig.nodeIs(a, "Blocked", /on-r1 would collide between nodes; put \$\{\{ node.name \}\}/);
    await rig.nodeIs(c, "Blocked", /needs the label rack/);
    const spec = { workload: { manifests: [{ ...rig.configMap(), metadata: rig.on("foreign") }] } };
    const foreign = await rig.client.create(manifestWorks, { metadata: { ...rig.id, namespace: c }, spec });
    await rig.label(c, { rack: "r3" });
    await rig.label(b, { rack: "r2" });
    await rig.reaches("NodesBlocked", /2 of 3.*node-c.*another ManifestWork/);
    assert.equal((await rig.work(c)).metadata.generation, 1);
    await rig.client.delete(manifestWorks, { ...rig.id, namespace: c, uid: foreign.metadata.uid });
    await rig.reaches("Complete", /3 of 3/);
  });

  it("undoes an edit of a work, and names the field of a bad placeholder without touching the nodes", async () => {
    await rig.create([rig.configMap({ version: "1" })], atOnce);
    await rig.reaches("Complete");
    const { metadata, spec } = await rig.work(a);
    await rig.client.patch(manifestWorks, metadata, { spec: { deleteOption: { propagationPolicy: "Orphan" } } });
    await eventually(async () => assert.deepEqual((await rig.work(a)).spec, spec));
    await rig.setManifests(rig.configMap({ version: "${{ node.spec }}" }));
    await rig.reaches("InvalidTemplate", /manifests\[0\]\.data\.version: .* is not a placeholder/);
    assert.deepEqual(await versions(), ["1", "1", "1"]);
  });

  it("runs a Job with a time to live once on each node", async () => {
    const nodeSelector = await rig.select("db", a, b);
    await rig.create([rig.job()], { nodeSelector, ...atOnce }, { deleteOption: { ttlSecondsAfterFinished: 0 } });
    await Promise.all([a, b].map((node) => rig.setPod(node, "Succeeded")));
    await rig.reaches("Complete");
    await rig.isOn();
    await rig.edit({ strategy: { maxFailures: 1 } });
    await rig.reaches("Complete", /2 of 2/);
    assert.deepEqual([rig.runs().map(String).sort(), await rig.holders()], [[a, b], []]);
  });

  it("under once, spares a finished node and a later joiner, and stops if it has lost track", async () => {
    await rig.create([rig.configMap({ version: "1" })], { once: true, nodeSelector: await rig.select("db", a) });
    await rig.reaches("Complete");
    await rig.select("db", b);
    await rig.setManifests(rig.configMap({ version: "2" }));
    await rig.reaches("Complete", /1 of 1/);
    assert.deepEqual(await versions(), ["1", undefined, undefined]);
    await rig.select("web", a);
    await rig.isOn();
    await rig.select("db", a);
    await rig.reaches("Complete", /1 of 1/);
    await rig.annotate({ [rolloutAnnotations.roll]: null });
    await rig.reaches("RollLost");
    assert.deepEqual(await rig.holders(), []);
  });

  describe("in a pool", () => {
    it("moves to another pool, and stands still while that is paused", async () => {
      await rig.create([rig.configMap({ version: "1" })], { poolName: "one" });
      await rig.reaches("PoolNotFound");
      await rig.pool("one", a);
      await rig.pool("two", b);
      await rig.reaches("Complete", /1 of 1/);
      assert.deepEqual(await rig.holders(), [a]);
      await rig.edit({ poolName: "two" });
      await rig.isOn(b);
      await rig.reaches("Complete");

      await rig.client.patch(nodePools, { name: "two" }, { spec: { paused: true } });
      await eventually(async () =>
        assert.match(JSON.stringify((await rig.client.get(nodePools, { name: "two" })).status), /"Paused"/),
      );
      await rig.edit({ poolName: null, template: { workload: { manifests: [rig.configMap({ version: "2" })] } } });
      await rig.reaches("PoolPaused", /2 of 3/);
      await rig.edit({ poolName: "two" });
      await rig.reaches("PoolPaused", /0 of 1/);
      assert.deepEqual(await versions(), ["2", "1", "2"]);
      await rig.client.patch(nodePools, { name: "two" }, { spec: { paused: false } });
      await rig.isOn(b);
      await rig.reaches("Complete");
      assert.deepEqual(await versions(), [undefined, "2", undefined]);
    });

    it("keeps the work of a node that two pools select, when the record of its pool is lost", async () => {
      await rig.pool("one", a);
      await rig.create([rig.configMap()], { poolName: "one" });
      await rig.reaches("Complete", /1 of 1/);
      await rig.hub.stop();
      const nodeSelector = { matchLabels: { tier: "one" } };
      await rig.client.create(nodePools, { metadata: { name: "two" }, spec: { nodeSelector } });
      await rig.client.patch(nodeAgents, { name: a }, { status: { pool: null } }, { subresource: "status" });
      await rig.hub.restart();
      rig.agentClock.skip(10_000);
      await rig.reaches("NoNodes");
      assert.equal((await rig.work(a)).metadata.deletionTimestamp, undefined);
    });

    it("is withdrawn before its deleted pool goes, and under once does not run again in a new one", async () => {
      await rig.pool("one", a);
      await rig.create([rig.job()], { poolName: "one", once: true });
      await rig.setPod(a, "Succeeded");
      await rig.reaches("Complete");
      await rig.agents[a].stop();
      await rig.client.delete(nodePools, { name: "one" });
      await rig.reaches("PoolDeleting");
      const pool = () => rig.client.get(nodePools, { name: "one" });
      await eventually(async () => assert.match(JSON.stringify((await pool()).status), /waiting for 1 works/));
      await rig.agents[a].restart();
      await eventually(async () => assert.equal(await pool(), undefined));
      assert.deepEqual(await rig.holders(), []);
      await rig.pool("one", a);
      await rig.reaches("Complete", /1 of 1/);
      assert.deepEqual([rig.runs(), await rig.holders()], [[a], []]);
    });
  });

  it("gives a retiring node no work", async () => {
    const node = await rig.cluster.node();
    await rig.client.create(nodeAgents, { metadata: { name: node }, spec: { desiredState: "Delete" } });
    await rig.create([rig.configMap()], atOnce);
    await rig.reaches("Complete", /3 of 3/);
    assert.deepEqual(await rig.holders(), [a, b, c]);
  });
});
