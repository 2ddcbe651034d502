import {
  awaitedBy,
  boundAsAnnotation,
  handoverAnnotations,
  persistentVolumeFinalizer,
  replacedFor,
} from "../../api/claim-names.ts";
import { csiDriverName } from "../../api/csi-names.ts";
import type { LvmLogicalVolume } from "../../api/kinds/lvm-logical-volume.ts";
import { oldCopyOf } from "../../api/move-names.ts";
import { hasFinalizer, isDeleting } from "../../api/object.ts";
import { lvmLogicalVolumes } from "../../api/resources.ts";
import { ignoring } from "../../kube/api-error.ts";
import { recordEvent } from "../../kube/events.ts";
import { type Claim, claims, type PersistentVolume, persistentVolumes } from "../../kube/volume-kinds.ts";
import { WorkQueue } from "../../kube/work-queue.ts";
import { volumeKind } from "../../proto/stream.ts";
import type { HubContext } from "../context.ts";
import { boundKeyOf, claimKeyOf, type Inventory, volumeNameIn } from "../inventory/inventory.ts";
import { refused } from "./claim-status.ts";
import { type ClassOptions, classNameOf, optionsOf } from "./class-options.ts";
import { isDueForDeletion, isUnused, type PvAction, planHandover, planReclaim } from "./persistent-volume-plan.ts";
import { locationOf, type Space } from "./space.ts";
import { carryOutSwap, hasSwapRecord } from "./swap.ts";

function isSourceReplaced({ volumes }: Inventory, { spec: { source } }: LvmLogicalVolume): boolean {
  return source?.kind === lvmLogicalVolumes.kind && replacedFor(volumes.get(source.name)) !== undefined;
}

/**
 * Gives a volume its PersistentVolume, and follows the reclaim policy at the end. All of it is keyed by the volume's
 * name, so a volume is never discarded while its PersistentVolume is being made.
 */
export class PersistentVolumeController {
  readonly #context: HubContext;
  readonly #inventory: Inventory;
  readonly #space: Space;
  /** By a claim's UID, the sources that its moves have left. They are the same data, and go with it. */
  readonly #oldCopiesOf: (uid: string | undefined) => LvmLogicalVolume[];
  readonly #warned = new WeakSet<PersistentVolume | Claim>();

  constructor(context: HubContext, space: Space) {
    const { scope, inventory } = context;
    this.#context = context;
    this.#inventory = inventory;
    this.#space = space;
    this.#oldCopiesOf = inventory.volumes.index((volume) => (replacedFor(volume) ? [oldCopyOf(volume)] : []));
    const handle = async (name: string): Promise<void> => {
      const volume = inventory.volumes.get(name);
      if (volume && hasSwapRecord(volume)) return carryOutSwap(context, volume);
      for (const action of await this.#plan(name)) await this.#take(action);
    };
    const queue = new WorkQueue(scope, { name: "handover", workers: 16, after: inventory.whenClaimsSynced(), handle });
    const add = (name: string | undefined): void => (name === undefined ? undefined : queue.add(name));
    const awaitedAmong = (volumes: Iterable<LvmLogicalVolume>): void => {
      for (const volume of volumes) if (awaitedBy(volume)) add(volume.metadata.name);
    };
    scope.defer(
      inventory.volumes.onChange(
        (name, now) => (awaitedBy(now) || hasSwapRecord(now) || inventory.pvsOf(name)[0]) && add(name),
      ),
    );
    scope.defer(
      inventory.pvs.onChange((name, now, before) =>
        [now ?? before, inventory.swapOfPv(name)?.pv].map(volumeNameIn).forEach(add),
      ),
    );
    scope.defer(inventory.claims.onChange((key) => awaitedAmong(inventory.volumesFor(key))));
    // Old data and encrypted volumes wait for their node's report, which need not change the object.
    scope.defer(
      context.fleet.reports(volumeKind).onChange((_, name) => awaitedBy(inventory.volumes.get(name)) && add(name)),
    );
    const awaited = inventory.volumes.index((volume) => (awaitedBy(volume) ? [""] : []));
    scope.defer(inventory.volumes.onChange((_, now) => replacedFor(now) && awaitedAmong(awaited(""))));
    scope.defer(inventory.classes.onChange(() => awaitedAmong(awaited(""))));
    scope.defer(inventory.nodes.onChange((_, now, before) => (now && before ? undefined : awaitedAmong(awaited("")))));
  }

  async #plan(name: string): Promise<PvAction[]> {
    const inventory = this.#inventory;
    const volume = inventory.volumes.get(name);
    if (inventory.pvsOf(name).some(({ metadata }) => inventory.swapOfPv(metadata.name))) return [];
    if (!volume || !awaitedBy(volume) || isDeleting(volume)) return planReclaim(volume, inventory.pvsOf(name));
    const claim = await this.#claimOf(volume);
    const options = claim && this.#optionsFor(claim);
    const group = inventory.groups.get(volume.spec.lvmVolumeGroupName);
    const node = group && inventory.nodes.get(group.spec.local.nodeName)?.metadata.name;
    const action = planHandover({
      volume,
      node,
      report: node === undefined ? undefined : this.#context.fleet.reports(volumeKind).of(node).get(name),
      pvs: inventory.pvsOf(name),
      claim,
      options,
      isUnused: isUnused(volume, group),
      isSourceReplaced: isSourceReplaced(inventory, volume),
    });
    return action ? [action] : [];
  }

