/** Temporary snapshots: how much room they get, when they must give way, and the sweep of those that nobody has. */

import { formatQuantity, roundDown, roundUp } from "../../../api/quantity.ts";
import { poolRecallsAt } from "../../../api/thin-pools.ts";
import { VolumeError } from "../../node-volumes.ts";
import * as lvm from "../lvm/commands.ts";
import { type Group, type Located, poolOf, type Volume } from "../lvm/state.ts";
import { type Tags, tagOf } from "../lvm/tags.ts";
import {
  type Action,
  exclusiveIn,
  type KeyedDecision,
  namesOf,
  operationOf,
  type PlanInput,
  type Recall,
} from "./decision.ts";
import { fullness, groupTrouble, refusalOf } from "./group-report.ts";
import type { VolumeContext } from "./volume-match.ts";

const mebibyte = 2n ** 20n;
/** A classic snapshot is looked at every 1.5 s, and a fast disk must not fill half of it sooner. */
const headroomBytes = 8192n * mebibyte;
const leastBytes = 32n * mebibyte;
const growsAtPercent = 50;
/** How long a thick volume waits for a backup, before the backup gives way. */
const originWaitsMs = 60_000;
/** A full pool may be about to grow. */
const poolGrowsWithinMs = 10_000;

const least = (...sizes: bigint[]): bigint => sizes.reduce((left, right) => (left < right ? left : right));
const most = (left: bigint, right: bigint): bigint => (left > right ? left : right);

/** What holds every chunk of the origin, a header, and 16 bytes of index for each chunk. LVM allows no more. */
function fullClassicSize({ extentBytes }: Group, { sizeBytes }: Volume): bigint {
  const chunks = roundUp(sizeBytes, lvm.classicChunkBytes) / lvm.classicChunkBytes;
  return roundUp((chunks + 2n + chunks / (lvm.classicChunkBytes / 16n)) * lvm.classicChunkBytes, extentBytes);
}

export function leastClassicSize(group: Group, origin: Volume): bigint {
  return least(fullClassicSize(group, origin), roundUp(leastBytes, group.extentBytes));
}

/** Leaves half of `freeBytes` if it can, for the group's pools and new volumes. Undefined if there is no room. */
export function classicSizeFor(group: Group, origin: Volume, freeBytes: bigint): bigint | undefined {
  const wanted = least(most(origin.sizeBytes / 10n, headroomBytes), freeBytes / 2n);
  const sizeBytes = most(roundDown(wanted, group.extentBytes), leastClassicSize(group, origin));
  return sizeBytes <= freeBytes ? least(sizeBytes, fullClassicSize(group, origin)) : undefined;
}

/** A snapshot has its origin's tags on what it holds, as of the cut. */
export function temporaryTags(origin: Volume): Tags {
  return { temporary: "true", content: tagOf(origin, "content"), check: tagOf(origin, "check") };
}

function cutOf({ group, volume }: Located, name: string, all: readonly Located[]): lvm.LvmCommand {
  const trouble = groupTrouble(group)?.message ?? lvm.nameProblem(group.name, name);
  if (trouble) throw new VolumeError("Unusable", `volume ${volume.name} cannot be cut: ${trouble}`);
  const snapshot = { name, sizeBytes: volume.sizeBytes, tags: temporaryTags(volume) };
  const noRoom = (why: string): Error => new VolumeError("NoRoom", `no room for a snapshot of ${volume.name}: ${why}`);
  const pool = poolOf(group, volume);
  if (pool) {
    if (refusalOf(pool)) throw noRoom(`thin pool ${pool.name} takes no more, as ${refusalOf(pool)}`);
    return lvm.createThinSnapshot(group, snapshot, volume, all.length === 1);
  }
  const sharers = all.filter((each) => each.group === group && !each.volume.pool).length;
  const sizeBytes = classicSizeFor(group, volume, group.freeBytes / BigInt(sharers));
  if (sizeBytes !== undefined) return lvm.createClassicSnapshot(group, { ...snapshot, sizeBytes }, volume);
  const needed = formatQuantity(leastClassicSize(group, volume) * BigInt(sharers));
  throw noRoom(`volume group ${group.name} has ${formatQuantity(group.freeBytes)} free, and needs ${needed}`);
}

/** The command that makes each snapshot. It throws a VolumeError unless all can be made. */
export function planCuts(origins: readonly Located[], nameOf: (at: number) => string): lvm.LvmCommand[] {
  return origins.map((origin, at) => cutOf(origin, nameOf(at), origins));
}

export function recallOf({ uuid }: Volume, reason: Recall["reason"], message: string, afterMs: number = 0): Recall {
  return { uuid, reason, message, afterMs };
}

export function describeOverflow(origin: string): string {
  return `the snapshot of ${origin} overflowed: more was written to the volume than its group had free space to keep`;
}

/** The kernel marks one that has lost its disk as it does one that has overflowed. */
function troubleOfClassic(snapshot: Volume): Recall | undefined {
  const { partial, overflowed, origin } = snapshot;
  if (partial) return recallOf(snapshot, "Recalled", `a disk under the snapshot of ${origin} is missing`);
  return overflowed ? recallOf(snapshot, "Overflowed", describeOverflow(origin)) : undefined;
}

