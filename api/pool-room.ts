import type { LvmVolumeGroup } from "./kinds/lvm-volume-group.ts";

/**
 * Why the group's thin pool takes no new volumes, or undefined if it takes them. It repeats the word of the agent, which
 * refuses by the same rule, and also knows how full the pool's metadata is.
 */
export function poolRefusal({ metadata, status }: LvmVolumeGroup, poolName: string): string | undefined {
  const pool = status?.thinPools?.find(({ name }) => name === poolName);
  if (!pool) return `LVMVolumeGroup ${metadata.name} has no thin pool ${poolName}`;
  return pool.ready ? undefined : `thin pool ${poolName} of LVMVolumeGroup ${metadata.name}: ${pool.message}`;
}
