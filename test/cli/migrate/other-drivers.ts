import assert from "node:assert/strict";
import { isDeleting, resourceOf } from "../../../api/object.ts";
import { lvmLogicalVolumes } from "../../../api/resources.ts";
import { ignoring } from "../../../kube/api-error.ts";
import { Informer } from "../../../kube/informer.ts";
import { persistentVolumes } from "../../../kube/volume-kinds.ts";
import { WorkQueue } from "../../../kube/work-queue.ts";
import { standInCrd } from "../../support/stand-in-crd.ts";
import { eventually } from "../../support/wait.ts";

// Stand-ins for the other drivers. They name and record volumes as those do, and destroy one whenever those would.

const crds = resourceOf({ apiVersion: "apiextensions.k8s.io/v1", kind: "CustomResourceDefinition" }, false);

export const topoLvm = {
  name: "topolvm.io",
  records: resourceOf({ apiVersion: "topolvm.io/v1", kind: "LogicalVolume" }, false),
  finalizer: "topolvm.io/logicalvolume",
  claimFinalizers: ["topolvm.io/pvc"],
  topologyKey: "topology.topolvm.io/node",
  record: ({ name, node }) => ({ metadata: { name }, spec: { name, nodeName: node, deviceClass: "ssd" } }),
  lvName: ({ metadata }) => metadata.uid,
  status: ({ metadata }) => ({ volumeID: metadata.uid }),
  ignores: ({ metadata }) => metadata.annotations?.["topolvm.io/pendingdeletion"] !== undefined,
  restoresFinalizer: true,
};

export const openEbs = {
  name: "local.csi.openebs.io",
  records: resourceOf({ apiVersion: "local.openebs.io/v1alpha1", kind: "LVMVolume" }),
  finalizer: "lvm.openebs.io/finalizer",
  topologyKey: "openebs.io/nodename",
  record: ({ name, node, vgName }) => ({
    metadata: { name, namespace: "default" },
    spec: { ownerNodeID: node, volGroup: vgName },
  }),
  lvName: ({ metadata }) => metadata.name,
  status: () => ({ state: "Ready" }),
  ignores: () => false,
};

export const deckhouse = {
  name: "local.csi.storage.deckhouse.io",
  records: lvmLogicalVolumes,
  finalizer: "storage.deckhouse.io/sds-local-volume-csi",
  topologyKey: "topology.sds-local-volume-csi/node",
  record: ({ name, group }) => ({
    metadata: { name },
    spec: { type: "Thick", size: "8Mi", lvmVolumeGroupName: group, actualLVNameOnTheNode: name },
  }),
  lvName: ({ metadata }) => metadata.name,
};

export async function installCrd(client, resource) {
  const {
    metadata: { name },
  } = await client.create(crds, standInCrd(resource));
  await eventually(() => client.list(resource));
  return async () => {
    await client.delete(crds, { name });
    await eventually(async () => assert.equal(await client.get(crds, { name }), undefined));
  };
}

export function follow(scope, client, resource, act) {
  const informer = new Informer(scope, client, resource, { trim: (object) => object });
  const handle = async (key) => informer.get(key) && ((await ignoring([404], act(informer.get(key)))) ?? undefined);
  const queue = new WorkQueue(scope, { name: resource.plural, workers: 2, handle, backoff: { baseMs: 20, maxMs: 50 } });
  informer.onChange((key) => queue.add(key));
}

/** Its node plugin, and its provisioner. `remove` is called for each volume that they destroy. */
export function runDriver(scope, client, driver, remove: (lvName: string) => Promise<unknown>) {
  follow(scope, client, driver.records, async (record) => {
    const { finalizers = [] } = record.metadata;
    if (driver.ignores(record)) return;
    if (isDeleting(record)) {
      await remove(driver.lvName(record));
      await client.patch(driver.records, record.metadata, { metadata: { finalizers: null } });
    } else if (driver.restoresFinalizer && !finalizers.includes(driver.finalizer)) {
      await client.patchSeen(driver.records, record, { metadata: { finalizers: [...finalizers, driver.finalizer] } });
    }
  });
  follow(scope, client, persistentVolumes, async (pv) => {
    const { csi, persistentVolumeReclaimPolicy: policy } = pv.spec;
    if (csi?.driver === driver.name && policy === "Delete" && (isDeleting(pv) || pv.status.phase === "Released"))
      await remove(csi.volumeHandle);
  });
}
