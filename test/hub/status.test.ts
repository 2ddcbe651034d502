import assert from "node:assert/strict";
import { status } from "@grpc/grpc-js";
import { lvmLogicalVolumes, lvmVolumeGroups, manifestWorks, nodePools } from "../../api/resources.ts";
import { rememberedForMs } from "../../hub/status/access.ts";
import { namespaces } from "../../kube/built-in.ts";
import { isAllowed, reviewToken } from "../../kube/reviews.ts";
import { startApiProxy } from "../support/api-proxy.ts";
import { hubAccount, sharedControlPlane, uniqueName } from "../support/control-plane.ts";
import { runHub } from "../support/rig.ts";
import { configMapWork, evictionReport, scriptedAgent } from "../support/scripted-agent.ts";
import { skippingClock } from "../support/skipping-clock.ts";
import { accountAllowedTo, statusCaller } from "../support/status-caller.ts";
import { eventually } from "../support/wait.ts";

const workType = { apiVersion: "work.open-cluster-management.io/v1", kind: "ManifestWork" };

describe("StatusService", () => {
  const clock = skippingClock();
  let plane, proxy, hub, caller, agent, other, node;
  const namesIn = async (method, request) => (await caller.call(method, request)).items.map(({ name }) => name);
  const lists = (method, request, names) =>
    eventually(async () => assert.deepEqual(await namesIn(method, request), names));
  const createWorks = (on, ...names) =>
    Promise.all(names.map((name) => plane.client.create(manifestWorks, configMapWork(on, name))));

  before(async () => {
    plane = await sharedControlPlane();
    proxy = await startApiProxy(plane);
    const kubeconfig = await plane.kubeconfigFor(await plane.issueToken({ account: hubAccount }), proxy.server);
    hub = await runHub(plane, { clock, kubeconfig });
    caller = await statusCaller(plane, hub);
    other = await scriptedAgent(plane, hub);
    await createWorks(other.node, "theirs");
  });
  beforeEach(async () => {
    agent = await scriptedAgent(plane, hub);
    node = agent.node;
  });
  afterEach(() => agent.stop());
  after(() => Promise.all([caller.stop(), other.stop(), hub.stop()]).then(proxy.stop));

  it("says from the live stream whether an agent is connected", async () => {
    const served = await caller.call("GetAgent", { name: node });
    assert.deepEqual([served.connected, served.version, served.workNamespace], [true, "scripted", node]);
    await lists("ListAgents", { node }, [node]);
    await agent.stop();
    await eventually(async () => assert.equal((await caller.call("GetAgent", { name: node })).connected, false));
  });

  it("serves a work without its manifests or annotations", async () => {
    const work = configMapWork(node, "secretive", { password: "hunter2" });
    await plane.kubectl("apply", "-f", await plane.writeFile(JSON.stringify({ ...work, ...workType })));
    const served = await eventually(() => caller.call("GetWork", { node, name: "secretive" }));
    assert.deepEqual([served.node, served.manifestCount], [node, 1]);
    assert.doesNotMatch(JSON.stringify(served), /hunter2/);
  });

  it("leaves out works in a namespace until it is a work namespace", async () => {
    const name = uniqueName("foreign");
    const isServed = async (pageToken = "") => {
      const { items, nextPageToken } = await caller.call("ListWorks", { pageToken });
      return items.some((work) => work.namespace === name) || (nextPageToken !== "" && isServed(nextPageToken));
    };
    await plane.client.create(namespaces, { metadata: { name } });
    await createWorks(name, "foreign");
    await createWorks(node, "later");
    await lists("ListWorks", { node }, ["later"]);
    assert.equal(await isServed(), false);
    await plane.client.patch(namespaces, { name }, { metadata: { labels: { "nodeward.dev/work-namespace": "true" } } });
    await eventually(async () => assert.ok(await isServed()));
  });

  it("puts a volume on the node of its group", async () => {
    const name = uniqueName("volume");
    const spec = { actualLVNameOnTheNode: name, type: "Thick", size: "1Gi", lvmVolumeGroupName: node };
    await plane.client.create(lvmLogicalVolumes, { metadata: { name }, spec });
    const served = await eventually(() => caller.call("GetVolume", { name }));
    assert.deepEqual([served.node, served.size, served.volumeGroup], ["", "1Gi", node]);
    const group = {
      type: "Local",
      local: { nodeName: node },
      actualVGNameOnTheNode: "data",
      blockDeviceSelector: { matchLabels: { none: "none" } },
    };
    await plane.client.create(lvmVolumeGroups, { metadata: { name: node }, spec: group });
    await lists("ListVolumes", { node }, [name]);
    await assert.rejects(caller.call("GetVolume", { name, node: other.node }), { code: status.NOT_FOUND });
  });

  it("serves all of a node's evictions, past the 50 in its NodeAgent, until they end", async () => {
    const items = Array.from({ length: 60 }, (_, at) => evictionReport(`w${at}`));
    const count = async () => (await caller.call("ListEvictions", { node })).items.length;
    agent.call.write({ items, completeKinds: ["Eviction"] });
    await eventually(async () => assert.equal(await count(), 60));
    assert.equal((await caller.call("GetEviction", { node, name: "record-w7" })).work, "w7");
    agent.call.write({ items: items.map(({ kind, name }) => ({ kind, name, gone: true })) });
    await eventually(async () => assert.equal(await count(), 0));
  });

  it("pages without repeats or gaps while items come", async () => {
    await createWorks(node, "b", "d", "f", "h");
    await lists("ListWorks", { node }, ["b", "d", "f", "h"]);
    const first = await caller.call("ListWorks", { node, pageSize: 2 });
    await createWorks(node, "a", "e");
    await lists("ListWorks", { node, pageToken: first.nextPageToken }, ["e", "f", "h"]);
    const last = await caller.call("ListWorks", { node, pageSize: 3, pageToken: first.nextPageToken });
    assert.equal(last.nextPageToken, "");
    for (const [method, request] of [
      ["ListWorks", { node, pageToken: "nonsense" }],
      ["ListWorks", { node: other.node, pageToken: first.nextPageToken }],
      ["ListVolumes", { node, pageToken: first.nextPageToken }],
    ]) {
      await assert.rejects(caller.call(method, request), { code: status.INVALID_ARGUMENT, details: /^page_token/ });
    }
  });

  it("refuses bad requests by the field's name", async () => {
    const invalid = (details) => ({ code: status.INVALID_ARGUMENT, details });
    await assert.rejects(caller.call("ListWorks", { pageSize: -1 }), invalid(/^page_size/));
    await assert.rejects(caller.call("ListWorks", { node: "Not/A/Node" }), invalid(/^node/));
    await assert.rejects(caller.call("GetWork", { name: "a" }), invalid(/^node/));
    await assert.rejects(caller.call("GetAgent", {}), invalid(/^name/));
    assert.match((await caller.watch({ kinds: ["Pod"] }).ended).details, /^kinds may hold only Agent, Work/);
  });

  it("watches: the present state, an end marker, then this node's changes", async () => {
    await createWorks(node, "first");
    await lists("ListWorks", { node }, ["first"]);
    const watch = caller.watch({ node });
    await Promise.all(["Agent", "Work", "Volume", "Eviction"].map(watch.completes));
    assert.equal(watch.latest("Work", `${node}/first`).work.name, "first");
    await createWorks(other.node, uniqueName("unseen"));
    await createWorks(node, "second");
    agent.call.write({ items: [evictionReport("w")], completeKinds: ["Eviction"] });
    await eventually(() => assert.equal(watch.latest("Eviction", `${node}/record-w`).eviction.work, "w"));
    agent.call.write({ items: [{ kind: "Eviction", name: "record-w", gone: true }] });
    await eventually(() => assert.ok(watch.latest("Eviction", `${node}/record-w`).gone));
    await agent.stop();
    await eventually(() => assert.equal(watch.latest("Agent", node).agent.connected, false));
    await eventually(() => assert.ok(watch.latest("Work", `${node}/second`)));
    assert.deepEqual(new Set(watch.items("Work").map(({ work }) => work.node)), new Set([node]));
    watch.call.cancel();
  });

  it("refuses callers with no token, a made-up one, or one that is not for the API server", async () => {
    for (const token of [null, "made-up", await plane.issueToken({ node, audience: "nodeward" })]) {
      await assert.rejects(caller.call("ListAgents", {}, token), { code: status.UNAUTHENTICATED });
      assert.equal((await caller.watch({}, token).ended).code, status.UNAUTHENTICATED);
    }
    assert.ok(hub.logged("status call refused").length >= 6);
  });

  it("gives a caller exactly the resource, verb and namespace that RBAC does", async () => {
    const { token } = await accountAllowedTo(plane, { resources: ["manifestworks"], verbs: ["list"] }, node);
    await eventually(() => caller.call("ListWorks", { node }, token));
    for (const [method, request, details] of [
      ["ListWorks", {}, /may not list manifestworks\S+$/],
      ["ListWorks", { node: other.node }, /may not list manifestworks\S+ in namespace/],
      ["GetWork", { node, name: "absent" }, /may not get manifestworks/],
      ["ListAgents", { node }, /may not list nodeagents/],
      ["ListEvictions", { node }, /may not list nodeagents/],
      ["ListVolumes", { node }, /may not list lvmlogicalvolumes/],
    ]) {
      await assert.rejects(caller.call(method, request, token), { code: status.PERMISSION_DENIED, details });
    }
    assert.match((await caller.watch({ node, kinds: ["Work"] }, token).ended).details, /may not watch manifestworks/);
  });

  it("watches by default only the kinds that it always did, which need no further right", async () => {
    const resources = ["nodeagents", "manifestworks", "lvmlogicalvolumes", "nodemaintenances"];
    const { token } = await accountAllowedTo(plane, { resources, verbs: ["list", "watch"] });
    await eventually(() => caller.call("ListAgents", { node }, token));
    const watch = caller.watch({ node }, token);
    await Promise.all(["Agent", "Work", "Volume", "Eviction", "Maintenance"].map(watch.completes));
    watch.call.cancel();
    for (const kind of ["Node", "Group", "Snapshot", "Claim", "Pool", "Rollout"]) {
      await assert.rejects(caller.call(`List${kind}s`, { node }, token), { code: status.PERMISSION_DENIED });
    }
  });

  it("follows a node's labels, and gives it the pools too, which span nodes", async () => {
    const watch = caller.watch({ node, kinds: ["Node", "Pool"] });
    await Promise.all(["Node", "Pool"].map(watch.completes));
    await plane.client.create(nodePools, {
      metadata: { name: node },
      spec: { nodeSelector: { matchLabels: { [node]: "in" } } },
    });
    await plane.createNode(node, { [node]: "in" });
    await eventually(() => assert.equal(watch.latest("Pool", node).pool.nodes, 1));
    assert.deepEqual(watch.latest("Node", node).node.labels, { [node]: "in" });
    await eventually(async () => assert.equal((await caller.call("GetAgent", { name: node })).pool, node));
    await plane.client.delete(nodePools, { name: node });
    await eventually(() => assert.ok(watch.latest("Pool", node).gone));
    watch.call.cancel();
  });

  it("reviews a caller once for queries about any number of nodes, and again after a while", async () => {
    const { token } = await accountAllowedTo(plane, { resources: ["nodeagents"], verbs: ["list"] });
    await eventually(() => caller.call("ListAgents", {}, token));
    const reviews = () => proxy.calls.map(({ url }) => /\w+reviews$/.exec(url.pathname)?.[0]).filter(Boolean);
    for (let round = 0; round < 2; round++) {
      clock.skip(rememberedForMs);
      proxy.calls.length = 0;
      await Promise.all(Array.from({ length: 30 }, (_, at) => caller.call("ListAgents", { node: `n${at}` }, token)));
      assert.deepEqual(reviews(), ["tokenreviews", "subjectaccessreviews"]);
    }
    await assert.rejects(caller.call("GetAgent", { name: node }, token), { code: status.PERMISSION_DENIED });
  });

  it("does not remember that a review failed", async () => {
    clock.skip(rememberedForMs);
    proxy.fault = ({ url, response }) => url.pathname.endsWith("reviews") && Boolean(response.writeHead(403).end("{}"));
    await assert.rejects(caller.call("ListAgents"), { code: status.UNAVAILABLE });
    proxy.fault = undefined;
    await lists("ListAgents", { node }, [node]);
  });

  it("serves others while a watcher reads nothing, and keeps for it only the newest state", async () => {
    const [stalled, live] = [1, 2].map(() => caller.watch({ node, kinds: ["Eviction"] }));
    await Promise.all([stalled, live].map((watch) => watch.completes("Eviction")));
    stalled.call.pause();
    const [rounds, count] = [80, 10];
    const newest = (watch) => watch.latest("Eviction", `${node}/record-w${count - 1}`)?.eviction.message;
    for (let round = 1; round <= rounds; round++) {
      const message = `${round} ${"x".repeat(900)}`;
      const items = Array.from({ length: count }, (_, at) => evictionReport(`w${at}`, undefined, message));
      // The brake has nothing to say of these.
      for (const { eviction } of items) eviction.deletesObjects = false;
      agent.call.write({ items, completeKinds: round === 1 ? ["Eviction"] : [] });
      await eventually(() => assert.equal(newest(live), message));
    }
    stalled.call.resume();
    await eventually(() => assert.equal(newest(stalled), newest(live)));
    // What came before the newest lay in the client's buffers and the network's.
    assert.equal(live.items("Eviction").length, rounds * count);
    assert.ok(stalled.items("Eviction").length < (rounds * count) / 2, `${stalled.items("Eviction").length} were kept`);
    agent.call.write({
      items: live
        .items("Eviction")
        .slice(-count)
        .map(({ eviction }) => ({ kind: "Eviction", name: eviction.record, gone: true })),
    });
    await lists("ListEvictions", { node }, []);
    for (const { call } of [stalled, live]) call.cancel();
  });

  it("ends a watch soon after its caller's rights", async () => {
    const { token, revoke } = await accountAllowedTo(plane, { resources: ["nodeagents"], verbs: ["list", "watch"] });
    await eventually(() => caller.call("ListAgents", {}, token));
    const watch = caller.watch({ kinds: ["Agent"] }, token);
    await watch.completes("Agent");
    await revoke();
    // Skipping until the API server knows of it could begin a review that the last skip would time out.
    const { username: user } = (await reviewToken(plane.client, token)).user;
    const resourceAttributes = { group: "nodeward.dev", resource: "nodeagents", verb: "list" };
    await eventually(async () => assert.equal(await isAllowed(plane.client, { user, resourceAttributes }), false));
    clock.skip(rememberedForMs);
    await assert.rejects(caller.call("ListAgents", {}, token), { code: status.PERMISSION_DENIED });
    clock.skip(30_000);
    assert.equal((await watch.ended).code, status.PERMISSION_DENIED);
  });
});
