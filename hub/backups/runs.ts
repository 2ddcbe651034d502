import { backupAnnotations, claimOfRepository, newestFirst } from "../../api/backup-names.ts";
import type { VolumeBackup } from "../../api/kinds/volume-backup.ts";
import { sha256 } from "../../api/names.ts";
import { epochMsOf, hasEnded, isDeleting, objectKey } from "../../api/object.ts";
import { backupConditions } from "../../api/reasons/backups.ts";
import { lockOwner } from "../../proto/backup.ts";
import { backupKind, type Observed, type SpecOf } from "../../proto/stream.ts";
import type { HubContext } from "../context.ts";
import { claimKeyOf, uuidOfVolume } from "../inventory/inventory.ts";
import type { FeedItem } from "../streams/fleet.ts";
import { type BackupIndex, claimKeyOfBackup, isRunning, repositoryKeyOf } from "./backup-index.ts";
import type { Repositories } from "./repositories.ts";
import type { Grant } from "./signing.ts";
import type { Stores } from "./stores.ts";
import { isDamaged } from "./upkeep.ts";

type RunVolume = SpecOf<typeof backupKind>["volumes"][number];

/** A policy makes the backups of one cut one after another, and a hub that is killed in between makes the rest later. */
export const partnerGraceMs = 60_000;

function partnerKeysOf({ metadata: { namespace, annotations } }: VolumeBackup): string[] {
  const names = annotations?.[backupAnnotations.cutWith]?.split(",") ?? [];
  return names.map((name) => objectKey({ namespace, name: name.trim() }));
}

/** The same for backups that name the same partners, which is possible only within a namespace. */
export function runIdOf(backup: VolumeBackup): string {
  const partners = partnerKeysOf(backup).sort();
  return sha256(partners.length > 1 ? partners.join() : `${backup.metadata.uid}`).slice(0, 32);
}

/** The items of the kind Backup. Each is the running VolumeBackups of one node and run, so the hub keeps none itself. */
export class Runs {
  /** Resolves once each running backup can be told to its node. */
  readonly whenSynced: Promise<unknown>;
  readonly #context: HubContext;
  readonly #stores: Stores;
  readonly #index: BackupIndex;
  readonly #repositories: Repositories;
  /** By node and run, a digest of the item as it was last sent. */
  readonly #sent = new Map<string, string>();

  constructor(context: HubContext, parts: { stores: Stores; index: BackupIndex; repositories: Repositories }) {
    const { scope, fleet, inventory } = context;
    const { stores, index } = parts;
    this.#context = context;
    this.#stores = stores;
    this.#index = index;
    this.#repositories = parts.repositories;
    this.whenSynced = Promise.all([
      stores.informer.whenSynced,
      index.informer.whenSynced,
      inventory.whenClaimsSynced(),
    ]);
    fleet.serve({
      kind: backupKind,
      whenSynced: this.whenSynced,
      names: (node) => new Set(index.runningOn(node).map(({ status }) => status?.runID ?? "")),
      item: (node, name) => this.#item(node, name),
    });
    scope.defer(
      index.informer.onChange((_, now, before) => {
        if (before && isRunning(before) && !(now && isRunning(now))) this.refresh(before);
      }),
    );
  }

