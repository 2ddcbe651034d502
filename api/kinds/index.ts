/** Each file here is one kind: its schema, from which come its type and its CRD. `../kind.ts` has what they are made of. */

import type { KindDefinition } from "../kind.ts";
import type { KubeObject, Resource } from "../object.ts";
import * as resources from "../resources.ts";
import { appliedManifestWorkKind } from "./applied-manifest-work.ts";
import { backupPolicyKind } from "./backup-policy.ts";
import { backupStoreKind } from "./backup-store.ts";
import { blockDeviceKind } from "./block-device.ts";
import { lvmLogicalVolumeKind } from "./lvm-logical-volume.ts";
import { lvmLogicalVolumeSnapshotKind } from "./lvm-logical-volume-snapshot.ts";
import { lvmVolumeGroupKind } from "./lvm-volume-group.ts";
import { maintenanceOperatorConfigKind } from "./maintenance-operator-config.ts";
import { maintenancePolicyKind } from "./maintenance-policy.ts";
import { manifestWorkKind } from "./manifest-work.ts";
import { nodeAgentKind } from "./node-agent.ts";
import { nodeMaintenanceKind } from "./node-maintenance.ts";
import { nodePoolKind } from "./node-pool.ts";
import { nodeRolloutKind } from "./node-rollout.ts";
import { nodeRolloutRevisionKind } from "./node-rollout-revision.ts";
import { volumeBackupKind } from "./volume-backup.ts";
import { volumeMoveKind } from "./volume-move.ts";

export const kinds: KindDefinition[] = [
  { resource: resources.blockDevices, ...blockDeviceKind },
  { resource: resources.lvmVolumeGroups, ...lvmVolumeGroupKind },
  { resource: resources.lvmLogicalVolumes, ...lvmLogicalVolumeKind },
  { resource: resources.lvmLogicalVolumeSnapshots, ...lvmLogicalVolumeSnapshotKind },
  { resource: resources.backupStores, ...backupStoreKind },
  { resource: resources.backupPolicies, ...backupPolicyKind },
  { resource: resources.volumeBackups, ...volumeBackupKind },
  { resource: resources.appliedManifestWorks, ...appliedManifestWorkKind },
  { resource: resources.manifestWorks, ...manifestWorkKind },
  { resource: resources.nodeAgents, ...nodeAgentKind },
  { resource: resources.nodePools, ...nodePoolKind },
  { resource: resources.maintenancePolicies, ...maintenancePolicyKind },
  { resource: resources.nodeRollouts, ...nodeRolloutKind },
  { resource: resources.rolloutRevisions, ...nodeRolloutRevisionKind },
  { resource: resources.volumeMoves, ...volumeMoveKind },
  { resource: resources.nodeMaintenances, ...nodeMaintenanceKind },
  { resource: resources.maintenanceOperatorConfigs, ...maintenanceOperatorConfigKind },
];

export function definitionOf(resource: Resource<KubeObject>): KindDefinition {
  return kinds.find((each) => each.resource === resource) as KindDefinition;
}
