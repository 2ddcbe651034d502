/** Chooses the backups that claims come back from when none is named. All of it is pure. */

import { isGood, lastGoodBackup, newestFirst } from "../../api/backup-names.ts";
import type { VolumeBackup } from "../../api/kinds/volume-backup.ts";
import { linkedGroups } from "../linked-groups.ts";
import { type NamespaceSurvey, podsUsing } from "./restore-survey.ts";

/** A claim that does not exist has no UID. */
interface Wanted {
  name: string;
  uid?: string;
}

export interface ChosenBackup {
  backup: VolumeBackup;
  /** Why it may not be the one that was meant. It follows "the backup is". */
  note?: string;
}

/** The same for backups that were cut at one instant, which takes one node. One that was found in its store has no run. */
function cutOf({ status }: VolumeBackup): string {
  return `${status?.nodeName} ${status?.runID ?? status?.cutAt}`;
}

/** The claim's last good backup, and all that are of the same claim as that one. */
function historyOf(
  { namespace, backups }: NamespaceSurvey,
  wanted: Wanted,
): { last?: VolumeBackup; all: VolumeBackup[] } {
  const last = lastGoodBackup(backups, { namespace, ...wanted });
  return { last, all: last ? backups.filter(({ status }) => status?.claim?.uid === last.status?.claim?.uid) : [] };
}

/**
 * The claims whose data must agree: those that a pod uses together, or that took part in the cut of one's last backup.
 * A cut that all of them have since left behind joins nothing, or one backup by hand would win over every later night's.
 */
export function groupsOf<T extends Wanted>(survey: NamespaceSurvey, wanted: readonly T[]): T[][] {
  const histories = wanted.map((claim) => ({ claim, ...historyOf(survey, claim) }));
  const lastCuts = new Set(histories.flatMap(({ last }) => (last ? [cutOf(last)] : [])));
  return linkedGroups(histories, ({ claim, all }) => [
    ...podsUsing(survey, claim.name),
    ...all.map(cutOf).filter((cut) => lastCuts.has(cut)),
  ]).map((group) => group.map(({ claim }) => claim));
}

function noteOn(backup: VolumeBackup, last: VolumeBackup, { uid }: Wanted, agrees: boolean): string | undefined {
  const notes = [
    uid !== undefined && backup.status?.claim?.uid !== uid && "of an earlier claim of this name",
    backup !== last && `older than ${last.metadata.name}, which was not cut together with the claims beside it`,
    !agrees && "not cut at one instant with its pod's other claims",
  ];
  return notes.filter(Boolean).join(", and ") || undefined;
}

/** The newest cut that has a good backup of each claim that has any, or else the last of each. */
function chooseFor(survey: NamespaceSurvey, group: readonly Wanted[]): [Wanted, ChosenBackup][] {
  const members = group.flatMap((claim) => {
    const { last, all } = historyOf(survey, claim);
    return last ? [{ claim, last, good: all.filter(isGood).sort(newestFirst) }] : [];
  });
  const common = members[0]?.good
    .map(cutOf)
    .find((cut) => members.every(({ good }) => good.some((each) => cutOf(each) === cut)));
  return members.map(({ claim, last, good }) => {
    const backup = good.find((each) => cutOf(each) === common) ?? last;
    return [claim, { backup, note: noteOn(backup, last, claim, common !== undefined) }];
  });
}

/** The last good backup of each claim. For claims that must agree, the newest of one cut win over newer ones. */
export function lastBackupsOf(survey: NamespaceSurvey, wanted: readonly Wanted[]): (ChosenBackup | undefined)[] {
  const chosen = new Map(groupsOf(survey, wanted).flatMap((group) => chooseFor(survey, group)));
  return wanted.map((claim) => chosen.get(claim));
}
