import { existsSync } from "node:fs";
import { readdir, rm, rmdir } from "node:fs/promises";
import { join } from "node:path";
import type { Programs } from "../programs.ts";

/** How device-mapper knows a volume. Without the volume's UUID, it is what all of a group's devices start with. */
export function mapperUuidOf(groupUuid: string, volumeUuid: string = ""): string {
  return `LVM-${`${groupUuid}${volumeUuid}`.replaceAll("-", "")}`;
}

async function devicesOf(programs: Programs, groupUuid: string): Promise<{ name: string; open: boolean }[]> {
  const listing = await programs.run("dmsetup", [
    "info",
    "--columns",
    "--noheadings",
    "--separator= ",
    "--options=name,open,uuid",
  ]);
  return listing
    .split("\n")
    .map((line) => line.split(" "))
    .filter(([, , uuid = ""]) => uuid.slice(0, 36) === mapperUuidOf(groupUuid))
    .map(([name = "", open]) => ({ name, open: open !== "0" }));
}

/**
 * Takes down the devices of a group whose disks are all gone. LVM cannot, since it no longer knows the group, and
 * while they are there it makes no other group of that name.
 */
export async function unmapGroup(programs: Programs, group: { uuid: string; name: string }): Promise<void> {
  for (
    let left = await devicesOf(programs, group.uuid);
    left.length > 0;
    left = await devicesOf(programs, group.uuid)
  ) {
    const closed = left.filter(({ open }) => !open).map(({ name }) => name);
    if (closed.length === 0)
      throw new Error(`a volume of the old group is still open: ${left.map(({ name }) => name).join(", ")}`);
    await programs.run("dmsetup", ["remove", "--retry", "--", ...closed], { writes: true });
  }
  // Where there is no udev, the links stay behind.
  const directory = join("/dev", group.name);
  for (const entry of await readdir(directory, { withFileTypes: true }).catch(() => [])) {
    const link = join(directory, entry.name);
    if (entry.isSymbolicLink() && !existsSync(link)) await rm(link, { force: true });
  }
  await rmdir(directory).catch(() => {});
}
