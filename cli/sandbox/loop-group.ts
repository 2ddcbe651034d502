import { randomBytes } from "node:crypto";
import { existsSync, readFileSync } from "node:fs";
import { mkdir, writeFile } from "node:fs/promises";
import { join } from "node:path";
import { attachLoopFile } from "./loop-devices.ts";
import { findExecutable, pathDirectories, run } from "./run.ts";

export interface LoopGroupOptions {
  /** Holds the loop files and LVM's configuration. `releaseLoopDevices(dir)` undoes everything. */
  dir: string;
  /** The LVMVolumeGroup's name, which the group is tagged with. */
  name: string;
  /** Of each disk. Default 10 GiB. */
  sizeBytes?: number;
  /** Default 1. */
  disks?: number;
  /** Blank disks that LVM sees too. Default 0. */
  spareDisks?: number;
  env: NodeJS.ProcessEnv;
}

export interface LoopGroup {
  name: string;
  /** Unique on the machine, since device-mapper's names are shared. */
  vgName: string;
  devices: string[];
  spares: string[];
  /** As LVM_SYSTEM_DIR, it hides every other disk from LVM. */
  lvmSystemDir: string;
}

/** Enough for the volumes of the manual. The files are sparse. */
const spareBytes = 100 * 2 ** 30;

/** Why this process cannot make a volume group, or undefined if it can. */
export function whyNoLoopGroups(env: NodeJS.ProcessEnv): string | undefined {
  if (process.platform !== "linux") return "LVM needs Linux";
  if (process.getuid?.() !== 0) return "loop devices and LVM need root";
  const missing = ["lvm", "losetup"].find((name) => !findExecutable(name, pathDirectories(env)));
  if (missing) return `${missing} is not on PATH (Debian has it in ${missing === "lvm" ? "lvm2" : "mount"})`;
  return existsSync("/dev/loop-control") ? undefined : "there is no /dev/loop-control";
}

export function hasDeviceMapper(): boolean {
  return /\bdevice-mapper$/m.test(readFileSync("/proc/misc", "utf8"));
}

function lvmConfig(lvmSystemDir: string, devices: string[]): string {
  const quoted = (text: string): string => `"${text.replace(/["\\]/g, "\\$&")}"`;
  const filter = [...devices.map((device) => `a|^${device}$|`), "r|.*|"].map(quoted).join(", ");
  const udev = existsSync("/run/udev/control") ? 1 : 0;
  return `devices {
  global_filter = [ ${filter} ]
  use_devicesfile = 0
  obtain_device_list_from_udev = 0
  hints = "none"
}
global {
  activation = ${hasDeviceMapper() ? 1 : 0}
  locking_dir = ${quoted(join(lvmSystemDir, "lock"))}
}
activation {
  udev_sync = ${udev}
  udev_rules = ${udev}
  monitoring = 0
}
backup {
  backup_dir = ${quoted(join(lvmSystemDir, "backup"))}
  archive_dir = ${quoted(join(lvmSystemDir, "archive"))}
  archive = 0
}
`;
}

/** A real volume group on sparse loop files, tagged so that an agent imports it. */
export async function createLoopGroup(options: LoopGroupOptions): Promise<LoopGroup> {
  const { dir, name, sizeBytes = 10 * 2 ** 30, disks = 1, spareDisks = 0, env } = options;
  const lvmSystemDir = join(dir, "lvm");
  await mkdir(lvmSystemDir, { recursive: true });
  const devices: string[] = [];
  for (let disk = 1; disk <= disks; disk++)
    devices.push(await attachLoopFile(join(dir, `disk-${disk}.img`), sizeBytes));
  const spares: string[] = [];
  for (let disk = 1; disk <= spareDisks; disk++)
    spares.push(await attachLoopFile(join(dir, `spare-${disk}.img`), spareBytes));
  await writeFile(join(lvmSystemDir, "lvm.conf"), lvmConfig(lvmSystemDir, [...devices, ...spares]));
  const vgName = `sandbox_${randomBytes(4).toString("hex")}`;
  const tags = ["enabled=true", `lvmVolumeGroupName=${name}`].flatMap((tag) => [
    "--addtag",
    `storage.deckhouse.io/${tag}`,
  ]);
  // The default metadata area is full at about 1,200 tagged volumes.
  await run("lvm", ["vgcreate", "--metadatasize", "32m", ...tags, vgName, ...devices], {
    env: { ...env, LVM_SYSTEM_DIR: lvmSystemDir },
  });
  return { name, vgName, devices, spares, lvmSystemDir };
}
