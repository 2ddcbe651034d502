import type { Group } from "../proto/generated/status.ts";

/** Of a group, what its volumes and thin pools have. Of a thin pool, what has been written to it. */
export interface Fill {
  usedBytes: bigint;
  sizeBytes: bigint;
}

/** The groups, or the thin pools, that have one name in LVM. */
export interface Capacity extends Fill {
  /** GROUP, or GROUP/POOL. */
  name: string;
  count: number;
  fullest: Fill & { node: string };
}

/** Rounded down, so that only what is full reads 100. */
export function percentOf({ usedBytes, sizeBytes }: Fill): number {
  return sizeBytes === 0n ? 0 : Number((100n * usedBytes) / sizeBytes);
}

export function fillOf({ allocatedBytes, sizeBytes }: Group): Fill {
  return { usedBytes: BigInt(allocatedBytes), sizeBytes: BigInt(sizeBytes) };
}

export function totalOf(fills: readonly Fill[]): Fill {
  const sum = (part: keyof Fill): bigint => fills.reduce((total, fill) => total + fill[part], 0n);
  return { usedBytes: sum("usedBytes"), sizeBytes: sum("sizeBytes") };
}

/** By their fullest member, since a sum hides the one node that has run out. A group of unknown size is left out. */
export function capacitiesOf(groups: readonly Group[]): Capacity[] {
  const byName = new Map<string, Capacity>();
  function add(name: string, node: string, fill: Fill): void {
    if (fill.sizeBytes === 0n) return;
    const before = byName.get(name);
    const fullest = before && percentOf(before.fullest) >= percentOf(fill) ? before.fullest : { ...fill, node };
    byName.set(name, { name, ...totalOf(before ? [before, fill] : [fill]), count: (before?.count ?? 0) + 1, fullest });
  }
  for (const group of groups) {
    add(group.vgName, group.node, fillOf(group));
    for (const { name, usedBytes, sizeBytes } of group.thinPools) {
      add(`${group.vgName}/${name}`, group.node, { usedBytes: BigInt(usedBytes), sizeBytes: BigInt(sizeBytes) });
    }
  }
  return [...byName.values()].sort((left, right) => percentOf(right.fullest) - percentOf(left.fullest));
}