  /** Sends the backup's item if that has changed. */
  refresh({ status: { nodeName = "", runID = "" } = {} }: VolumeBackup): void {
    const [key, item] = [`${nodeName} ${runID}`, this.#item(nodeName, runID)];
    const digest = item && sha256(JSON.stringify(item));
    if (digest && this.#sent.get(key) === digest) return;
    if (digest) this.#sent.set(key, digest);
    else this.#sent.delete(key);
    this.#context.fleet.changed(backupKind, nodeName, runID);
  }

  reportOf({ status: { nodeName = "", runID = "" } = {} }: VolumeBackup): Observed<typeof backupKind> | undefined {
    const report = this.#context.fleet.reports(backupKind).of(nodeName).get(runID);
    return report?.uid === runID ? report : undefined;
  }

  membersOf(node: string | undefined, runID: string | undefined): VolumeBackup[] {
    return this.#index.runningOn(node ?? "").filter(({ status }) => status?.runID === runID);
  }

  partnersOf(backup: VolumeBackup): VolumeBackup[] {
    return partnerKeysOf(backup).flatMap((key) => this.#index.informer.get(key) ?? []);
  }

  /** What keeps the backup's run from beginning. */
  awaitedBy(backup: VolumeBackup): string | undefined {
    if (this.#repositories.isClosed(repositoryKeyOf(backup)))
      return "waiting for the hub to prune or repair the repository";
    const isNew = this.#context.scope.clock.now() < (epochMsOf(backup.status?.startedAt) ?? 0) + partnerGraceMs;
    const late = partnerKeysOf(backup).find((key) => {
      const partner = this.#index.informer.get(key);
      return partner ? !isRunning(partner) && !hasEnded(partner) && !isDeleting(partner) : isNew;
    });
    return late && `waiting for the VolumeBackup ${late}, which is to be cut at the same instant`;
  }

  /** Whether its status names the volume and the repository of its own claim. Whoever wrote the status, no other is read. */
  isOwnData(backup: VolumeBackup): boolean {
    const { volumeName = "", repository, nodeName } = backup.status ?? {};
    const { inventory } = this.#context;
    const [volume, store] = [inventory.volumes.get(volumeName), this.#stores.informer.get(backup.spec.storeName)];
    const owner = store && !store.spec.readOnly && claimOfRepository(store.spec, repository);
    const claimKey = claimKeyOfBackup(backup);
    const isClaims = claimKeyOf(volume) === claimKey || this.#boundVolumeOf(claimKey) === volumeName;
    return !!owner && objectKey(owner) === claimKey && isClaims && inventory.nodeOf(volume) === nodeName;
  }

  grantOf(node: string, runID: string, repositoryId: string): { storeName: string; grant: Grant } | undefined {
    const backup = this.membersOf(node, runID).find((each) => idOf(each) === repositoryId && this.isOwnData(each));
    if (!backup) return undefined;
    const writer = { owner: lockOwner(this.#context.hubHash, node), backupUid: backup.metadata.uid ?? "" };
    return { storeName: backup.spec.storeName, grant: { repository: backup.status?.repository ?? "", writer } };
  }

  /** restic looks through all snapshots for a backup's forerunner, and trusts that one, so any damage could fail it. */
  #mustReread(backup: VolumeBackup): boolean {
    const ended = this.#index
      .inRepository(repositoryKeyOf(backup) ?? "")
      .filter(hasEnded)
      .sort(newestFirst);
    const { reason = "" } = backupConditions.ready.find(ended[0]?.status?.conditions) ?? {};
    return ended.some(isDamaged) || ["Damaged", "Unreadable", "ResticFailed"].includes(reason);
  }

  #boundVolumeOf(claimKey: string): string | undefined {
    const { inventory } = this.#context;
    return inventory.volumeOf(inventory.pvBoundTo(inventory.claims.get(claimKey)))?.metadata.name;
  }

  #item(node: string, runID: string): FeedItem<typeof backupKind> | undefined {
    const members = this.membersOf(node, runID).filter((each) => this.isOwnData(each));
    if (members.length === 0) return undefined;
    const head = { uid: runID, revision: runID };
    const volumes = members.flatMap((each) => this.#volumeOf(each) ?? []).sort((a, b) => a.name.localeCompare(b.name));
    if (volumes.length < members.length) return { ...head, intent: "Hold" };
    const spec = { volumes, bytesPerSecond: "0" };
    if (members.every(isDeleting)) return { ...head, intent: "Delete", spec };
    return members.some((each) => this.awaitedBy(each))
      ? { ...head, intent: "Hold" }
      : { ...head, intent: "Create", spec };
  }

  #volumeOf(backup: VolumeBackup): RunVolume | undefined {
    const { metadata, spec, status: { volumeName = "", repository = "", claim } = {} } = backup;
    const [store, volume] = [this.#stores.lastOpened(spec.storeName), this.#context.inventory.volumes.get(volumeName)];
    if (!store || !volume || !claim) return undefined;
    const tags = {
      backup: metadata.name,
      "backup-uid": metadata.uid,
      namespace: metadata.namespace,
      claim: spec.claimName,
      size: claim.size,
      class: claim.storageClassName,
      mode: claim.volumeMode,
    };
    return {
      name: volumeName,
      uuid: uuidOfVolume(volume) ?? "",
      block: claim.volumeMode === "Block" && claim.keySecret === undefined,
      repository: { id: idOf(backup), password: store.passwordOf(repository) },
      tags: Object.entries(tags).flatMap(([name, value]) => (value ? [`${name}=${value}`] : [])),
      reread: this.#mustReread(backup),
    };
  }
}

export function repositoryIdOf(key: string | undefined): string {
  return sha256(key ?? "").slice(0, 32);
}

function idOf(backup: VolumeBackup): string {
  return repositoryIdOf(repositoryKeyOf(backup));
}
