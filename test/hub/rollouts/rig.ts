import assert from "node:assert/strict";
import { randomUUID } from "node:crypto";
import { findCondition } from "../../../api/conditions.ts";
import { nodeLabelFor } from "../../../api/names.ts";
import { resourceOf } from "../../../api/object.ts";
import { manifestWorks, nodeMaintenances, nodePools, nodeRollouts } from "../../../api/resources.ts";
import { rolloutLabel } from "../../../api/rollout.ts";
import { configMaps } from "../../../kube/built-in.ts";
import { Informer } from "../../../kube/informer.ts";
import { nodes } from "../../../kube/nodes.ts";
import { pods } from "../../../kube/workload-kinds.ts";
import { startApiProxy } from "../../support/api-proxy.ts";
import { hubAccount, startControlPlane, uniqueName } from "../../support/control-plane.ts";
import { loggedScope, runAgent, runHub } from "../../support/rig.ts";
import { nodeward } from "../../support/sandbox.ts";
import { skippingClock } from "../../support/skipping-clock.ts";
import { eventually } from "../../support/wait.ts";
import { maintenanceCluster } from "../maintenance/cluster.ts";

export const jobs = resourceOf({ apiVersion: "batch/v1", kind: "Job" });

export const [a, b, c] = ["node-a", "node-b", "node-c"];
const all = [a, b, c];

/** Three real agents on a control plane of their own, since a rollout with no selector covers every node. */
async function startRig() {
  const plane = await startControlPlane();
  const { client } = plane;
  const proxy = await startApiProxy(plane);
  const kubeconfig = await plane.kubeconfigFor(await plane.issueToken({ account: hubAccount }), proxy.server);
  const clock = skippingClock();
  const hub = await runHub(plane, { kubeconfig, clock });
  const agentClock = skippingClock();
  const started = await Promise.all(all.map((nodeName) => runAgent(plane, hub, { nodeName, clock: agentClock })));
  const agents = Object.fromEntries(started.map((agent) => [agent.node, agent]));
  const { scope } = loggedScope("observer");
  const jobsMade = [];
  const watchedJobs = new Informer(scope, client, jobs);
  watchedJobs.onChange((_, after, before) => {
    if (after && !before) jobsMade.push(after.metadata);
  });
  await watchedJobs.whenSynced;
  return { plane, client, proxy, clock, agentClock, hub, agents, jobsMade };
}

