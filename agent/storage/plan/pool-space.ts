import { percentOf, roundDown } from "../../../api/quantity.ts";
import { defaultAllocationLimit } from "../../../api/storage-names.ts";
import type { ThinPoolSpec, ThinPoolStatus } from "../../../proto/storage-messages.ts";
import { type Group, poolsOf, type Volume } from "../lvm/inventory.ts";

/** Percents of a pool's data or metadata. A full pool stalls writes, then fails them, and damages filesystems. */
export const poolWarnsAt = 80;
export const poolRefusesAt = 90;

export interface PoolSpace {
  pool: Volume;
  allocationLimit: string;
  /** What the sizes of its volumes may add up to. */
  limitBytes: bigint;
  allocatedBytes: bigint;
  availableBytes: bigint;
  /** Why it takes no new volumes. */
  refusal?: string;
  warning?: string;
}

/** Names only the threshold, so that the status is not written again for each percent. */
function fullness({ dataPercent, metadataPercent }: Volume, threshold: number): string | undefined {
  const full = [dataPercent >= threshold && "data", metadataPercent >= threshold && "metadata"].filter(Boolean);
  return full.length > 0 ? `its ${full.join(" and ")} space is at least ${threshold}% full` : undefined;
}

function refusalOf(pool: Volume): string | undefined {
  if (pool.partial) return "a disk under it is missing";
  return fullness(pool, poolRefusesAt) ?? (pool.health ? `LVM reports it as ${pool.health}` : undefined);
}

export function poolSpaces(group: Group, specs: readonly ThinPoolSpec[]): PoolSpace[] {
  return poolsOf(group).map((pool) => {
    const wanted = specs.find(({ name }) => name === pool.name)?.allocationLimit ?? "";
    const allocationLimit = percentOf(wanted) === undefined ? defaultAllocationLimit : wanted;
    const limitBytes = roundDown((pool.sizeBytes * (percentOf(allocationLimit) ?? 0n)) / 100n, group.extentBytes);
    const allocatedBytes = group.volumes.reduce(
      (sum, each) => sum + (each.pool === pool.name ? each.sizeBytes : 0n),
      0n,
    );
    const availableBytes = limitBytes > allocatedBytes ? limitBytes - allocatedBytes : 0n;
    const state = { refusal: refusalOf(pool), warning: fullness(pool, poolWarnsAt) };
    return { pool, allocationLimit, limitBytes, allocatedBytes, availableBytes, ...state };
  });
}

/** In steps of one percent, so that writes to a volume do not become writes to the API server. */
export function usedBytesOf({ sizeBytes, dataPercent }: Volume): bigint {
  return roundDown((sizeBytes * BigInt(Math.floor(dataPercent))) / 100n, 1024n);
}

export function poolStatus({ pool, refusal, warning, ...space }: PoolSpace): ThinPoolStatus {
  return {
    name: pool.name,
    sizeBytes: String(pool.sizeBytes),
    usedBytes: String(usedBytesOf(pool)),
    metadataBytes: String(pool.metadataBytes),
    allocatedBytes: String(space.allocatedBytes),
    availableBytes: String(refusal ? 0n : space.availableBytes),
    allocationLimit: space.allocationLimit,
    ready: refusal === undefined,
    message: refusal ? `${refusal}, so it takes no new volumes` : (warning ?? ""),
  };
}
