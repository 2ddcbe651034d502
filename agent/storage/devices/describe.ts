import { createHash } from "node:crypto";
import { type Finding, finding } from "../../../api/conditions.ts";
import { storageConditions } from "../../../api/storage-names.ts";
import type { DeviceStatus } from "../../../proto/storage-messages.ts";
import type { DeviceAccess } from "../lvm/device-filter.ts";
import type { Disk, Group, Inventory } from "../lvm/inventory.ts";
import { isManaged, tagOf } from "../lvm/tags.ts";
import { ancestorsOf, type KernelDevice } from "./lsblk.ts";

/** A device as its BlockDevice shows it. */
export interface Device {
  name: string;
  status: DeviceStatus;
  consumable: Finding;
}

export interface Surroundings {
  nodeName: string;
  machineId: string;
  allowHotPlug: boolean;
  access: DeviceAccess;
  all: ReadonlyMap<string, KernelDevice>;
  inventory: Inventory;
}

const minSizeBytes = 10n ** 9n;
const ordinaryTypes = /^(disk|part|mpath|crypt|md|linear|raid\d+)$/;
/** Memory, and network devices, which are tenants' volumes as a rule. */
const hiddenPaths = /^\/dev\/(loop|rbd|nbd|drbd|zram|ram|zd)\d/;

function isOrdinary({ type, kernelPath }: KernelDevice): boolean {
  return ordinaryTypes.test(type) && !hiddenPaths.test(kernelPath);
}

/** Whether the flags let the device be a BlockDevice. Whatever lies on a logical volume is its tenant's. */
export function isVisible(device: KernelDevice, { all, access }: Pick<Surroundings, "all" | "access">): boolean {
  const line = [device, ...ancestorsOf(device, all)];
  const among = (paths: readonly string[]): boolean => line.some(({ kernelPath }) => paths.includes(kernelPath));
  if (line.some(({ type }) => type === "lvm") || among([...access.excluded, ...access.files])) return false;
  if (among([...access.extra, ...(access.only ?? [])])) return device.sizeBytes > 0n;
  return access.only === undefined && line.every(isOrdinary) && device.sizeBytes >= minSizeBytes;
}

interface Identity {
  /** What the name is hashed from. It holds no path, so it survives a reboot. */
  key: string;
  serial: string;
  wwn: string;
}

function identityOf(device: KernelDevice, all: Surroundings["all"]): Identity {
  const line = [device, ...ancestorsOf(device, all)];
  const first = (read: (each: KernelDevice) => string | undefined): string => line.map(read).find(Boolean) ?? "";
  // Each member of an array carries the array's UUID, and any of them may be replaced.
  const array = first((each) => (each !== device && each.fsType === "linux_raid_member" ? each.fsUuid : ""));
  const serial = array || first((each) => each.serial || each.sysfsSerial);
  const wwn = array ? "" : first((each) => each.wwn);
  const place = serial || wwn || device.partUuid ? "" : first((each) => each.location) || device.path;
  return { key: `${device.wwn}${device.model}${serial}${device.partUuid}${place}${layerOf(device)}`, serial, wwn };
}

/** Tells a device from the one it lies on, whose serial it shares. */
function layerOf({ type, partUuid, path }: KernelDevice): string {
  if (type === "part" && !partUuid) return `part${/\d+$/.exec(path)?.[0]}`;
  return type === "crypt" ? type : "";
}

type Membership = { disk: Disk; group?: Group } | undefined;

export function membershipOf({ path, kernelPath }: KernelDevice, { groups, looseDisks }: Inventory): Membership {
  const members = groups.flatMap((group) => group.disks.map((disk) => ({ disk, group })));
  return [...members, ...looseDisks.map((disk) => ({ disk }))].find(({ disk }) =>
    [path, kernelPath].includes(disk.path),
  );
}

/** A reason and its message. */
type Obstacle = [string, string];

function useOf(device: KernelDevice, member: Membership, { all }: Surroundings): Obstacle | undefined {
  if (member?.group) return ["InVolumeGroup", `it belongs to volume group ${member.group.name}`];
  if (device.mountPoint) return ["Mounted", `it is mounted at ${device.mountPoint}`];
  const signature = member ? "LVM2_member" : device.fsType;
  if (signature)
    return ["HasFilesystem", `it carries a ${signature} signature; if that is not needed, erase it with wipefs`];
  const child = [...all.values()].find(({ parents }) => parents.includes(device.kernelPath));
  if (device.partitionTable || child?.type === "part") return ["HasPartitions", "it has a partition table"];
  return child && ["InUse", `${child.path} is built on it`];
}

function unfitnessOf(device: KernelDevice, { allowHotPlug }: Surroundings): Obstacle | undefined {
  if (device.unreadable) return ["Unreadable", `it cannot be read: ${device.unreadable}`];
  if (device.readOnly) return ["ReadOnly", "it is read-only"];
  if (device.hotPlug && !allowHotPlug)
    return ["HotPlugged", "it is hot-pluggable, and the agent lacks --hot-plug allow"];
  return undefined;
}

function statusOf(device: KernelDevice, identity: Identity, member: Membership, machineId: string): DeviceStatus {
  const { path, type, rota, hotPlug, model, partUuid } = device;
  const { group, disk } = member ?? {};
  return {
    path,
    type,
    rota,
    hotPlug,
    model,
    partUuid,
    machineId,
    serial: identity.serial,
    wwn: identity.wwn,
    sizeBytes: String(device.sizeBytes),
    fsType: member ? "LVM2_member" : device.fsType,
    pvUuid: disk?.uuid ?? "",
    ...(group
      ? groupFields(group)
      : {
          vgUuid: "",
          vgName: "",
          group: "",
        }),
  };
}

function groupFields(group: Group): Pick<DeviceStatus, "vgUuid" | "vgName" | "group"> {
  return { vgUuid: group.uuid, vgName: group.name, group: (isManaged(group) && tagOf(group, "group")) || "" };
}

function isListed(device: KernelDevice, around: Surroundings): boolean {
  const isPath = [...around.all.values()].some(
    ({ type, parents }) => type === "mpath" && parents.includes(device.kernelPath),
  );
  if (isPath || device.fsType === "mpath_member" || around.access.files.includes(device.kernelPath)) return false;
  const group = membershipOf(device, around.inventory)?.group;
  return isVisible(device, around) || (group !== undefined && isManaged(group));
}

export function describeDevices(around: Surroundings): Device[] {
  const listed = [...around.all.values()]
    .filter((device) => device.type !== "lvm" && isListed(device, around))
    .map((device) => ({ device, identity: identityOf(device, around.all) }));
  return listed.map(({ device, identity }) => {
    // Cheap enclosures give all their disks one serial. With one WWN, though, these are paths to one disk.
    const twin = listed.find((other) => other.device !== device && other.identity.key === identity.key)?.device;
    const key = twin ? `${identity.key}${device.location ?? device.path}` : identity.key;
    const member = membershipOf(device, around.inventory);
    const samePath = twin && identity.wwn ? ["SeveralPaths", `${twin.path} is the same disk; set up multipath`] : [];
    const [reason, message = "it is blank and unused"] =
      useOf(device, member, around) ?? unfitnessOf(device, around) ?? samePath;
    return {
      name: `dev-${createHash("sha1").update(`${around.nodeName}${key}`).digest("hex")}`,
      status: statusOf(device, identity, member, around.machineId),
      consumable: finding(storageConditions.consumable, !reason, reason ?? "Available", message),
    };
  });
}
