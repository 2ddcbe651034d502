import type { KubeObject, Resource } from "./object.ts";

type Address = Omit<Resource<KubeObject>, "trim" | "objectType">;

function inApi(group: string, version: string): (kind: string, scope: "Cluster" | "Namespaced") => Address {
  return (kind, scope) => ({
    group,
    version,
    kind,
    plural: `${kind.toLowerCase()}s`,
    namespaced: scope === "Namespaced",
  });
}

const workApi = inApi("work.open-cluster-management.io", "v1");
const storageApi = inApi("storage.deckhouse.io", "v1alpha1");
const maintenanceApi = inApi("maintenance.nvidia.com", "v1alpha1");
const ownApi = inApi("nodeward.dev", "v1alpha1");

/** Where our kinds are served. A kind's definition names its entry here, and resources.ts joins the entry to its type. */
export const served = {
  manifestWorks: workApi("ManifestWork", "Namespaced"),
  appliedManifestWorks: workApi("AppliedManifestWork", "Cluster"),
  nodeAgents: ownApi("NodeAgent", "Cluster"),
  nodeRollouts: ownApi("NodeRollout", "Cluster"),
  rolloutRevisions: ownApi("NodeRolloutRevision", "Namespaced"),
  nodePools: ownApi("NodePool", "Cluster"),
  blockDevices: storageApi("BlockDevice", "Cluster"),
  lvmVolumeGroups: storageApi("LVMVolumeGroup", "Cluster"),
  lvmLogicalVolumes: storageApi("LVMLogicalVolume", "Cluster"),
  lvmLogicalVolumeSnapshots: storageApi("LVMLogicalVolumeSnapshot", "Cluster"),
  nodeMaintenances: maintenanceApi("NodeMaintenance", "Namespaced"),
  maintenanceOperatorConfigs: maintenanceApi("MaintenanceOperatorConfig", "Namespaced"),
};
