/** Follows a plan. Each write leaves a state from which the next run plans what is left. */
import { holderOf, swapAnnotations } from "../../api/claim-names.ts";
import { csiDriverName } from "../../api/csi-names.ts";
import type { LvmLogicalVolume } from "../../api/kinds/lvm-logical-volume.ts";
import type { LvmVolumeGroup } from "../../api/kinds/lvm-volume-group.ts";
import { annotations } from "../../api/names.ts";
import { isDeleting, type KubeObject, type Resource } from "../../api/object.ts";
import { groupConditions, volumeConditions } from "../../api/reasons/storage.ts";
import { lvmLogicalVolumeSnapshots, lvmLogicalVolumes, lvmVolumeGroups } from "../../api/resources.ts";
import { storageAnnotations } from "../../api/storage-names.ts";
import { someOf } from "../../api/wording.ts";
import { swapRecordFor } from "../../hub/volume-swap.ts";
import { ignoring, retryOnConflict } from "../../kube/api-error.ts";
import { claims, handleOf, type PersistentVolume, persistentVolumes } from "../../kube/volume-kinds.ts";
import { groupLabelValue } from "./adoption.ts";
import type { Driver } from "./drivers.ts";
import { countReady, HandedBack, handOver, podsOf, type Session, until, untilEvictable } from "./handover.ts";
import {
  type Change,
  changeOf,
  copyOf,
  groupLabel,
  migrationAnnotations as marks,
  migrationFinalizer,
  savedPvOf,
} from "./marks.ts";
import type { MigrationStep } from "./plan.ts";

type Marks = Record<string, string | null>;

/** Only for steps that the plan has given these. */
type Whole = MigrationStep & { volume: LvmLogicalVolume; claim: string; node: string };

function guarded(finalizers: readonly string[] = []): string[] {
  return [...new Set([...finalizers, migrationFinalizer])];
}

export class Migration {
  readonly #session: Session;
  readonly #driver: Driver;

  constructor(session: Session, driver: Driver) {
    this.#session = session;
    this.#driver = driver;
  }

  /** Its agent takes it from here, and a volume in it waits until that is done. */
  async adoptGroup(group: LvmVolumeGroup): Promise<void> {
    const { client } = this.#session;
    const { metadata, spec, status } = group;
    if (!metadata.uid) {
      await client.create(lvmVolumeGroups, group);
      return;
    }
    const isForeign = groupConditions.vgReady.find(status?.conditions)?.reason === "NotOurs";
    const labels = { [groupLabel]: groupLabelValue(spec.actualVGNameOnTheNode) };
    const patch = { uid: metadata.uid, labels, ...(isForeign && { annotations: { [annotations.adopt]: "true" } }) };
    await client.patch(lvmVolumeGroups, metadata, { metadata: patch });
  }

  /** Brings claims that share pods to Nodeward, or back, and waits until as many pods are ready as were before. */
  async change(steps: readonly MigrationStep[], goal: "migrate" | "undo"): Promise<void> {
    const session = this.#session;
    const batch = steps as Whole[];
    const keys = batch.map(({ claim }) => claim);
    const wereReady = countReady(await podsOf(session, keys));
    await this.#carryOut(batch);
    const wanted = goal === "migrate" ? csiDriverName : this.#driver.name;
    const astray = await this.#withOtherDriver(batch, wanted);
    if (astray.length > 0) {
      await untilEvictable(session, keys);
      if (goal === "migrate") for (const step of astray) await this.#adopt(step);
      await untilEvictable(session, keys);
      for (const step of astray) await retryOnConflict(() => this.#record(step, goal));
      await this.#carryOut(astray);
    }
    if (goal === "undo") for (const step of batch) await this.#giveBack(step);
    await until(session, async () =>
      countReady(await podsOf(session, keys)) < wereReady ? `the pods of ${someOf(keys)} to be ready again` : undefined,
    );
  }

  /** From here on, the driver knows nothing of the volume. */
  async finish({ record, volume, pv }: MigrationStep): Promise<void> {
    const { client } = this.#session;
    const { records, whereabouts, finalizer, claimFinalizer } = this.#driver;
    if (claimFinalizer && pv?.spec.claimRef)
      await this.#dropFinalizer(claims, { metadata: pv.spec.claimRef }, claimFinalizer);
    if (record && whereabouts) {
      // Only the very version that has no finalizer, which goes at once and of which the driver is never told.
      await retryOnConflict(async () => {
        const released = await this.release(record);
        if (released) await client.delete(records, released.metadata);
      });
    } else if (volume) {
      for (const snapshot of await this.#snapshotsOf(volume))
        await this.#dropFinalizer(lvmLogicalVolumeSnapshots, snapshot, finalizer);
      await this.#dropFinalizer(lvmLogicalVolumes, volume, finalizer);
    }
    if (!volume) return;
    await this.#dropFinalizer(lvmLogicalVolumes, volume, migrationFinalizer);
    await ignoring([404], this.#annotate(volume, { [marks.from]: null }));
  }

  /** Makes deleting the record harmless. Any finalizer would keep it for long enough that the driver sees it go. */
  release(record: KubeObject): Promise<KubeObject | undefined> {
    const { records, ignoreMark } = this.#driver;
    return this.#rewrite(records, record, () => ({
      annotations: { [marks.released]: "true", ...(ignoreMark && { [ignoreMark]: "true" }) },
      finalizers: [],
    }));
  }

