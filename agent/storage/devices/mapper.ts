import { existsSync } from "node:fs";
import { readdir, rm, rmdir, stat } from "node:fs/promises";
import { basename, join } from "node:path";
import { isLuks } from "../../../api/encryption.ts";
import { type Mapping, mappingOn } from "../../luks.ts";
import { deviceNumberOf, plainMounting, readMountInfo } from "../../mount-info.ts";
import type { Programs } from "../../programs.ts";
import type { Disk, Group, Located, LvmState, Volume } from "../lvm/state.ts";
import { tagOf } from "../lvm/tags.ts";
import { readMapperUuid, readTrimmed, sysfsOf, sysfsOfNumber } from "./sysfs.ts";

/** How device-mapper knows a volume. Without the volume's UUID, it is what all of a group's devices start with. */
export function mapperUuidOf(groupUuid: string, volumeUuid: string = ""): string {
  return `LVM-${`${groupUuid}${volumeUuid}`.replaceAll("-", "")}`;
}

export function mapperNameOf({ devicePath }: Volume): string {
  return basename(devicePath);
}

/** The device that takes a pool's messages, and gives its status. */
export function poolMapperNameOf(pool: Volume): string {
  return `${mapperNameOf(pool)}-tpool`;
}

/** Asks the kernel whether the device is that very volume, since a path may have come to lead to another. */
export async function isDeviceOf(group: Group, volume: Volume, rdev: bigint): Promise<boolean> {
  return (await readMapperUuid(sysfsOfNumber(rdev))) === mapperUuidOf(group.uuid, volume.uuid);
}

/** The UUIDs of the active volumes that lie on the disk and whose devices the kernel has not built on it. */
export async function unmappedOn(group: Group, disk: Disk): Promise<string[]> {
  const expected = group.volumes
    .filter(({ active, extents }) => active && extents.some(({ diskUuid }) => diskUuid === disk.uuid))
    .map(({ uuid }) => uuid);
  const holders = await holdersOf(disk.path).catch(() => undefined);
  // Counting first spares each scan of a sound disk a read for each volume.
  if (!holders || holders.length >= expected.length) return [];
  const mapped = new Set<string | undefined>();
  for (const holder of holders) {
    // The parts of a pool, among others, have a suffix.
    mapped.add((await readMapperUuid(sysfsOf(holder)))?.split("-", 2).join("-"));
  }
  return expected.filter((uuid) => !mapped.has(mapperUuidOf(group.uuid, uuid)));
}

async function holdersOf(path: string): Promise<string[]> {
  return readdir(`${sysfsOfNumber((await stat(path, { bigint: true })).rdev)}/holders`);
}

interface MapperDevice {
  name: string;
  open: boolean;
  uuid: string;
  /** A table is loaded that takes effect at its next resume. */
  hasInactiveTable: boolean;
}

async function devicesOf(programs: Programs, groupUuid: string): Promise<MapperDevice[]> {
  const columns = ["--columns", "--noheadings", "--separator= ", "--options=name,open,uuid,attr"];
  const listing = await programs.run("dmsetup", ["info", ...columns]);
  return listing
    .split("\n")
    .map((line) => line.split(" "))
    .filter(([, , uuid = ""]) => uuid.slice(0, 36) === mapperUuidOf(groupUuid))
    .map(([name = "", open, uuid = "", attr]) => ({
      name,
      open: open !== "0",
      uuid,
      hasInactiveTable: attr?.[1] === "I",
    }));
}

/**
 * A table that a cut-off command loaded may reach onto extents that LVM holds to be free. LVM loads none where the live
 * one is right, so its resume would put that table to use.
 */
export async function clearInactiveTables(programs: Programs, groupUuid: string): Promise<void> {
  for (const { name, hasInactiveTable } of await devicesOf(programs, groupUuid))
    if (hasInactiveTable) await programs.run("dmsetup", ["clear", "--", name], { writes: true });
}

/** The kernel refuses to remove one that is open. */
export async function unmap(programs: Programs, names: readonly string[]): Promise<void> {
  if (names.length > 0) await programs.run("dmsetup", ["remove", "--retry", "--", ...names], { writes: true });
}

/**
 * An activation that is cut off, or whose check fails, leaves the parts of a pool behind. LVM then neither activates the
 * pool nor takes them down. Those of a working pool are open, and one that a person activated has no suffix.
 */
export async function unmapPoolParts(programs: Programs, groupUuid: string): Promise<void> {
  const isLeftOver = ({ open, uuid }: MapperDevice): boolean => !open && /-t(pool|meta|data)$/.test(uuid);
  // The pool's own device first, if it got that far.
  for (let layer = 0; layer < 2; layer++) {
    const names = (await devicesOf(programs, groupUuid)).filter(isLeftOver).map(({ name }) => name);
    if (names.length === 0) return;
    await unmap(programs, names);
  }
}

