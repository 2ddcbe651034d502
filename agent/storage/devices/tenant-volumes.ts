import type { BigIntStats } from "node:fs";
import { stat } from "node:fs/promises";
import { field } from "../../../api/json.ts";
import { mappingOn } from "../../luks.ts";
import { deviceNumberOf } from "../../mount-info.ts";
import type { Programs } from "../../programs.ts";
import type { Group } from "../lvm/state.ts";
import { ownerOf } from "../lvm/tags.ts";
import { readTrimmed, sysfsOf, sysfsOfNumber, tenantVolumesOn } from "./sysfs.ts";

/**
 * The node's own LVM activates any group that turns up, also one that a tenant made inside a raw volume and that shows
 * through the kubelet's loop device. Those devices then keep the loop device, the volume and the pod from going.
 */
export interface TenantVolumes {
  /** The device-mapper names of the tenant's volumes, topmost first. */
  names: string[];
  /** They lie on a loop device that someone has tried to detach, and that goes as soon as they have. */
  holdsUpDetach: boolean;
}

/** The loop devices that wait for their last user. `partitions` is the kernel's list. */
export async function detachingLoops(partitions: string): Promise<string[]> {
  const loops: string[] = [];
  for (const [name] of partitions.matchAll(/\bloop\d+$/gm)) {
    if ((await readTrimmed(`${sysfsOf(name)}/loop/autoclear`)) === "1") loops.push(`/dev/${name}`);
  }
  return loops;
}

/** By loop device, the inode behind it. Its path may be another mount namespace's, but a bind mount keeps the inode. */
async function backingInodes(programs: Programs): Promise<Map<unknown, unknown>> {
  const listing = await programs.run("losetup", ["--list", "--json", "--output=NAME,BACK-INO,BACK-MAJ:MIN"]);
  const rows = field(JSON.parse(listing || "{}"), "loopdevices");
  const inodeOf = (row: unknown): string =>
    `${String(field(row, "back-maj:min")).trim()} ${String(field(row, "back-ino"))}`;
  return new Map((Array.isArray(rows) ? rows : []).map((row) => [field(row, "name"), inodeOf(row)]));
}

async function heldLoops(programs: Programs): Promise<Map<unknown, string[]>> {
  const held = new Map<string, string[]>();
  for (const loop of await detachingLoops(await readTrimmed("/proc/partitions"))) {
    const names = await tenantVolumesOn(sysfsOf(loop));
    if (names.length > 0) held.set(loop, names);
  }
  if (held.size === 0) return new Map();
  const backing = await backingInodes(programs);
  const byInode = new Map<unknown, string[]>();
  for (const [loop, names] of held)
    byInode.set(backing.get(loop), [...(byInode.get(backing.get(loop)) ?? []), ...names]);
  // A read-only volume is handed out as a loop device of its own, which the kubelet's then lies on.
  for (const [loop, inode] of backing) {
    const above = byInode.get(await inodeAt(String(loop)));
    if (above) byInode.set(inode, [...(byInode.get(inode) ?? []), ...above]);
  }
  return byInode;
}

async function inodeAt(path: string): Promise<string> {
  const node = await stat(path, { bigint: true }).catch(() => undefined);
  return node ? `${deviceNumberOf(node.dev)} ${node.ino}` : "";
}

/** The node of the device that a pod was given. */
async function handedOut(devicePath: string): Promise<BigIntStats> {
  const node = await stat(devicePath, { bigint: true });
  const mapping = await mappingOn(deviceNumberOf(node.rdev));
  return mapping ? stat(mapping.devicePath, { bigint: true }) : node;
}

/** By the UUID of our volume. */
export async function tenantVolumesByUuid(
  programs: Programs,
  groups: readonly Group[],
): Promise<Map<string, TenantVolumes>> {
  const open = groups.flatMap((group) => group.volumes).filter((volume) => volume.open && ownerOf(volume));
  const tenantVolumes = new Map<string, TenantVolumes>();
  if (open.length === 0) return tenantVolumes;
  const onLoops = await heldLoops(programs);
  for (const { uuid, devicePath } of open) {
    const node = await handedOut(devicePath).catch(() => undefined);
    if (!node) continue;
    const onLoop = onLoops.get(`${deviceNumberOf(node.dev)} ${node.ino}`);
    const names = onLoop ?? (await tenantVolumesOn(sysfsOfNumber(node.rdev)));
    const inOrder = names.filter((name, at) => names.indexOf(name) === at);
    if (names.length > 0) tenantVolumes.set(uuid, { names: inOrder, holdsUpDetach: onLoop !== undefined });
  }
  return tenantVolumes;
}