  async #withOtherDriver(batch: readonly Whole[], wanted: string): Promise<Whole[]> {
    const pvs = await Promise.all(batch.map((step) => this.#pvOf(step)));
    return batch.filter((_, at) => pvs[at]?.spec.csi?.driver !== wanted);
  }

  async #pvOf({ pv, volume, claim }: Whole): Promise<PersistentVolume> {
    const known = pv ?? savedPvOf(volume);
    const live = known && (await this.#session.client.get(persistentVolumes, known.metadata));
    if (live?.status?.phase === "Bound" && live.spec.claimRef?.uid === known?.spec.claimRef?.uid) return live;
    throw new Error(`claim ${claim} no longer has its PersistentVolume`);
  }

  async #adopt(step: Whole): Promise<void> {
    const { client } = this.#session;
    const { volume } = step;
    const { name, uid } = volume.metadata;
    const adoption = { [annotations.adopt]: "true", [marks.from]: JSON.stringify(copyOf(await this.#pvOf(step))) };
    if (uid) await this.#guard(volume, { ...adoption, [storageAnnotations.disown]: null });
    else
      await client.create(lvmLogicalVolumes, {
        ...volume,
        metadata: {
          name,
          finalizers: [migrationFinalizer],
          annotations: { ...volume.metadata.annotations, ...adoption },
        },
      });
    if (!this.#driver.whereabouts)
      for (const snapshot of await this.#snapshotsOf(volume))
        await client.patch(lvmLogicalVolumeSnapshots, snapshot.metadata, {
          metadata: { annotations: { [annotations.adopt]: "true" } },
        });
    await until(this.#session, async () => {
      const { metadata, status } = await this.#live(volume);
      const ready = volumeConditions.ready.find(status?.conditions);
      if (ready?.status === "True" && metadata.annotations?.[storageAnnotations.uuid]) return undefined;
      return `LVMLogicalVolume ${name}: ${ready?.message ?? "its node has not answered"}`;
    });
  }

  async #record(step: Whole, goal: "migrate" | "undo"): Promise<void> {
    const [pv, volume] = await Promise.all([this.#pvOf(step), this.#live(step.volume)]);
    const { node, claim } = step;
    // The plan may be hours old. The volume that it names would then hold stale data.
    const isReplaced = goal === "undo" && handleOf(pv, csiDriverName) !== volume.metadata.name;
    if (isReplaced || holderOf(volume)) throw new Error(`claim ${claim} is being moved or restored, or has been`);
    const former = copyOf(pv);
    const theirs = goal === "migrate" ? former : (savedPvOf(volume) as PersistentVolume);
    // What was changed meanwhile, such as the size or the reclaim policy, goes back with it.
    const back = { ...theirs, spec: { ...former.spec, csi: theirs.spec.csi, nodeAffinity: theirs.spec.nodeAffinity } };
    const coming = goal === "migrate" ? swapRecordFor(pv, { volume, node, isCopy: false }).pv : back;
    const change: Change = { formerUid: pv.metadata.uid ?? "", former, coming, node };
    const record = { [marks.from]: JSON.stringify(theirs), [marks.change]: JSON.stringify(change) };
    const held = { ...record, [swapAnnotations.heldBy]: "nodeward migrate" };
    const metadata = { annotations: held, finalizers: guarded(volume.metadata.finalizers) };
    await this.#session.client.patchSeen(lvmLogicalVolumes, volume, { metadata });
  }

  /** Carries out whatever changes are on record. */
  async #carryOut(batch: readonly Whole[]): Promise<void> {
    const volumes = await Promise.all(
      batch.map(({ volume }) => this.#session.client.get(lvmLogicalVolumes, volume.metadata)),
    );
    const changing = batch.filter((_, at) => changeOf(volumes[at]));
    const failure = await handOver(
      this.#session,
      volumes.flatMap((volume) => changeOf(volume) ?? []),
    ).catch((error: unknown) => {
      if (error instanceof HandedBack) return error;
      throw error;
    });
    for (const { volume, record, pv } of changing) {
      const now = await this.#session.client.get(persistentVolumes, (pv ?? savedPvOf(volume) ?? volume).metadata);
      if (now?.spec.csi?.driver === csiDriverName) await this.#takeOver(await this.#live(volume), record);
      await this.#annotate(await this.#live(volume), { [marks.change]: null, [swapAnnotations.heldBy]: null });
    }
    if (failure) throw failure;
  }

  /** From here on, our PersistentVolume is what keeps the volume. */
  async #takeOver(volume: LvmLogicalVolume, record: KubeObject | undefined): Promise<void> {
    if (record && this.#driver.whereabouts) await this.release(record);
    await this.#dropFinalizer(lvmLogicalVolumes, volume, migrationFinalizer);
  }

  async #guard(volume: LvmLogicalVolume, changes: Marks): Promise<void> {
    await this.#rewrite(lvmLogicalVolumes, volume, (present) => ({
      annotations: changes,
      finalizers: guarded(present),
    }));
  }

  /** The object is deleted only once its node has said that the volume is no longer ours, and so will leave it. */
  async #giveBack({ volume, record }: Whole): Promise<void> {
    const { records, whereabouts, finalizer, ignoreMark } = this.#driver;
    if (!whereabouts) {
      await this.#dropFinalizer(lvmLogicalVolumes, volume, migrationFinalizer);
      return this.#annotate(volume, { [marks.from]: null });
    }
    if (record) {
      await this.#rewrite(records, record, (present) => ({
        annotations: { [marks.released]: null, ...(ignoreMark && { [ignoreMark]: null }) },
        finalizers: [...new Set([...present, finalizer])],
      }));
    }
    await this.#annotate(volume, { [annotations.adopt]: null, [storageAnnotations.disown]: "true" });
    await until(this.#session, async () => {
      const live = await this.#live(volume);
      const { metadata, status } = live;
      // One that someone has deleted already is held, and loses its tags when it is let go.
      if (!isDeleting(live) && volumeConditions.ready.find(status?.conditions)?.reason !== "NotOurs")
        return `the node of LVMLogicalVolume ${metadata.name} to take its tags off`;
      await this.#session.client.delete(lvmLogicalVolumes, { name: metadata.name, uid: metadata.uid });
      await this.#dropFinalizer(lvmLogicalVolumes, live, migrationFinalizer);
      return undefined;
    });
    await until(
      this.#session,
      async () =>
        (await this.#session.client.get(lvmLogicalVolumes, volume.metadata)) &&
        `LVMLogicalVolume ${volume.metadata.name} to go`,
    );
  }

  async #snapshotsOf({ metadata }: LvmLogicalVolume): Promise<KubeObject[]> {
    const { items } = await this.#session.client.list(lvmLogicalVolumeSnapshots);
    return items.filter(({ spec }) => spec.lvmLogicalVolumeName === metadata.name);
  }

  async #live({ metadata }: LvmLogicalVolume): Promise<LvmLogicalVolume> {
    const volume = await this.#session.client.get(lvmLogicalVolumes, metadata);
    if (!volume) throw new Error(`LVMLogicalVolume ${metadata.name} has been deleted`);
    return volume;
  }

  async #annotate({ metadata }: LvmLogicalVolume, changes: Marks): Promise<void> {
    await this.#session.client.patch(lvmLogicalVolumes, metadata, {
      metadata: { uid: metadata.uid, annotations: changes },
    });
  }

  async #dropFinalizer<T extends KubeObject>(
    resource: Resource<T>,
    object: KubeObject,
    finalizer: string,
  ): Promise<void> {
    await this.#rewrite(resource, object, (present) => ({ finalizers: present.filter((name) => name !== finalizer) }));
  }

  #rewrite<T extends KubeObject>(
    resource: Resource<T>,
    { metadata }: KubeObject,
    change: (finalizers: readonly string[]) => { annotations?: Marks; finalizers: string[] },
  ): Promise<T | undefined> {
    const { client } = this.#session;
    return retryOnConflict(async () => {
      const live = await client.get(resource, metadata);
      if (!live || live.metadata.uid !== metadata.uid) return undefined;
      return client.patchSeen(resource, live, { metadata: change(live.metadata.finalizers ?? []) });
    });
  }
}
