import assert from "node:assert/strict";
import { maintenanceAnnotations as noted } from "../../../api/maintenance.ts";
import { nodeLabelFor } from "../../../api/names.ts";
import { resourceOf } from "../../../api/object.ts";
import { nodes } from "../../../kube/nodes.ts";
import { daemonSets, disruptionBudgets, pods } from "../../../kube/workload-kinds.ts";
import { agentAccount, hubAccount, systemNamespace, uniqueName } from "../../support/control-plane.ts";
import { eventually } from "../../support/wait.ts";
import { hubPodName, useRig } from "./rig.ts";

const bare = { metadata: { ownerReferences: [] } };
const withEmptyDir = { spec: { volumes: [{ name: "scratch", emptyDir: {} }] } };
const db = { labels: { app: "db" } };

describe("a maintenance's drain", () => {
  const rig = useRig();
  const evictionsOf = (pod) => rig.callsTo(new RegExp(`/pods/${pod}/eviction$`));
  const becomesReady = () => rig.skipUntil(500, async () => assert.deepEqual(await rig.phases(), ["Ready"]));
  const drainOf = async (node) => (await rig.read(node)).status.drain;
  const workload = (app, spec) => ({
    selector: { matchLabels: { app } },
    template: { metadata: { labels: { app } }, spec: { ...spec, containers: [{ name: "main", image: "none" }] } },
  });
  const ownedBy = ({ apiVersion, kind, metadata: { name, uid } }) => ({
    metadata: { ownerReferences: [{ apiVersion, kind, name, uid, controller: true }] },
  });
  const ownPod = (name, serviceAccountName) => ({
    metadata: { name, namespace: systemNamespace, ownerReferences: [] },
    spec: { serviceAccountName },
  });

  it("evicts the node's pods at once, and counts them as they go", async () => {
    const [node, other] = await rig.nodes(2);
    const [first, second, elsewhere] = await Promise.all([rig.pod(node), rig.pod(node), rig.pod(other)]);
    await rig.request(node, { drainSpec: {} });
    await Promise.all([rig.evicted(first), rig.evicted(second)]);
    await rig.reap(first);
    const halfway = { totalPods: 2, evictionPods: 2, drainProgress: 50, waitForEviction: [rig.key(second)] };
    await eventually(async () => assert.deepEqual(await drainOf(node), halfway));
    await rig.reaches(node, "Draining", new RegExp(`^draining since 20.*${second}: terminating since 20`));
    await rig.reap(second);
    await becomesReady();
    assert.deepEqual(await drainOf(node), { totalPods: 2, evictionPods: 2, drainProgress: 100 });
    assert.equal(await rig.isUntouched(elsewhere), true);
  });

  it("leaves the pods of DaemonSets, static pods, the agent and what the node's works apply", async () => {
    const node = await rig.node();
    await rig.client.create(daemonSets, { metadata: rig.at("logs"), spec: workload("logs", {}) });
    const daemon = await eventually(
      async () => (await rig.client.list(pods, { namespace: rig.namespace })).items[0].metadata,
    );
    const target = { kind: "Node", name: node };
    const path = `/api/v1/namespaces/${rig.namespace}/pods/${daemon.name}/binding`;
    await rig.client.request({ method: "POST", path, body: { metadata: { name: daemon.name }, target } });
    await rig.pod(node, { metadata: { ...bare.metadata, annotations: { "kubernetes.io/config.mirror": "1" } } });
    await rig.pod(node, { ...bare, labels: { [nodeLabelFor(node)]: "true" } });
    await rig.pod(node, ownPod(uniqueName("agent"), agentAccount));
    await rig.request(node, { drainSpec: {}, waitForPodCompletion: {} });
    await rig.reaches(node, "Ready");
    assert.deepEqual(await drainOf(node), { totalPods: 4, evictionPods: 0, drainProgress: 100 });
    assert.deepEqual(rig.callsTo(/eviction$/), []);
    await rig.client.delete(daemonSets, rig.at("logs"));
  });

  it("evicts nothing while a pod needs force or deleteEmptyDir, and says which", async () => {
    const node = await rig.node();
    // The garbage collector cannot look up an owner of a version that is not served, so it leaves the pod.
    const orphan = ownedBy({
      apiVersion: "apps/v0",
      kind: "DaemonSet",
      metadata: { name: "gone", uid: "1" },
    });
    const made = await Promise.all([{}, bare, withEmptyDir, orphan].map((options) => rig.pod(node, options)));
    await rig.request(node, { drainSpec: {} });
    for (const cause of [
      `${made[1]}: no controller`,
      `${made[2]}: its emptyDir`,
      `${made[3]}: its DaemonSet is gone`,
    ]) {
      await rig.reaches(node, "Draining", new RegExp(cause));
    }
    await rig.edit(node, { spec: { drainSpec: { force: true } } });
    await rig.reaches(
      node,
      "Draining",
      /\(attempt 2\), no pod is evicted because of [^;]*deleteEmptyDir to evict it\)$/,
    );
    assert.deepEqual(rig.callsTo(/eviction$/), []);
    await rig.edit(node, { spec: { drainSpec: { deleteEmptyDir: true } } });
    await Promise.all(made.map(rig.evicted));
    await rig.edit(node, { spec: { drainSpec: null } });
    assert.equal((await rig.reaches(node, "Ready")).status.drain, undefined);
    await rig.edit(node, { spec: { drainSpec: {} } });
    await rig.reaches(node, "Draining", /terminating/);
  });

  it("keeps to podSelector and the filters, and is not blocked by a pod that they leave out", async () => {
    const node = await rig.node();
    const [gpu, rdma, ...spared] = await Promise.all([
      rig.pod(node, { ...db, requests: { "nvidia.com/gpu": "1" } }),
      rig.pod(node, { ...db, requests: { "nvidia.com/rdma_a": "1" } }),
      rig.pod(node, { ...db, ...bare, ...withEmptyDir, requests: { cpu: "1" } }),
      rig.pod(node, { requests: { "nvidia.com/gpu": "1" } }),
    ]);
    // The second is Go's syntax, and not JavaScript's.
    const podEvictionFilters = [
      { byResourceNameRegex: "nvidia.com/gpu-*" },
      { byResourceNameRegex: "(?i)RDMA_[[:alpha:]]" },
    ];
    await rig.request(node, { drainSpec: { podSelector: "app in (db)", podEvictionFilters } });
    for (const pod of [gpu, rdma]) await rig.evicted(pod).then(() => rig.reap(pod));
    await becomesReady();
    assert.deepEqual(await Promise.all(spared.map(rig.isUntouched)), [true, true]);
  });

  it("evicts nothing once Ready, until drainSpec itself is changed", async () => {
    const node = await rig.node();
    await rig.request(node, { drainSpec: {} });
    await rig.reaches(node, "Ready");
    const upgrader = await rig.pod(node);
    await rig.edit(node, { spec: { additionalRequestors: ["nic.example.com"] } });
    await rig.caughtUp();
    assert.deepEqual([await rig.phases(), await rig.isUntouched(upgrader)], [["Ready"], true]);
    await rig.edit(node, { spec: { drainSpec: { force: true } } });
    await rig.evicted(upgrader);
  });

  it("is not held up by finished pods, in the wait or in the drain", async () => {
    const node = await rig.node();
    const metadata = { ...bare.metadata, finalizers: ["example.com/logs"] };
    const done = await rig.pod(node, { ...db, ...withEmptyDir, metadata, phase: "Succeeded" });
    await rig.pod(node, { ...db, phase: "Failed" });
    await rig.request(node, { waitForPodCompletion: { podSelector: "app=db" }, drainSpec: {} });
    await rig.reaches(node, "Ready");
    await rig.evicted(done);
  });

  it("waits for an evicted pod that has stopped, until its kubelet lets it go", async () => {
    const node = await rig.node();
    const pod = await rig.pod(node, { metadata: { finalizers: ["example.com/logs"] } });
    await rig.request(node, { drainSpec: {} });
    await rig.evicted(pod);
    await rig.setPhase(pod, "Failed");
    rig.skip(61_000);
    await rig.reaches(node, "Draining", new RegExp(`${pod}: stuck terminating`));
    await rig.client.delete(pods, rig.at(pod), { gracePeriodSeconds: 0 });
    await becomesReady();
  });

  it("names the pod, its disruption budget and since when, paces retries, and goes on when the budget does", async () => {
    const node = await rig.node();
    const pod = await rig.pod(node, db);
    const budget = await rig.disruptionBudget(db.labels, 1, 1);
    await rig.request(node, { drainSpec: { timeoutSeconds: 30 } });
    const cause = `${rig.key(pod)}: since 20\\S+, disruption budget ${rig.key(budget)} refuses`;
    await rig.reaches(node, "Draining", new RegExp(cause));
    await rig.caughtUp();
    assert.equal(evictionsOf(pod).length, 1);
    rig.skip(30_000);
    await rig.reaches(node, "Draining", new RegExp(`attempt 2.*${cause}`));
    assert.equal(evictionsOf(pod).length, 2);
    await eventually(async () =>
      assert.ok((await rig.eventsOf(node)).some(({ reason }) => reason === "DrainTimedOut")),
    );
    assert.equal(await rig.isUntouched(pod), true);
    await rig.client.patch(disruptionBudgets, rig.at(budget), { spec: { minAvailable: 0 } });
    await rig.evicted(pod);
    assert.deepEqual(
      rig.proxy.calls.filter(({ method }) => method === "DELETE"),
      [],
    );
  });

  it("names both budgets of a pod that has two", async () => {
    const node = await rig.node();
    await rig.pod(node, db);
    const budgets = await Promise.all([rig.disruptionBudget(db.labels, 0, 1), rig.disruptionBudget(db.labels, 0, 1)]);
    await rig.request(node, { drainSpec: {} });
    for (const budget of budgets) await rig.reaches(node, "Draining", new RegExp(`more than one .*${budget}`));
  });

  it("does not evict a refused pod's namesake on another node", async () => {
    const [node, other] = await rig.nodes(2);
    const named = { metadata: { name: "db-0" } };
    await rig.pod(node, { ...named, ...db });
    await rig.disruptionBudget(db.labels, 1, 1);
    await rig.request(node, { drainSpec: {} });
    await rig.reaches(node, "Draining", /refuses/);
    const thaw = await rig.freezeWatches("pods");
    await rig.reap("db-0");
    await rig.pod(other, named);
    await rig.skipUntil(1000, async () =>
      assert.ok(evictionsOf("db-0").some(({ response }) => response.statusCode === 409)),
    );
    thaw();
    await becomesReady();
    assert.equal(await rig.isUntouched("db-0"), true);
  });

  it("reports a pod that stays terminating as stuck, and skips it only when told to", async () => {
    const node = await rig.node();
    await rig.setReady(node, false);
    const pod = await rig.pod(node);
    await rig.request(node, { drainSpec: {} });
    await rig.reaches(node, "Draining", /terminating/);
    rig.skip(61_000);
    await rig.reaches(node, "Draining", new RegExp(`${pod}: stuck terminating since .*kubelet`));
    await rig.edit(node, { metadata: { annotations: { [noted.skipStuckPodsAfter]: "soon" } } });
    await rig.reaches(node, "Draining", /skip-stuck-pods-after is invalid/);
    await rig.edit(node, { metadata: { annotations: { [noted.skipStuckPodsAfter]: "10s" } } });
    await becomesReady();
    await rig.reaches(node, "Ready", new RegExp(`may still run and have volumes mounted: ${rig.key(pod)}`));
    assert.ok(await rig.readPod(pod));
  });

  it("reports a pod that its controller puts back on the node, and is not Ready", async () => {
    const node = await rig.node();
    const replicaSets = resourceOf({ apiVersion: "apps/v1", kind: "ReplicaSet" });
    const podsNow = async () => (await rig.client.list(pods, { namespace: rig.namespace })).items;
    await rig.client.create(replicaSets, { metadata: rig.at("sticky"), spec: workload("sticky", { nodeName: node }) });
    const first = await eventually(async () => (await podsNow())[0].metadata.name);
    await rig.request(node, { drainSpec: {} });
    await rig.evicted(first);
    await rig.reap(first);
    await rig.reaches(node, "Draining", /arrived during the drain, made by ReplicaSet sticky/);
    assert.equal(rig.callsTo(/eviction$/).length, 1);
    await rig.client.delete(replicaSets, rig.at("sticky"));
  });

  it("evicts a pod whose controller is a DaemonSet of another API group, whether or not ours has a namesake", async () => {
    const node = await rig.node();
    await rig.client.create(daemonSets, {
      metadata: rig.at("logs"),
      spec: workload("logs", { nodeSelector: { no: "node" } }),
    });
    const made = await Promise.all(
      ["logs", "other"].map((name) =>
        rig.pod(
          node,
          ownedBy({ apiVersion: "apps.kruise.io/v1alpha1", kind: "DaemonSet", metadata: { name, uid: name } }),
        ),
      ),
    );
    await rig.request(node, { drainSpec: {} });
    await Promise.all(made.map(rig.evicted));
    await rig.client.delete(daemonSets, rig.at("logs"));
  });

  it("evicts a pod that tolerates the cordon once, also across a restart, and names the one that came back", async () => {
    const node = await rig.node();
    const tolerating = { spec: { tolerations: [{ operator: "Exists" }] } };
    const first = await rig.pod(node, tolerating);
    await rig.request(node, { drainSpec: {} });
    await rig.evicted(first);
    await rig.hub.stop();
    const second = await rig.pod(node, tolerating);
    await rig.reap(first);
    await rig.hub.restart();
    await becomesReady();
    await rig.caughtUp();
    await rig.reaches(node, "Ready", new RegExp(`tolerate the cordon, came back .*: ${rig.key(second)}`));
    assert.equal(await rig.isUntouched(second), true);
    await rig.edit(node, { spec: { drainSpec: { force: true } } });
    await rig.evicted(second);
    await rig.reap(second);
    await becomesReady();
    await rig.reaches(node, "Ready", /^the node is ready for maintenance; the request expires/);
  });

  const makers = { "a controller": {}, "anything else": { name: "bare", ownerReferences: [] } };
  for (const [maker, metadata] of Object.entries(makers)) {
    it(`stops evicting the pods that ${maker} keeps binding to the node, and says what to do`, async () => {
      const node = await rig.node();
      // It keeps the drain going while the other pod is away.
      await rig.pod(node, { metadata: { name: "slow", ownerReferences: [] } });
      let pod = await rig.pod(node, { metadata });
      await rig.request(node, { drainSpec: { force: true } });
      for (let returns = 0; returns <= 3; returns++) {
        const leaving = pod;
        await rig.skipUntil(1000, async () => assert.equal(await rig.isUntouched(leaving), false));
        await rig.reap(leaving);
        pod = await rig.pod(node, { metadata });
      }
      await rig.reaches(node, "Draining", new RegExp(`${pod}: .*keeps putting pods on this node.*podSelector`));
      rig.skip(10_000);
      await rig.caughtUp();
      assert.equal(await rig.isUntouched(pod), true);
    });
  }

  it("leaves the hub's own pod while every other node is yet to be Ready, or suits neither its selector nor its tolerations", async () => {
    const [node, unlabelled, tainted] = await rig.nodes(3);
    const metadata = { labels: { role: "control" } };
    const joining = await rig.node();
    await rig.client.patch(nodes, { name: joining }, { metadata });
    await rig.client.patch(nodes, { name: joining }, { status: { conditions: null } }, { subresource: "status" });
    await rig.client.patch(
      nodes,
      { name: tainted },
      { metadata, spec: { taints: [{ key: "db", effect: "NoSchedule" }] } },
    );
    const own = ownPod(hubPodName, hubAccount);
    await rig.pod(node, { ...own, spec: { ...own.spec, nodeSelector: metadata.labels } });
    await rig.request(node, { drainSpec: { force: true } });
    assert.equal((await rig.reaches(node, "Ready")).status.drain.evictionPods, 0);
    await rig.finish(node);
    await rig.client.patch(nodes, { name: unlabelled }, { metadata });
    await rig.request(node, { drainSpec: { force: true } });
    await rig.reaches(node, "Draining", new RegExp(`${hubPodName}: terminating`));
  });

  it("lists the node once more before Ready, and so sees a pod that the watch has not told of", async () => {
    const node = await rig.node();
    await rig.pod(node);
    await rig.request(node, { drainSpec: {} });
    await rig.reaches(node, "Draining", /terminating/);
    const thaw = await rig.freezeWatches("pods");
    const late = await rig.pod(node, db);
    // By the cache, this leaves nothing to evict.
    await rig.edit(node, { spec: { drainSpec: { podSelector: "app=db" } } });
    await rig.reaches(node, "Draining", new RegExp(`${late}: .*arrived during the drain`));
    thaw();
  });

  it("evicts the hub's own pod last, and the next hub finishes", async () => {
    const node = await rig.node();
    const hubPod = () => rig.client.get(pods, { name: hubPodName, namespace: systemNamespace });
    await rig.pod(node, ownPod(hubPodName, hubAccount));
    await rig.request(node, { drainSpec: { force: true } });
    // With no other node to run it, nothing would be left to uncordon this one.
    assert.equal((await rig.reaches(node, "Ready")).status.drain.evictionPods, 0);
    await rig.finish(node);
    const [pod] = await Promise.all([rig.pod(node), rig.node()]);
    await rig.request(node, { drainSpec: { force: true } });
    await rig.reaches(node, "Draining", /the hub goes last/);
    assert.equal((await hubPod()).metadata.deletionTimestamp, undefined);
    await rig.reap(pod);
    await eventually(async () => assert.ok((await hubPod()).metadata.deletionTimestamp));
    await rig.hub.stop();
    await rig.client.delete(pods, { name: hubPodName, namespace: systemNamespace }, { gracePeriodSeconds: 0 });
    await rig.hub.restart();
    await rig.reaches(node, "Ready");
  });
});

