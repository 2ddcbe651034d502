import {
  claimOfRepository,
  mayRead,
  type RestoreSource,
  restoreAnnotations,
  restoreSourceOn,
} from "../../api/backup-names.ts";
import { aside, type Finding } from "../../api/conditions.ts";
import type { LvmLogicalVolume } from "../../api/kinds/lvm-logical-volume.ts";
import { sha256 } from "../../api/names.ts";
import { isDeleting } from "../../api/object.ts";
import { restoreConditions } from "../../api/reasons/backups.ts";
import type { ReasonOf } from "../../api/reasons/reasons.ts";
import { someOf } from "../../api/wording.ts";
import { Controller, type Outcome } from "../../kube/controller.ts";
import { type Observed, restoreKind } from "../../proto/stream.ts";
import type { HubContext } from "../context.ts";
import { uuidOfVolume } from "../inventory/inventory.ts";
import { countsAsConnected } from "../streams/delivery.ts";
import type { FeedItem } from "../streams/fleet.ts";
import { repositoryKey } from "./backup-index.ts";
import { Pace } from "./pace.ts";
import type { Repositories } from "./repositories.ts";
import { repositoryIdOf } from "./runs.ts";
import { StoreError } from "./s3.ts";
import type { Grant } from "./signing.ts";
import { type Stores, storeTrouble } from "./stores.ts";
import type { Upkeep } from "./upkeep.ts";

const { restored } = restoreConditions;
type Reason = ReasonOf<typeof restored>;
type Report = Observed<typeof restoreKind>;

/** What the volume has still to be filled from. */
function pendingSourceOf(volume: LvmLogicalVolume | undefined): RestoreSource | undefined {
  return volume && !restored.isTrue(volume.status?.conditions) ? restoreSourceOn(volume) : undefined;
}

function keyOf(source: RestoreSource | undefined): string | undefined {
  return source && repositoryKey(source.storeName, source.repository);
}

function salvages({ metadata }: LvmLogicalVolume): boolean {
  return metadata.annotations?.[restoreAnnotations.salvage] === "true";
}

function revisionOf(volume: LvmLogicalVolume): string {
  const { uid, annotations } = volume.metadata;
  return sha256(`${uid} ${annotations?.[restoreAnnotations.source]} ${salvages(volume)}`).slice(0, 32);
}

function waiting(reason: Reason, message: string): Finding {
  return restored.make("Unknown", reason, message);
}

/** Empty if all could be read. */
function lossOf({ status }: Report): string {
  const { damage = [], damageCount = 0 } = status ?? {};
  const inAll = damageCount > damage.length ? `; ${damageCount} places in all` : "";
  return damageCount > 0 ? `could not be read: ${someOf(damage, 10, "; ")}${inAll}` : "";
}

function findingOf(report: Report, source: RestoreSource): Finding {
  const { phase, reason, message } = report.status?.progress ?? {};
  const known = (otherwise: Reason): Reason => (restored.declares(reason) ? reason : otherwise);
  if (report.state !== "Created") return waiting(known("Running"), message || `restoring the backup ${source.name}`);
  const loss = lossOf(report);
  if (phase !== "Succeeded")
    return restored.make(false, known("ResticFailed"), [message, loss].filter(Boolean).join("; "));
  if (loss) return restored.make(true, "Salvaged", `the volume has zeros for what ${loss}`);
  return restored.make(true, "Restored", `the volume holds all of the backup ${source.name}`);
}

/** The items of the kind Restore: one for each LVMLogicalVolume that names a backup and is not filled yet. */
export class Restores {
  readonly #context: HubContext;
  readonly #stores: Stores;
  readonly #repositories: Repositories;
  readonly #pace: Pace;
  /** By volume, the node that has its item and a digest of that. */
  readonly #sent = new Map<string, { node: string; digest: string }>();

  constructor(context: HubContext, parts: { stores: Stores; repositories: Repositories; upkeep: Upkeep }) {
    const { scope, client, fleet, inventory } = context;
    const { stores, repositories, upkeep } = parts;
    const { volumes } = inventory;
    this.#context = context;
    this.#stores = stores;
    this.#repositories = repositories;
    this.#pace = new Pace(scope.clock);
    const whenSynced = Promise.all([stores.informer.whenSynced, inventory.whenStorageSynced()]);
    const pendingBy = volumes.index((volume) => {
      const key = keyOf(pendingSourceOf(volume));
      return key ? ["", key] : [];
    });
    const pendingOn = (node: string): LvmLogicalVolume[] =>
      pendingBy("").filter((each) => inventory.nodeOf(each) === node);
    const isUnderWay = (volume: LvmLogicalVolume): boolean =>
      restored.find(volume.status?.conditions)?.status !== "False";
    repositories.restoredInto = (key) => pendingBy(key).find(isUnderWay)?.metadata.name;
    fleet.serve({
      kind: restoreKind,
      whenSynced,
      names: (node) => pendingOn(node).map(({ metadata }) => metadata.name),
      item: (node, name) => this.#item(node, volumes.get(name)),
    });
    const controller = new Controller(scope, client, {
      name: "restores",
      informer: volumes,
      after: whenSynced,
      only: (volume) => pendingSourceOf(volume) !== undefined,
      reconcile: (volume) => this.#reconcile(volume).finally(() => this.#refresh(volume.metadata.name)),
    });
    const enqueue = (some: LvmLogicalVolume[]): void =>
      some.forEach(({ metadata }) => controller.enqueue(metadata.name));
    const stops = [
      volumes.onChange((name, now, before) => {
        const key = keyOf(pendingSourceOf(before));
        if (!key || !before) return;
        if (!pendingSourceOf(now)) this.#pace.forget(name);
        this.#refresh(name);
        if (isUnderWay(before) && !repositories.restoredInto(key)) upkeep.wake(key);
      }),
      stores.onChange(() => enqueue(pendingBy(""))),
      repositories.onReopened((key) => enqueue(pendingBy(key))),
      fleet.onSession((node) => enqueue(pendingOn(node))),
      inventory.agents.onChange((node) => enqueue(pendingOn(node))),
      fleet.reports(restoreKind).onChange((_, name) => controller.enqueue(name)),
    ];
    for (const stop of stops) scope.defer(stop);
  }

