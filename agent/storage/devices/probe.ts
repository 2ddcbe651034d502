import { constants, existsSync } from "node:fs";
import { readdir, readlink, realpath } from "node:fs/promises";
import { basename, dirname, join, resolve } from "node:path";
import { messageOf } from "../../../kube/log.ts";
import type { Programs } from "../../programs.ts";
import type { KernelDevice } from "./lsblk.ts";
import { type Ends, readEnds, withDevice } from "./raw.ts";
import { readTrimmed, sysfsOf } from "./sysfs.ts";

/** Questions to the kernel and to the disks themselves. lsblk answers from udev's records, which may be old or absent. */

async function expand(pattern: string): Promise<string[]> {
  if (!pattern.includes("*")) return [pattern];
  const parts = basename(pattern).split("*");
  const matcher = new RegExp(`^${parts.map((part) => part.replace(/\W/g, "\\$&")).join(".*")}$`);
  const names = await readdir(dirname(pattern)).catch(() => []);
  return names.filter((name) => matcher.test(name)).map((name) => join(dirname(pattern), name));
}

/** The kernel paths of the devices that are present under these paths and patterns. */
export async function resolveDevices(patterns: readonly string[] = []): Promise<string[]> {
  const present = new Set<string>();
  for (const path of (await Promise.all(patterns.map(expand))).flat()) {
    const kernelPath = await realpath(path).catch(() => "");
    if (kernelPath && Number(await readTrimmed(`${sysfsOf(kernelPath)}/size`)) > 0) present.add(kernelPath);
  }
  return [...present].sort();
}

/** The disks that any of these devices are partitions of. */
export async function disksOfPartitions(kernelPaths: readonly string[]): Promise<string[]> {
  const partitions = kernelPaths.map(sysfsOf).filter((sysfs) => existsSync(`${sysfs}/partition`));
  return Promise.all(partitions.map(async (sysfs) => `/dev/${basename(dirname(await realpath(sysfs)))}`));
}

export async function hasPartitions(path: string): Promise<boolean> {
  const sysfs = sysfsOf(await realpath(path));
  return (await readdir(sysfs)).some((entry) => existsSync(join(sysfs, entry, "partition")));
}

/** By kernel path, the other names that LVM finds for these devices. */
export async function linksTo(kernelPaths: readonly string[]): Promise<Map<string, string[]>> {
  const links = new Map(kernelPaths.map((path) => [path, [] as string[]]));
  const directories = ["/dev", "/dev/block", "/dev/mapper", "/dev/md", ...(await expand("/dev/disk/*"))];
  for (const directory of directories) {
    const entries = await readdir(directory, { withFileTypes: true }).catch(() => []);
    for (const { name } of entries.filter((entry) => entry.isSymbolicLink())) {
      const link = join(directory, name);
      links.get(resolve(directory, await readlink(link).catch(() => "")))?.push(link);
    }
  }
  return links;
}

/** A sysfs path without the numbers that the kernel hands out in the order in which it finds things. */
export function stableLocation(sysfsPath: string): string {
  return sysfsPath
    .replace(/\/block\/[^/]+/, "")
    .replace(/\/(virtio|host|session|nvme|nvme-subsys)\d+/g, "/$1")
    .replace(/\/(target|port-|end_device-)?\d+:(?=\d+(:\d+)*(\/|$))/g, "/$1")
    .replace(/\/[a-z]+\d*?p?(\d+)$/, (whole, number) => (sysfsPath.includes("/block/") ? `/${number}` : whole));
}

export async function addSysfsFacts(device: KernelDevice): Promise<void> {
  const sysfs = sysfsOf(device.kernelPath);
  const place = await realpath(sysfs).catch(() => "");
  const virtual = place === "" || place.startsWith("/sys/devices/virtual/block/");
  device.location = virtual ? await readTrimmed(`${sysfs}/loop/backing_file`) : stableLocation(place);
  device.sysfsSerial = await readTrimmed(`${sysfs}/serial`);
}

/** Asked after its facts were read. One that has gone gave none, and would pass for another disk with no serial. */
export function isGone({ kernelPath }: KernelDevice): boolean {
  return !existsSync(kernelPath) && !existsSync(sysfsOf(kernelPath));
}

interface Signature {
  type: string;
  uuid: string;
  isPartitionTable: boolean;
}

/** Without `--all` or `--offset`, wipefs only lists. */
async function signaturesOn(programs: Programs, path: string): Promise<Signature[]> {
  const output = await programs.run("wipefs", ["--no-act", "--parsable", "--output=TYPE,UUID,USAGE", "--", path]);
  return output
    .split("\n")
    .filter((line) => line !== "" && !line.startsWith("#"))
    .map((line) => line.split(","))
    .map(([type = "", uuid = "", usage]) => ({ type, uuid, isPartitionTable: usage === "partition-table" }));
}

function isOurLabel({ type }: Signature, ends: Ends | undefined): boolean {
  return type === "LVM2_member" && ends?.state === "labelled";
}

export async function addSignatures(programs: Programs, device: KernelDevice): Promise<void> {
  try {
    const signatures = await signaturesOn(programs, device.path);
    // The ends of a mounted disk change all the time, and decide nothing.
    const ends = device.mountPoint ? undefined : await readEnds(device.path);
    const found = signatures.filter((signature) => !isOurLabel(signature, ends));
    const { type = "", uuid = "" } = found.find((signature) => !signature.isPartitionTable) ?? {};
    const partitionTable = found.find((signature) => signature.isPartitionTable)?.type ?? "";
    Object.assign(device, { fsType: type, fsUuid: uuid, partitionTable, ends });
  } catch (error) {
    device.unreadable = messageOf(error);
  }
}

async function assertUnused(path: string): Promise<void> {
  await withDevice(path, constants.O_RDONLY | constants.O_EXCL, async () => {});
}

export async function assertNoSignature(programs: Programs, path: string): Promise<void> {
  await assertUnused(path);
  const [signature] = await signaturesOn(programs, path);
  if (signature) throw new Error(`${path} carries a ${signature.type} signature`);
}

/** The last look before a disk is written to. */
export async function assertBlank(programs: Programs, path: string): Promise<void> {
  await assertUnused(path);
  const signatures = await signaturesOn(programs, path);
  const ends = await readEnds(path);
  const signature = signatures.find((each) => !isOurLabel(each, ends));
  if (signature) throw new Error(`${path} carries a ${signature.type} signature`);
  if (ends.state === "written") throw new Error(`${path} is not erased at both ends`);
}
