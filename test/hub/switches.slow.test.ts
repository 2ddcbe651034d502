import assert from "node:assert/strict";
import { status } from "@grpc/grpc-js";
import { borrowedApis } from "../../api/borrowed-apis.ts";
import { findCondition } from "../../api/conditions.ts";
import { appliedManifestWorks, manifestWorks, nodeAgents, nodePools } from "../../api/resources.ts";
import { rights } from "../../api/rights.ts";
import { grant } from "../../cli/sandbox/cluster.ts";
import { configMaps, customResourceDefinitions } from "../../kube/built-in.ts";
import { workKind } from "../../proto/stream.ts";
import { hubAccount, startControlPlane } from "../support/control-plane.ts";
import { runAgent, runHub } from "../support/rig.ts";
import { configMapWork, scriptedAgent } from "../support/scripted-agent.ts";
import { statusCaller } from "../support/status-caller.ts";
import { eventually } from "../support/wait.ts";

// Each test takes more away from the cluster, so their order matters.
describe("the controller switches", () => {
  let plane;
  let running = [];

  before(async () => {
    plane = await startControlPlane();
  });
  afterEach(async () => {
    for (const each of running.reverse()) await each.stop();
    running = [];
  });
  after(() => plane?.stop());

  async function kept<T>(starting: Promise<T>): Promise<T> {
    running.push(await starting);
    return starting;
  }

  const applied = (work, reason: RegExp) =>
    eventually(async () => {
      const { status } = await plane.client.get(manifestWorks, work.metadata);
      assert.match(findCondition(status?.conditions, "Applied")?.reason ?? "", reason);
    });
  const complaints = ({ logs }) => logs.filter(({ level }) => level === "warn" || level === "error");

  /** Leaves the cluster as the chart would with only these APIs switched on. */
  async function keepOnly(...apis: string[]) {
    const isGone = ({ spec }) =>
      Object.entries(borrowedApis).some(([api, of]) => of === spec.group && !apis.includes(api));
    const left = async () => (await plane.client.list(customResourceDefinitions)).items.filter(isGone);
    await Promise.all((await left()).map((crd) => plane.client.delete(customResourceDefinitions, crd.metadata)));
    await eventually(async () => assert.deepEqual(await left(), []));
    await grant(plane.client, hubAccount, [...rights.hub, ...apis.flatMap((api) => rights.hubControllers[api])]);
  }

  it("make works unknown to an agent, which starts no eviction, and leave the objects to their owner", async () => {
    const hub = await kept(runHub(plane));
    const agent = await kept(runAgent(plane, hub, { evictionGracePeriodMs: 1 }));
    const work = await plane.client.create(manifestWorks, configMapWork(agent.node, "web"));
    await applied(work, /Complete/);
    await hub.restart({ works: "off" });
    const untouched = await plane.client.create(manifestWorks, configMapWork(agent.node, "theirs"));
    await eventually(() => assert.equal(agent.logged("connected to hub").length, 2));
    const stream = await kept(scriptedAgent(plane, hub));
    await eventually(() => assert.ok(stream.messages.some(({ completeKinds }) => completeKinds.length > 0)));

    assert.ok(!stream.isComplete(workKind));
    const [record] = (await plane.client.list(appliedManifestWorks)).items;
    assert.equal(record.status.evictionStartTime, undefined);
    assert.ok(await plane.client.get(configMaps, work.metadata));
    assert.deepEqual(await plane.client.get(manifestWorks, untouched.metadata), untouched);

    await plane.client.delete(manifestWorks, untouched.metadata);
    await hub.restart();
    await plane.client.delete(manifestWorks, { name: "web", namespace: agent.node });
    await eventually(async () => assert.deepEqual((await plane.client.list(manifestWorks)).items, []));
    await eventually(async () => assert.deepEqual((await plane.client.list(appliedManifestWorks)).items, []));
  });

  it("serve works with no storage or maintenance CRDs, and have an agent with works off say so", async () => {
    await keepOnly("works");
    const hub = await kept(runHub(plane, { storage: "off", maintenance: "off" }));
    const agent = await kept(runAgent(plane, hub, { works: "off" }));
    const work = await plane.client.create(manifestWorks, configMapWork(agent.node, "web"));
    await applied(work, /WorksOff/);
    assert.equal(await plane.client.get(configMaps, work.metadata), undefined);
    await agent.restart({ works: "on" });
    await applied(work, /Complete/);
    await plane.client.delete(manifestWorks, { name: "web", namespace: agent.node });
    await eventually(async () => assert.deepEqual((await plane.client.list(manifestWorks)).items, []));
    await eventually(async () => assert.deepEqual((await plane.client.list(appliedManifestWorks)).items, []));
    assert.deepEqual(complaints(hub), []);
  });

  it("enrol nodes, run pools and answer status with no borrowed CRD at all, and call no kind empty", async () => {
    await keepOnly();
    const hub = await kept(runHub(plane, { works: "off", storage: "off", maintenance: "off" }));
    const agent = await kept(runAgent(plane, hub, { works: "off" }));
    const stream = await kept(scriptedAgent(plane, hub));
    await plane.client.create(nodePools, { metadata: { name: "all" }, spec: { nodeSelector: {} } });
    await eventually(async () => {
      assert.equal((await plane.client.get(nodeAgents, { name: agent.node })).status.pool, "all");
      const { status } = await plane.client.get(nodePools, { name: "all" });
      assert.equal(findCondition(status?.conditions, "Running")?.status, "True");
    });
    assert.deepEqual([...complaints(hub), ...complaints(agent)], []);

    const caller = await kept(statusCaller(plane, hub));
    assert.equal((await caller.call("GetAgent", { name: agent.node })).name, agent.node);
    for (const method of ["ListWorks", "ListEvictions", "ListVolumes", "ListMaintenances"])
      await assert.rejects(caller.call(method), { code: status.FAILED_PRECONDITION });
    await stream.completes("Retirement");
    const complete = stream.messages.flatMap(({ completeKinds }) => completeKinds);
    assert.deepEqual(complete, ["Retirement"]);
  });
});
