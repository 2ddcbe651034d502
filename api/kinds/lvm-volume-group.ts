import { z } from "zod";
import { ageColumn, conditions, immutable, type KindSchema, keyedBy, withRules } from "../kind.ts";
import { labelSelector } from "../label-selector-schema.ts";
import type { KubeObject } from "../object.ts";
import { lvmName, objectName, observedGeneration, quantity, sizeOrPercentage } from "./lvm-fields.ts";

export const thinPool = z.object({
  name: lvmName.describe("The pool's name in LVM."),
  size: sizeOrPercentage.describe("A size, or a percentage of the group. A pool never shrinks."),
  allocationLimit: z
    .string()
    .regex(/^[1-9][0-9]{2,3}%$/)
    .default("150%")
    .describe("How much the sizes of its volumes and snapshots may add up to, as a percentage of the pool."),
});

const thinPools = keyedBy("name", z.array(thinPool).max(64));

const fileDevice = z.object({
  name: z
    .string()
    .max(63)
    .regex(/^[a-z0-9]([a-z0-9-]*[a-z0-9])?$/)
    .describe("Tells the group's files apart."),
  directory: immutable(z.string().max(1024).regex(/^\//))
    .optional()
    .describe("Where the file lies: the agent's --file-device-directory, which is the default, or below it."),
  size: withRules(
    z
      .string()
      .max(20)
      .regex(/^[0-9]+(Mi|Gi|Ti|Pi|Ei)$/),
    ["quantity(self).compareTo(quantity('1Gi')) >= 0", "must be at least 1Gi"],
  ).describe("The file's size, which is allocated in full. A file never shrinks."),
});

const spec = withRules(
  z.object({
    type: z.enum(["Local"]).describe("Local: the group is on one node."),
    local: z.object({ nodeName: immutable(objectName).describe("The node.") }).describe("Where the group is."),
    actualVGNameOnTheNode: immutable(lvmName).describe("The group's name in LVM."),
    blockDeviceSelector: labelSelector.optional().describe("The node's BlockDevices that the group takes."),
    fileDevices: keyedBy("name", z.array(fileDevice).max(32)).optional().describe("Files to use as disks."),
    thinPools: thinPools.optional().describe("Thin pools to keep in the group."),
  }),
  [
    "has(self.blockDeviceSelector) || (has(self.fileDevices) && size(self.fileDevices) > 0)",
    "needs a blockDeviceSelector or fileDevices",
  ],
);

const thinPoolStatus = z.object({
  name: z.string().describe("The pool's name."),
  actualSize: quantity.optional().describe("Its size."),
  usedSize: quantity.optional().describe("The data written to it, in steps of one percent."),
  allocatedSize: quantity.optional().describe("The sum of the sizes of its volumes and snapshots."),
  allocationLimit: z.string().optional().describe("The limit in force."),
  availableSpace: quantity.optional().describe("How much more may be allocated."),
  ready: z.boolean().optional().describe("Whether it takes new volumes."),
  message: z.string().optional().describe("What is wrong with it."),
});

const deviceStatus = z.object({
  blockDevice: z.string().optional().describe("The BlockDevice."),
  path: z.string().optional().describe("Its path; empty while the disk is missing."),
  pvUUID: z.string().optional().describe("Its UUID as a physical volume."),
  pvSize: quantity.optional().describe("The space it gives the group."),
  devSize: quantity.optional().describe("The device's size."),
});

const fileDeviceStatus = z.object({
  name: z.string().describe("The entry in spec.fileDevices."),
  filePath: z.string().optional().describe("The file."),
  loopDevice: z.string().optional().describe("The loop device that it backs."),
  size: quantity.optional().describe("Its size."),
  pvUUID: z.string().optional().describe("Its UUID as a physical volume."),
});

const nodeStatus = z.object({
  name: z.string().describe("The node."),
  devices: z.array(deviceStatus).optional().describe("The group's disks."),
  fileDevices: z.array(fileDeviceStatus).optional().describe("The group's files."),
});

const status = z.object({
  phase: z.enum(["Pending", "Ready", "NotReady", "Terminating"]).optional().describe("The conditions in a word."),
  vgUUID: z.string().optional().describe("The group's UUID in LVM."),
  vgSize: quantity.optional().describe("The group's size."),
  vgFree: quantity.optional().describe("The space that no volume or pool has."),
  allocatedSize: quantity.optional().describe("The space that volumes and pools have."),
  extentSize: quantity.optional().describe("The unit to which sizes are rounded up."),
  thinPoolReady: z.string().optional().describe("Ready pools and all pools, as in 1/2."),
  configurationApplied: z.string().optional().describe("The status of the VGConfigurationApplied condition."),
  thinPools: z.array(thinPoolStatus).optional().describe("The group's thin pools."),
  nodes: z.array(nodeStatus).optional().describe("The group's node and devices."),
  observedGeneration,
  conditions,
});

export type LvmVolumeGroupSpec = z.input<typeof spec>;
export type LvmVolumeGroupStatus = z.input<typeof status>;

export interface LvmVolumeGroup extends KubeObject {
  spec: LvmVolumeGroupSpec;
  status?: LvmVolumeGroupStatus;
}

export const lvmVolumeGroupKind: KindSchema = {
  description: "An LVM volume group on one node, with its thin pools.",
  shortNames: ["lvg"],
  spec: spec.describe("The disks and pools that the group should have."),
  status: status.describe("What the node's agent read from LVM."),
  columns: [
    { name: "Phase", type: "string", jsonPath: ".status.phase" },
    { name: "Applied", type: "string", jsonPath: ".status.configurationApplied" },
    { name: "Node", type: "string", jsonPath: ".spec.local.nodeName" },
    { name: "VG", type: "string", jsonPath: ".spec.actualVGNameOnTheNode" },
    { name: "Size", type: "string", jsonPath: ".status.vgSize" },
    { name: "Free", type: "string", jsonPath: ".status.vgFree" },
    { name: "Pools", type: "string", jsonPath: ".status.thinPoolReady" },
    ageColumn,
  ],
};
