import { ownLastBackup } from "../../api/backup-names.ts";
import { csiDriverName } from "../../api/csi-names.ts";
import { isEncrypted } from "../../api/encryption.ts";
import type { BackupPolicy } from "../../api/kinds/backup-policy.ts";
import type { VolumeBackup } from "../../api/kinds/volume-backup.ts";
import { matchesSelector } from "../../api/label-selector.ts";
import { objectKey } from "../../api/object.ts";
import { claimConditions, volumeConditions } from "../../api/reasons/storage.ts";
import { backupPolicies, lvmLogicalVolumeSnapshots, volumeBackups } from "../../api/resources.ts";
import { storageAnnotations } from "../../api/storage-names.ts";
import { freshnessOf } from "../../diagnosis/protection.ts";
import { Schedule } from "../../hub/backups/schedule.ts";
import { classNameOf } from "../../hub/claims/class-options.ts";
import type { Store } from "../../kube/store.ts";
import {
  bytesOf,
  type Claim,
  claims,
  handleOf,
  type PersistentVolume,
  persistentVolumes,
  type StorageClass,
  storageClasses,
} from "../../kube/volume-kinds.ts";
import type { Volume } from "../../proto/generated/status.ts";
import type { ClaimRow, ClaimView, Known, Moment } from "../../proto/page.ts";
import { groupedBy, type Listing, type Model, perModel, reasonsIn } from "./model.ts";
import type { Sources } from "./sources.ts";
import { type MountingPod, mountingPods, withUse } from "./use.ts";

const minuteMs = 60_000;
const maxMoments = 200;

interface ClaimSources {
  all: Known<Store<Claim>>;
  pvs: Known<Store<PersistentVolume>>;
  classes: Known<Store<StorageClass>>;
  pods: Known<Store<MountingPod>>;
  backups: Known<Store<VolumeBackup>>;
  policies: Known<Store<BackupPolicy>>;
}

/** The hub serves only the claims that are in trouble, so claims are read from the API server. */
export function claimSources(sources: Sources): ClaimSources {
  return {
    all: sources.objects(claims),
    pvs: sources.objects(persistentVolumes),
    classes: sources.objects(storageClasses),
    pods: sources.objects(mountingPods),
    backups: sources.objects(volumeBackups),
    policies: sources.objects(backupPolicies),
  };
}

const deadlines = new WeakMap<BackupPolicy, Map<number, number[]>>();

/** By the minute, which a run's backups share: a cron schedule is too slow to follow for each of them. */
function overdueAt(policy: BackupPolicy, cutMs: number): number[] {
  const known = deadlines.get(policy) ?? new Map<number, number[]>();
  const minute = cutMs - (cutMs % minuteMs);
  if (!known.has(minute)) {
    const schedule = Schedule.parse(policy.spec.schedule, policy.spec.timeZone);
    known.set(minute, typeof schedule === "string" ? [] : [schedule.overdueAt(minute, policy.spec.spread)]);
    deadlines.set(policy, known);
  }
  return known.get(minute) ?? [];
}

function protectionsOf(claim: Claim, pv: PersistentVolume | undefined, volume: Volume | undefined): string[] {
  const mirror = volumeConditions.redundant.find(volume?.conditions);
  const limits = claimConditions.limited.find(claim.status?.conditions);
  return [
    pv && isEncrypted(pv) && "Encrypted",
    mirror && (mirror.reason === "InSync" ? "Mirrored" : `Mirror: ${mirror.reason}`),
    limits && (limits.reason === "Enforced" ? "I/O limits" : `I/O limits: ${limits.reason}`),
  ].filter((each) => typeof each === "string");
}

/** What is known of the claims, joined. Each part is undefined while it is unknown. */
class Joined {
  readonly #model: Model;
  readonly #read: ClaimSources;
  readonly #volumes: Map<string, Volume>;
  readonly #pods: Map<string, { claim: string; pod: string }[]> | undefined;
  readonly #backups: Map<string, VolumeBackup[]> | undefined;
  readonly #policies: Map<string, BackupPolicy[]> | undefined;

  constructor(model: Model) {
    this.#model = model;
    this.#read = claimSources(model.sources);
    const { pods, backups, policies } = this.#read;
    this.#volumes = new Map(model.fleet.items.Volume.map((volume) => [volume.name, volume]));
    const mounts = [...(pods.value?.values() ?? [])].flatMap(({ metadata, claims }) =>
      claims.map((claim) => ({ claim, pod: metadata.name })),
    );
    this.#pods = pods.value && groupedBy(mounts, ({ claim }) => claim);
    this.#backups =
      backups.value &&
      groupedBy(backups.value.values(), ({ metadata, spec }) => `${metadata.namespace}/${spec.claimName}`);
    this.#policies = policies.value && groupedBy(policies.value.values(), ({ metadata }) => metadata.namespace ?? "");
  }

