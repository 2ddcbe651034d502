import type { LvmVolumeGroup } from "../api/kinds/lvm-volume-group.ts";
import { listedIn, mirrorAnnotations } from "../api/mirrors.ts";
import { bytesOrZero } from "../api/quantity.ts";
import { storageAnnotations } from "../api/storage-names.ts";
import { poolRecallsAt, poolRefusesAt } from "../api/thin-pools.ts";

// Whether a thin volume's data fits into another pool. No object says what one volume holds, so there are two bounds.

export interface Bounds {
  leastBytes: bigint;
  mostBytes: bigint;
}

function clamped(bytes: bigint, mostBytes = bytes): bigint {
  if (bytes < 0n) return 0n;
  return bytes < mostBytes ? bytes : mostBytes;
}

function figuresOf(group: LvmVolumeGroup | undefined, name: string | undefined) {
  const pool = group?.status?.thinPools?.find((each) => each.name === name);
  if (pool?.usedSize === undefined) return undefined;
  const [sizeBytes, usedBytes] = [bytesOrZero(pool.actualSize), bytesOrZero(pool.usedSize)];
  // What is used is rounded down to a percent.
  const mostUsedBytes = usedBytes + sizeBytes / 100n;
  return { sizeBytes, usedBytes, mostUsedBytes, allocatedBytes: bytesOrZero(pool.allocatedSize) };
}

/** A thin volume holds no more than its pool, and no less than what the pool's other volumes cannot. */
export function dataOf(sizeBytes: bigint, group: LvmVolumeGroup | undefined, poolName: string | undefined): Bounds {
  const pool = figuresOf(group, poolName);
  if (!pool) return { leastBytes: 0n, mostBytes: sizeBytes };
  const othersBytes = pool.allocatedBytes - sizeBytes;
  return {
    leastBytes: othersBytes < 0n ? 0n : clamped(pool.usedBytes - othersBytes, sizeBytes),
    mostBytes: clamped(pool.mostUsedBytes, sizeBytes),
  };
}

/** What a pool takes and stays healthy as it is, and what it takes if it grows as far as it can. */
export function dataRoomIn(group: LvmVolumeGroup | undefined, poolName: string | undefined): Bounds | undefined {
  const pool = figuresOf(group, poolName);
  if (!group || !pool) return undefined;
  const grows = group.metadata.annotations?.[storageAnnotations.growThinPools]?.toLowerCase() !== "false";
  const isMirror = listedIn(group.metadata.annotations?.[mirrorAnnotations.mirroredPools]).includes(poolName ?? "");
  const largestBytes = pool.sizeBytes + (grows ? bytesOrZero(group.status?.vgFree) / (isMirror ? 2n : 1n) : 0n);
  return {
    leastBytes: (pool.sizeBytes * BigInt(poolRefusesAt)) / 100n - pool.mostUsedBytes,
    mostBytes: (largestBytes * BigInt(poolRecallsAt)) / 100n - pool.usedBytes,
  };
}
