import { condition, openCondition } from "./reasons.ts";

/** Of a NodeAgent. */
export const nodeConditions = {
  connected: condition("Connected", ["Connected", "Disconnected", "Revoked"]),
  workNamespaceReady: condition("WorkNamespaceReady", ["Ready", "Absent", "Terminating", "NotLabelled"]),
  /** Present, and False, only while the agent cannot follow the API server. */
  apiAccessible: condition("ApiAccessible", ["Unauthorized", "Forbidden", "Unreachable"]),
  evictionsHeld: condition("EvictionsHeld", ["NoneHeld", "BrakeEngaged"]),
  /** Present, and True, only while data has outlived the node's works. */
  dataKept: condition("DataKept", ["OutlivedWork"]),
  storageReady: condition("StorageReady", ["Ready", "PartlyRead", "NoDeviceMapper", "LVMNotFound", "ScanFailed"]),
  filesystemsKnown: condition("FilesystemsKnown", ["Probed", "NotProbed"]),
  /** Present while `desiredState` is Delete. */
  retired: condition("Retired", [
    "MovingVolumes",
    "CannotMove",
    "Draining",
    "WithdrawingWorks",
    "RemovingVolumes",
    "Acknowledging",
    "Revoking",
    "Forcing",
    "VolumesInUse",
    "OrphansUnknown",
    "AgentDisconnected",
    "MachineChanged",
    "MachineUnknown",
    "StepFailed",
    "Acknowledged",
    "Forced",
  ]),
  /** Present, and True, only while there is no Node. */
  nodeDeleted: condition("NodeDeleted", [
    "GracePeriod",
    "GracePeriodOff",
    "HoldsVolumes",
    "NeverSeen",
    "ManyNodesMissing",
    "RemovingRecords",
    "ListsLeftovers",
  ]),
};

/** Of the agent's answer to a retirement. It travels on the stream, and is on no object. */
export const acknowledgementConditions = { deleting: condition("Deleting", ["NotEmpty"]) };

export const poolConditions = {
  running: condition("Running", [
    "Running",
    "Paused",
    "Starting",
    "Restarting",
    "StartFailed",
    "Crashed",
    "Deleting",
    "Stopped",
  ]),
  conflict: condition("NodeConflict", ["NoConflict", "SeveralPoolsMatch"]),
  volumeGroups: condition("VolumeGroupsReady", [
    "Ready",
    "Pending",
    "NotEnrolled",
    "NotReady",
    "Paused",
    "WriteFailed",
    "NameTaken",
    "SelectorsOverlap",
    "StorageOff",
  ]),
  maintenance: condition("MaintenanceLimitReachable", [
    "Reachable",
    "Pending",
    "Paused",
    "AdmitsNothing",
    "CappedByCluster",
    "MaintenanceOff",
  ]),
};

export const maintenanceConditions = {
  /** Its reason is the request's phase. */
  ready: condition("Ready", [
    "Pending",
    "Scheduled",
    "Cordon",
    "WaitForPodCompletion",
    "Draining",
    "Ready",
    "RequestorFailed",
  ]),
  /** The requestor's to set. */
  requestorFailed: openCondition("RequestorFailed", [
    "RolloutFailed",
    "RolloutGoesOn",
    "RebootFailed",
    "RebootDone",
    "Restored",
  ]),
  pinnedPods: condition("nodeward.dev/PinnedPods", ["NonePinned", "PinnedByVolumes"]),
  returnedPods: condition("nodeward.dev/ReturnedPods", ["ToleratesCordon"]),
  /** Present, and True, only while a mirror of the node has one copy. */
  degradedMirrors: condition("nodeward.dev/DegradedMirrors", ["MirrorDegraded"]),
  /** Present only on a request that has been deleted, and is still there. */
  released: condition("nodeward.dev/Released", [
    "Released",
    "Shared",
    "RequestorFailed",
    "NodeUnhealthy",
    "AwaitingAgent",
  ]),
};

/** Of a MaintenanceOperatorConfig. */
export const maintenanceConfigConditions = {
  inEffect: condition("nodeward.dev/InEffect", ["InEffect", "Ignored", "InvalidSpec"]),
};

export const rolloutConditions = {
  rolledOut: condition("RolledOut", [
    "Complete",
    "NoNodes",
    "Progressing",
    "Paused",
    "PoolPaused",
    "StepPaused",
    "AwaitingPromotion",
    "Undoing",
    "Undone",
    "Restored",
    "Halted",
    "NodesFailed",
    "NodesBlocked",
    "InvalidTemplate",
    "PoolNotFound",
    "RollLost",
    "WorksOff",
    "MaintenanceUnavailable",
    "Retrying",
    "Deleting",
    "PoolDeleting",
  ]),
};
