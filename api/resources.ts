/**
 * api/ holds our kinds and every name that is stored in a cluster, and does no I/O. Begin here, with the kinds as clients
 * and informers take them. Their schemas are in `kinds/`, and their conditions in `reasons/`. `installation.ts` gathers
 * the CRDs, the `*-policy.ts` and `rights.ts` for the chart. Only types come from the schemas, so no program loads zod.
 */

import type { AppliedManifestWork } from "./kinds/applied-manifest-work.ts";
import type { BackupPolicy } from "./kinds/backup-policy.ts";
import type { BackupStore } from "./kinds/backup-store.ts";
import type { BlockDevice } from "./kinds/block-device.ts";
import type { LvmLogicalVolume } from "./kinds/lvm-logical-volume.ts";
import type { LvmLogicalVolumeSnapshot } from "./kinds/lvm-logical-volume-snapshot.ts";
import type { LvmVolumeGroup } from "./kinds/lvm-volume-group.ts";
import type { MaintenanceOperatorConfig } from "./kinds/maintenance-operator-config.ts";
import type { MaintenancePolicy } from "./kinds/maintenance-policy.ts";
import type { ManifestWork } from "./kinds/manifest-work.ts";
import type { NodeAgent } from "./kinds/node-agent.ts";
import type { NodeMaintenance } from "./kinds/node-maintenance.ts";
import type { NodePool } from "./kinds/node-pool.ts";
import type { NodeRollout } from "./kinds/node-rollout.ts";
import type { NodeRolloutRevision } from "./kinds/node-rollout-revision.ts";
import type { VolumeBackup } from "./kinds/volume-backup.ts";
import type { VolumeMove } from "./kinds/volume-move.ts";
import type { KubeObject, Resource } from "./object.ts";

type Address = Omit<Resource<KubeObject>, "trim" | "objectType">;

function inApi(group: string, version: string): (kind: string, scope: "Cluster" | "Namespaced") => Address {
  return (kind, scope) => ({
    group,
    version,
    kind,
    plural: `${kind.toLowerCase().replace(/y$/, "ie")}s`,
    namespaced: scope === "Namespaced",
  });
}

/** All else goes on in a cluster that lacks its CRD, as one does between the two steps of an upgrade. */
function optional(address: Address): Address {
  return { ...address, optional: true };
}

const workApi = inApi("work.open-cluster-management.io", "v1");
const storageApi = inApi("storage.deckhouse.io", "v1alpha1");
const maintenanceApi = inApi("maintenance.nvidia.com", "v1alpha1");
const ownApi = inApi("nodeward.dev", "v1alpha1");

export const manifestWorks: Resource<ManifestWork> = workApi("ManifestWork", "Namespaced");
export const appliedManifestWorks: Resource<AppliedManifestWork> = workApi("AppliedManifestWork", "Cluster");
export const nodeAgents: Resource<NodeAgent> = ownApi("NodeAgent", "Cluster");
export const nodeRollouts: Resource<NodeRollout> = ownApi("NodeRollout", "Cluster");
export const rolloutRevisions: Resource<NodeRolloutRevision> = ownApi("NodeRolloutRevision", "Namespaced");
export const nodePools: Resource<NodePool> = optional(ownApi("NodePool", "Cluster"));
export const volumeMoves: Resource<VolumeMove> = optional(ownApi("VolumeMove", "Namespaced"));
export const backupStores: Resource<BackupStore> = optional(ownApi("BackupStore", "Cluster"));
export const backupPolicies: Resource<BackupPolicy> = optional(ownApi("BackupPolicy", "Namespaced"));
export const volumeBackups: Resource<VolumeBackup> = optional(ownApi("VolumeBackup", "Namespaced"));
export const maintenancePolicies: Resource<MaintenancePolicy> = optional(ownApi("MaintenancePolicy", "Cluster"));
export const blockDevices: Resource<BlockDevice> = storageApi("BlockDevice", "Cluster");
export const lvmVolumeGroups: Resource<LvmVolumeGroup> = storageApi("LVMVolumeGroup", "Cluster");
export const lvmLogicalVolumes: Resource<LvmLogicalVolume> = storageApi("LVMLogicalVolume", "Cluster");
export const lvmLogicalVolumeSnapshots: Resource<LvmLogicalVolumeSnapshot> = storageApi(
  "LVMLogicalVolumeSnapshot",
  "Cluster",
);
export const nodeMaintenances: Resource<NodeMaintenance> = maintenanceApi("NodeMaintenance", "Namespaced");
export const maintenanceOperatorConfigs: Resource<MaintenanceOperatorConfig> = maintenanceApi(
  "MaintenanceOperatorConfig",
  "Namespaced",
);
