import type { LvmVolumeGroup } from "../api/kinds/lvm-volume-group.ts";
import { bytesOrZero } from "../api/quantity.ts";
import type { Space } from "../proto/page.ts";

/**
 * The groups' space, in parts that add up. A thick volume has its space for good, so all of it is used. In a thin pool,
 * what has been written is used, and what its volumes may yet write is promised.
 */
export function spaceOf(name: string, groups: readonly LvmVolumeGroup[]): Space {
  const bytes = (quantity: string | number | undefined): number => Number(bytesOrZero(quantity));
  const space = { name, sizeBytes: 0, promisedBytes: 0, freeBytes: 0, overBytes: 0 };
  for (const { status = {} } of groups) {
    space.sizeBytes += bytes(status.vgSize);
    space.freeBytes += bytes(status.vgFree);
    for (const pool of status.thinPools ?? []) {
      const [size, written, allocated] = [bytes(pool.actualSize), bytes(pool.usedSize), bytes(pool.allocatedSize)];
      const promised = Math.max(0, Math.min(size, allocated) - written);
      space.promisedBytes += promised;
      space.freeBytes += Math.max(0, size - written - promised);
      space.overBytes += Math.max(0, allocated - size);
    }
  }
  return { ...space, usedBytes: space.sizeBytes - space.promisedBytes - space.freeBytes };
}

export function sumOf(spaces: readonly Space[]): Space {
  const total = spaceOf("", []);
  for (const part of ["sizeBytes", "usedBytes", "promisedBytes", "freeBytes", "overBytes"] as const)
    for (const space of spaces) total[part] += space[part];
  return total;
}
