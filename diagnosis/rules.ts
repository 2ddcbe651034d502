import type { backupConditions, backupPolicyConditions, storeConditions } from "../api/reasons/backups.ts";
import type { moveConditions } from "../api/reasons/moves.ts";
import { maintenanceConditions, nodeConditions, poolConditions, rolloutConditions } from "../api/reasons/nodes.ts";
import type { policyConditions, requestPolicyConditions } from "../api/reasons/policies.ts";
import { claimConditions, deviceConditions, groupConditions, volumeConditions } from "../api/reasons/storage.ts";
import { workConditions } from "../api/reasons/works.ts";
import { storageAnnotations } from "../api/storage-names.ts";
import { type Rule, type RulesFor, rule } from "./rule.ts";
import { backup, backuppolicy, store } from "./rules-backups.ts";
import { move } from "./rules-moves.ts";

import { maintenancePolicyRules, requestPolicyRules } from "./rules-policies.ts";

/** How grave each reason of each condition is, and what mends it. One that is left out does not compile. */

const outdated = ["AgentOutdated"] as const;
const undeliverable = ["AgentDisconnected", "NodeRetired", "LimitReached"] as const;
const guarded = rule(workConditions.guarded, "True", { warning: ["FinalizerRemoved"] });

const node: RulesFor<typeof nodeConditions> = {
  nodeDeleted: rule(nodeConditions.nodeDeleted, "False", {
    warning: ["GracePeriod", "GracePeriodOff", "RemovingRecords", "ListsLeftovers"],
    error: ["HoldsVolumes", "NeverSeen", "ManyNodesMissing"],
  }),
  connected: rule(
    nodeConditions.connected,
    "True",
    { well: ["Connected"], error: ["Disconnected", "Revoked"] },
    {
      fixes: {
        Disconnected: ({ name }) => `start the agent; if the machine is gone for good, run: nodeward retire ${name}`,
      },
    },
  ),
  apiAccessible: rule(nodeConditions.apiAccessible, "True", { error: ["Unauthorized", "Forbidden", "Unreachable"] }),
  evictionsHeld: rule(nodeConditions.evictionsHeld, "False", { well: ["NoneHeld"], error: ["BrakeEngaged"] }),
  storageReady: rule(
    nodeConditions.storageReady,
    "True",
    { well: ["Ready", "NoDeviceMapper"], warning: ["PartlyRead"], error: ["LVMNotFound", "ScanFailed"] },
    { despiteStatus: ["PartlyRead"] },
  ),
  workNamespaceReady: rule(nodeConditions.workNamespaceReady, "True", {
    well: ["Ready"],
    wait: ["Terminating"],
    error: ["Absent", "NotLabelled"],
  }),
  retired: rule(nodeConditions.retired, "True", {
    well: ["Acknowledged", "Forced"],
    intended: ["MovingVolumes"],
    wait: [
      "Draining",
      "WithdrawingWorks",
      "RemovingVolumes",
      "Acknowledging",
      "Revoking",
      "Forcing",
      "OrphansUnknown",
      "AgentDisconnected",
    ],
    error: ["CannotMove", "VolumesInUse", "MachineChanged", "MachineUnknown", "StepFailed"],
  }),
  filesystemsKnown: rule(nodeConditions.filesystemsKnown, "True", { well: ["Probed"], warning: ["NotProbed"] }),
  dataKept: rule(nodeConditions.dataKept, "False", { warning: ["OutlivedWork"] }),
};

