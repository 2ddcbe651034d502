/**
 * With both legs there, the kernel knows which is behind. A leg that is alone does not: its disk was away while the other
 * took the writes. So the hub keeps a record of such disks, and a mirror that lacks a leg is started only once that
 * record names the leg that is gone, and never on a leg that it names.
 */

import { listedIn, mirrorAnnotations } from "../../../api/mirrors.ts";
import { isCurrent, keptMirrorsOf, type Mirror, mirrorsOf, mirrorUnder } from "../lvm/mirrors.ts";
import type { Group, Leg, Raid, Volume } from "../lvm/state.ts";
import type { Scan } from "../scanner.ts";
import type { PlanInput } from "./decision.ts";

/** Of the disks that have left the group. Each still has its old copy of the group's metadata. */
const formerDisksKept = 16;

function isRecorded({ staleDisks = [] }: Group, { diskUuids }: Leg): boolean {
  return diskUuids.some((uuid) => staleDisks.includes(uuid));
}

function lacksLeg({ active, legs }: Raid): boolean {
  return !active && legs.some(({ missing }) => missing);
}

/** Whether all that is left of it has missed writes. */
export function hasOnlyStaleLeg(group: Group, { raids }: Mirror): boolean {
  return raids.some((raid) => {
    const left = raid.legs.filter(({ missing }) => !missing);
    if (left.length === 0) return false;
    return lacksLeg(raid) ? left.every((leg) => isRecorded(group, leg)) : !left.some((leg) => isCurrent(raid, leg));
  });
}

export function awaitsRecord(group: Group, volume: Volume): boolean {
  const raids = volume.degraded ? (mirrorUnder(group, volume)?.raids ?? []) : [];
  const isKnown = (leg: Leg): boolean =>
    !leg.missing || isRecorded(group, leg) || (group.staleDisks !== undefined && leg.diskUuids.length === 0);
  return raids.some((raid) => lacksLeg(raid) && !raid.legs.every(isKnown));
}

/** Gives each group the hub's record, by which a mirror with only a stale leg is lost. */
export function withStaleRecords(input: PlanInput): PlanInput {
  const groups = input.scan.groups.map((seen) => {
    const item = input.desired.groups.find(({ spec }) => spec?.uuid === seen.uuid);
    if (!item) return seen;
    const group = { ...seen, staleDisks: listedIn(item.annotations[mirrorAnnotations.staleDisks]) };
    const lost = mirrorsOf(group).filter((mirror) => mirror.degraded && hasOnlyStaleLeg(group, mirror));
    if (lost.length === 0) return group;
    const isLost = (volume: Volume): boolean => lost.some(({ name }) => name === volume.name || name === volume.pool);
    const volumes = group.volumes.map((each) => (isLost(each) ? { ...each, partial: true, degraded: false } : each));
    return { ...group, volumes };
  });
  return { ...input, scan: { ...input.scan, groups } };
}

/** Its disk has come back as another device, and the kernel still has it on the old one. */
export function isUnmapped({ partUuids }: Leg, { unmapped }: Scan): boolean {
  return partUuids.some((uuid) => unmapped.has(uuid));
}

/**
 * The record as it should be. A disk leaves it only when each leg on it has been seen to have caught up. Another's mirror
 * may never be started, and would keep its disk on record for good.
 */
export function staleDisksOf(group: Group, scan: Scan): string[] {
  const legs = keptMirrorsOf(group).flatMap(({ raids, partial }) =>
    raids.flatMap((raid) =>
      raid.legs.map((leg) => ({
        diskUuids: leg.diskUuids,
        isBehind: !partial && !isCurrent(raid, leg),
        failed: leg.failed && !leg.missing,
        // Between a start and its recovery, the kernel calls neither leg in sync.
        hasCaughtUp: leg.inSync && isCurrent(raid, leg) && !isUnmapped(leg, scan),
      })),
    ),
  );
  const recorded = group.staleDisks ?? [];
  const members = group.disks.flatMap(({ uuid, missing }) => {
    const own = legs.filter(({ diskUuids }) => diskUuids.includes(uuid));
    const behind = own.filter((leg) => leg.isBehind);
    // A sound disk may hold a part of a leg that is behind, and also the only current leg of another mirror.
    const fellBehind =
      behind.length > 0 && (missing || behind.length === own.length || behind.some(({ failed }) => failed));
    const isStale = recorded.includes(uuid) ? !own.every((leg) => leg.hasCaughtUp) : fellBehind;
    return isStale ? [uuid] : [];
  });
  const isGone = (uuid: string): boolean => !group.disks.some((disk) => disk.uuid === uuid && !disk.missing);
  return [...new Set([...recorded.filter(isGone).slice(-formerDisksKept), ...members])];
}
