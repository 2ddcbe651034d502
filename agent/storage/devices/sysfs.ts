import { readdir, readFile } from "node:fs/promises";
import { basename } from "node:path";
import { deviceNumberOf } from "../../mount-info.ts";

export async function readTrimmed(path: string): Promise<string> {
  return (await readFile(path, "utf8").catch(() => "")).trim();
}

export function sysfsOf(kernelPath: string): string {
  return `/sys/class/block/${basename(kernelPath)}`;
}

export function sysfsOfNumber(rdev: bigint): string {
  return `/sys/dev/block/${deviceNumberOf(rdev)}`;
}

/** The UUID by which device-mapper knows the device. Undefined for one that is not device-mapper's, or is gone. */
export async function readMapperUuid(sysfs: string): Promise<string | undefined> {
  return (await readTrimmed(`${sysfs}/dm/uuid`)) || undefined;
}

/** The device-mapper names of the logical volumes that lie on the device, topmost first. */
export async function tenantVolumesOn(sysfs: string): Promise<string[]> {
  const names: string[] = [];
  for (const holder of (await readdir(`${sysfs}/holders`).catch(() => [])).map(sysfsOf)) {
    if (!(await readMapperUuid(holder))?.startsWith("LVM-")) continue;
    names.push(...(await tenantVolumesOn(holder)), await readTrimmed(`${holder}/dm/name`));
  }
  return names;
}
