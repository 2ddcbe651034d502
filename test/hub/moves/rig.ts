import assert from "node:assert/strict";
import { csiDriverName } from "../../../api/csi-names.ts";
import { isDeleting, resourceOf } from "../../../api/object.ts";
import { moveConditions } from "../../../api/reasons/moves.ts";
import { nodeAgents, volumeMoves } from "../../../api/resources.ts";
import { silentScope } from "../../../cli/client.ts";
import { startScheduler } from "../../../cli/sandbox/control-plane.ts";
import { findPrograms } from "../../../cli/sandbox/programs.ts";
import { ignoring } from "../../../kube/api-error.ts";
import { Informer } from "../../../kube/informer.ts";
import { nodes } from "../../../kube/nodes.ts";
import { claims, persistentVolumes } from "../../../kube/volume-kinds.ts";
import { WorkQueue } from "../../../kube/work-queue.ts";
import { disruptionBudgets, pods } from "../../../kube/workload-kinds.ts";
import { startApiProxy } from "../../support/api-proxy.ts";
import { hubAccount, startControlPlane, uniqueName } from "../../support/control-plane.ts";
import { runHub } from "../../support/rig.ts";
import { startNodeward } from "../../support/sandbox.ts";
import { skippingClock } from "../../support/skipping-clock.ts";
import { groupSpec, objectsOf } from "../../support/storage-rig.ts";
import { eventually } from "../../support/wait.ts";
import { claimsRig, mebibytes } from "../claims/rig.ts";
import { scriptedNode } from "./scripted-node.ts";

export const statefulSets = resourceOf({ apiVersion: "apps/v1", kind: "StatefulSet" });

const byText = (left: string, right: string) => left.localeCompare(right);

let ownPlane;

/** Not the shared one, whose other tests do not expect a scheduler. */
async function startPlane() {
  const plane = await startControlPlane();
  const programs = await findPrograms(["kube-scheduler"], { env: process.env, progress: console.error });
  await startScheduler(plane.dir, programs["kube-scheduler"], plane);
  return plane;
}

/** A hub behind a proxy, for the enclosing suite. `stage` gives each test a namespace and nodes of its own. */
export function useMoveRig() {
  const rig = { clock: skippingClock(), stages: [], stage: (options = {}) => startStage(rig, options) };
  before(async () => {
    rig.plane = await (ownPlane ??= startPlane());
    rig.proxy = await startApiProxy(rig.plane);
    const token = await rig.plane.issueToken({ account: hubAccount });
    const kubeconfig = await rig.plane.kubeconfigFor(token, rig.proxy.server);
    rig.hub = await runHub(rig.plane, { clock: rig.clock, kubeconfig });
  });
  afterEach(async () => {
    rig.proxy.fault = undefined;
    await Promise.all(rig.stages.splice(0).map((stage) => stage.stop()));
  });
  after(async () => {
    await rig.hub?.stop();
    await rig.proxy?.stop();
  });
  return rig;
}

/**
 * Does for the namespace's pods what kubelets and the CSI driver would. Like a kubelet it reads a pod's volumes once,
 * and waits for as long as one is fenced, incomplete or absent. A running pod appends a record at each turn.
 */
function runPods(scope, client, namespace: string, fleet) {
  const informer = new Informer(scope, client, pods, { selection: { namespace }, trim: (pod) => pod });
  const [handles, running] = [new Map(), fleet.running];
  const volumesOf = (pod) =>
    handles.get(pod.metadata.uid).map((name) => fleet.node(pod.spec.nodeName)?.volumes.get(name));

  async function resolve({ metadata, spec }) {
    const names = spec.volumes.flatMap(({ persistentVolumeClaim }) => persistentVolumeClaim?.claimName ?? []);
    const found = await Promise.all(
      names.map(async (name) => {
        const claim = await client.get(claims, { namespace, name });
        return (await client.get(persistentVolumes, { name: claim.spec.volumeName })).spec.csi;
      }),
    );
    handles.set(
      metadata.uid,
      found.filter((csi) => csi?.driver === csiDriverName).map((csi) => csi.volumeHandle),
    );
  }

  async function finish({ metadata: { name, uid } }) {
    for (const volume of fleet.volumes()) volume.users.delete(uid);
    fleet.settle();
    await ignoring([409], client.delete(pods, { namespace, name, uid }, { gracePeriodSeconds: 0 }));
  }

  async function run(pod) {
    const { uid, name } = pod.metadata;
    const volumes = volumesOf(pod);
    if (!running.has(uid) && !volumes.every((each) => each && !each.fence && !each.incomplete)) return;
    running.add(uid);
    const written = fleet.written.get(name) ?? [];
    fleet.written.set(name, [...written, written.length]);
    for (const each of volumes) {
      Object.assign(each, { mounted: true }).users.add(uid);
      each.records.push(written.length);
    }
    fleet.settle();
    if (pod.status.phase === "Running") return;
    const status = { phase: "Running", conditions: [{ type: "Ready", status: "True" }] };
    await ignoring([404], client.patch(pods, pod.metadata, { metadata: { uid }, status }, { subresource: "status" }));
  }

  async function handle(key: string) {
    const pod = informer.get(key);
    if (!pod?.spec.nodeName) return undefined;
    if (isDeleting(pod)) return finish(pod);
    if (!handles.has(pod.metadata.uid)) await resolve(pod);
    await run(pod);
    return 50;
  }
  const queue = new WorkQueue(scope, { name: "pods", workers: 4, handle, backoff: { baseMs: 20, maxMs: 50 } });
  informer.onChange((key, now, before) => {
    if (!now) for (const volume of fleet.volumes()) volume.users.delete(before.metadata.uid);
    queue.add(key);
  });
}

