import { z } from "zod";
import { ageColumn, conditionColumn, conditions, immutable, type KindSchema, withRules } from "../kind.ts";
import type { KubeObject } from "../object.ts";
import { storageAnnotations } from "../storage-names.ts";
import {
  lvmName,
  objectName,
  observedGeneration,
  quantity,
  sizeOrPercentage,
  withFixedPresence,
} from "./lvm-fields.ts";

const source = z.object({
  kind: z
    .enum(["LVMLogicalVolume", "LVMLogicalVolumeSnapshot"])
    .describe("LVMLogicalVolume to clone, or LVMLogicalVolumeSnapshot to restore."),
  name: objectName.describe("The object's name. It must have the same group, type and thin pool."),
});

const fields = z.object({
  actualLVNameOnTheNode: immutable(
    z
      .string()
      .max(253)
      .regex(/^[a-z0-9]([a-z0-9._-]*[a-z0-9])?$/),
  ).describe("The volume's name in LVM."),
  type: immutable(z.enum(["Thick", "Thin"])).describe("Thick has its space at once; Thin takes it from a pool."),
  size: sizeOrPercentage.describe("A size, or a percentage of the group or pool. It is rounded up, and can only grow."),
  lvmVolumeGroupName: immutable(objectName).describe("The LVMVolumeGroup, which decides the node."),
  thin: z
    .object({ poolName: immutable(lvmName).describe("A thin pool of the group.") })
    .optional()
    .describe("Options of a Thin volume."),
  thick: z
    .object({ contiguous: z.boolean().optional().describe("Allocate one unbroken run of extents.") })
    .optional()
    .describe("Options of a Thick volume."),
  source: immutable(source).optional().describe("What the volume starts as a copy of."),
  volumeCleanup: z
    .enum(["RandomFillSinglePass", "RandomFillThreePass", "Discard"])
    .optional()
    .describe("How the data is wiped before the space is given back. By default it is not."),
});

const contiguous = (of: string): string =>
  `(has(${of}.thick) && has(${of}.thick.contiguous) && ${of}.thick.contiguous)`;

const spec = withFixedPresence(
  withRules(
    fields,
    ["(self.type == 'Thin') == has(self.thin)", "a Thin volume needs thin.poolName, and a Thick one takes no thin"],
    ["self.type == 'Thick' || !has(self.thick)", "a Thin volume takes no thick"],
    [
      "self.type == 'Thick' || !has(self.volumeCleanup) || self.volumeCleanup != 'Discard'",
      "volumeCleanup Discard is for Thick volumes only",
    ],
    [`${contiguous("self")} == ${contiguous("oldSelf")}`, "thick.contiguous cannot be changed"],
  ),
  "source",
);

const status = z.object({
  phase: z
    .enum(["Pending", "Created", "Resizing", "Cleaning", "Failed"])
    .optional()
    .describe("Created means that the volume was read back from LVM. Failed ends by itself when its cause does."),
  reason: z.string().optional().describe("Why the phase is not Created."),
  actualSize: quantity.optional().describe("The volume's size in LVM."),
  contiguous: z.boolean().optional().describe("True if LVM keeps the volume contiguous."),
  observedGeneration,
  conditions,
});

export type LvmLogicalVolumeSpec = z.input<typeof fields>;
export type LvmLogicalVolumeStatus = z.input<typeof status>;

export interface LvmLogicalVolume extends KubeObject {
  spec: LvmLogicalVolumeSpec;
  status?: LvmLogicalVolumeStatus;
}

export const lvmLogicalVolumeKind: KindSchema = {
  description: "An LVM logical volume. Deleting the object destroys the volume's data.",
  shortNames: ["llv"],
  spec: spec.describe("The volume that should exist."),
  status: status.describe("What the node's agent read from LVM."),
  columns: [
    {
      name: "Claim",
      type: "string",
      jsonPath: `.metadata.annotations.${storageAnnotations.claim.replaceAll(".", "\\.")}`,
    },
    { name: "Phase", type: "string", jsonPath: ".status.phase" },
    conditionColumn("Reason", "Ready", "reason"),
    { name: "Group", type: "string", jsonPath: ".spec.lvmVolumeGroupName" },
    { name: "Type", type: "string", jsonPath: ".spec.type" },
    { name: "Size", type: "string", jsonPath: ".status.actualSize" },
    { name: "Pool", type: "string", jsonPath: ".spec.thin.poolName", priority: 1 },
    ageColumn,
  ],
};