describe("a maintenance's wait for pods", () => {
  const rig = useRig();

  it("names the pods, and ends when they finish", async () => {
    const node = await rig.node();
    const [job] = await Promise.all([rig.pod(node, db), rig.pod(node)]);
    await rig.request(node, { waitForPodCompletion: { podSelector: "app=db", timeoutSeconds: 2 ** 31 - 1 } });
    const { status } = await rig.reaches(
      node,
      "WaitForPodCompletion",
      new RegExp(`^waiting since 20.*until 2.*${job}$`),
    );
    assert.deepEqual(status.waitForCompletion, [rig.key(job)]);
    await rig.caughtUp();
    assert.deepEqual(await rig.phases(), ["WaitForPodCompletion"]);
    await rig.setPhase(job, "Succeeded");
    assert.equal((await rig.reaches(node, "Ready")).status.waitForCompletion, undefined);
  });

  it("is honoured when it is added to a request that is Ready, or whose drain is blocked", async () => {
    const [ready, blocked] = await rig.nodes(2);
    await rig.configure({ maxParallelOperations: 2 });
    const jobs = await Promise.all([rig.pod(ready), rig.pod(blocked, bare)]);
    await Promise.all([rig.request(ready), rig.request(blocked, { drainSpec: {} })]);
    await Promise.all([rig.reaches(ready, "Ready"), rig.reaches(blocked, "Draining", /no controller/)]);
    for (const [at, node] of [ready, blocked].entries()) {
      await rig.edit(node, { spec: { waitForPodCompletion: {}, drainSpec: { force: true } } });
      await rig.reaches(node, "WaitForPodCompletion", new RegExp(jobs[at]));
      assert.equal(await rig.isUntouched(jobs[at]), true);
    }
  });

  it("keeps its deadline across a restart, and takes no start that is copied or unreadable", async () => {
    const node = await rig.node();
    const pod = await rig.pod(node);
    const annotations = { [noted.waitStartTime]: "2020-01-01T00:00:00Z" };
    await rig.request(node, { waitForPodCompletion: { timeoutSeconds: 60 }, drainSpec: {} }, { annotations });
    await rig.reaches(node, "WaitForPodCompletion", /waiting since/);
    await rig.edit(node, { metadata: { annotations: { [noted.waitStartTime]: "yesterday" } } });
    const metadata = await eventually(async () => {
      const { metadata } = await rig.read(node);
      assert.match(metadata.annotations[noted.waitStartTime], /^20/);
      return metadata;
    });
    const leftMs = () => Date.parse(metadata.annotations[noted.waitStartTime]) + 60_000 - rig.clock.now();
    rig.skip(30_000);
    await rig.hub.restart();
    await rig.caughtUp();
    rig.skip(leftMs() - 10_000);
    await rig.caughtUp();
    assert.deepEqual([await rig.phases(), await rig.isUntouched(pod)], [["WaitForPodCompletion"], true]);
    rig.skip(leftMs());
    await rig.evicted(pod);
    assert.ok((await rig.eventsOf(node)).some(({ reason }) => reason === "WaitTimedOut"));
    assert.equal((await rig.read(node)).status.waitForCompletion, undefined);
  });
});