/** Why a lent snapshot, or a volume that is being filled, must be given back. */
export function troubleOfLoan({ group, volume }: Located, groupIsBusy: boolean = false): Recall | undefined {
  if (volume.type === "classic") return troubleOfClassic(volume);
  const pool = poolOf(group, volume);
  if (!pool || (tagOf(volume, "temporary") ?? tagOf(volume, "incomplete")) === undefined) return undefined;
  const full = fullness(pool, poolRecallsAt);
  const message = `thin pool ${pool.name} must keep its last room for the volumes in use: ${full}`;
  if (full) return recallOf(volume, "PoolFull", message, groupIsBusy && !pool.health ? poolGrowsWithinMs : 0);
  return pool.health ? recallOf(volume, "Recalled", `thin pool ${pool.name} reports ${pool.health}`) : undefined;
}

function temporariesOf({ volumes }: Group, { name }: Volume): Volume[] {
  return volumes.filter((each) => each.origin === name && tagOf(each, "temporary"));
}

/** Whether it could grow once its snapshots were gone. A growth that cannot go ahead must not end every backup. */
export function couldGrow({ group, growths }: VolumeContext, volume: Volume, targetBytes: bigint): boolean {
  if (targetBytes <= volume.sizeBytes) return false;
  if (growths.has(volume.uuid)) return true;
  const roomBytes = temporariesOf(group, volume).reduce((sum, { sizeBytes }) => sum + sizeBytes, group.freeBytes);
  return !groupTrouble(group) && targetBytes - volume.sizeBytes <= roomBytes;
}

/**
 * What must end before the volume can grow or go: LVM does neither under a classic snapshot. A copy is waited for, since
 * it has a promised cut and ends by itself. A backup can be made again.
 */
export function readersOf(
  { group, copies }: VolumeContext,
  volume: Volume,
  change: "grow" | "be deleted",
): { why: string; recalls?: Recall[] } | undefined {
  const targets = [...copies.get(volume.uuid)];
  if (targets.length > 0) return { why: `waiting until it has been copied to ${namesOf(targets)}` };
  if (!volume.hasThickSnapshots) return undefined;
  const snapshots = temporariesOf(group, volume);
  if (snapshots.length === 0) return undefined;
  const message = `the snapshot of ${volume.name} was removed, since that volume is to ${change}`;
  const recalls = snapshots.map((each) => recallOf(each, "Recalled", message, originWaitsMs));
  return { why: "waiting up to a minute for a backup or a move to let go of its snapshot", recalls };
}

interface TemporaryContext {
  group: Group;
  input: PlanInput;
  /** The UUIDs of volumes that no object wants copied any more. */
  abandoned: ReadonlySet<string>;
  groupIsBusy: boolean;
}

/** One that serves a copy outlives the agent, so that the copy can go on. */
function isWanted({ group, input, abandoned }: TemporaryContext, snapshot: Volume): boolean {
  const targetUuid = tagOf(snapshot, "copyFor");
  if (targetUuid === undefined) return input.lent.has(snapshot.uuid);
  // Its origin has gone on without the disk, so the kernel has given it up.
  if (snapshot.partial && group.volumes.some(({ name, degraded }) => degraded && name === snapshot.origin))
    return false;
  const target = group.volumes.find(({ uuid }) => uuid === targetUuid && !abandoned.has(uuid));
  // lvcreate records a plain volume first.
  return snapshot.type === "classic" && target !== undefined && (tagOf(target, "incomplete") ?? "").startsWith("copy:");
}

function sweep(group: Group, volume: Volume): KeyedDecision {
  const pool = poolOf(group, volume);
  const release: Action[] = pool ? [{ type: "releasePoolMetadata", pool }] : [];
  const steps = [{ type: "unmount", found: { group, volume } } as const, ...release, lvm.remove(group, volume)];
  return { key: `sweep ${volume.uuid}`, operation: exclusiveIn(group, operationOf("RemovalFailed", ...steps)) };
}

/** Doubles it, as far as half of the group's free space goes. */
function growth(group: Group, snapshot: Volume): KeyedDecision[] {
  if (snapshot.type !== "classic" || snapshot.overflowed || snapshot.dataPercent < growsAtPercent) return [];
  const origin = group.volumes.find(({ name }) => name === snapshot.origin);
  const roomBytes = snapshot.sizeBytes + roundDown(group.freeBytes / 2n, group.extentBytes);
  const sizeBytes = origin ? least(2n * snapshot.sizeBytes, roomBytes, fullClassicSize(group, origin)) : 0n;
  if (sizeBytes <= snapshot.sizeBytes) return [];
  const operation = exclusiveIn(group, operationOf("ResizeFailed", lvm.extend(group, snapshot, sizeBytes)));
  return [{ key: `grow ${snapshot.uuid}`, operation }];
}

/** A filler that was killed leaves its mount behind. */
function unmountUnfilled({ group, input }: TemporaryContext, volume: Volume): KeyedDecision[] {
  if (!volume.open || tagOf(volume, "incomplete") !== "fill" || input.lent.has(volume.uuid)) return [];
  const operation = operationOf("RemovalFailed", { type: "unmount", found: { group, volume } });
  return [{ key: `unmount ${volume.uuid}`, operation }];
}

/** It needs no hub. */
export function planTemporaries(context: TemporaryContext): KeyedDecision[] {
  const { group, input, groupIsBusy } = context;
  const lent = group.volumes.filter(({ uuid }) => input.lent.has(uuid));
  const recalls = lent.flatMap((volume) => troubleOfLoan({ group, volume }, groupIsBusy) ?? []);
  const upkeep = (group.ambiguous ? [] : group.volumes).flatMap((volume) => {
    if (tagOf(volume, "temporary") === undefined) return unmountUnfilled(context, volume);
    return isWanted(context, volume) ? growth(group, volume) : [sweep(group, volume)];
  });
  return recalls.length > 0 ? [{ key: `recall ${group.uuid}`, recalls }, ...upkeep] : upkeep;
}
