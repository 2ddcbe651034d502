import assert from "node:assert/strict";
import { findCondition } from "../../../api/conditions.ts";
import { phaseOf } from "../../../api/maintenance.ts";
import { resourceOf, timestamp } from "../../../api/object.ts";
import { maintenanceOperatorConfigs, nodeMaintenances } from "../../../api/resources.ts";
import { ignoring } from "../../../kube/api-error.ts";
import { events, namespaces } from "../../../kube/built-in.ts";
import { nodes } from "../../../kube/nodes.ts";
import { claims, persistentVolumes } from "../../../kube/volume-kinds.ts";
import { disruptionBudgets, pods } from "../../../kube/workload-kinds.ts";
import { systemNamespace, type TestControlPlane, uniqueName } from "../../support/control-plane.ts";
import { finding } from "../../support/findings.ts";
import { eventually } from "../../support/wait.ts";

export const configName = { namespace: systemNamespace, name: "default" };
const hostLabel = "kubernetes.io/hostname";

/** A namespace, and ways to act in it as a requestor, as a kubelet and as a workload's owner. */
export async function maintenanceCluster(plane: TestControlPlane) {
  const { client } = plane;
  const namespace = uniqueName("work");
  await client.create(namespaces, { metadata: { name: namespace } });
  const accounts = resourceOf({ apiVersion: "v1", kind: "ServiceAccount" });
  await ignoring([409], client.create(accounts, { metadata: { name: "default", namespace } }));
  // Pods need a controller that exists, or the garbage collector takes them, and that never acts on them.
  const anchor = await client.create(resourceOf({ apiVersion: "v1", kind: "ConfigMap" }), {
    metadata: { name: "anchor", namespace },
  });
  const controller = {
    apiVersion: "v1",
    kind: "ConfigMap",
    name: "anchor",
    uid: anchor.metadata.uid,
    controller: true,
  };
  const at = (name: string) => ({ name, namespace });
  const made = { nodes: [], pods: [] };

  const cluster = {
    namespace,
    at,
    key: (name: string) => `${namespace}/${name}`,
    read: (name: string) => client.get(nodeMaintenances, at(name)),
    edit: (name: string, patch: object) => client.patch(nodeMaintenances, at(name), patch),
    remove: (name: string) => client.delete(nodeMaintenances, at(name)),
    gone: (name: string) => eventually(async () => assert.equal(await cluster.read(name), undefined)),
    isCordoned: async (name: string) => (await client.get(nodes, { name })).spec.unschedulable ?? false,
    setCordon: (name: string, unschedulable: boolean) => client.patch(nodes, { name }, { spec: { unschedulable } }),
    readPod: (name: string) => client.get(pods, at(name)),
    /** What a kubelet does once the containers have stopped. */
    reap: (name: string) => client.delete(pods, at(name), { gracePeriodSeconds: 0 }),
    evicted: (name: string) =>
      eventually(async () => assert.ok((await cluster.readPod(name)).metadata.deletionTimestamp)),
    isUntouched: async (name: string) => (await cluster.readPod(name)).metadata.deletionTimestamp === undefined,

    configure: (spec: object) =>
      client.apply(maintenanceOperatorConfigs, { metadata: configName, spec }, { fieldManager: "test", force: true }),

    async node(name = uniqueName("node")) {
      made.nodes.push(name);
      const status = { conditions: [{ type: "Ready", status: "True" }] };
      await client.create(nodes, { metadata: { name, labels: { [hostLabel]: name } }, status });
      return name;
    },
    nodes: (count: number) => Promise.all(Array.from({ length: count }, () => cluster.node())),
    setReady(name: string, isReady: boolean) {
      const status = { conditions: [{ type: "Ready", status: isReady ? "True" : "Unknown" }] };
      return client.patch(nodes, { name }, { status }, { subresource: "status" });
    },

    /** Named as its node, unless `metadata` says otherwise. */
    request: (nodeName: string, spec = {}, metadata = {}) =>
      client.create(nodeMaintenances, {
        metadata: { ...at(nodeName), ...metadata },
        spec: { nodeName, requestorID: "test.nodeward.dev", ...spec },
      }),
    reaches: (name: string, phase: string, message = /./) =>
      eventually(async () => {
        const request = await cluster.read(name);
        const ready = findCondition(request.status?.conditions, "Ready");
        assert.equal(ready?.reason, phase, `${ready?.reason}: ${ready?.message}`);
        assert.match(ready.message, message);
        return request;
      }),
    /** Returns once the hub has answered a later request, and so has had its chance to act on what came before. */
    async caughtUp() {
      const name = uniqueName("absent");
      await cluster.request(name);
      await cluster.reaches(name, "Pending", /does not exist/);
      await cluster.remove(name);
    },
    finish: (name: string) => cluster.remove(name).then(() => cluster.gone(name)),
    phases: async () => (await client.list(nodeMaintenances, { namespace })).items.map(phaseOf),
    /** What another operator writes once it has prepared the node. */
    declareReady(request: { namespace?: string; name: string }) {
      const ready = { ...finding("Ready", true, "Ready", ""), lastTransitionTime: timestamp(Date.now()) };
      return client.patch(nodeMaintenances, request, { status: { conditions: [ready] } }, { subresource: "status" });
    },
    setFailed(name: string, failed: boolean) {
      const condition = {
        type: "RequestorFailed",
        status: failed ? "True" : "False",
        reason: "FailedMaintenance",
        message: "the firmware did not flash",
        lastTransitionTime: timestamp(Date.now()),
      };
      const options = { subresource: "status", fieldManager: "requestor" };
      return client.apply(nodeMaintenances, { metadata: at(name), status: { conditions: [condition] } }, options);
    },
    async eventsOf(name: string) {
      const { items } = await client.list(events, { namespace, fieldSelector: `involvedObject.name=${name}` });
      return items.sort(
        (left, right) => Number(left.metadata.resourceVersion) - Number(right.metadata.resourceVersion),
      );
    },

    /** Running, Ready and with a controller, unless told otherwise. */
    async pod(nodeName: string, { labels = {}, metadata = {}, spec = {}, requests = {}, phase = "Running" } = {}) {
      const containers = [{ name: "main", image: "none", resources: { requests, limits: requests } }];
      const pod = await client.create(pods, {
        metadata: { ...at(uniqueName("pod")), labels, ownerReferences: [controller], ...metadata },
        spec: { nodeName, containers, ...spec },
      });
      made.pods.push({ name: pod.metadata.name, namespace: pod.metadata.namespace });
      await cluster.setPhase(pod.metadata.name, phase, pod.metadata.namespace);
      return pod.metadata.name;
    },
    setPhase(name: string, phase: string, inNamespace = namespace) {
      const status = { phase, conditions: [{ type: "Ready", status: phase === "Running" ? "True" : "False" }] };
      return client.patch(pods, { name, namespace: inNamespace }, { status }, { subresource: "status" });
    },

    /** Returns once the real controller has worked out how many evictions it allows. */
    async disruptionBudget(matchLabels: object, minAvailable: number, healthy: number) {
      const metadata = at(uniqueName("budget"));
      await client.create(disruptionBudgets, { metadata, spec: { minAvailable, selector: { matchLabels } } });
      await eventually(async () => {
        const { status } = await client.get(disruptionBudgets, metadata);
        assert.deepEqual([status.observedGeneration, status.currentHealthy], [1, healthy]);
      });
      return metadata.name;
    },

    /** A bound claim and its volume, of one name, that only these nodes reach. Gives the part of a pod's spec. */
    async volumeOn(...hosts: string[]) {
      const name = uniqueName("data");
      const common = { accessModes: ["ReadWriteOnce"], storageClassName: "" };
      const nodeSelectorTerms = [{ matchExpressions: [{ key: hostLabel, operator: "In", values: hosts }] }];
      const source = { local: { path: "/nowhere" }, nodeAffinity: { required: { nodeSelectorTerms } } };
      await client.create(persistentVolumes, {
        metadata: { name },
        spec: { ...common, ...source, capacity: { storage: "1Gi" }, claimRef: at(name) },
      });
      const resources = { requests: { storage: "1Gi" } };
      await client.create(claims, { metadata: at(name), spec: { ...common, resources, volumeName: name } });
      return { volumes: [{ name, persistentVolumeClaim: { claimName: name } }] };
    },

    /** Removes the requests, pods, nodes and budget, with or without a hub. */
    async clear() {
      const requests = async () => (await client.list(nodeMaintenances, { namespace })).items;
      await eventually(async () => {
        const drop = async ({ metadata }) => {
          await cluster.remove(metadata.name);
          await ignoring([404], cluster.edit(metadata.name, { metadata: { finalizers: null } }));
        };
        await Promise.all((await requests()).map(drop));
        assert.deepEqual(await requests(), []);
      });
      await Promise.all([
        ...made.pods.splice(0).map((pod) => client.delete(pods, pod, { gracePeriodSeconds: 0 })),
        ...made.nodes.splice(0).map((name) => client.delete(nodes, { name })),
        client.delete(maintenanceOperatorConfigs, configName),
      ]);
    },
  };
  return cluster;
}
