/** The condition Redundant, of a volume and of a group. */

import type { Finding } from "../../../api/conditions.ts";
import { timestamp } from "../../../api/object.ts";
import type { ReasonOf } from "../../../api/reasons/reasons.ts";
import { groupConditions } from "../../../api/reasons/storage.ts";
import { someOf } from "../../../api/wording.ts";
import { disksOfLegs, isCurrent, isMirror, type Mirror, mirrorsOf } from "../lvm/mirrors.ts";
import type { Group, Leg, Raid, Volume } from "../lvm/state.ts";
import { tagOf } from "../lvm/tags.ts";
import type { Scan } from "../scanner.ts";
import { sharesDrive } from "./mirror-space.ts";
import { asksForMirror } from "./mirror-volume-plan.ts";
import { lastScrubOf, liveMismatchesOf, type ScrubResult } from "./scrub-plan.ts";
import { isUnmapped } from "./stale-legs.ts";
import type { VolumeContext } from "./volume-match.ts";

const { redundant } = groupConditions;
type Reason = ReasonOf<typeof redundant>;

const worstFirst: Reason[] = ["Degraded", "NotMirrored", "Rebuilding", "Mismatches", "Scrubbing", "Syncing", "InSync"];
const sound: Reason[] = ["Scrubbing", "Syncing", "InSync"];

/** `words` follow the mirror's name. */
interface State {
  reason: Reason;
  words: string;
  /** Those whose progress is shown. */
  working?: readonly Raid[];
}

/** In steps of five, so that a long rebuild writes each status twenty times. */
function progressOf(raids: readonly Raid[] = []): string {
  if (raids.length === 0) return "";
  const sum = (part: (raid: Raid) => number): number => raids.reduce((total, raid) => total + part(raid), 0);
  const percent = sum((raid) => raid.percent * Number(raid.sizeBytes)) / sum((raid) => Number(raid.sizeBytes));
  return `: ${Math.floor(percent / 5) * 5}% done`;
}

function placeOf(group: Group, legs: readonly Leg[]): string {
  const disks = disksOfLegs(group, legs);
  const missing = disks.filter((disk) => disk.missing);
  const names = missing.length > 0 ? missing.map(({ uuid }) => uuid) : disks.map(({ path }) => path);
  return names.length > 0 ? `disk ${someOf(names, 3)}` : "a disk that was dropped";
}

function outageOf(group: Group, { raids, partial }: Mirror, scan: Scan): State | undefined {
  const legs = raids.flatMap((raid) => raid.legs);
  const missing = legs.filter((leg) => leg.missing);
  const left = partial ? "has no current copy" : "has one copy left";
  if (missing.length > 0) return { reason: "Degraded", words: `${left}, as ${placeOf(group, missing)} is missing` };
  const failed = legs.filter((leg) => leg.failed || isUnmapped(leg, scan));
  if (failed.length > 0)
    return { reason: "Degraded", words: `${left}, as ${placeOf(group, failed)} has failed; the agent tries it again` };
  const behind = raids.flatMap((raid) => raid.legs.filter((leg) => !isCurrent(raid, leg)));
  if (behind.length === 0) return undefined;
  return { reason: "Rebuilding", words: `is being rebuilt onto ${placeOf(group, behind)}`, working: raids };
}

function liesOnOneDrive(group: Group, { legs }: Raid): boolean {
  return disksOfLegs(group, legs.slice(0, 1)).some((disk) => sharesDrive(disk, disksOfLegs(group, legs.slice(1))));
}

function stateOf(group: Group, mirror: Mirror, scan: Scan): State | undefined {
  const { raids } = mirror;
  const outage = outageOf(group, mirror, scan);
  if (outage) return outage;
  if (raids.some((raid) => liesOnOneDrive(group, raid)))
    return { reason: "NotMirrored", words: "has a part of both legs on one drive, and would be lost with it" };
  // Only the kernel can say how the legs compare.
  return raids.every(({ active }) => active) ? comparisonOf(mirror) : undefined;
}

function comparisonOf(mirror: Mirror): State {
  const { raids } = mirror;
  const last = lastScrubOf(mirror);
  const mismatches = Math.max(last?.mismatches ?? 0, liveMismatchesOf(mirror));
  if (mismatches > 0)
    return { reason: "Mismatches", words: `has legs that differ in up to ${mismatches} sectors, as a scrub found` };
  if (raids.some(({ action }) => action === "check"))
    return { reason: "Scrubbing", words: "is being scrubbed", working: raids };
  if (raids.some(({ legs }) => legs.some(({ inSync }) => !inSync)))
    return {
      reason: "Syncing",
      words: "has each write on two disks, and the rest is being made equal",
      working: raids,
    };
  if (tagOf(mirror, "scrubbing") !== undefined) return { reason: "Scrubbing", words: "is being scrubbed" };
  return { reason: "InSync", words: `is in sync on two disks${last ? describeScrub(last) : ""}` };
}

function describeScrub({ endedAtMs, isCutShort }: ScrubResult): string {
  return `; its scrub of ${timestamp(endedAtMs)} ${isCutShort ? "was cut short" : "found no mismatches"}`;
}

function titleOf({ type, name }: Mirror): string {
  return `${type === "pool" ? "thin pool" : "volume"} ${name}`;
}

/** A thin volume leaves the progress to its group, since a pool may have thousands. */
export function volumeRedundancy(context: VolumeContext, volume: Volume): Finding[] {
  const { group, pools, input } = context;
  const mirror = pools.find(({ pool }) => pool.name === volume.pool)?.pool ?? volume;
  const plain = `volume ${volume.name} was made as no mirror, and its annotation does not turn it into one`;
  if (!isMirror(mirror)) return asksForMirror(context) ? [redundant.make(false, "NotMirrored", plain)] : [];
  const state = stateOf(group, mirror, input.scan);
  if (!state) return [];
  const progress = mirror === volume ? progressOf(state.working) : "";
  return [redundant.make(sound.includes(state.reason), state.reason, `${titleOf(mirror)} ${state.words}${progress}`)];
}

export function groupRedundancy(group: Group, scan: Scan): Finding[] {
  const states = mirrorsOf(group).flatMap((mirror) => {
    const state = stateOf(group, mirror, scan);
    return state ? [{ ...state, mirror }] : [];
  });
  const reason = worstFirst.find((each) => states.some((state) => state.reason === each));
  if (!reason) return [];
  if (reason === "InSync") return [redundant.make(true, reason, "each mirror is in sync on two disks")];
  const worst = states.filter((state) => state.reason === reason);
  const lines = worst.map(({ mirror, words, working }) => `${titleOf(mirror)} ${words}${progressOf(working)}`);
  return [redundant.make(sound.includes(reason), reason, someOf(lines, 3, "; "))];
}
