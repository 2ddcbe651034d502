/** How each driver that we take over from records its volumes, and what makes it destroy one. */
import { fieldAt } from "../../api/json.ts";
import { type KubeObject, type Resource, resourceOf } from "../../api/object.ts";
import { lvmLogicalVolumes } from "../../api/resources.ts";

/** Where a record says that its volume is. */
export interface Whereabouts {
  /** The `volumeHandle` of its PersistentVolume. */
  handle: string;
  node: string;
  /** TopoLVM keeps its groups in each node's own settings. Its volumes' names are UIDs, so they need none. */
  vgName?: string;
  lvName: string;
}

export interface Driver {
  /** Of the CSI driver. */
  name: string;
  /** Its object for each volume. */
  records: Resource<KubeObject>;
  /** Undefined where the records are LVMLogicalVolumes, which stay. */
  whereabouts?: (record: KubeObject) => Whereabouts;
  /** On a record. While it is there, deleting the record, its namespace or its CRD has the node remove the volume. */
  finalizer: string;
  /** An annotation that keeps the driver from putting its finalizer back. */
  ignoreMark?: string;
  /** Only the driver takes it off a claim, so after its uninstall no such claim could be deleted. */
  claimFinalizer?: string;
}

function textAt(record: KubeObject, ...path: string[]): string {
  const value = fieldAt(record, ...path);
  return typeof value === "string" ? value : "";
}

function topoLvm(name: string): Driver {
  return {
    name,
    records: { group: name, version: "v1", kind: "LogicalVolume", plural: "logicalvolumes", namespaced: false },
    whereabouts(record) {
      const handle = textAt(record, "status", "volumeID");
      return { handle, node: textAt(record, "spec", "nodeName"), lvName: handle };
    },
    finalizer: `${name}/logicalvolume`,
    ignoreMark: `${name}/pendingdeletion`,
    claimFinalizer: `${name}/pvc`,
  };
}

const openEbs: Driver = {
  name: "local.csi.openebs.io",
  records: {
    group: "local.openebs.io",
    version: "v1alpha1",
    kind: "LVMVolume",
    plural: "lvmvolumes",
    namespaced: true,
  },
  whereabouts: (record) => ({
    handle: record.metadata.name,
    node: textAt(record, "spec", "ownerNodeID"),
    vgName: textAt(record, "spec", "volGroup"),
    lvName: record.metadata.name,
  }),
  finalizer: "lvm.openebs.io/finalizer",
};

export const deckhouse: Driver = {
  name: "local.csi.storage.deckhouse.io",
  records: lvmLogicalVolumes as Resource<KubeObject>,
  finalizer: "storage.deckhouse.io/sds-local-volume-csi",
};

export const drivers: readonly Driver[] = [topoLvm("topolvm.io"), topoLvm("topolvm.cybozu.com"), openEbs, deckhouse];

const shortNames = new Map([
  ["topolvm", "topolvm.io"],
  ["openebs", openEbs.name],
  ["deckhouse", deckhouse.name],
]);

export function driverNamed(given: string): Driver {
  const driver = drivers.find(({ name }) => name === (shortNames.get(given) ?? given));
  if (driver) return driver;
  const known = drivers.map(({ name }) => name).join(", ");
  throw new Error(`--from ${JSON.stringify(given)} is no driver that Nodeward can take over from; there are: ${known}`);
}

/** OpenShift's LVM Storage runs TopoLVM, and removes whole groups when one of these is deleted. */
export const lvmClusters = resourceOf({ apiVersion: "lvm.topolvm.io/v1alpha1", kind: "LVMCluster" });

/** Deckhouse's node agent, which acts on the same objects as ours. */
export const deckhouseAgent = { namespace: "d8-sds-node-configurator", name: "sds-node-configurator" };
