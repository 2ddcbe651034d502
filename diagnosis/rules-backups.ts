import { backupConditions, backupPolicyConditions, storeConditions } from "../api/reasons/backups.ts";
import { type RulesFor, rule } from "./rule.ts";

/** The rules of the backup kinds. */

export const store: RulesFor<typeof storeConditions> = {
  ready: rule(
    storeConditions.ready,
    "True",
    {
      well: ["Reachable"],
      error: [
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
      ],
    },
    {
      fixes: {
        SecretNotFound: ({ name }) => `make it, with the store's key if it has one: nodeward backup init ${name}`,
      },
    },
  ),
  listed: rule(storeConditions.listed, "True", { well: ["Listed"], warning: ["ListFailed", "RecordsUnreadable"] }),
  checkScheduled: rule(storeConditions.checkScheduled, "True", { warning: ["InvalidSchedule"] }),
};

export const backuppolicy: RulesFor<typeof backupPolicyConditions> = {
  ready: rule(backupPolicyConditions.ready, "True", {
    well: ["Scheduled"],
    intended: ["Suspended"],
    warning: ["NoClaims"],
    error: ["InvalidSchedule", "StoreNotReady", "StoreReadOnly", "Refused"],
  }),
  upToDate: rule(
    backupPolicyConditions.upToDate,
    "True",
    { well: ["UpToDate"], warning: ["BackupFailed"], error: ["Overdue"] },
    {
      fixes: {
        BackupFailed: () => "nodeward backup list shows the cause; once it is mended, run: nodeward backup now CLAIM",
        Overdue: () => "nodeward backup list shows what their backups wait for, or why they failed",
      },
    },
  ),
};

export const backup: RulesFor<typeof backupConditions> = {
  ready: rule(backupConditions.ready, "True", {
    well: ["Stored"],
    intended: ["Queued", "Running"],
    wait: ["Deleting", "ClaimNotBound", "HubUnavailable"],
    // A backup that has failed is history once a later one succeeds. Its policy's Overdue is the error.
    warning: [
      "ClaimNotFound",
      "StoreNotReady",
      "AgentDisconnected",
      "NotOurVolume",
      "StoreReadOnly",
      "NodeLost",
      "NotPermitted",
      "Missing",
      "StoreUnavailable",
      "StoreRefused",
      "RepositoryUnusable",
      "RepositoryLocked",
      "VolumeUnavailable",
      "TooLarge",
      "SnapshotFull",
      "Unreadable",
      "NoSpace",
      "OutOfMemory",
      "ResticFailed",
    ],
    error: ["Damaged"],
  }),
  verified: rule(backupConditions.verified, "True", {
    well: ["Verified"],
    summary: ["Damaged"],
    warning: ["CheckFailed"],
    error: ["RepositoryDamaged"],
  }),
};
