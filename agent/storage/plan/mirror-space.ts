/**
 * Where a mirror's legs go, so that no drive comes to hold a part of both. LVM knows no drives, and left to itself it
 * swaps the legs' disks from one free run to the next. It keeps to a plan in two cases: given one run on each of two
 * disks, it hands them to the legs in that order; and given two disks that each hold a leg, it leaves each leg on its own.
 */

import { roundUp } from "../../../api/quantity.ts";
import { extend, extendOnto, inNotation, type LvmCommand, type NewVolume } from "../lvm/commands.ts";
import { createMirror, disksOfLegs } from "../lvm/mirrors.ts";
import type { Disk, Extents, Group, Leg, Volume } from "../lvm/state.ts";
import { least, most } from "./pool-size.ts";

type Placed = Pick<Leg, "diskUuids">;
type FreeBytes = ReadonlyMap<string, bigint>;

/** A disk for each leg, and what each of them has free at least. */
export interface Pair {
  disks: [Disk, Disk];
  bytes: bigint;
}

/** A run of that many bytes for each leg, in LVM's notation. */
export interface Step {
  runs: string[];
  bytes: bigint;
}

const freeByGroup = new WeakMap<Group, Map<string, Extents[]>>();

/** The longest first. */
function gapsOn({ uuid: diskUuid, sizeBytes }: Disk, used: readonly Extents[], extentBytes: bigint): Extents[] {
  const own = used.filter((run) => run.diskUuid === diskUuid).sort((left, right) => Number(left.first - right.first));
  const starts = [0n, ...own.map(({ first, count }) => first + count)];
  return starts
    .map((first, at) => ({ diskUuid, first, count: (own[at]?.first ?? sizeBytes / extentBytes) - first }))
    .filter(({ count }) => count > 0n)
    .sort((left, right) => Number(right.count - left.count));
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

/** As much of `bytes` as the longest free run of each disk holds. */
export function stepOn(group: Group, { disks }: Pair, bytes: bigint): Step {
  const longest = disks.flatMap((disk) => freeExtentsOn(group, disk).slice(0, 1));
  const count = longest.reduce((fewest, run) => least(fewest, run.count), bytes / group.extentBytes);
  return { runs: longest.map((run) => inNotation(group, { ...run, count })), bytes: count * group.extentBytes };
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
      const bytes = least(free.get(one.uuid) ?? 0n, free.get(other.uuid) ?? 0n);
      return sharesDrive(one, [other]) ? [] : [{ disks: [one, other], bytes }];
    }),
  );
  return pairs.sort((left, right) => Number(right.bytes - left.bytes));
}

/** Where a new mirror goes, and the largest that it can be. Undefined if the group lies on one drive. */
export function pairForNew(group: Group): Pair | undefined {
  const [pair] = pairsIn(group, freeBytesIn(group));
  return pair && { ...pair, bytes: most(pair.bytes - legOverheadIn(group), 0n) };
}

/** It is made on one run of each disk, and then takes the rest wherever that is free on those two. */
export function mirrorCreation(group: Group, volume: NewVolume, pair: Pair): LvmCommand[] {
  const overhead = legOverheadIn(group);
  const { runs, bytes } = stepOn(group, pair, volume.sizeBytes + overhead);
  const sizeBytes = most(bytes - overhead, group.extentBytes);
  const paths = pair.disks.map(({ path }) => path);
  const rest = sizeBytes < volume.sizeBytes ? [extendOnto(group, volume, volume.sizeBytes, paths)] : [];
  return [createMirror(group, { ...volume, sizeBytes }, runs), ...rest];
}

/** Whether each disk can go to the leg of its place. */
function keepsApart(group: Group, legs: readonly Placed[], disks: readonly Disk[]): boolean {
  return disks.every((disk, at) => !sharesDrive(disk, disksOfLegs(group, legs.toSpliced(at, 1))));
}

/** A leg stays on its disks for as long as they have room. */
function nextPair(group: Group, legs: readonly Placed[], free: FreeBytes): Pair | undefined {
  const kept = ({ disks }: Pair): number => disks.filter(({ uuid }, at) => legs[at]?.diskUuids.includes(uuid)).length;
  return pairsIn(group, free)
    .filter(({ disks, bytes }) => bytes > 0n && keepsApart(group, legs, disks))
    .sort((left, right) => kept(right) - kept(left))[0];
}

/** The next step of a growth by up to `bytes`. A growth over several runs or disks takes several. */
export function growthStep(group: Group, legs: readonly Placed[], bytes: bigint): Step | undefined {
  const pair = bytes > 0n ? nextPair(group, legs, freeBytesIn(group)) : undefined;
  return pair && stepOn(group, pair, bytes);
}

/** What all such steps add up to. */
export function growthRoom(group: Group, from: readonly Placed[]): bigint {
  const free = freeBytesIn(group);
  let [legs, roomBytes] = [from, 0n];
  for (let pair = nextPair(group, legs, free); pair; pair = nextPair(group, legs, free)) {
    const { disks, bytes } = pair;
    for (const { uuid } of disks) free.set(uuid, (free.get(uuid) ?? 0n) - bytes);
    const before = legs;
    legs = disks.map(({ uuid }, at) => ({ diskUuids: [...(before[at]?.diskUuids ?? []), uuid] }));
    roomBytes += bytes;
  }
  return roomBytes;
}

/** A plain volume that holds a step has its two runs in LVM's order, which need not be that of the legs. */
export function inOrderOfLegs(group: Group, { raids }: Volume, runs: Extents[]): Extents[] {
  const disks = runs.flatMap(({ diskUuid }) => group.disks.filter(({ uuid }) => uuid === diskUuid));
  return !raids?.[0] || keepsApart(group, raids[0].legs, disks) ? runs : runs.toReversed();
}

/** Without a step, it is LVM that chooses the disks. */
export function extension(group: Group, volume: Volume, targetBytes: bigint, step: Step | undefined): LvmCommand {
  return step
    ? extendOnto(group, volume, volume.sizeBytes + step.bytes, step.runs)
    : extend(group, volume, targetBytes);
}