  grantOf(node: string, name: string, repositoryId: string): { storeName: string; grant: Grant } | undefined {
    const volume = this.#context.inventory.volumes.get(name);
    const source = this.#sourceFor(node, volume);
    if (!volume || !source || repositoryIdOf(keyOf(source)) !== repositoryId) return undefined;
    if (this.#reportOf(volume)?.state === "Created") return undefined;
    return { storeName: source.storeName, grant: { repository: source.repository } };
  }

  #mayRead({ storeName, repository, namespace }: RestoreSource): boolean {
    const store = this.#stores.informer.get(storeName);
    const owner = store && claimOfRepository(store.spec, repository)?.namespace;
    return !!owner && mayRead(store.spec, { reader: namespace, owner, hub: this.#context.namespace });
  }

  #sourceFor(node: string, volume: LvmLogicalVolume | undefined): RestoreSource | undefined {
    const source = pendingSourceOf(volume);
    return source && this.#context.inventory.nodeOf(volume) === node && this.#mayRead(source) ? source : undefined;
  }

  #item(node: string, volume: LvmLogicalVolume | undefined): FeedItem<typeof restoreKind> | undefined {
    const source = this.#sourceFor(node, volume);
    if (!volume || !source) return undefined;
    const head = { uid: volume.metadata.uid, revision: revisionOf(volume) };
    const store = this.#stores.lastOpened(source.storeName);
    if (!store || this.#repositories.isClosed(keyOf(source))) return { ...head, intent: "Hold" };
    const spec = {
      uuid: uuidOfVolume(volume) ?? "",
      repository: { id: repositoryIdOf(keyOf(source)), password: store.passwordOf(source.repository) },
      snapshotId: source.snapshotID,
      content: source.content,
      volumeBytes: String(source.volumeBytes),
      salvage: salvages(volume),
      bytesPerSecond: "0",
    };
    return { ...head, intent: isDeleting(volume) ? "Delete" : "Create", spec };
  }

  #refresh(name: string): void {
    const { inventory, fleet } = this.#context;
    const [volume, sent] = [inventory.volumes.get(name), this.#sent.get(name)];
    const node = inventory.nodeOf(volume) ?? sent?.node ?? "";
    const item = this.#item(node, volume);
    const digest = item && sha256(JSON.stringify(item));
    if (digest && digest === sent?.digest) return;
    if (digest) this.#sent.set(name, { node, digest });
    else this.#sent.delete(name);
    fleet.changed(restoreKind, node, name);
  }

  #reportOf(volume: LvmLogicalVolume): Report | undefined {
    const { fleet, inventory } = this.#context;
    const report = fleet
      .reports(restoreKind)
      .of(inventory.nodeOf(volume) ?? "")
      .get(volume.metadata.name);
    return report?.revision === revisionOf(volume) ? report : undefined;
  }

  async #reconcile(volume: LvmLogicalVolume): Promise<Outcome<LvmLogicalVolume>> {
    const source = pendingSourceOf(volume);
    if (!source || isDeleting(volume)) return {};
    const report = this.#reportOf(volume);
    const obstacle = report?.state === "Created" ? undefined : await this.#obstacleOf(volume, source, report);
    if (obstacle) return { conditions: [aside(obstacle)] };
    return report ? this.#relay(volume, source, report) : {};
  }

  #relay(volume: LvmLogicalVolume, source: RestoreSource, report: Report): Outcome<LvmLogicalVolume> {
    const waitMs = report.state === "Created" ? 0 : this.#pace.waitMs(volume.metadata.name);
    if (waitMs > 0) return { requeueAfterMs: waitMs };
    const { doneBytes = "0", totalBytes = "0" } = report.status?.progress ?? {};
    return {
      annotations: { [restoreAnnotations.progress]: `${doneBytes}/${totalBytes}` },
      conditions: [aside(findingOf(report, source))],
    };
  }

  async #obstacleOf(
    volume: LvmLogicalVolume,
    source: RestoreSource,
    report: Report | undefined,
  ): Promise<Finding | undefined> {
    const { storeName, namespace } = source;
    const node = this.#context.inventory.nodeOf(volume) ?? "";
    if (this.#stores.informer.get(storeName) && !this.#mayRead(source)) {
      const message = `the BackupStore ${storeName} does not let the namespace ${namespace} read ${source.repository}; an admin can, by its spec.sharing`;
      return restored.make(false, "NotPermitted", message);
    }
    try {
      await this.#stores.open(storeName, report ? Number.POSITIVE_INFINITY : 1000);
    } catch (error) {
      if (!(error instanceof StoreError)) throw error;
      return waiting("StoreNotReady", storeTrouble(storeName, error));
    }
    if (!countsAsConnected(this.#context, node))
      return waiting("AgentDisconnected", `waiting for the agent of node ${node} to connect`);
    if (report) return undefined;
    const isClosed = this.#repositories.isClosed(keyOf(source));
    return waiting(
      "Queued",
      isClosed ? "waiting for the hub to prune or repair the repository" : `waiting for node ${node} to begin`,
    );
  }
}