const work: RulesFor<typeof workConditions> = {
  delivered: rule(workConditions.delivered, "True", {
    intended: ["Paused"],
    wait: ["WaitingForDependency"],
    warning: outdated,
    error: [...undeliverable, "DependencyCycle", "NotLabelled", "NodeNotEnrolled"],
  }),
  deleting: rule(workConditions.deleting, "False", { wait: ["WorkDeleting", "WorksOff"] }),
  applied: rule(workConditions.applied, "True", {
    well: ["AppliedManifestWorkComplete"],
    error: ["AppliedManifestWorkFailed", "NotObserved", "WorksOff"],
  }),
  available: rule(workConditions.available, "True", {
    well: ["ResourcesAvailable"],
    error: ["ResourcesNotAvailable", "ResourcesStatusUnknown"],
  }),
  healthy: rule(workConditions.healthy, "True", {
    well: ["Healthy"],
    intended: ["Paused"],
    wait: ["Progressing"],
    error: ["Failed", "NotObserved"],
  }),
  pruned: rule(workConditions.pruned, "True", { wait: ["Pruning"] }),
  rulesValid: rule(workConditions.rulesValid, "True", { warning: ["ConditionRulesAggregated"] }),
  complete: "informative",
  guarded,
};

function replaceDisk(group: string = "GROUP"): string {
  return `plug the disk back in, or give it up with: nodeward disk replace ${group}`;
}

const device: RulesFor<typeof deviceConditions> = {
  consumable: rule(
    deviceConditions.consumable,
    "True",
    {
      well: ["Available"],
      intended: [
        "InVolumeGroup",
        "Mounted",
        "InUse",
        "HasFilesystem",
        "HasPartitions",
        "NotBlank",
        "StrayPartition",
        "HotPlugged",
        "SeveralPaths",
        "ReadOnly",
      ],
      error: ["Unreadable", "Missing"],
    },
    { fixes: { Missing: ({ group }) => replaceDisk(group) } },
  ),
  wiped: rule(deviceConditions.wiped, "True", { well: ["Wiped"], warning: ["WipeFailed"] }),
};

const group: RulesFor<typeof groupConditions> = {
  agentReady: rule(groupConditions.agentReady, "True", { well: ["Connected"], error: ["AgentDisconnected"] }),
  delivered: rule(groupConditions.delivered, "True", {
    wait: ["OtherFinalizers"],
    warning: outdated,
    error: [...undeliverable, "DeletionProtected"],
  }),
  vgReady: rule(
    groupConditions.vgReady,
    "True",
    {
      well: ["Updated"],
      wait: ["NotCreated"],
      error: ["VGNotFound", "NotOurs", "DiskMissing", "AmbiguousName", "ScanFailed", "LVMNotFound", "StorageOff"],
    },
    { fixes: { DiskMissing: ({ name }) => replaceDisk(name), VGNotFound: ({ name }) => replaceDisk(name) } },
  ),
  applied: rule(groupConditions.applied, "True", {
    well: ["Applied"],
    wait: ["Creating", "Updating", "Terminating"],
    error: [
      "ValidationFailed",
      "BlockDeviceNotFound",
      "NothingToAdopt",
      "ScanFailed",
      "VGNotFound",
      "VGCheckFailed",
      "VGCreationFailed",
      "VGExtendFailed",
      "VGUpdateFailed",
      "PVResizeFailed",
      "ThinPoolCreationFailed",
      "ThinPoolReconcileFailed",
      "ThinPoolLost",
      "FileDeviceNotApplied",
      "FileDeviceGrowFailed",
      "FileDeviceDrift",
    ],
  }),
  poolsHealthy: rule(
    groupConditions.poolsHealthy,
    "True",
    { well: ["Healthy"], warning: ["NearlyFull"], error: ["Refusing"] },
    {
      fixes: {
        NearlyFull: () =>
          `add a disk to the group or delete volumes; with the annotation ${storageAnnotations.growThinPools}=false, raise the pool's size in spec.thinPools`,
      },
    },
  ),
  metadataSpace: rule(
    groupConditions.metadataSpace,
    "True",
    { well: ["Enough"], warning: ["NearlyFull"] },
    {
      fixes: {
        NearlyFull: () =>
          "delete volumes or snapshots of the group, or put new ones in another; more disk space does not help",
      },
    },
  ),
  ready: rule(groupConditions.ready, "True", {
    well: ["ValidConditionStates"],
    summary: ["InvalidConditionStates"],
    wait: ["Pending", "Terminating"],
  }),
  guarded,
};

