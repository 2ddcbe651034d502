import { z } from "zod";
import { ageColumn, conditionColumn, conditions, type KindSchema } from "../kind.ts";
import type { KubeObject } from "../object.ts";
import { quantity } from "./lvm-fields.ts";

const status = z.object({
  nodeName: z.string().describe("The node that has the device."),
  machineId: z.string().describe("That node's machine id."),
  path: z.string().describe("The device's present path, which can change at a reboot."),
  type: z.string().describe("As lsblk names it: disk, part, mpath, raid1 and so on."),
  size: quantity.describe("The device's size."),
  consumable: z.boolean().describe("Whether a volume group may take it. The Consumable condition says why not."),
  rota: z.boolean().describe("Whether it is a spinning disk."),
  hotPlug: z.boolean().describe("Whether it is removable or sits in a hot-plug bay."),
  fsType: z.string().optional().describe("The signature on it."),
  model: z.string().optional().describe("Its model."),
  serial: z.string().optional().describe("Its serial number, or that of the disk it lies on."),
  wwn: z.string().optional().describe("Its World Wide Name, or that of the disk it lies on."),
  partUUID: z.string().optional().describe("The partition's UUID."),
  pvUUID: z.string().optional().describe("Its UUID as an LVM physical volume."),
  vgUUID: z.string().optional().describe("The UUID of the group it belongs to."),
  actualVGNameOnTheNode: z.string().optional().describe("That group's name in LVM."),
  lvmVolumeGroupName: z.string().optional().describe("That group's LVMVolumeGroup."),
  conditions,
});

export type BlockDeviceStatus = z.input<typeof status>;

export interface BlockDevice extends KubeObject {
  status?: BlockDeviceStatus;
}

export const blockDeviceKind: KindSchema = {
  description: "A disk, partition or array of one node. The hub keeps these objects; select them by their labels.",
  shortNames: ["bd"],
  statusSubresource: false,
  status: status.describe("What the node's agent saw."),
  columns: [
    { name: "Node", type: "string", jsonPath: ".status.nodeName" },
    { name: "Path", type: "string", jsonPath: ".status.path" },
    { name: "Size", type: "string", jsonPath: ".status.size" },
    { name: "Consumable", type: "boolean", jsonPath: ".status.consumable" },
    conditionColumn("Reason", "Consumable", "reason"),
    { name: "Group", type: "string", jsonPath: ".status.lvmVolumeGroupName" },
    { name: "Model", type: "string", jsonPath: ".status.model", priority: 1 },
    { name: "Serial", type: "string", jsonPath: ".status.serial", priority: 1 },
    ageColumn,
  ],
};
