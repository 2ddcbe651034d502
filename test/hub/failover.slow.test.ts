import assert from "node:assert/strict";
import { hubNames } from "../../api/hub-names.ts";
import { appliedManifestWorks, manifestWorks } from "../../api/resources.ts";
import { configMaps, endpointSlices, leases } from "../../kube/built-in.ts";
import { startApiProxy } from "../support/api-proxy.ts";
import { startControlPlane, uniqueName } from "../support/control-plane.ts";
import { own, runAgentProgram, runReplica, startService } from "../support/replicas.ts";
import { configMapWork } from "../support/scripted-agent.ts";
import { eventually } from "../support/wait.ts";

describe("two hub replicas and an agent, as processes", () => {
  const node = "node-1";
  let plane, service, agent, leader, follower, keptUid;

  /** Each has an API proxy of its own, which tells what it wrote. */
  async function replica() {
    const proxy = await startApiProxy(plane);
    return { ...(await runReplica(plane, uniqueName("hub"), [], proxy.server)), proxy };
  }

  /** Gives the object that the work made, once the hub has reported it. */
  async function deliver(name = uniqueName("work")) {
    const { metadata } = await eventually(() => plane.client.create(manifestWorks, configMapWork(node, name)));
    await eventually(async () => {
      const { status } = await plane.client.get(manifestWorks, metadata);
      assert.ok(status.conditions.some(({ type, status }) => type === "Applied" && status === "True"));
    });
    return plane.client.get(configMaps, metadata);
  }

  const leads = async (hub) => /^nodeward_hub_leader 1$/m.test(await (await hub.get("/metrics")).text());
  const isWrite = ({ method, url }) => method !== "GET" && !url.pathname.includes("/leases");

  async function followerTakesOver() {
    await eventually(async () => assert.ok(await leads(follower)));
    await deliver();
    const { endpoints, ports } = await plane.client.get(endpointSlices, own(hubNames.service));
    assert.deepEqual([endpoints[0].targetRef.name, ports[0].port], [follower.name, follower.port]);
    [leader, follower] = [follower, leader];
  }

  before(async () => {
    plane = await startControlPlane();
    service = await startService(plane, 300);
    leader = await replica();
    await leader.says("hub serving");
    agent = await runAgentProgram(plane, node, service.address);
    keptUid = (await deliver("kept")).metadata.uid;
  });
  beforeEach(async () => {
    if (follower?.child.exitCode !== null || follower.child.signalCode) follower = await replica();
  });
  afterEach(async () => {
    assert.equal((await plane.client.get(configMaps, { name: "kept", namespace: node })).metadata.uid, keptUid);
    const { items } = await plane.client.list(appliedManifestWorks);
    assert.ok(items.every(({ status }) => !status?.evictionStartTime));
  });
  after(async () => {
    await Promise.all([agent, leader, follower].map((program) => program?.stop("SIGKILL")));
    await service?.stop();
    await plane?.stop();
  });

  it("have a follower that is ready and writes nothing, and takes a released Lease from a leader sent SIGTERM", async () => {
    await eventually(async () => assert.equal((await follower.get("/readyz")).status, 200));
    const metrics = await (await follower.get("/metrics")).text();
    assert.match(metrics, /^nodeward_hub_leader 0$/m);
    assert.ok(Number(/^nodeward_hub_certificate_expiry_timestamp_seconds (.+)$/m.exec(metrics)[1]) > Date.now() / 1000);
    assert.ok(follower.proxy.calls.every(({ method }) => method === "GET"));

    assert.deepEqual(await leader.stop("SIGTERM"), { code: 0, signal: null, stderr: "" });
    assert.equal(leader.logs.at(-1).msg, "lease released");
    const { method, url } = leader.proxy.calls.at(-1);
    assert.match(`${method} ${url.pathname}`, /^PATCH .*leases\/nodeward-hub$/);
    await followerTakesOver();
  });

  it("replace a leader that is killed and closes no connection, with caches that were filled during the wait", async () => {
    service.silent = true;
    const moves = agent.logged("the hub has a new leader").length;
    await leader.stop("SIGKILL");
    const { calls } = follower.proxy;
    const seen = calls.length;
    const watchesWorks = ({ url }) => url.pathname.endsWith("/manifestworks") && url.searchParams.has("watch");
    await eventually(() => assert.ok(calls.slice(seen).some(watchesWorks)));
    const late = await plane.client.create(manifestWorks, configMapWork(node, "after-the-list"));
    await followerTakesOver();
    service.silent = false;
    await eventually(async () => assert.ok(await plane.client.get(configMaps, late.metadata)));
    const listsWorks = (call) => call.url.pathname.endsWith("/manifestworks") && !watchesWorks(call);
    const firstWrite = calls.findIndex(({ method }) => method !== "GET");
    assert.deepEqual(calls.slice(firstWrite).filter(listsWorks), []);
    assert.equal(agent.logged("the hub has a new leader").length, moves + 1);
  });

  it("replace a paused leader, which writes nothing when it wakes, and can lead again", async () => {
    leader.child.kill("SIGSTOP");
    await followerTakesOver();
    // What it has missed waits in its watches, with a new work among it.
    const seen = follower.proxy.calls.length;
    follower.child.kill("SIGCONT");
    await follower.says("leadership lost");
    await deliver();
    assert.deepEqual(follower.proxy.calls.slice(seen).filter(isWrite), []);
    assert.match((await plane.client.get(leases, own(hubNames.lease))).spec.holderIdentity, new RegExp(leader.name));

    await leader.stop("SIGTERM");
    await followerTakesOver();
  });

  it("end cleanly on SIGTERM, as follower and as agent too", async () => {
    for (const program of [follower, agent]) {
      assert.deepEqual(await program.stop("SIGTERM"), { code: 0, signal: null, stderr: "" });
      assert.ok(program.logs.every(({ level }) => level !== "error"));
    }
    assert.ok(await leads(leader));
  });
});