/** A claim relays these two from its volume. */
const volumeDelivered = {
  wait: ["SourceNotReady", "OtherFinalizers"],
  warning: outdated,
  error: [...undeliverable, "GroupNotFound", "ValidationFailed", "UsedByPersistentVolume", "BeingCloned"],
} as const;
const volumeReady = {
  well: ["Created"],
  intended: ["Zeroing", "Filling", "Copying"],
  wait: ["Creating", "Tagging", "Resizing", "Cleaning", "Deleting", "SourceNotReady"],
  error: [
    "GroupNotFound",
    "GroupNotReady",
    "ThinPoolNotFound",
    "ThinPoolNotReady",
    "NotEnoughSpace",
    "ValidationFailed",
    "NothingToAdopt",
    "NotOurs",
    "NameTaken",
    "Mismatch",
    "CreationFailed",
    "TaggingFailed",
    "ZeroingFailed",
    "CopyFailed",
    "SnapshotLost",
    "Incomplete",
    "ResizeFailed",
    "Lost",
    "Remapping",
    "Suspended",
    "ThinPoolFailed",
    "ActivationFailed",
    "InUse",
    "HasSnapshots",
    "WipeBlocked",
    "WipeFailed",
    "RemovalFailed",
    "ScanFailed",
    "LVMNotFound",
    "StorageOff",
  ],
} as const;

const volume: RulesFor<typeof volumeConditions> = {
  delivered: rule(volumeConditions.delivered, "True", volumeDelivered),
  ready: rule(volumeConditions.ready, "True", volumeReady, {
    fixes: {
      Lost: () => "bring back the disk that held it; if its data is gone for good, delete it and restore from a backup",
      ThinPoolFailed: () => "scale the workloads that use the pool's volumes to zero, or drain the node",
      NotEnoughSpace: ({ group = "its group" }) => `give ${group} another disk, or delete a volume of it`,
    },
  }),
  filesystemHealthy: rule(volumeConditions.filesystemHealthy, "True", { error: ["FilesystemDamaged"] }),
  sizeApplied: rule(volumeConditions.sizeApplied, "True", { warning: ["ShrinkRefused"] }),
  stageable: rule(volumeConditions.stageable, "True", { intended: ["Fencing", "Fenced"] }),
  active: "informative",
  guarded,
};

const claim: RulesFor<typeof claimConditions> = {
  waiting: rule(claimConditions.waiting, "False", {
    well: volumeReady.well,
    warning: volumeDelivered.warning,
    intended: [...volumeReady.intended, "WaitingForPopulator", "Restoring"],
    wait: [...volumeReady.wait, ...volumeDelivered.wait, "Rescheduling", "WaitingForClone", "OrphansUnknown"],
    error: [
      ...volumeReady.error,
      ...volumeDelivered.error,
      "ClassNotFound",
      "InvalidParameter",
      "Unsupported",
      "NoRoom",
      "CannotClone",
      "CannotRestore",
      "RestoreFailed",
      "OldDataFound",
      "WriteRefused",
    ],
  }),
  volumeHealthy: rule(claimConditions.volumeHealthy, "True", {
    warning: ["Salvaged"],
    error: ["VolumeBeingDeleted", "FilesystemDamaged"],
  }),
  restoring: rule(claimConditions.restoring, "False", {
    intended: ["Restoring"],
    wait: ["SourceNotReady", "WaitingForOthers", "StoppingPods", "Switching"],
    error: ["CannotRestore", "NoRoom", "RestoreFailed", "WaitingForNode"],
  }),
  controllerResizeError: rule(claimConditions.controllerResizeError, "False", { error: ["VolumeResizeFailed"] }),
  nodeResizeError: rule(claimConditions.nodeResizeError, "False", { error: [] }),
  resizing: rule(claimConditions.resizing, "False", { wait: ["Resizing"] }),
  fileSystemResizePending: rule(claimConditions.fileSystemResizePending, "False", {
    intended: ["FileSystemResizeRequired"],
  }),
};