/**
 * Takes down the devices of a group whose disks are all gone. LVM cannot, since it no longer knows the group, and
 * while they are there it makes no other group of that name.
 */
export async function unmapGroup(programs: Programs, group: { uuid: string; name: string }): Promise<void> {
  for (;;) {
    const left = await devicesOf(programs, group.uuid);
    if (left.length === 0) break;
    const closed = left.filter(({ open }) => !open).map(({ name }) => name);
    if (closed.length === 0)
      throw new Error(`a volume of the old group is still open: ${left.map(({ name }) => name).join(", ")}`);
    await unmap(programs, closed);
  }
  // Where there is no udev, the links stay behind.
  const directory = join("/dev", group.name);
  for (const entry of await readdir(directory, { withFileTypes: true }).catch(() => [])) {
    const link = join(directory, entry.name);
    if (entry.isSymbolicLink() && !existsSync(link)) await rm(link, { force: true });
  }
  await rmdir(directory).catch(() => {});
}

/** The node is /dev/dm-N where udev runs, and /dev/mapper/NAME where it does not. */
async function boundMapperNames(): Promise<Set<string>> {
  const names = new Set<string>();
  for (const { root } of await readMountInfo()) {
    const [, kernelName, name] = /^\/(?:(dm-\d+)|mapper\/([^/]+))$/.exec(root) ?? [];
    if (name) names.add(name);
    if (kernelName) names.add(await readTrimmed(`/sys/block/${kernelName}/dm/name`));
  }
  return names;
}

/**
 * A raw volume is handed to a pod by binding its device node, which does not open it. LVM would remove such a volume,
 * and the node would then lead to whichever volume is next given its number. So it counts as open.
 */
export async function markBoundAsOpen({ groups }: LvmState): Promise<void> {
  const active = groups.flatMap((group) => group.volumes.filter((volume) => volume.active));
  if (active.length === 0) return;
  const bound = await boundMapperNames();
  for (const volume of active) volume.open ||= bound.has(basename(volume.devicePath));
}

/** The tag reads `formatting` until there is something inside the mapping. */
function mayHaveMapping(volume: Volume): boolean {
  const content = tagOf(volume, "content");
  return volume.open && (isLuks(content) || content === "formatting");
}

export async function noteIdleMappings(groups: readonly Group[]): Promise<void> {
  const mapped: [Volume, Mapping][] = [];
  for (const volume of groups.flatMap((group) => group.volumes.filter(mayHaveMapping))) {
    const node = await stat(volume.devicePath, { bigint: true }).catch(() => undefined);
    const mapping = node && (await mappingOn(deviceNumberOf(node.rdev)));
    if (mapping) mapped.push([volume, mapping]);
  }
  if (mapped.length === 0) return;
  const mounted = new Set((await readMountInfo()).map(({ deviceNumber }) => deviceNumber));
  const bound = await boundMapperNames();
  for (const [volume, { name, deviceNumber }] of mapped)
    if (!mounted.has(deviceNumber) && !bound.has(name)) volume.idleMapping = name;
}

/** Asks only the kernel, so it is cheap enough to wait on. */
export async function isOpen(programs: Programs, volume: Volume): Promise<boolean> {
  if (!volume.active) return false;
  const name = mapperNameOf(volume);
  const count = await programs.run("dmsetup", ["info", "--columns", "--noheadings", "--options=open", "--", name]);
  return count.trim() !== "0" || (await boundMapperNames()).has(name);
}

/** Where its filesystem is mounted, lower mounts first. */
export async function mountPointsOf({ group, volume }: Located): Promise<string[]> {
  const node = await stat(volume.devicePath, { bigint: true }).catch(() => undefined);
  if (!node || !(await isDeviceOf(group, volume, node.rdev))) return [];
  const mounts = (await readMountInfo()).filter(({ deviceNumber }) => deviceNumber === deviceNumberOf(node.rdev));
  return mounts.map(({ mountPoint }) => mountPoint);
}

/** Writes out what the node has cached of the volume, or of the encrypted device on top of it. */
export async function flush(programs: Programs, { devicePath }: Volume): Promise<void> {
  const own = { devicePath, deviceNumber: deviceNumberOf((await stat(devicePath, { bigint: true })).rdev) };
  const top = (await mappingOn(own.deviceNumber)) ?? own;
  const mount = (await readMountInfo()).find(({ deviceNumber }) => deviceNumber === top.deviceNumber);
  await programs.run("sync", mount ? ["--file-system", "--", mount.mountPoint] : ["--", top.devicePath]);
}

/** For a temporary snapshot or an incomplete volume, which no pod has. */
export async function unmountAll(programs: Programs, found: Located): Promise<void> {
  // One unmount may take others with it, where mounts are shared.
  for (let left = await mountPointsOf(found); left.length > 0; left = await mountPointsOf(found))
    await programs.run("umount", [...plainMounting, "--", ...left.slice(-1)]);
}