/** One test's rollout, and ways to act on it as its author and as the nodes' kubelets. */
async function stage(base: Awaited<ReturnType<typeof startRig>>) {
  const { plane, client, proxy, jobsMade } = base;
  const cluster = await maintenanceCluster(plane);
  const { namespace } = cluster;
  const metadata = { name: "on-${{ node.name }}", namespace };
  const containers = [{ name: "main", image: "none" }];
  const on = (node: string) => ({ name: `on-${node}`, namespace });
  const labelled = async (kind) => (await client.list(kind, { labelSelector: rolloutLabel })).items;

  const id = { name: uniqueName("rollout") };

  const staged = {
    cluster,
    on,
    /** The rollout's, which a test may change before it makes one. */
    id,
    configMap: (data = {}) => ({ apiVersion: "v1", kind: "ConfigMap", metadata, data }),
    claim: () => ({
      apiVersion: "v1",
      kind: "PersistentVolumeClaim",
      metadata,
      spec: { accessModes: ["ReadWriteOnce"], resources: { requests: { storage: "1Mi" } } },
    }),
    pod: () => ({ apiVersion: "v1", kind: "Pod", metadata, spec: { containers } }),
    job: (image = "none") => ({
      apiVersion: "batch/v1",
      kind: "Job",
      metadata,
      spec: { backoffLimit: 0, template: { spec: { restartPolicy: "Never", containers: [{ name: "main", image }] } } },
    }),
    create: (manifests, spec = {}, template = {}) =>
      client.create(nodeRollouts, {
        metadata: id,
        spec: { template: { workload: { manifests }, ...template }, ...spec },
      }),
    read: () => client.get(nodeRollouts, id),
    edit: (spec) => client.patch(nodeRollouts, id, { spec }),
    annotate: (annotations) => client.patch(nodeRollouts, id, { metadata: { annotations } }),
    setManifests: (...manifests) => staged.edit({ template: { workload: { manifests } } }),
    label: (name: string, labels) => client.patch(nodes, { name }, { metadata: { labels } }),
    /** Labels the nodes, and gives a selector for them. */
    async select(tier: string, ...names: string[]) {
      await Promise.all(names.map((name) => staged.label(name, { tier })));
      return { matchLabels: { tier } };
    },
    async pool(name: string, ...members: string[]) {
      await client.create(nodePools, {
        metadata: { name },
        spec: { nodeSelector: await staged.select(name, ...members) },
      });
    },

    /** Runs the command, which must exit with this code, and gives what it printed. */
    async nodeward(code: number, ...args: string[]) {
      const result = await nodeward(args, { NODEWARD_KUBECONFIG: plane.kubeconfig }, { home: plane.dir });
      assert.equal(result.code, code, result.stdout + result.stderr);
      return result.stdout + result.stderr;
    },

    async says(reason: string, message = /./) {
      const rollout = await staged.read();
      const said = findCondition(rollout.status?.conditions, "RolledOut");
      assert.deepEqual(
        [said?.reason, said?.observedGeneration],
        [reason, rollout.metadata.generation],
        JSON.stringify(rollout.status),
      );
      assert.match(said.message, message);
      return rollout;
    },
    reaches: (reason: string, message = /./) => eventually(() => staged.says(reason, message)),
    nodeIs: (node: string, phase: string, message = /./) =>
      eventually(async () => {
        const { status } = await staged.read();
        const listed = status?.nodes?.find(({ name }) => name === node);
        assert.equal(listed?.phase, phase, JSON.stringify(status));
        assert.match(listed.message, message);
      }),
    work: (node: string) => client.get(manifestWorks, { name: id.name, namespace: node }),
    holders: async () => (await labelled(manifestWorks)).map((work) => String(work.metadata.namespace)).sort(),
    isOn: (...names: string[]) => eventually(async () => assert.deepEqual(await staged.holders(), names)),
    requests: () => labelled(nodeMaintenances),
    dataOn: async (node: string) => (await client.get(configMaps, on(node)))?.data,
    /** The node of each Job that has ever been made, in order. */
    runs: () => jobsMade.filter((job) => job.namespace === namespace).map(({ name }) => name.replace(/^\w+-/, "")),
    writes: () =>
      proxy.calls
        .filter(({ method, url }) => method !== "GET" && !url.pathname.endsWith("reviews"))
        .map(({ method, url }) => `${method} ${url.pathname}`),

    /** Returns once the hub has answered a later rollout, and so has had its chance to act on what came before. */
    async caughtUp() {
      const name = uniqueName("probe");
      const spec = { poolName: "absent", template: { workload: { manifests: [staged.configMap()] } } };
      await client.create(nodeRollouts, { metadata: { name }, spec });
      await eventually(async () => assert.ok((await client.get(nodeRollouts, { name })).status));
      await client.delete(nodeRollouts, { name });
    },
    /** Sets the phase of the node's one unfinished pod, as soon as there is one. */
    setPod: (node: string, phase: string) =>
      eventually(async () => {
        const { items } = await client.list(pods, { namespace, labelSelector: nodeLabelFor(node) });
        const pod = items.find(
          ({ metadata, status }) => !metadata.deletionTimestamp && !/Succeeded|Failed/.test(status.phase),
        );
        assert.ok(pod, `no pod for ${node}`);
        return cluster.setPhase(pod.metadata.name, phase);
      }),
    reboot: (name: string) =>
      client.patch(nodes, { name }, { status: { nodeInfo: { bootID: randomUUID() } } }, { subresource: "status" }),

    async clear() {
      for (const kind of [nodeRollouts, nodePools]) {
        for (const { metadata } of (await client.list(kind)).items) await client.delete(kind, { name: metadata.name });
      }
      await eventually(async () => {
        for (const { metadata } of await staged.requests()) {
          await client.patch(nodeMaintenances, metadata, {
            metadata: { annotations: { "nodeward.dev/force-finish": "true" } },
          });
        }
        assert.deepEqual(await staged.requests(), []);
        for (const kind of [nodeRollouts, nodePools]) assert.deepEqual((await client.list(kind)).items, []);
      });
      await Promise.all([cluster.clear(), ...all.map((name) => staged.label(name, { tier: null, rack: null }))]);
    },
  };
  return staged;
}

let started: ReturnType<typeof startRig> | undefined;

export function useRollouts() {
  const rig = {} as Awaited<ReturnType<typeof startRig>> & Awaited<ReturnType<typeof stage>>;
  beforeEach(async () => {
    started ??= startRig();
    const base = await started;
    Object.assign(rig, base, await stage(base));
    // Earlier skips would make every time that the API server stamps look long past.
    rig.clock.jump(Date.now() - rig.clock.now());
  });
  afterEach(async () => {
    rig.proxy.fault = undefined;
    if (rig.hub.scope.signal.aborted) await rig.hub.restart();
    for (const agent of Object.values(rig.agents)) if (agent.scope.signal.aborted) await agent.restart();
    await rig.clear();
  });
  return rig;
}