const pool: RulesFor<typeof poolConditions> = {
  running: rule(poolConditions.running, "True", {
    well: ["Running", "Paused"],
    wait: ["Starting", "Restarting", "Deleting", "Stopped"],
    error: ["StartFailed", "Crashed"],
  }),
  volumeGroups: rule(poolConditions.volumeGroups, "True", {
    well: ["Ready"],
    intended: ["Paused"],
    wait: ["Pending", "NotEnrolled"],
    error: ["NotReady", "WriteFailed", "NameTaken", "SelectorsOverlap", "StorageOff"],
  }),
  conflict: rule(poolConditions.conflict, "False", { well: ["NoConflict"], warning: ["SeveralPoolsMatch"] }),
  maintenance: rule(poolConditions.maintenance, "True", {
    well: ["Reachable"],
    intended: ["Paused"],
    wait: ["Pending"],
    warning: ["AdmitsNothing", "CappedByCluster", "MaintenanceOff"],
  }),
};

const rollout: RulesFor<typeof rolloutConditions> = {
  rolledOut: rule(rolloutConditions.rolledOut, "True", {
    well: ["Complete"],
    intended: ["Progressing", "Paused", "PoolPaused", "StepPaused", "AwaitingPromotion"],
    wait: ["Deleting", "Undoing"],
    error: [
      "Undone",
      "NoNodes",
      "Restored",
      "Halted",
      "NodesFailed",
      "NodesBlocked",
      "InvalidTemplate",
      "PoolNotFound",
      "PoolDeleting",
      "RollLost",
      "WorksOff",
      "MaintenanceUnavailable",
      "Retrying",
    ],
  }),
};

const maintenance: RulesFor<typeof maintenanceConditions & typeof requestPolicyConditions> = {
  ...requestPolicyRules,
  requestorFailed: rule(maintenanceConditions.requestorFailed, "False", {
    well: ["RolloutGoesOn", "RebootDone"],
    error: ["RolloutFailed", "RebootFailed", "Restored"],
  }),
  released: rule(maintenanceConditions.released, "True", {
    well: ["Released"],
    intended: ["Shared"],
    wait: ["RequestorFailed", "NodeUnhealthy", "AwaitingAgent"],
  }),
  ready: rule(maintenanceConditions.ready, "True", {
    well: ["Ready"],
    intended: ["Pending", "WaitForPodCompletion"],
    wait: ["Scheduled", "Cordon", "Draining", "RequestorFailed"],
  }),
  pinnedPods: "informative",
  returnedPods: "informative",
};

/** A kind comes before those whose troubles it can cause. */
const byKind = {
  node,
  device,
  group,
  volume,
  snapshot: volume,
  claim,
  move,
  work,
  maintenancepolicy: maintenancePolicyRules,
  maintenance,
  pool,
  rollout,
  store,
  backuppolicy,
  backup,
};

type ReasonsOf<Conditions> = Conditions extends Record<string, { reasons: readonly (infer Reason)[] }> ? Reason : never;

export type DeclaredReason = ReasonsOf<
  | typeof nodeConditions
  | typeof deviceConditions
  | typeof groupConditions
  | typeof volumeConditions
  | typeof claimConditions
  | typeof moveConditions
  | typeof workConditions
  | typeof maintenanceConditions
  | typeof requestPolicyConditions
  | typeof policyConditions
  | typeof poolConditions
  | typeof rolloutConditions
  | typeof storeConditions
  | typeof backupPolicyConditions
  | typeof backupConditions
>;

export type JudgedKind = keyof typeof byKind;

export const judgedKinds = Object.keys(byKind) as JudgedKind[];

const rules = new Map(
  judgedKinds.map((kind) => [
    kind,
    Object.values<Rule | "informative">(byKind[kind]).filter((each) => each !== "informative"),
  ]),
);

export function rulesOf(kind: JudgedKind): readonly Rule[] {
  return rules.get(kind) ?? [];
}
