import { claimConditions, deviceConditions, groupConditions, volumeConditions } from "../api/reasons/storage.ts";
import { storageAnnotations } from "../api/storage-names.ts";
import { guarded, outdated, type RulesFor, rule, type Subject, undeliverable } from "./rule.ts";

function replaceDisk(group: string): string {
  return `plug the disk back in, or give it up with: nodeward disk replace ${group}`;
}

function restoreLost({ claim }: Subject): string {
  const restore = claim ? `run: nodeward backup restore --latest ${claim}` : "delete it and restore from a backup";
  return `bring back the disk that held it; if its data is gone for good, ${restore}`;
}

const stopUsingPool = (): string => "scale the workloads that use the pool's volumes to zero, or drain the node";

const redundant = rule(
  groupConditions.redundant,
  "True",
  {
    well: ["InSync", "Syncing", "Scrubbing"],
    warning: ["Rebuilding", "Mismatches"],
    error: ["Degraded", "NotMirrored"],
  },
  {
    fixes: {
      Degraded: () => "plug the disk back in, or put in a blank one that the group's selector matches",
      Rebuilding: () => "leave the node's disks in until the rebuild has ended",
      Mismatches: () =>
        "check both disks with smartctl, and the data against a backup; a scrub cannot tell which is right",
      NotMirrored: () =>
        "move the claim to a group that has two disks, or restore it into a new claim of a raid1 class",
    },
  },
);

export const device: RulesFor<typeof deviceConditions> = {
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
    { fixes: { Missing: ({ name, group }) => replaceDisk(group || name) } },
  ),
  wiped: rule(deviceConditions.wiped, "True", { well: ["Wiped"], warning: ["WipeFailed"] }),
};

export const group: RulesFor<typeof groupConditions> = {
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
  redundant,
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

export const volume: RulesFor<typeof volumeConditions> = {
  delivered: rule(volumeConditions.delivered, "True", volumeDelivered),
  ready: rule(volumeConditions.ready, "True", volumeReady, {
    fixes: {
      Lost: restoreLost,
      ThinPoolFailed: stopUsingPool,
      NotEnoughSpace: ({ group = "its group" }) => `give ${group} another disk, or delete a volume of it`,
    },
  }),
  filesystemHealthy: rule(volumeConditions.filesystemHealthy, "True", { error: ["FilesystemDamaged"] }),
  redundant,
  unlocked: rule(volumeConditions.unlocked, "True", { error: ["KeyMissing", "WrongKey"] }),
  sizeApplied: rule(volumeConditions.sizeApplied, "True", { warning: ["ShrinkRefused"] }),
  stageable: rule(volumeConditions.stageable, "True", { intended: ["Fencing", "Fenced"] }),
  active: "informative",
  guarded,
};

export const claim: RulesFor<typeof claimConditions> = {
  waiting: rule(
    claimConditions.waiting,
    "False",
    {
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
        "PodUnschedulable",
        "SchedulerBypassed",
        "CannotClone",
        "CannotRestore",
        "RestoreFailed",
        "OldDataFound",
        "WriteRefused",
      ],
    },
    { fixes: { NoRoom: () => "add a disk or a node that the class selects, delete other volumes, or ask for less" } },
  ),
  volumeHealthy: rule(
    claimConditions.volumeHealthy,
    "True",
    {
      warning: ["Salvaged", "Rebuilding", "Mismatches"],
      error: [
        "Lost",
        "ThinPoolFailed",
        "Degraded",
        "NotMirrored",
        "VolumeBeingDeleted",
        "KeyMissing",
        "WrongKey",
        "FilesystemDamaged",
      ],
    },
    { fixes: { ...redundant.fixes, Lost: restoreLost, ThinPoolFailed: stopUsingPool } },
  ),
  podBlocked: rule(
    claimConditions.podBlocked,
    "False",
    {
      // The node's own problem says whether that is meant. A claim that is missing may be any driver's.
      warning: ["NodeUnavailable", "ClaimNotFound"],
      error: ["NodeGone", "WrongNode", "VolumesApart", "NoVolume", "ClaimDeleted", "PodUnschedulable"],
    },
    {
      fixes: {
        NodeGone: ({ node }) =>
          node &&
          `bring the node back; or, to restore its claims elsewhere from their backups, run: nodeward retire ${node} --force --restore-claims`,
        WrongNode: () => "let the pod run on that node, or move the claim to one that it may run on",
        VolumesApart: () => "move one of the claims to the other's node",
        NoVolume: () => "see whether its data is still on a node: nodeward orphans list",
        ClaimDeleted: () => "stop the pods that still use the claim, and then create it again",
        ClaimNotFound: () => "create the claim, or mend its name in the pod's spec",
      },
    },
  ),
  restoring: rule(claimConditions.restoring, "False", {
    intended: ["Restoring"],
    wait: ["SourceNotReady", "WaitingForOthers", "StoppingPods", "Switching"],
    error: ["CannotRestore", "NoRoom", "RestoreFailed", "WaitingForNode"],
  }),
  controllerResizeError: rule(
    claimConditions.controllerResizeError,
    "False",
    { error: ["VolumeResizeFailed"] },
    {
      fixes: {
        VolumeResizeFailed: () =>
          "if it lacks room, add a disk to its group, delete other volumes there, or ask for less",
      },
    },
  ),
  limited: rule(claimConditions.limited, "True", {
    well: ["Enforced", "Recorded"],
    wait: ["WaitingForNode"],
    warning: ["ClassNotFound", "InvalidParameter", "NoCgroupV2", "NoIoController", "NoPodCgroups", "WriteFailed"],
  }),
  modifyVolumeError: rule(
    claimConditions.modifyVolumeError,
    "False",
    { warning: ["InvalidArgument"], summary: ["FailedPrecondition"] },
    { fixes: { InvalidArgument: () => "name another class in its spec.volumeAttributesClassName" } },
  ),
  modifyingVolume: rule(claimConditions.modifyingVolume, "False", {
    wait: ["VolumeModify"],
    summary: ["VolumeModifyFailed"],
  }),
  nodeResizeError: rule(claimConditions.nodeResizeError, "False", { error: [] }),
  resizing: rule(claimConditions.resizing, "False", { wait: ["Resizing"] }),
  fileSystemResizePending: rule(claimConditions.fileSystemResizePending, "False", {
    intended: ["FileSystemResizeRequired"],
  }),
};
