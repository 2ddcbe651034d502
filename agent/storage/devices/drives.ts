import { existsSync } from "node:fs";
import { readdir, realpath, stat } from "node:fs/promises";
import { dirname, join } from "node:path";
import type { Group } from "../lvm/state.ts";
import type { DeviceFile } from "./files.ts";
import { sysfsOfNumber } from "./sysfs.ts";

/** Goes down through partitions and mapped devices. The namespaces of one NVMe drive share their `device`. */
async function drivesUnder(link: string): Promise<string[]> {
  const sysfs = await realpath(link);
  if (existsSync(join(sysfs, "partition"))) return drivesUnder(dirname(sysfs));
  const lower = await readdir(join(sysfs, "slaves")).catch(() => []);
  if (lower.length === 0) return [await realpath(join(sysfs, "device")).catch(() => sysfs)];
  return (await Promise.all(lower.map((name) => drivesUnder(join(sysfs, "slaves", name))))).flat();
}

/** Notes the hardware under each disk of the groups that have several. All of our files count as one drive. */
export async function noteDrives(groups: readonly Group[], files: readonly DeviceFile[]): Promise<void> {
  for (const disk of groups.flatMap(({ disks }) => (disks.length > 1 ? disks : []))) {
    if (disk.path === "") continue;
    disk.drives = files.some(({ loopDevice }) => loopDevice === disk.path)
      ? ["files"]
      : await stat(disk.path, { bigint: true })
          .then(({ rdev }) => drivesUnder(sysfsOfNumber(rdev)))
          .catch(() => undefined);
  }
}