  get unknown(): string[] {
    return reasonsIn(this.#read.all, this.#read.pvs, this.#read.classes);
  }

  /** Those that have a volume of ours, or whose class is ours. */
  get ours(): Claim[] {
    const { all, pvs, classes } = this.#read;
    return [...((pvs.value && all.value)?.values() ?? [])].filter((claim) =>
      this.#pvOf(claim) ? this.volumeOf(claim) : classes.value?.get(classNameOf(claim))?.provisioner === csiDriverName,
    );
  }

  volumeOf(claim: Claim): string {
    const pv = this.#pvOf(claim);
    return (pv && handleOf(pv, csiDriverName)) ?? "";
  }

  backupsOf(claim: Claim): VolumeBackup[] | undefined {
    return this.#backups && (this.#backups.get(factsOf(claim).key) ?? []);
  }

  policiesOf({ metadata: { namespace = "", labels } }: Claim): BackupPolicy[] | undefined {
    const isInForce = ({ spec }: BackupPolicy): boolean =>
      !spec.suspend && matchesSelector(spec.claimSelector ?? {}, labels);
    return this.#policies && (this.#policies.get(namespace) ?? []).filter(isInForce);
  }

  rowOf(claim: Claim): ClaimRow {
    const { key, sizeBytes } = factsOf(claim);
    const volume = this.#volumes.get(this.volumeOf(claim));
    const isVolumeKnown = !this.#model.fleet.gaps.Volume;
    const { level, state } = this.#model.standings.ofClaim(claim, volume, isVolumeKnown);
    const { backup, backupAt, backupBytes } = this.#backupOf(claim);
    return {
      key,
      level,
      state,
      // The table does not show it, so a search must not find other claims' names in it.
      note: "",
      node: isVolumeKnown ? (volume?.node ?? "") : null,
      sizeBytes,
      pods: this.#podsOf(key),
      backup,
      backupAt,
      backupBytes,
      protections: isVolumeKnown ? protectionsOf(claim, this.#pvOf(claim), volume) : null,
    };
  }

  #podsOf(key: string): string[] | null {
    return this.#pods ? (this.#pods.get(key) ?? []).map(({ pod }) => pod) : null;
  }

  #pvOf({ spec }: Claim): PersistentVolume | undefined {
    return this.#read.pvs.value?.get(spec.volumeName);
  }

  #backupOf(claim: Claim): Pick<ClaimRow, "backup" | "backupAt" | "backupBytes"> {
    const [backups, policies] = [this.backupsOf(claim), this.policiesOf(claim)];
    if (!backups || !policies) return { backup: null, backupAt: "", backupBytes: 0 };
    const { cutAt = "", sizeBytes = 0 } = ownLastBackup(claim, backups)?.status ?? {};
    const backup = freshnessOf(cutAt, (cutMs) => policies.flatMap((each) => overdueAt(each, cutMs)), this.#model.nowMs);
    return { backup, backupAt: cutAt, backupBytes: sizeBytes };
  }
}

type Facts = Pick<ClaimRow, "key" | "sizeBytes">;

const facts = new WeakMap<Claim, Facts>();

/** A claim is replaced and never changed, so these are worked out once for each. */
function factsOf(claim: Claim): Facts {
  let known = facts.get(claim);
  if (!known) {
    const size = claim.status?.capacity?.storage ?? claim.spec.resources?.requests?.storage;
    known = { key: objectKey(claim.metadata), sizeBytes: Number(bytesOf(size)) };
    facts.set(claim, known);
  }
  return known;
}

/** `byVolume` has the claims that hold data. */
export const claimsOf = perModel((model): Listing<ClaimRow> & { byVolume: Map<string, ClaimRow>; joined: Joined } => {
  const joined = new Joined(model);
  const byVolume = new Map<string, ClaimRow>();
  const rows = joined.ours.map((claim) => {
    const [row, volume] = [joined.rowOf(claim), joined.volumeOf(claim)];
    if (volume) byVolume.set(volume, row);
    return row;
  });
  return { rows, unknown: joined.unknown, byVolume, joined };
});

function timelineOf({ sources, standings }: Model, volume: string, backups: VolumeBackup[] = []): Moment[] {
  const snapshots = [...(sources.objects(lvmLogicalVolumeSnapshots).value?.values() ?? [])]
    .filter(({ spec }) => spec.lvmLogicalVolumeName === volume)
    .map(({ metadata: { name, annotations, creationTimestamp = "" }, status }): Moment => {
      const at = annotations?.[storageAnnotations.cutAt] ?? creationTimestamp;
      return { kind: "Snapshot", name, at, level: standings.of("snapshot", name, status?.conditions, "").level };
    });
  const cuts = backups.map(({ metadata, status = {} }): Moment => {
    const { level } = standings.of("backup", objectKey(metadata), status.conditions, "");
    return { kind: "Backup", name: metadata.name, at: status.cutAt ?? metadata.creationTimestamp ?? "", level };
  });
  return [...snapshots, ...cuts].sort((left, right) => Date.parse(right.at) - Date.parse(left.at)).slice(0, maxMoments);
}

export function claimView(model: Model, key: string): Known<ClaimView> {
  const { sources } = model;
  const { rows, unknown, joined } = claimsOf(model);
  const { all, backups } = claimSources(sources);
  const [row, claim] = [rows.find((each) => each.key === key), all.value?.get(key)];
  if (!row || !claim) return { unknown: unknown[0] };
  const volume = joined.volumeOf(claim);
  return {
    value: {
      row: withUse(sources, row),
      volume,
      storageClass: classNameOf(claim),
      createdAt: claim.metadata.creationTimestamp ?? "",
      policies: joined.policiesOf(claim)?.map(({ metadata }) => metadata.name) ?? null,
      timeline: timelineOf(model, volume, joined.backupsOf(claim)),
      unknown: reasonsIn(backups, sources.objects(lvmLogicalVolumeSnapshots)),
    },
  };
}
