import { condition } from "./reasons.ts";

/** Of a BackupStore. */
export const storeConditions = {
  ready: condition("Ready", [
    "Reachable",
    "SecretNotFound",
    "SecretIncomplete",
    "WrongKey",
    "EndpointUnreachable",
    "WrongEndpoint",
    "CertificateNotTrusted",
    "BucketNotFound",
    "WrongRegion",
    "AccessDenied",
    "StoreFailing",
  ]),
  /** Whether each backup that the store held at its last listing has a VolumeBackup. */
  listed: condition("Listed", ["Listed", "ListFailed", "RecordsUnreadable"]),
  /** Present, and False, only while `spec.check.schedule` cannot be followed. */
  checkScheduled: condition("CheckScheduled", ["InvalidSchedule"]),
};

/** Of a BackupPolicy. */
export const backupPolicyConditions = {
  ready: condition("Ready", [
    "Scheduled",
    "Suspended",
    "NoClaims",
    "InvalidSchedule",
    "StoreNotReady",
    "StoreReadOnly",
    "Refused",
  ]),
  upToDate: condition("UpToDate", ["UpToDate", "BackupFailed", "Overdue"]),
};

/** Why a node's run of restic ended badly. */
const jobFailures = [
  "StoreUnavailable",
  "StoreRefused",
  "RepositoryUnusable",
  "RepositoryLocked",
  "VolumeUnavailable",
  "TooLarge",
  "SnapshotFull",
  "Unreadable",
  "NoSpace",
  "Damaged",
  "OutOfMemory",
  "ResticFailed",
] as const;

/** Of a VolumeBackup. */
export const backupConditions = {
  /** True while the backup is whole in the store, as far as is known. */
  ready: condition("Ready", [
    "Stored",
    "Queued",
    "Running",
    "Deleting",
    "ClaimNotFound",
    "ClaimNotBound",
    "StoreNotReady",
    "AgentDisconnected",
    "HubUnavailable",
    "NotOurVolume",
    "StoreReadOnly",
    "NodeLost",
    "NotPermitted",
    "Missing",
    ...jobFailures,
  ]),
  /** How the last check of its repository ended. */
  verified: condition("Verified", ["Verified", "Damaged", "RepositoryDamaged", "CheckFailed"]),
};

/** Of an LVMLogicalVolume that is filled from a backup. */
export const restoreConditions = {
  /** Unknown while the restore waits or runs, True once the volume is complete, and False once it has failed. */
  restored: condition("nodeward.dev/Restored", [
    "Restored",
    "Salvaged",
    "Queued",
    "Running",
    "StoreNotReady",
    "AgentDisconnected",
    "HubUnavailable",
    "NotPermitted",
    ...jobFailures,
  ]),
};
