/**
 * The node's block devices. Begin with describeDevices, which judges what lsblk.ts lists and probe.ts finds on each. The
 * other files each deal with the kernel about one thing: mapped volumes, loop files, tenants' volumes, and a disk's bytes.
 */

import { createHash } from "node:crypto";
import type { Finding } from "../../../api/conditions.ts";
import { deviceConditions } from "../../../api/reasons/storage.ts";
import { type ConsumableReason, wipeableReasons } from "../../../api/storage-names.ts";
import type { DeviceStatus } from "../../../proto/generated/agent.ts";
import type { DeviceAccess } from "../lvm/device-filter.ts";
import type { Disk, Group, LvmState } from "../lvm/state.ts";
import { describeOtherNode, isManaged, otherNodeOf, tagOf } from "../lvm/tags.ts";
import { ancestorsOf, type KernelDevice, otherPathsOf, withDescendants } from "./lsblk.ts";

/** A device as its BlockDevice shows it. */
export interface Device {
  name: string;
  status: DeviceStatus;
  consumable: Finding;
  sectorBytes: number;
}

interface NodeDevices {
  nodeName: string;
  machineId: string;
  allowHotPlug: boolean;
  access: DeviceAccess;
  all: ReadonlyMap<string, KernelDevice>;
  state: LvmState;
}

const minSizeBytes = 10n ** 9n;
const ordinaryTypes = /^(disk|part|mpath|crypt|md|linear|raid\d+)$/;
/** Memory, and network devices, which are tenants' volumes as a rule. */
const hiddenPaths = /^\/dev\/(loop|rbd|nbd|drbd|zram|ram|zd)\d/;

function isOrdinary({ type, kernelPath }: KernelDevice): boolean {
  return ordinaryTypes.test(type) && !hiddenPaths.test(kernelPath);
}