function newFleet() {
  const fleet = {
    nodes: [],
    /** The UIDs of the pods that have mounted their volumes. */
    running: new Set(),
    /** By pod, the records that it has written. */
    written: new Map(),
    /** The claims of which two copies could be mounted at some moment. */
    doubled: new Set(),
    /** By a volume's name, whether a PersistentVolume names it. */
    named: new Set(),
    node: (name: string) => fleet.nodes.find((each) => each.name === name),
    volumes: () => fleet.nodes.flatMap((node) => [...node.volumes.values()]),
    settle() {
      for (const node of [...fleet.nodes, ...fleet.nodes]) node.report();
      const open = fleet.nodes
        .flatMap((node) => [...node.volumes])
        .filter(([name, { fence, incomplete }]) => !fence && !incomplete && fleet.named.has(name))
        .map(([name]) => name.slice(0, "pvc-".length + 36));
      for (const claim of open) if (open.indexOf(claim) !== open.lastIndexOf(claim)) fleet.doubled.add(claim);
    },
  };
  return fleet;
}

async function startStage({ plane, hub, stages }, { sizes = [256, 256], waiting = {} }) {
  const { client } = plane;
  const rig = await claimsRig(plane, waiting);
  const { namespace } = rig;
  const [scope, fleet, agents] = [silentScope(), newFleet(), objectsOf(client, nodeAgents)];

  async function addGroup(node: string, name: string) {
    const thinPools = [{ name: "pool", size: "1Gi" }];
    await rig.groups.create(name, groupSpec(node, name, { blockDeviceSelector: {}, thinPools }));
    await rig.mark(node, name);
    await rig.groups.phase(name, "Ready");
  }

  async function addNode(size: number, at: number) {
    const name = uniqueName(`node-${at}`);
    await plane.createNode(name, { "kubernetes.io/hostname": name });
    const status = {
      capacity: { pods: "110", cpu: "2", memory: "8Gi" },
      addresses: [{ type: "InternalIP", address: "127.0.0.1" }],
      conditions: [{ type: "Ready", status: "True" }],
    };
    await client.patch(nodes, { name }, { status }, { subresource: "status" });
    await client.patch(nodes, { name }, { spec: { taints: null } });
    fleet.nodes[at] = await scriptedNode(plane, hub, name, { fleet, sizeBytes: mebibytes(size) });
    await agents.reason(name, "Connected", "Connected");
    await addGroup(name, name);
  }

  const stage = {
    ...rig,
    client,
    fleet,
    agents,
    nodes: fleet.nodes,
    addGroup,
    /** Gives its PersistentVolume. */
    async claim(name: string, node, { className = stage.className, ...more } = {}) {
      await rig.create(name, className, { node: node.name, ...more });
      return rig.bound(name);
    },
    /** A StatefulSet of one pod, with a claim for each name, running on the node. */
    async database(
      name: string,
      node,
      { claims: names = ["data"], spec = {}, labels = { app: name }, replicas = 1, ...more } = {},
    ) {
      await Promise.all(names.map((each) => stage.claim(`${each}-${name}-0`, node, more)));
      const claim = { accessModes: ["ReadWriteOnce"], resources: { requests: { storage: "8Mi" } } };
      await client.create(statefulSets, {
        metadata: { namespace, name },
        spec: {
          replicas,
          selector: { matchLabels: { set: name } },
          template: {
            metadata: { labels: { ...labels, set: name } },
            spec: { containers: [{ name, image: "none" }], ...spec },
          },
          volumeClaimTemplates: names.map((each) => ({ metadata: { name: each }, spec: claim })),
        },
      });
      return replicas > 0 ? stage.runsOn(`${name}-0`, node) : undefined;
    },
    pod: (name: string) => client.get(pods, { namespace, name }),
    runsOn: (name: string, node) =>
      eventually(async () => {
        const pod = await stage.pod(name);
        assert.deepEqual(
          [pod?.spec.nodeName, pod?.status.phase, pod && isDeleting(pod)],
          [node.name, "Running", false],
        );
        return pod;
      }, waiting),
    /** Gives the way to change what it allows. */
    async budget(app: string, maxUnavailable: number) {
      const metadata = { namespace, name: app };
      await client.create(disruptionBudgets, {
        metadata,
        spec: { maxUnavailable, selector: { matchLabels: { app } } },
      });
      await eventually(async () =>
        assert.ok((await client.get(disruptionBudgets, metadata)).status.currentHealthy > 0),
      );
      return (allowed: number) => client.patch(disruptionBudgets, metadata, { spec: { maxUnavailable: allowed } });
    },
    move: (name: string, claimName: string, spec = {}, metadata = {}) =>
      client.create(volumeMoves, { metadata: { namespace, name, ...metadata }, spec: { claimName, ...spec } }),
    getMove: (name: string) => client.get(volumeMoves, { namespace, name }),
    moves: async () => (await client.list(volumeMoves, { namespace })).items,
    /** Waits for the reason, and gives the status. */
    says: (name: string, reason: string, message = /./, condition = moveConditions.ready) =>
      eventually(async () => {
        const { status } = await stage.getMove(name);
        assert.equal(condition.find(status?.conditions)?.reason, reason, JSON.stringify(status));
        assert.match(condition.find(status.conditions).message, message);
        return status;
      }, waiting),
    async cancel(name: string) {
      await client.delete(volumeMoves, { namespace, name });
      await eventually(
        async () => assert.equal(JSON.stringify((await stage.getMove(name))?.status), undefined),
        waiting,
      );
    },
    /** Waits until the nodes and the API hold just the volumes of these claims, each on its node, whole and open. */
    holds: (places: Record<string, { name: string }>) =>
      eventually(async () => {
        const expected = [];
        for (const [name, node] of Object.entries(places)) {
          const claim = await rig.get(name);
          const pv = await rig.pvs.get(claim.spec.volumeName);
          assert.deepEqual([claim.status.phase, pv?.spec.claimRef.uid], ["Bound", claim.metadata.uid]);
          const volume = node.volumes.get(pv.spec.csi.volumeHandle);
          assert.deepEqual([volume?.fence, volume?.incomplete], ["", false], `${name} on ${node.name}`);
          assert.deepEqual(volume.records, fleet.written.get(name.replace(/^\w+-/, "")) ?? []);
          const { annotations } = (await rig.volumes.get(pv.spec.csi.volumeHandle)).metadata;
          assert.deepEqual(
            Object.keys(annotations).filter((key) => /move|held|swap|old-copy|abandoned/.test(key)),
            [],
          );
          expected.push(pv.spec.csi.volumeHandle);
        }
        assert.deepEqual(fleet.nodes.flatMap((node) => [...node.volumes.keys()]).sort(byText), expected.sort(byText));
        const told = fleet.nodes.flatMap((node) =>
          ["LVMLogicalVolume", "MoveSender", "MoveReceiver"].flatMap(node.items),
        );
        assert.deepEqual(told.map(({ name }) => name).sort(byText), expected);
      }, waiting),
    /** Starts the command as an admin does. */
    start(args: string[], input = "") {
      const env = {
        NODEWARD_KUBECONFIG: plane.kubeconfig,
        NODEWARD_HUB_ADDRESS: hub.address,
        NODEWARD_HUB_CA_FILE: plane.caFile,
      };
      return startNodeward(args, env, { input, home: plane.dir });
    },
    /** Gives its standard output. */
    async prints(args: string[], patterns: RegExp[] = [], code = 0) {
      const result = await (await stage.start(args)).ended;
      for (const pattern of patterns) assert.match(result.stdout + result.stderr, pattern);
      assert.equal(result.code, code, result.stdout + result.stderr);
      return result.stdout;
    },
    async stop() {
      await scope.close();
      for (const node of fleet.nodes) node.stop();
      await Promise.all(fleet.nodes.map(({ name }) => client.delete(nodes, { name })));
      assert.deepEqual([...fleet.doubled], [], "two copies could be mounted at once");
    },
  };
  stages.push(stage);
  for (const [at, size] of sizes.entries()) await addNode(size, at);
  stage.className = await rig.addClass();
  runPods(scope, client, namespace, fleet);
  // A volume that a PersistentVolume has ever named counts, as a kubelet may still have that one.
  new Informer(scope, client, persistentVolumes).onChange((_, pv) => {
    if (pv?.spec.claimRef?.namespace !== namespace) return;
    fleet.named.add(pv.spec.csi?.volumeHandle);
    fleet.settle();
  });
  return stage;
}
