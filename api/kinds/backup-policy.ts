import { z } from "zod";
import { ageColumn, conditionColumn, conditions, int32, type KindSchema, time, withRules } from "../kind.ts";
import type { KubeObject } from "../object.ts";
import { backupPolicyConditions } from "../reasons/backups.ts";
import { cronSchedule, timeZone } from "./backup-fields.ts";
import { objectName, observedGeneration } from "./lvm-fields.ts";
import { selector } from "./node-pool.ts";

const count = int32.min(0).max(10_000).optional();

const keepFields = z.object({
  last: count.describe("Keeps this many of the newest backups."),
  hourly: count.describe("Keeps the newest of each of the last this many hours that have one."),
  daily: count.describe("Keeps the newest of each of the last this many days that have one."),
  weekly: count.describe("Keeps the newest of each of the last this many weeks that have one. They begin on Monday."),
  monthly: count.describe("Keeps the newest of each of the last this many months that have one."),
  yearly: count.describe("Keeps the newest of each of the last this many years that have one."),
});

const keep = withRules(keepFields, [
  Object.keys(keepFields.shape)
    .map((field) => `(has(self.${field}) && self.${field} > 0)`)
    .join(" || "),
  "must keep something; leave keep out to keep every backup",
]);

const spec = z.object({
  storeName: objectName.describe("The BackupStore that takes the backups."),
  claimSelector: selector.optional().describe("The claims to back up. By default, all of ours in the namespace."),
  schedule: cronSchedule.describe("When to back up, as in a CronJob."),
  timeZone: timeZone.optional().describe("The time zone of the schedule, and of the days in keep. The default is UTC."),
  suspend: z.boolean().optional().describe("Begins no more backups, and removes none."),
  spread: withRules(z.string().max(32), [
    "self.matches('^(0|([0-9]{1,5}[hms])+)$')",
    "must be a duration such as 0s, 90s or 1h30m",
  ])
    .optional()
    .describe(
      "The longest delay of a claim's start. The default is 10m, or a quarter of the interval if that is less.",
    ),
  keep: keep.optional().describe("Which of each claim's backups stay. By default all do."),
});

const status = z.object({
  claims: int32.optional().describe("How many claims the policy backs up."),
  failedClaims: int32.optional().describe("Those whose newest backup failed."),
  overdueClaims: int32.optional().describe("Those whose backup is overdue."),
  lastScheduleTime: time.optional().describe("The scheduled time of the last run."),
  nextScheduleTime: time.optional().describe("When the next run is due."),
  lastSuccessfulTime: time.optional().describe("Each claim has a good backup that was cut at this time or later."),
  observedGeneration,
  conditions,
});

export type BackupPolicySpec = z.input<typeof spec>;
export type BackupPolicyStatus = z.input<typeof status>;
export type Keep = z.input<typeof keepFields>;

export interface BackupPolicy extends KubeObject {
  spec: BackupPolicySpec;
  status?: BackupPolicyStatus;
}

export const backupPolicyKind: KindSchema = {
  description: "Backs up a namespace's claims on a schedule. Deleting the object deletes no backup.",
  spec: spec.describe("What is backed up, when, and how much of it stays."),
  status: status.describe("How the claims' backups stand."),
  columns: [
    conditionColumn("Ready"),
    conditionColumn("Reason", "Ready", "reason"),
    conditionColumn("Backups", backupPolicyConditions.upToDate.type, "reason"),
    { name: "Store", type: "string", jsonPath: ".spec.storeName" },
    { name: "Schedule", type: "string", jsonPath: ".spec.schedule" },
    { name: "Claims", type: "integer", jsonPath: ".status.claims" },
    { name: "Last success", type: "date", jsonPath: ".status.lastSuccessfulTime" },
    { name: "Next", type: "string", jsonPath: ".status.nextScheduleTime", priority: 1 },
    ageColumn,
  ],
};
