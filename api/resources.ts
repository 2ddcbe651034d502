/**
 * api/ holds our kinds and every name that is stored in a cluster, and does no I/O. Begin here, with the kinds as clients
 * and informers take them. Their schemas are in `kinds/`, and their conditions in `reasons/`. `installation.ts` gathers
 * the CRDs, the `*-policy.ts` and `rights.ts` for the chart. Only types come from the schemas, so no program loads zod.
 */

import type { AppliedManifestWork } from "./kinds/applied-manifest-work.ts";
import type { BlockDevice } from "./kinds/block-device.ts";
import type { LvmLogicalVolume } from "./kinds/lvm-logical-volume.ts";
import type { LvmLogicalVolumeSnapshot } from "./kinds/lvm-logical-volume-snapshot.ts";
import type { LvmVolumeGroup } from "./kinds/lvm-volume-group.ts";
import type { MaintenanceOperatorConfig } from "./kinds/maintenance-operator-config.ts";
import type { ManifestWork } from "./kinds/manifest-work.ts";
import type { NodeAgent } from "./kinds/node-agent.ts";
import type { NodeMaintenance } from "./kinds/node-maintenance.ts";
import type { NodePool } from "./kinds/node-pool.ts";
import type { NodeRollout } from "./kinds/node-rollout.ts";
import type { NodeRolloutRevision } from "./kinds/node-rollout-revision.ts";
import type { Resource } from "./object.ts";
import { served } from "./served.ts";

export const manifestWorks: Resource<ManifestWork> = served.manifestWorks;
export const appliedManifestWorks: Resource<AppliedManifestWork> = served.appliedManifestWorks;
export const nodeAgents: Resource<NodeAgent> = served.nodeAgents;
export const nodeRollouts: Resource<NodeRollout> = served.nodeRollouts;
export const rolloutRevisions: Resource<NodeRolloutRevision> = served.rolloutRevisions;
export const nodePools: Resource<NodePool> = served.nodePools;
export const blockDevices: Resource<BlockDevice> = served.blockDevices;
export const lvmVolumeGroups: Resource<LvmVolumeGroup> = served.lvmVolumeGroups;
export const lvmLogicalVolumes: Resource<LvmLogicalVolume> = served.lvmLogicalVolumes;
export const lvmLogicalVolumeSnapshots: Resource<LvmLogicalVolumeSnapshot> = served.lvmLogicalVolumeSnapshots;
export const nodeMaintenances: Resource<NodeMaintenance> = served.nodeMaintenances;
export const maintenanceOperatorConfigs: Resource<MaintenanceOperatorConfig> = served.maintenanceOperatorConfigs;
