import { z } from "zod";
import { ageColumn, conditionColumn, conditions, immutable, type KindSchema } from "../kind.ts";
import type { KubeObject } from "../object.ts";
import { lvmName, objectName, observedGeneration, quantity, withFixedPresence } from "./lvm-fields.ts";

const spec = z.object({
  lvmLogicalVolumeName: immutable(objectName).describe("The LVMLogicalVolume to take a snapshot of."),
  actualSnapshotNameOnTheNode: immutable(lvmName)
    .optional()
    .describe("The snapshot's name in LVM. The default is the object's name."),
});

const status = z.object({
  phase: z
    .enum(["Pending", "Created", "Failed"])
    .optional()
    .describe("Created means that the snapshot was read back from LVM."),
  reason: z.string().optional().describe("Why the phase is not Created."),
  nodeName: z.string().optional().describe("The node that has the snapshot."),
  actualVGNameOnTheNode: z.string().optional().describe("Its group's name in LVM."),
  actualLVNameOnTheNode: z.string().optional().describe("Its origin's name in LVM."),
  size: quantity.optional().describe("The origin's size when the snapshot was taken."),
  usedSize: quantity.optional().describe("The data it holds, shared with the origin or not, in steps of one percent."),
  observedGeneration,
  conditions,
});

export interface LvmLogicalVolumeSnapshot extends KubeObject {
  spec: z.input<typeof spec>;
  status?: z.input<typeof status>;
}

export const lvmLogicalVolumeSnapshotKind: KindSchema = {
  description: "A snapshot of a volume. It lies in the same group or thin pool, and outlives its origin.",
  shortNames: ["llvs"],
  spec: withFixedPresence(spec, "actualSnapshotNameOnTheNode").describe("The snapshot that should exist."),
  status: status.describe("What the node's agent read from LVM."),
  columns: [
    { name: "Phase", type: "string", jsonPath: ".status.phase" },
    conditionColumn("Reason", "Ready", "reason"),
    { name: "Volume", type: "string", jsonPath: ".spec.lvmLogicalVolumeName" },
    { name: "Node", type: "string", jsonPath: ".status.nodeName" },
    { name: "Size", type: "string", jsonPath: ".status.size" },
    ageColumn,
  ],
};