/** Whether the flags let the device be a BlockDevice. Whatever lies on a logical volume is its tenant's. */
export function isVisible(device: KernelDevice, { all, access }: Pick<NodeDevices, "all" | "access">): boolean {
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

function identityOf(device: KernelDevice, all: NodeDevices["all"]): Identity {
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

export function membershipOf({ path, kernelPath }: KernelDevice, { groups, looseDisks }: LvmState): Membership {
  const members = groups.flatMap((group) => group.disks.map((disk) => ({ disk, group })));
  return [...members, ...looseDisks.map((disk) => ({ disk }))].find(({ disk }) =>
    [path, kernelPath].includes(disk.path),
  );
}

/** A reason and its message. */
type Obstacle = [ConsumableReason, string];

/** The kernel keeps a partition that someone added by hand or by mistake, whatever its disk holds. */
export function diskOfPartition(device: KernelDevice, all: NodeDevices["all"]): KernelDevice | undefined {
  const [parent] = device.parents;
  return device.type === "part" && parent !== undefined ? all.get(parent) : undefined;
}

function strayPartition(device: KernelDevice, { all, state }: NodeDevices): Obstacle | undefined {
  const disk = diskOfPartition(device, all);
  if (!disk) return undefined;
  const signature = membershipOf(disk, state) ? "LVM2_member" : disk.fsType;
  const stray = (why: string): Obstacle => ["StrayPartition", `it lies on ${disk.path}, which ${why}`];
  if (signature) return stray(`carries a ${signature} signature`);
  if (disk.unreadable) return stray("cannot be read");
  // Any sector of random bytes may pass for an Atari table.
  return ["", "atari"].includes(disk.partitionTable) ? stray("has no partition table") : undefined;
}

function partitionsOf({ kernelPath }: KernelDevice, all: NodeDevices["all"]): KernelDevice[] {
  return [...all.values()].filter(({ type, parents }) => type === "part" && parents.includes(kernelPath));
}

function useOf(device: KernelDevice, member: Membership, node: NodeDevices): Obstacle | undefined {
  if (member?.group) {
    const other = otherNodeOf(member.group, node);
    return [
      "InVolumeGroup",
      `it belongs to volume group ${member.group.name}${other ? ` of ${describeOtherNode(other, node)}` : ""}`,
    ];
  }
  if (device.mountPoint) return ["Mounted", `it is mounted at ${device.mountPoint}`];
  return strayPartition(device, node);
}

function contentOf(device: KernelDevice, { all }: NodeDevices): Obstacle | undefined {
  if (device.fsType) return ["HasFilesystem", `it carries a ${device.fsType} signature`];
  if (device.partitionTable || partitionsOf(device, all).length > 0) return ["HasPartitions", "it has partitions"];
  const child = [...all.values()].find(({ parents }) => parents.includes(device.kernelPath));
  if (child) return ["InUse", `${child.path} is built on it`];
  if (device.ends?.state !== "written") return undefined;
  return ["NotBlank", "it has no known signature, but holds data at its start or end, as an encrypted disk does"];
}

/** Through a path that multipath has not joined, the same bytes may be in use, and no exclusive open would show it. */
function hasOnePath(device: KernelDevice, all: NodeDevices["all"]): boolean {
  const line = [device, ...ancestorsOf(device, all)];
  return line.some(({ type }) => type === "mpath") || line.every((each) => otherPathsOf(each, all).length === 0);
}

/** Whether nothing that this node can see uses the device or a partition of it, by any path. */
function isIdle(device: KernelDevice, node: NodeDevices): boolean {
  const { all, access, state } = node;
  const family = withDescendants([device.kernelPath], all);
  const isFree = (each: KernelDevice): boolean =>
    each.ends !== undefined &&
    !access.excluded.includes(each.kernelPath) &&
    !membershipOf(each, state)?.group &&
    [...all.values()].every(({ type, parents }) => type === "part" || !parents.includes(each.kernelPath));
  return (
    state.unread === undefined &&
    hasOnePath(device, all) &&
    [...all.values()].filter(({ kernelPath }) => family.includes(kernelPath)).every(isFree)
  );
}

/** Stands for what is on a device that may be wiped, so that a wipe hits only what the user was shown. */
function contentsOf(device: KernelDevice, reason: ConsumableReason | undefined, node: NodeDevices): string {
  if (!wipeableReasons.includes(reason) || device.readOnly || !isIdle(device, node)) return "";
  const found = [device, ...partitionsOf(device, node.all)].map((each) => [each.fsType, each.fsUuid, each.ends]);
  return createHash("sha256").update(JSON.stringify(found)).digest("hex").slice(0, 32);
}

function unfitnessOf(device: KernelDevice, { allowHotPlug }: NodeDevices): Obstacle | undefined {
  if (device.unreadable) return ["Unreadable", `it cannot be read: ${device.unreadable}`];
  if (device.readOnly) return ["ReadOnly", "it is read-only"];
  if (device.hotPlug && !allowHotPlug)
    return ["HotPlugged", "it is hot-pluggable, and the agent lacks --hot-plug allow"];
  return undefined;
}

function obstacleTo(device: KernelDevice, member: Membership, node: NodeDevices): Obstacle | undefined {
  return useOf(device, member, node) ?? contentOf(device, node) ?? unfitnessOf(device, node);
}

function statusOf(
  device: KernelDevice,
  identity: Identity,
  member: Membership,
  machineId: string,
): Omit<DeviceStatus, "contents"> {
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
    fsType: group ? "LVM2_member" : device.fsType,
    pvUuid: disk?.uuid ?? "",
    ...(group ? groupFields(group) : { vgUuid: "", vgName: "", group: "" }),
  };
}

function groupFields(group: Group): Pick<DeviceStatus, "vgUuid" | "vgName" | "group"> {
  return { vgUuid: group.uuid, vgName: group.name, group: (isManaged(group) && tagOf(group, "group")) || "" };
}

function isListed(device: KernelDevice, node: NodeDevices): boolean {
  const disk = diskOfPartition(device, node.all) ?? device;
  const isPath = [...node.all.values()].some(
    ({ type, parents }) => type === "mpath" && parents.includes(disk.kernelPath),
  );
  if (isPath || disk.fsType === "mpath_member" || node.access.files.includes(device.kernelPath)) return false;
  const group = membershipOf(device, node.state)?.group;
  return isVisible(device, node) || (group !== undefined && isManaged(group));
}

export function describeDevices(node: NodeDevices): Device[] {
  const listed = [...node.all.values()]
    .filter((device) => device.type !== "lvm" && isListed(device, node))
    .map((device) => ({ device, identity: identityOf(device, node.all) }));
  return listed.map(({ device, identity }) => {
    // Cheap enclosures give all their disks one serial. With one WWN, though, these are paths to one disk.
    const twin = listed.find((other) => other.device !== device && other.identity.key === identity.key)?.device;
    const key = twin ? `${identity.key}${device.location ?? device.path}` : identity.key;
    const member = membershipOf(device, node.state);
    const samePath: Obstacle | [] =
      twin && identity.wwn ? ["SeveralPaths", `${twin.path} is the same disk; set up multipath`] : [];
    const [reason, message = "it is blank and unused"] = obstacleTo(device, member, node) ?? samePath;
    const contents = contentsOf(device, reason, node);
    const name = `dev-${createHash("sha1").update(`${node.nodeName}${key}`).digest("hex")}`;
    const advice = contents && `; if that is not needed, erase it with: nodeward disk wipe ${name}`;
    return {
      name,
      status: { ...statusOf(device, identity, member, node.machineId), contents },
      consumable: deviceConditions.consumable.make(!reason, reason ?? "Available", `${message}${advice}`),
      sectorBytes: device.sectorBytes,
    };
  });
}
