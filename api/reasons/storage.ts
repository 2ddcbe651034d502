import { condition, deliveredWith, deliveryConditions, openCondition } from "./reasons.ts";

/** Of a BlockDevice. */
export const deviceConditions = {
  consumable: condition("Consumable", [
    "Available",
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
    "Unreadable",
    "Missing",
  ]),
  /** How its last wipe ended. */
  wiped: condition("nodeward.dev/Wiped", ["Wiped", "WipeFailed"]),
};

/** Present only where there is a mirror, or one was asked for. A group has that of its worst mirror. */
const redundant = condition("nodeward.dev/Redundant", [
  "InSync",
  "Syncing",
  "Scrubbing",
  "Degraded",
  "Rebuilding",
  "Mismatches",
  "NotMirrored",
]);

/** Of an LVMVolumeGroup. */
export const groupConditions = {
  delivered: deliveredWith(["DeletionProtected", "OtherFinalizers"]),
  guarded: deliveryConditions.guarded,
  agentReady: condition("AgentReady", ["Connected", "AgentDisconnected"]),
  vgReady: condition("VGReady", [
    "Updated",
    "NotCreated",
    "VGNotFound",
    "NotOurs",
    "DiskMissing",
    "AmbiguousName",
    "ScanFailed",
    "LVMNotFound",
    "StorageOff",
  ]),
  applied: condition("VGConfigurationApplied", [
    "Applied",
    "Creating",
    "Updating",
    "Terminating",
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
  ]),
  poolsHealthy: condition("nodeward.dev/ThinPoolsHealthy", ["Healthy", "NearlyFull", "Refusing"]),
  metadataSpace: condition("nodeward.dev/MetadataSpace", ["Enough", "NearlyFull"]),
  redundant,
  /** The hub's summary of the others. */
  ready: condition("Ready", ["ValidConditionStates", "InvalidConditionStates", "Pending", "Terminating"]),
};

/** Of an LVMLogicalVolume or an LVMLogicalVolumeSnapshot. */
export const volumeConditions = {
  delivered: deliveredWith([
    "GroupNotFound",
    "SourceNotReady",
    "ValidationFailed",
    "UsedByPersistentVolume",
    "BeingCloned",
    "OtherFinalizers",
  ]),
  guarded: deliveryConditions.guarded,
  ready: condition("Ready", [
    "Created",
    "Creating",
    "Tagging",
    "Zeroing",
    "Filling",
    "Copying",
    "Resizing",
    "Cleaning",
    "Deleting",
    "GroupNotFound",
    "GroupNotReady",
    "ThinPoolNotFound",
    "ThinPoolNotReady",
    "SourceNotReady",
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
  ]),
  active: condition("nodeward.dev/Active", ["Active", "Inactive", "NoDeviceMapper"]),
  /** Present, and False, only while the spec asks for less than the volume has. */
  sizeApplied: condition("nodeward.dev/SizeApplied", ["ShrinkRefused"]),
  /** Present, and False, only while its filesystem needs a person. */
  filesystemHealthy: condition("nodeward.dev/FilesystemHealthy", ["FilesystemDamaged"]),
  /** Present, and False, only while an encrypted volume did not open at the last try. */
  unlocked: condition("nodeward.dev/Unlocked", ["KeyMissing", "WrongKey"]),
  /** Present, and False, only while the volume has a fence. It is Fenced once it is also closed. */
  stageable: condition("nodeward.dev/Stageable", ["Fencing", "Fenced"]),
  redundant,
};

/** Of a PersistentVolumeClaim. */
export const claimConditions = {
  /** Present, and True, only while the hub cannot give it a volume. It relays what holds up its LVMLogicalVolume. */
  waiting: condition(
    "nodeward.dev/Waiting",
    [
      "ClassNotFound",
      "InvalidParameter",
      "Unsupported",
      "NoRoom",
      "PodUnschedulable",
      "SchedulerBypassed",
      "Rescheduling",
      "Zeroing",
      "WaitingForClone",
      "SourceNotReady",
      "CannotClone",
      "CannotRestore",
      "Restoring",
      "RestoreFailed",
      "OldDataFound",
      "OrphansUnknown",
      "WaitingForPopulator",
      "WriteRefused",
    ],
    [...volumeConditions.delivered.reasons, ...volumeConditions.ready.reasons],
  ),
  /** Present, and False, only while a bound claim's volume needs a person. */
  volumeHealthy: condition("nodeward.dev/VolumeHealthy", [
    "Lost",
    "ThinPoolFailed",
    "Degraded",
    "Rebuilding",
    "Mismatches",
    "NotMirrored",
    "VolumeBeingDeleted", "KeyMissing", "WrongKey",
    "FilesystemDamaged",
    "Salvaged",
  ]),
  /** Present, and True, only while a Pending pod is kept from a claim that has been bound. */
  podBlocked: condition("nodeward.dev/PodBlocked", [
    "NodeGone",
    "NodeUnavailable",
    "WrongNode",
    "VolumesApart",
    "NoVolume",
    "ClaimDeleted",
    "ClaimNotFound",
    "PodUnschedulable",
  ]),
  /** Present, and True, only while a bound claim is asked to be restored in place. */
  restoring: condition("nodeward.dev/Restoring", [
    "SourceNotReady",
    "CannotRestore",
    "WaitingForOthers",
    "NoRoom",
    "Restoring",
    "RestoreFailed",
    "WaitingForNode",
    "StoppingPods",
    "Switching",
  ]),
  resizing: openCondition("Resizing", ["Resizing"]),
  controllerResizeError: openCondition("ControllerResizeError", ["VolumeResizeFailed"]),
  fileSystemResizePending: openCondition("FileSystemResizePending", ["FileSystemResizeRequired"]),
  /** The kubelet's. */
  nodeResizeError: openCondition("NodeResizeError"),
};
