/** Volumes that are whole in LVM's metadata, and that the kernel cannot serve. */
import { someOf } from "../../../api/wording.ts";
import { type Group, partsOf, poolsOf, type Volume } from "../lvm/inventory.ts";
import { ownerOf } from "../lvm/tags.ts";
import type { View } from "../scanner.ts";

export interface FailedPool {
  pool: Volume;
  /** Its active volumes, which must all stop before it can. */
  active: Volume[];
  /** Those of them that are open, or are not ours to stop. */
  busy: Volume[];
}

/** A disk that was pulled comes back as another kernel device, while its volumes are still mapped onto the old one. */
export function wronglyMapped(group: Group, { unmapped }: View): Set<Volume> {
  const direct = group.volumes.filter(({ uuid }) => unmapped.has(uuid));
  const pools = poolsOf(group).filter(({ name }) => partsOf(group, name).some((part) => direct.includes(part)));
  const inPools = group.volumes.filter((volume) => pools.some(({ name }) => name === volume.pool));
  return new Set([...direct, ...pools, ...inPools].filter(({ active }) => active));
}

/** Those that are suspended themselves, or lie in a pool of which any part is. */
export function suspendedIn(group: Group): Set<Volume> {
  const isHeld = (pool: Volume): boolean => [pool, ...partsOf(group, pool.name)].some(({ suspended }) => suspended);
  const pools = poolsOf(group).filter((pool) => pool.active && isHeld(pool));
  const waits = (volume: Volume): boolean => volume.suspended || pools.some(({ name }) => name === volume.pool);
  return new Set([...pools, ...group.volumes.filter((volume) => volume.active && waits(volume))]);
}

export function isBusy(volume: Volume): boolean {
  return volume.open || !ownerOf(volume);
}

/**
 * By name. A pool that once could not reach its metadata fails all I/O until it is stopped and started. One that
 * could not write it takes no new blocks until it has passed the check that comes with a start.
 */
export function failedPools(group: Group): Map<string, FailedPool> {
  const failed = poolsOf(group).filter(({ health, partial }) => ["failed", "needs_check"].includes(health) && !partial);
  return new Map(
    failed.map((pool) => {
      const active = group.volumes.filter((volume) => volume.active && volume.pool === pool.name);
      return [pool.name, { pool, active, busy: active.filter(isBusy) }];
    }),
  );
}

export function describeFailure({ pool, busy }: FailedPool): string {
  const names = busy.map(({ name }) => name);
  const next =
    names.length > 0
      ? `it is restarted once nothing uses ${someOf(names, 5)}`
      : "the agent is restarting it, and its log says why if that fails";
  const state =
    pool.health === "failed" ? "has failed and serves no reads or writes" : "needs a check and takes no new data";
  return `thin pool ${pool.name} ${state}; ${next}`;
}
