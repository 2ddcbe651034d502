import { shellWord } from "../api/printable.ts";
import { backupConditions, backupPolicyConditions, storeConditions } from "../api/reasons/backups.ts";
import { type RulesFor, rule, type Subject } from "./rule.ts";

/** The rules of the backup kinds. */

function initAgain({ name, location }: Subject): string | undefined {
  if (!location) return undefined;
  const { endpoint, bucket, prefix } = location;
  const inFolder = prefix ? ` --prefix ${shellWord(prefix)}` : "";
  const ready = `set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, put the store's key in the file ${name}.key if it has one`;
  return `${ready}, and run: nodeward backup init ${name} --endpoint ${shellWord(endpoint)} --bucket ${shellWord(bucket)} --key-file ${name}.key${inFolder}`;
}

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
        SecretNotFound: initAgain,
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
        BackupFailed: ({ namespace }) =>
          `mend the cause before the next run; to see it, run: nodeward backup list -n ${namespace}`,
        Overdue: ({ namespace }) =>
          `to see what their backups wait for, or why they failed, run: nodeward backup list -n ${namespace}`,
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
