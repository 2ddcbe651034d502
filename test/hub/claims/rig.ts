import assert from "node:assert/strict";
import { execFile } from "node:child_process";
import { provisioningAnnotations } from "../../../api/claim-names.ts";
import { findCondition } from "../../../api/conditions.ts";
import { csiDriverName, topologyKey } from "../../../api/csi-names.ts";
import { claimConditions } from "../../../api/reasons/storage.ts";
import { lvmVolumeGroups } from "../../../api/resources.ts";
import { events, namespaces } from "../../../kube/built-in.ts";
import { nodes } from "../../../kube/nodes.ts";
import { claims, persistentVolumes, storageCapacities, storageClasses } from "../../../kube/volume-kinds.ts";
import { systemNamespace, type TestControlPlane, uniqueName } from "../../support/control-plane.ts";
import { builtCommand } from "../../support/sandbox.ts";
import { objectsOf, startStorageNode, storageObjects } from "../../support/storage-rig.ts";
import { eventually } from "../../support/wait.ts";

export const mebibytes = (count: number) => count * 1024 * 1024;

/** The Nodes that earlier files left would be awaited, since their agents never list their orphans to our hub. */
export async function removeNodes({ client }: TestControlPlane) {
  for (const { metadata } of (await client.list(nodes)).items) await client.delete(nodes, { name: metadata.name });
}

/** A namespace, and short ways to make and follow claims in it. Its classes select only the groups of its nodes. */
export async function claimsRig(plane: TestControlPlane, waiting = {}) {
  const { client } = plane;
  const namespace = uniqueName("claims");
  await client.create(namespaces, { metadata: { name: namespace } });
  const objects = { ...storageObjects(client, waiting), pvs: objectsOf(client, persistentVolumes, waiting) };
  const get = (name: string) => client.get(claims, { namespace, name });
  const until = (name: string, check) =>
    eventually(async () => {
      const claim = await get(name);
      assert.ok(claim && check(claim), `${name}: ${JSON.stringify([claim?.metadata.annotations, claim?.status])}`);
      return claim;
    }, waiting);
  const mark = async (node: string, group: string) => {
    await client.patch(nodes, { name: node }, { metadata: { labels: { [topologyKey]: node } } });
    await client.patch(lvmVolumeGroups, { name: group }, { metadata: { labels: { rig: namespace } } });
  };

  const rig = {
    ...objects,
    namespace,
    get,
    until,
    mark,
    async addNode(hub, sizeBytes = mebibytes(1024), agentOptions = {}) {
      const node = await startStorageNode(plane, hub, { sizeBytes, agentOptions });
      await mark(node.agent.node, node.group.name);
      return { ...node, name: node.agent.node };
    },
    async addClass(parameters = {}, more = {}) {
      const name = uniqueName("class");
      await client.create(storageClasses, {
        metadata: { name },
        provisioner: csiDriverName,
        volumeBindingMode: "WaitForFirstConsumer",
        allowVolumeExpansion: true,
        parameters: { volumeGroupSelector: `rig=${namespace}`, ...parameters },
        ...more,
      });
      return name;
    },
    /** With a `node`, as the scheduler leaves it. */
    create(name: string, storageClassName: string, { node = "", size = "8Mi", annotations = {}, ...spec } = {}) {
      const selected = node && { [provisioningAnnotations.selectedNode]: node };
      return client.create(claims, {
        metadata: { name, namespace, annotations: { ...selected, ...annotations } },
        spec: { storageClassName, accessModes: ["ReadWriteOnce"], resources: { requests: { storage: size } }, ...spec },
      });
    },
    /** Waits for the claim's LVMLogicalVolume to exist. */
    volumeOf: ({ uid }) =>
      eventually(async () => (await objects.volumes.get(`pvc-${uid}`)) ?? assert.fail(`claim ${uid} has no volume`)),
    patch: (name: string, patch: object) => client.patch(claims, { namespace, name }, patch),
    resize: (name: string, storage: string) => rig.patch(name, { spec: { resources: { requests: { storage } } } }),
    async delete(name: string) {
      await client.delete(claims, { namespace, name });
      await eventually(async () => assert.equal(await get(name), undefined));
    },
    /** Gives the claim's PersistentVolume, once the hub is done with it. */
    async bound(name: string) {
      const { spec } = await until(name, ({ status }) => status.phase === "Bound");
      const { csi } = (await objects.pvs.get(spec.volumeName)).spec;
      await objects.volumes.until(
        csi.volumeHandle,
        (_, { metadata }) => !metadata.annotations["nodeward.dev/awaited-by"],
      );
      return objects.pvs.get(spec.volumeName);
    },
    /** Waits for the condition and its Event, and gives the message. */
    async waits(name: string, reason: string, type: string = claimConditions.waiting.type) {
      const claim = await until(name, ({ status }) => findCondition(status.conditions, type)?.reason === reason);
      const { message } = findCondition(claim.status.conditions, type);
      await eventually(async () => assert.ok((await rig.eventsOf(claim)).some((event) => event.message === message)));
      return message;
    },
    eventsOf: async ({ metadata }) =>
      (await client.list(events, { fieldSelector: `involvedObject.uid=${metadata.uid}` })).items,
    /** Waits until the class's largest volume on each node is as given. */
    capacityIs: (className: string, expected: Record<string, string>) =>
      eventually(async () => {
        const { items } = await client.list(storageCapacities, { namespace: systemNamespace });
        const own = items.filter(({ storageClassName }) => storageClassName === className);
        const sizes = own.map((each) => [each.nodeTopology.matchLabels[topologyKey], each.maximumVolumeSize]);
        assert.deepEqual(Object.fromEntries(sizes), expected);
        return own;
      }),
    /** Waits until nothing is left of a claim's volume. */
    async freed(node, name: string) {
      await Promise.all([objects.pvs.gone(name), objects.volumes.gone(name)]);
      assert.equal((await node.lvs())[name], undefined);
    },
    /** Takes a bound claim's objects away with no word to its node, as the loss of etcd would. */
    async lose(name: string) {
      const pv = await rig.bound(name);
      await objects.pvs.patch(pv.metadata.name, { spec: { persistentVolumeReclaimPolicy: "Retain" } });
      await rig.delete(name);
      await objects.pvs.delete(pv.metadata.name);
      await objects.pvs.gone(pv.metadata.name);
      await objects.volumes.vanish(pv.spec.csi.volumeHandle);
      return pv;
    },
  };
  return rig;
}

/** Runs `nodeward orphans` as a user does. */
export async function orphansCommand({ kubeconfig }: TestControlPlane, args: string[], input = "") {
  const argv = [await builtCommand(), "orphans", ...args, "--kubeconfig", kubeconfig];
  return new Promise<{ code: unknown; stdout: string; stderr: string }>((resolve) => {
    const child = execFile(process.execPath, argv, (error, stdout, stderr) =>
      resolve({ code: error?.code ?? 0, stdout, stderr }),
    );
    child.stdin.end(input);
  });
}

/** An object as a backup holds it. */
export function backedUp({ metadata: { name, namespace, labels, annotations, finalizers }, spec }) {
  return { metadata: { name, namespace, labels, annotations, finalizers }, spec };
}

export const uuidIn = (pv) => pv.spec.csi.volumeAttributes["nodeward.dev/uuid"];
