import { field } from "../../../api/json.ts";
import type { Ends } from "./raw.ts";

/** One block device, with the rows that lsblk repeats for each of its parents folded together. */
export interface KernelDevice {
  /** Such as /dev/mapper/mpatha. */
  path: string;
  /** Such as /dev/dm-7. */
  kernelPath: string;
  parents: string[];
  type: string;
  sizeBytes: bigint;
  /** The logical block size. */
  sectorBytes: number;
  rota: boolean;
  hotPlug: boolean;
  readOnly: boolean;
  mountPoint: string;
  /** The type and UUID of the signature on it. */
  fsType: string;
  fsUuid: string;
  partitionTable: string;
  model: string;
  serial: string;
  wwn: string;
  partUuid: string;
  /** From sysfs: where it is plugged in, or the file behind it. */
  location?: string;
  /** From sysfs, for where udev has not recorded one. */
  sysfsSerial?: string;
  ends?: Ends;
  /** Why its signatures could not be read. */
  unreadable?: string;
}

export const lsblkArguments = [
  "--json",
  "--list",
  "--paths",
  "--bytes",
  "--output",
  "NAME,KNAME,PKNAME,TYPE,SIZE,LOG-SEC,ROTA,HOTPLUG,RO,MOUNTPOINT,FSTYPE,UUID,PTTYPE,MODEL,SERIAL,WWN,PARTUUID",
];

function deviceOf(row: unknown): KernelDevice {
  const text = (column: string): string => {
    const value = field(row, column);
    return typeof value === "string" || typeof value === "number" ? String(value).trim() : "";
  };
  // Older releases print flags and sizes as strings.
  const flag = (column: string): boolean => field(row, column) === true || text(column) === "1";
  return {
    path: text("name"),
    kernelPath: text("kname"),
    parents: [text("pkname")].filter(Boolean),
    type: text("type"),
    sizeBytes: /^\d+$/.test(text("size")) ? BigInt(text("size")) : 0n,
    sectorBytes: Number(text("log-sec")) || 512,
    rota: flag("rota"),
    hotPlug: flag("hotplug"),
    readOnly: flag("ro"),
    mountPoint: text("mountpoint"),
    fsType: text("fstype"),
    fsUuid: text("uuid"),
    // A partition's row repeats its disk's table.
    partitionTable: text("type") === "part" ? "" : text("pttype"),
    model: text("model"),
    serial: text("serial"),
    wwn: text("wwn"),
    partUuid: text("partuuid"),
  };
}

/** The devices by kernel path. One odd row costs only that device. */
export function parseLsblk(output: string): Map<string, KernelDevice> {
  const rows = field(JSON.parse(output), "blockdevices");
  if (!Array.isArray(rows)) throw new Error("lsblk's report has no list of devices");
  const devices = new Map<string, KernelDevice>();
  for (const device of rows.map(deviceOf)) {
    const known = devices.get(device.kernelPath);
    if (known) known.parents.push(...device.parents.filter((parent) => !known.parents.includes(parent)));
    else if (device.kernelPath.startsWith("/dev/")) devices.set(device.kernelPath, device);
  }
  return devices;
}

/** Nearest first. */
export function ancestorsOf(device: KernelDevice, all: ReadonlyMap<string, KernelDevice>): KernelDevice[] {
  const found = new Set([device]);
  for (const { parents } of found) for (const parent of parents) found.add(all.get(parent) ?? device);
  return [...found].slice(1);
}

/** The devices at these paths and all that is built on them, short of logical volumes. */
export function withDescendants(paths: readonly string[], all: ReadonlyMap<string, KernelDevice>): string[] {
  const found = new Set(paths);
  for (const path of found) {
    for (const { parents, type, kernelPath } of all.values()) {
      if (type !== "lvm" && parents.includes(path)) found.add(kernelPath);
    }
  }
  return [...found];
}

/** The other paths to the same disk, or to the same partition. */
export function otherPathsOf(device: KernelDevice, all: ReadonlyMap<string, KernelDevice>): KernelDevice[] {
  const markOf = ({ type, wwn, serial, sizeBytes }: KernelDevice): string => `${type} ${wwn} ${serial} ${sizeBytes}`;
  const numberOf = ({ path }: KernelDevice): string | undefined => /\d+$/.exec(path)?.[0];
  if (device.type === "part") {
    const disks = device.parents.flatMap((parent) => all.get(parent) ?? []).filter(({ type }) => type === "disk");
    const paths = disks.flatMap((disk) => otherPathsOf(disk, all)).map(({ kernelPath }) => kernelPath);
    return [...all.values()].filter(
      (other) =>
        other.type === "part" &&
        numberOf(other) === numberOf(device) &&
        other.parents.some((parent) => paths.includes(parent)),
    );
  }
  if (device.type !== "disk" || device.wwn === "") return [];
  return [...all.values()].filter(
    (other) => other !== device && other.wwn === device.wwn && markOf(other) === markOf(device),
  );
}