  /** That a claim no longer wants its volume is never taken from the cache. */
  async #claimOf(volume: LvmLogicalVolume): Promise<Claim | undefined> {
    const key = claimKeyOf(volume);
    if (key === undefined) return undefined;
    const cached = this.#inventory.claims.get(key);
    if (cached && this.#wants(cached, volume)) return cached;
    const [, namespace, name] = /^([a-z0-9-]+)\/([a-z0-9][a-z0-9.-]*)$/.exec(key) ?? [];
    const live = name ? await this.#context.client.get(claims, { namespace, name }) : undefined;
    return live && this.#wants(live, volume) ? live : undefined;
  }

  #wants(claim: Claim, volume: LvmLogicalVolume): boolean {
    if (claim.metadata.uid !== awaitedBy(volume) || isDeleting(claim)) return false;
    const { volumeName } = claim.spec;
    if (!volumeName || volumeName === volume.metadata.name) return true;
    if (volume.metadata.annotations?.[handoverAnnotations.unused]) return false;
    const pv = this.#inventory.pvs.get(volumeName);
    return !pv || volumeNameIn(pv) === volume.metadata.name;
  }

  #optionsFor(claim: Claim): ClassOptions | undefined {
    const storageClass = this.#inventory.classes.get(classNameOf(claim));
    const options = storageClass?.provisioner === csiDriverName ? optionsOf(storageClass) : undefined;
    return typeof options === "string" ? undefined : options;
  }

  async #take(action: PvAction): Promise<unknown> {
    const { client } = this.#context;
    const { volumes } = this.#inventory;
    switch (action.do) {
      case "createPv":
        return this.#create(action.pv);
      case "markBound":
        return this.#markBound(action.pv);
      case "deletePv":
        return client.delete(persistentVolumes, action.pv.metadata);
      case "releasePv":
        return this.#release(action.pv);
      case "warnKept":
        return this.#warnKept(action.pv);
      case "patchVolume":
        return volumes.wrote(await client.patchSeen(lvmLogicalVolumes, action.volume, action.patch));
      case "discard":
        if (action.failure) this.#space.backOff(locationOf(action.volume), action.failure);
        return this.#discard(action.volume);
      case "reclaim":
        return this.#reclaim(action.volume, action.pv);
    }
  }

  async #create(pv: PersistentVolume): Promise<void> {
    try {
      this.#inventory.pvs.wrote(await this.#context.client.create(persistentVolumes, pv));
    } catch (error) {
      const key = boundKeyOf(pv);
      const claim = key && this.#inventory.claims.get(key);
      const [note] = refused(error)?.events ?? [];
      if (claim && note && !this.#warned.has(claim)) {
        this.#warned.add(claim);
        await recordEvent(this.#context, claims, claim, note);
      }
      throw error;
    }
  }

  async #markBound(pv: PersistentVolume): Promise<void> {
    const { uid, finalizers = [] } = pv.metadata;
    const { client } = this.#context;
    const annotations = { [boundAsAnnotation]: uid };
    // A new one is being bound just now, so a patch that needs its version would mostly be refused.
    const written =
      hasFinalizer(pv, persistentVolumeFinalizer) || isDeleting(pv)
        ? client.patch(persistentVolumes, pv.metadata, { metadata: { uid, annotations } })
        : client.patchSeen(persistentVolumes, pv, {
            metadata: { annotations, finalizers: [...finalizers, persistentVolumeFinalizer] },
          });
    this.#inventory.pvs.wrote(await written);
  }

  async #release(pv: PersistentVolume): Promise<void> {
    const finalizers = pv.metadata.finalizers?.filter((name) => name !== persistentVolumeFinalizer);
    await ignoring([404], this.#context.client.patchSeen(persistentVolumes, pv, { metadata: { finalizers } }));
  }

  async #warnKept(pv: PersistentVolume): Promise<void> {
    if (this.#warned.has(pv)) return;
    this.#warned.add(pv);
    const message = `its data is kept, since it never had a claim in this cluster, as after a restore. To use it, create the claim and run: nodeward orphans adopt ${boundKeyOf(pv)}; or, to destroy the data, delete it and LVMLogicalVolume ${volumeNameIn(pv)}`;
    await recordEvent(this.#context, persistentVolumes, pv, { type: "Warning", reason: "VolumeKept", message });
  }

  async #discard({ metadata }: LvmLogicalVolume): Promise<void> {
    const { client, scope } = this.#context;
    // A create whose answer was lost may have gone through.
    if (await client.get(persistentVolumes, { name: metadata.name })) return;
    scope.log.info({ name: metadata.name }, "discarding a volume that was never used");
    await client.delete(lvmLogicalVolumes, metadata);
  }

  async #reclaim({ metadata }: LvmLogicalVolume, pv: PersistentVolume): Promise<void> {
    const { client, scope } = this.#context;
    const live = await client.get(persistentVolumes, pv.metadata);
    if (!live || live.metadata.uid !== pv.metadata.uid || !isDueForDeletion(live)) return;
    scope.log.info({ name: metadata.name, claim: boundKeyOf(pv) }, "deleting the volume of a deleted claim");
    for (const copy of this.#oldCopiesOf(live.spec.claimRef?.uid))
      if (!isDeleting(copy))
        await client.delete(lvmLogicalVolumes, { name: copy.metadata.name, uid: copy.metadata.uid });
    await client.delete(lvmLogicalVolumes, metadata);
  }
}
