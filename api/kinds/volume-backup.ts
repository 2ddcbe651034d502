import { z } from "zod";
import { ageColumn, conditionColumn, conditions, immutable, int32, int64, type KindSchema, time } from "../kind.ts";
import type { KubeObject } from "../object.ts";
import { objectName, observedGeneration } from "./lvm-fields.ts";

const spec = z.object({
  storeName: immutable(objectName).describe("The BackupStore that takes the backup."),
  claimName: immutable(objectName).describe("The PersistentVolumeClaim to back up, in the same namespace."),
});

const claim = z.object({
  namespace: z.string().describe("Its namespace, which is another for a backup that is shared or has lost its own."),
  uid: z.string().describe("Its UID."),
  storageClassName: z.string().optional().describe("Its StorageClass."),
  volumeAttributesClassName: z.string().optional().describe("Its VolumeAttributesClass."),
  volumeMode: z.enum(["Filesystem", "Block"]).describe("Whether it was a filesystem or a raw device."),
  accessModes: z.array(z.string()).optional().describe("Its access modes."),
  size: z.string().describe("The size that it had. A claim that restores the backup must ask for as much."),
  labels: z.record(z.string(), z.string()).optional().describe("Its labels."),
  keySecret: z.string().optional().describe("If it was encrypted, the namespace and name of its Secret."),
});

const check = z.object({
  at: time.optional().describe("When the last check ended."),
  readPercent: int32.optional().describe("How much of the repository's data it read back."),
  request: z.string().optional().describe("The last value of nodeward.dev/verify that was answered."),
  doneBytes: int64.optional().describe("What a running check that was asked for has read."),
  totalBytes: int64.optional().describe("What it has to read."),
});

const status = z.object({
  phase: z
    .enum(["Pending", "Running", "Succeeded", "Failed"])
    .optional()
    .describe("Succeeded means that all of it reached the store. Ready says whether it is still whole there."),
  progress: z.string().optional().describe("How much has been read, as a percentage."),
  doneBytes: int64.optional().describe("How much a running backup has read."),
  sizeBytes: int64.optional().describe("The size of the files, or of the raw device."),
  addedBytes: int64.optional().describe("What it added to the store, after deduplication and compression."),
  startedAt: time.optional().describe("When it was given to its node."),
  cutAt: time.optional().describe("The instant whose data it holds."),
  completedAt: time.optional().describe("When it succeeded or failed."),
  repository: z.string().optional().describe("The path in the bucket of the claim's restic repository."),
  snapshotID: z.string().optional().describe("Its snapshot in that repository."),
  content: z.string().optional().describe("ext4, xfs, block, luks, or blank for a volume that was never formatted."),
  volumeBytes: int64.optional().describe("The size of the volume in LVM."),
  claim: claim.optional().describe("The claim as it was when it was backed up."),
  nodeName: z.string().optional().describe("The node that held the volume."),
  volumeName: z.string().optional().describe("The LVMLogicalVolume that is read."),
  runID: z.string().optional().describe("Backups that are cut at one instant have the same."),
  found: z.boolean().optional().describe("The object was made from what the store holds."),
  missing: z.boolean().optional().describe("The store said that it does not have the snapshot."),
  check: check.optional().describe("The checks of its repository."),
  observedGeneration,
  conditions,
});

export type VolumeBackupSpec = z.input<typeof spec>;
export type VolumeBackupStatus = z.input<typeof status>;

export interface VolumeBackup extends KubeObject {
  spec: VolumeBackupSpec;
  status?: VolumeBackupStatus;
}

export const volumeBackupKind: KindSchema = {
  description: "One backup of a claim. Deleting the object by name deletes the backup from its store.",
  spec: spec.describe("What is backed up, and where to."),
  status: status.describe("How the backup went, and where it lies."),
  selectableFields: [".spec.claimName", ".spec.storeName", ".status.phase"],
  columns: [
    { name: "Claim", type: "string", jsonPath: ".spec.claimName" },
    { name: "Store", type: "string", jsonPath: ".spec.storeName" },
    { name: "Phase", type: "string", jsonPath: ".status.phase" },
    conditionColumn("Reason", "Ready", "reason"),
    { name: "Progress", type: "string", jsonPath: ".status.progress" },
    { name: "Cut", type: "date", jsonPath: ".status.cutAt" },
    { name: "Size", type: "integer", jsonPath: ".status.sizeBytes", priority: 1 },
    { name: "Added", type: "integer", jsonPath: ".status.addedBytes", priority: 1 },
    { name: "Node", type: "string", jsonPath: ".status.nodeName", priority: 1 },
    ageColumn,
  ],
};
