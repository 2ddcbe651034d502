import { z } from "zod";
import { ageColumn, conditionColumn, conditions, int32, type KindSchema, time, withRules } from "../kind.ts";
import type { KubeObject } from "../object.ts";
import { cronSchedule, namespaceName, timeZone } from "./backup-fields.ts";
import { objectName, observedGeneration } from "./lvm-fields.ts";

const folder = "[A-Za-z0-9][A-Za-z0-9._-]*";

const s3 = z.object({
  endpoint: withRules(z.string().max(512), [
    "self.matches('^https?://[^/?#@ ]+/?$') && isURL(self)",
    "must be like https://s3.example.com or http://10.0.0.5:9000, with no path: the bucket and the prefix have fields",
  ]).describe("The server's URL. The hub and every node must reach it."),
  bucket: withRules(z.string().max(255), [
    `self.matches('^${folder}$')`,
    "must be a bucket's name, of letters, digits, dots, dashes and underscores",
  ]).describe("The bucket, which must exist."),
  prefix: withRules(z.string().max(256), [
    `self.matches('^(${folder}(/${folder})*/?)?$')`,
    "must be like prod or clusters/prod, of letters, digits, dots, dashes and underscores",
  ])
    .optional()
    .describe("The folder of the bucket that holds everything. The repositories' passwords depend on it."),
  region: z
    .string()
    .max(64)
    .regex(/^[A-Za-z0-9_-]+$/)
    .optional()
    .describe("The region that requests are signed for. The default is us-east-1."),
  caBundle: z
    .string()
    .max(65536)
    .optional()
    .describe("The authorities to trust in place of the public ones, in PEM or in base64 of it."),
});

const check = z.object({
  schedule: cronSchedule.optional().describe("When every repository is checked. The default is '0 12 * * 0'."),
  timeZone: timeZone.optional().describe("The schedule's time zone. The default is UTC."),
  suspend: z.boolean().optional().describe("Begins no more scheduled checks."),
  readPercent: int32
    .min(1)
    .max(100)
    .optional()
    .describe("How much of a repository over 1 GiB a check reads back, another part each time. The default is 10."),
});

const grant = withRules(
  z.object({
    fromNamespace: namespaceName.describe("The namespace whose claims were backed up."),
    toNamespace: namespaceName.describe("The namespace that may list and restore those backups, but not delete them."),
  }),
  ["self.fromNamespace != self.toNamespace", "a namespace has its own backups already"],
);

const spec = z.object({
  s3: withRules(s3, [
    "!has(self.caBundle) || self.endpoint.startsWith('https://')",
    "caBundle needs an https endpoint",
  ]).describe("Where the backups lie."),
  secretName: objectName.describe(
    "A Secret in the hub's namespace with AWS_ACCESS_KEY_ID, AWS_SECRET_ACCESS_KEY and BACKUP_KEY.",
  ),
  readOnly: z.boolean().optional().describe("Lists, checks and restores, and never writes to the bucket."),
  check: check.optional().describe("How the backups are checked by reading them back."),
  sharing: z.array(grant).max(64).optional().describe("The namespaces that may restore another's backups."),
});

const status = z.object({
  keyID: z.string().optional().describe("A fingerprint of the key, which does not give it away."),
  listedAt: time.optional().describe("When the hub last listed the store's backups."),
  listRequest: z.string().optional().describe("The value of nodeward.dev/list that this listing answered."),
  lastCheckTime: time.optional().describe("When the last scheduled check began."),
  nextCheckTime: time.optional().describe("When the next is due."),
  checks: int32.optional().describe("How many scheduled checks have begun. It chooses the part that is read."),
  observedGeneration,
  conditions,
});

export type BackupStoreSpec = z.input<typeof spec>;
export type BackupStoreStatus = z.input<typeof status>;

export interface BackupStore extends KubeObject {
  spec: BackupStoreSpec;
  status?: BackupStoreStatus;
}

export const backupStoreKind: KindSchema = {
  description: "A place in an S3 bucket that holds encrypted backups. Deleting the object deletes none of them.",
  spec: spec.describe("Where the store is, and how it is opened."),
  status: status.describe("What the hub saw when it last used the store."),
  columns: [
    conditionColumn("Ready"),
    conditionColumn("Reason", "Ready", "reason"),
    { name: "Endpoint", type: "string", jsonPath: ".spec.s3.endpoint", priority: 1 },
    { name: "Bucket", type: "string", jsonPath: ".spec.s3.bucket" },
    { name: "Prefix", type: "string", jsonPath: ".spec.s3.prefix" },
    { name: "Read-only", type: "boolean", jsonPath: ".spec.readOnly" },
    { name: "Checked", type: "date", jsonPath: ".status.lastCheckTime" },
    ageColumn,
  ],
};
