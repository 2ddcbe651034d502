import { DateTime } from "luxon";
import { backupAnnotations, backupLabels, isGood, newestFirst } from "../../api/backup-names.ts";
import type { BackupPolicy, Keep } from "../../api/kinds/backup-policy.ts";
import type { BackupStore } from "../../api/kinds/backup-store.ts";
import type { VolumeBackup } from "../../api/kinds/volume-backup.ts";
import { fitName, labelValueFor, sha256 } from "../../api/names.ts";
import { hasEnded, isDeleting, objectKey, timestamp } from "../../api/object.ts";
import type { Claim } from "../../kube/volume-kinds.ts";
import { hasSucceeded } from "./backup-index.ts";
import { delayMsOf } from "./schedule.ts";

/** What a policy makes and removes. All of it is pure. */

const failuresKept = 3;
const periods = { hourly: "hour", daily: "day", weekly: "week", monthly: "month", yearly: "year" } as const;

function isMadeBy(policy: BackupPolicy, { metadata, spec }: VolumeBackup): boolean {
  const isNamed = metadata.labels?.[backupLabels.policy] === labelValueFor(policy.metadata.name);
  return isNamed && spec.storeName === policy.spec.storeName;
}

/** The claims that must be cut at one instant. `mounts` has the keys of each pod's claims, and pods can share one. */
export function cutsOf(claims: readonly Claim[], mounts: readonly string[][]): Claim[][] {
  const cuts = new Map(claims.map((claim) => [objectKey(claim.metadata), [claim]]));
  for (const keys of mounts) {
    const joined = [...new Set(keys.flatMap((key) => cuts.get(key) ?? []))];
    for (const { metadata } of joined) cuts.set(objectKey(metadata), joined);
  }
  return [...new Set(cuts.values())].map((cut) =>
    cut.toSorted((a, b) => a.metadata.name.localeCompare(b.metadata.name)),
  );
}

export interface Run {
  scheduledMs: number;
  nowMs: number;
  spreadMs: number;
}

/** The VolumeBackups of one run. A cut whose last backups have not ended is left out, so nothing piles up. */
export function planRun(policy: BackupPolicy, cuts: Claim[][], existing: VolumeBackup[], run: Run): VolumeBackup[] {
  const { namespace, name: policyName, uid = "" } = policy.metadata;
  const minute = timestamp(run.scheduledMs)
    .replace(/-|:|00Z$/g, "")
    .replace("T", "-");
  // The digest parts policies and claims whose names run together, and two clusters that have the same names.
  const nameFor = ({ metadata }: Claim): string =>
    `${fitName(`${policyName}-${metadata.name}`, 230)}-${minute}-${sha256(`${uid} ${metadata.uid}`).slice(0, 5)}`;
  const unfinished = existing.filter((each) => isMadeBy(policy, each) && !hasEnded(each));
  return cuts.flatMap((cut) => {
    const names = cut.map(nameFor);
    const isOfCut = ({ spec }: VolumeBackup): boolean => cut.some(({ metadata }) => metadata.name === spec.claimName);
    if (unfinished.some((each) => isOfCut(each) && !names.includes(each.metadata.name))) return [];
    const delayMs = delayMsOf(`${uid} ${cut[0]?.metadata.uid}`, run.spreadMs);
    const annotations = {
      [backupAnnotations.policyUid]: uid,
      ...(delayMs > 0 && { [backupAnnotations.notBefore]: timestamp(run.nowMs + delayMs) }),
      ...(cut.length > 1 && { [backupAnnotations.cutWith]: names.join() }),
    };
    const labels = { [backupLabels.policy]: labelValueFor(policyName) };
    return cut.map((claim) => ({
      metadata: { namespace, name: nameFor(claim), labels, annotations },
      spec: { storeName: policy.spec.storeName, claimName: claim.metadata.name },
    }));
  });
}

/** As restic's `forget` chooses. `backups` are one claim's, the newest first. */
function keptOf(backups: VolumeBackup[], keep: Keep, zone: string): VolumeBackup[] {
  const newestOfEach = Object.entries(periods).flatMap(([field, unit]) => {
    const newest = new Map<number, VolumeBackup>();
    for (const backup of backups) {
      if (newest.size >= (keep[field as keyof Keep] ?? 0)) break;
      const period = DateTime.fromISO(backup.status?.cutAt ?? "", { zone })
        .startOf(unit)
        .toMillis();
      if (!newest.has(period)) newest.set(period, backup);
    }
    return [...newest.values()];
  });
  return [...backups.slice(0, Math.max(1, keep.last ?? 0)), ...newestOfEach];
}

/** A damaged or missing backup takes no good one's place. It stays for as long as it would if it were good. */
function expiredOf(backups: VolumeBackup[], keep: Keep, zone: string): VolumeBackup[] {
  const all = backups.toSorted(newestFirst);
  const good = all.filter(isGood);
  if (good.length === 0) return [];
  const kept = new Set([...keptOf(good, keep, zone), ...keptOf(all, keep, zone)]);
  return all.filter((each) => !kept.has(each));
}

function groupsOf(backups: VolumeBackup[], keyOf: (backup: VolumeBackup) => string | undefined): VolumeBackup[][] {
  const groups = new Map<string | undefined, VolumeBackup[]>();
  for (const backup of backups) {
    const group = groups.get(keyOf(backup)) ?? [];
    groups.set(keyOf(backup), group);
    group.push(backup);
  }
  return [...groups.values()];
}

/**
 * The VolumeBackups that a policy deletes: those that `keep` does not name, and old failures, which hold nothing.
 * `backups` and `claimUids` are all of its namespace's.
 */
export function planRetention(
  policy: BackupPolicy,
  store: BackupStore,
  backups: VolumeBackup[],
  claimUids: ReadonlySet<string | undefined>,
): VolumeBackup[] {
  const { keep, timeZone = "UTC" } = policy.spec;
  const isGoverned = ({ metadata, status }: VolumeBackup): boolean => {
    // One that this cluster did not see being made, although it had the store, is another's: a copy has the same UIDs.
    if (status?.found && (status.completedAt ?? "") > (store.metadata.creationTimestamp ?? "")) return false;
    // A policy that is made again takes over the backups of living claims, but not an earlier namespace's or cluster's.
    return (
      metadata.annotations?.[backupAnnotations.policyUid] === policy.metadata.uid || claimUids.has(status?.claim?.uid)
    );
  };
  const made = backups.filter((each) => isMadeBy(policy, each) && hasEnded(each) && !isDeleting(each));
  const failures = groupsOf(
    made.filter((each) => !hasSucceeded(each)),
    ({ spec }) => spec.claimName,
  );
  const repositories = groupsOf(made.filter(hasSucceeded).filter(isGoverned), ({ status }) => status?.repository);
  return [
    ...failures.flatMap((group) => group.sort(newestFirst).slice(failuresKept)),
    ...repositories.flatMap((group) => (keep ? expiredOf(group, keep, timeZone) : [])),
  ];
}

/** Whether the newest of a claim's backups to have ended has failed. */
export function hasLastFailed(backups: readonly VolumeBackup[]): boolean {
  const endOf = ({ status }: VolumeBackup): string => status?.completedAt ?? "";
  const lastSuccess = backups
    .filter(hasSucceeded)
    .reduce((last, each) => (endOf(each) > last ? endOf(each) : last), "");
  return backups.some((each) => each.status?.phase === "Failed" && endOf(each) > lastSuccess);
}
