/**
 * Where a mirror's legs go. LVM knows no drives, and keeps legs apart only extent by extent, so each command is given
 * just two disks, chosen here so that no drive comes to hold a part of both legs.
 */

import { roundUp } from "../../../api/quantity.ts";
import { disksOfLegs } from "../lvm/mirrors.ts";
import type { Disk, Extents, Group, Leg } from "../lvm/state.ts";

type Placed = Pick<Leg, "diskUuids" | "lastDiskUuid">;
type FreeBytes = ReadonlyMap<string, bigint>;

/** Two disks, and what each of them has free at least. */
export interface Pair {
  disks: [Disk, Disk];
  bytes: bigint;
}

const freeByGroup = new WeakMap<Group, Map<string, Extents[]>>();

function gapsOn({ uuid: diskUuid, sizeBytes }: Disk, used: readonly Extents[], extentBytes: bigint): Extents[] {
  const own = used.filter((run) => run.diskUuid === diskUuid).sort((left, right) => Number(left.first - right.first));
  const starts = [0n, ...own.map(({ first, count }) => first + count)];
  return starts
    .map((first, at) => ({ diskUuid, first, count: (own[at]?.first ?? sizeBytes / extentBytes) - first }))
    .filter(({ count }) => count > 0n);
}

function freeExtentsOn(group: Group, disk: Disk): Extents[] {
  if (!freeByGroup.has(group)) {
    const used = group.volumes.flatMap(({ extents }) => extents);
    freeByGroup.set(group, new Map(group.disks.map((each) => [each.uuid, gapsOn(each, used, group.extentBytes)])));
  }
  return freeByGroup.get(group)?.get(disk.uuid) ?? [];
}

export function freeBytesOn(group: Group, disk: Disk): bigint {
  return freeExtentsOn(group, disk).reduce((sum, { count }) => sum + count * group.extentBytes, 0n);
}

/** The disk's first free extents, as many as hold the bytes. */
export function firstFreeExtents(group: Group, disk: Disk, bytes: bigint): Extents[] {
  let left = bytes / group.extentBytes;
  return freeExtentsOn(group, disk).flatMap((run) => {
    const count = run.count < left ? run.count : left;
    left -= count;
    return count > 0n ? [{ ...run, count }] : [];
  });
}

/** What a leg needs beside its data, for the kernel's superblock and bitmap. */
export function legOverheadIn({ extentBytes }: Group): bigint {
  return roundUp(4n * 2n ** 20n, extentBytes);
}

export function sharesDrive(disk: Disk, others: readonly Disk[]): boolean {
  return others.some((other) => other === disk || other.drives?.some((drive) => disk.drives?.includes(drive)));
}

/** One whose drives are unknown may be on any. */
export function usableDisks({ disks }: Group): Disk[] {
  return disks.filter(({ missing, drives }) => !missing && drives !== undefined);
}

function freeBytesIn(group: Group): Map<string, bigint> {
  return new Map(usableDisks(group).map((disk) => [disk.uuid, freeBytesOn(group, disk)]));
}

/** The roomiest first. */
function pairsIn(group: Group, free: FreeBytes): Pair[] {
  const disks = usableDisks(group);
  const pairs = disks.flatMap((one) =>
    disks.flatMap((other): Pair[] => {
      const [left = 0n, right = 0n] = [free.get(one.uuid), free.get(other.uuid)];
      return sharesDrive(one, [other]) ? [] : [{ disks: [one, other], bytes: left < right ? left : right }];
    }),
  );
  return pairs.sort((left, right) => Number(right.bytes - left.bytes));
}

/** Where a new mirror goes, and the largest that it can be. Undefined if the group lies on one drive. */
export function pairForNew(group: Group): Pair | undefined {
  const [pair] = pairsIn(group, freeBytesIn(group));
  const overhead = legOverheadIn(group);
  return pair && { ...pair, bytes: pair.bytes > overhead ? pair.bytes - overhead : 0n };
}

/**
 * LVM continues a leg on the disk where it ends, and gives the other disk to the other leg. If neither leg ends on one
 * of the two, it may hand them out either way, so then both must be new to the mirror.
 */
function nextPair(group: Group, legs: readonly Placed[], free: FreeBytes): Pair | undefined {
  const under = legs.map((leg) => disksOfLegs(group, [leg]));
  const ends = ({ disks }: Pair): number => disks.filter(({ uuid }, at) => uuid === legs[at]?.lastDiskUuid).length;
  const isApart = ({ disks }: Pair): boolean => disks.every((disk, at) => !sharesDrive(disk, under[1 - at] ?? []));
  const isNew = ({ disks }: Pair): boolean => disks.every((disk) => !sharesDrive(disk, under.flat()));
  return pairsIn(group, free)
    .filter((pair) => pair.bytes > 0n && isApart(pair) && (ends(pair) > 0 || isNew(pair)))
    .sort((left, right) => ends(right) - ends(left))[0];
}

/** The next step of a growth by up to `bytes`. A growth that runs over several disks takes several. */
export function growthStep(group: Group, legs: readonly Placed[], bytes: bigint): Pair | undefined {
  const pair = bytes > 0n ? nextPair(group, legs, freeBytesIn(group)) : undefined;
  return pair && { ...pair, bytes: pair.bytes < bytes ? pair.bytes : bytes };
}

/** What all such steps add up to. */
export function growthRoom(group: Group, from: readonly Placed[]): bigint {
  const free = freeBytesIn(group);
  let [legs, roomBytes] = [from, 0n];
  for (let pair = nextPair(group, legs, free); pair; pair = nextPair(group, legs, free)) {
    const { disks, bytes } = pair;
    for (const { uuid } of disks) free.set(uuid, (free.get(uuid) ?? 0n) - bytes);
    const before = legs;
    legs = disks.map(({ uuid }, at) => ({ diskUuids: [...(before[at]?.diskUuids ?? []), uuid], lastDiskUuid: uuid }));
    roomBytes += bytes;
  }
  return roomBytes;
}
