import { boundAsAnnotation, handoverAnnotations, persistentVolumeFinalizer } from "../../api/claim-names.ts";
import { csiDriverName } from "../../api/csi-names.ts";
import type { LvmLogicalVolume } from "../../api/kinds/lvm-logical-volume.ts";
import { hasFinalizer, isDeleting } from "../../api/object.ts";
import { lvmLogicalVolumes } from "../../api/resources.ts";
import { ignoring } from "../../kube/api-error.ts";
import { recordEvent } from "../../kube/events.ts";
import { type Claim, claims, type PersistentVolume, persistentVolumes } from "../../kube/volume-kinds.ts";
import { WorkQueue } from "../../kube/work-queue.ts";
import { volumeKind } from "../../proto/storage-messages.ts";
import type { HubContext } from "../context.ts";
import { refused } from "./claim-outcomes.ts";
import { type ClassOptions, classNameOf, optionsOf } from "./class-options.ts";
import { planHandover, type Step } from "./handover-plan.ts";
import { isDueForDeletion, planReclaim } from "./reclaim-plan.ts";
import { annotationOf, awaitedBy, boundKeyOf, claimKeyOf, type Records, volumeNameIn } from "./records.ts";
import { placeOf, type Space } from "./space.ts";

/**
 * Gives a volume its PersistentVolume, and follows the reclaim policy at the end. All of it is keyed by the volume's
 * name, so a volume is never discarded while its PersistentVolume is being made.
 */
export class Handover {
  readonly #context: HubContext;
  readonly #records: Records;
  readonly #space: Space;
  readonly #warned = new WeakSet<PersistentVolume | Claim>();

  constructor(context: HubContext, records: Records, space: Space) {
    const { scope } = context;
    this.#context = context;
    this.#records = records;
    this.#space = space;
    const handle = (name: string): Promise<void> => this.#pass(name);
    const queue = new WorkQueue(scope, { name: "handover", workers: 16, after: records.whenSynced, handle });
    const add = (name: string | undefined): void => (name === undefined ? undefined : queue.add(name));
    const awaitedAmong = (volumes: Iterable<LvmLogicalVolume>): void => {
      for (const volume of volumes) if (awaitedBy(volume)) add(volume.metadata.name);
    };
    scope.defer(records.volumes.onChange((name, now) => (awaitedBy(now) || records.pvsOf(name)[0]) && add(name)));
    scope.defer(records.pvs.onChange((_, now, before) => add(volumeNameIn(now ?? before))));
    scope.defer(records.claims.onChange((key) => awaitedAmong(records.volumesFor(key))));
    const awaited = records.volumes.index((volume) => (awaitedBy(volume) ? [""] : []));
    scope.defer(records.classes.onChange(() => awaitedAmong(awaited(""))));
    scope.defer(records.nodes.onChange((_, now, before) => (now && before ? undefined : awaitedAmong(awaited("")))));
  }

  async #pass(name: string): Promise<void> {
    for (const step of await this.#plan(name)) await this.#take(step);
  }

  async #plan(name: string): Promise<Step[]> {
    const records = this.#records;
    const volume = records.volumes.get(name);
    if (!volume || !awaitedBy(volume) || isDeleting(volume)) return planReclaim(volume, records.pvsOf(name));
    const claim = await this.#claimOf(volume);
    const options = claim && this.#optionsFor(claim);
    const node = records.nodes.get(records.nodeOf(volume) ?? "")?.metadata.name;
    const step = planHandover({
      volume,
      node,
      report: this.#context.fleet
        .reports(volumeKind)
        .of(node ?? "")
        .get(name),
      pvs: records.pvsOf(name),
      claim,
      options,
      isUnused: records.isUnused(volume),
    });
    return step ? [step] : [];
  }

  /** That a claim no longer wants its volume is never taken from the cache. */
  async #claimOf(volume: LvmLogicalVolume): Promise<Claim | undefined> {
    const key = claimKeyOf(volume) ?? "";
    const cached = this.#records.claims.get(key);
    if (cached && this.#wants(cached, volume)) return cached;
    const [, namespace, name] = /^([a-z0-9-]+)\/([a-z0-9][a-z0-9.-]*)$/.exec(key) ?? [];
    const live = name ? await this.#context.client.get(claims, { namespace, name }) : undefined;
    return live && this.#wants(live, volume) ? live : undefined;
  }

  #wants(claim: Claim, volume: LvmLogicalVolume): boolean {
    if (claim.metadata.uid !== awaitedBy(volume) || isDeleting(claim)) return false;
    const { volumeName } = claim.spec;
    if (!volumeName || volumeName === volume.metadata.name) return true;
    if (annotationOf(volume, handoverAnnotations.unused)) return false;
    const pv = this.#records.pvs.get(volumeName);
    return !pv || volumeNameIn(pv) === volume.metadata.name;
  }

  #optionsFor(claim: Claim): ClassOptions | undefined {
    const storageClass = this.#records.classes.get(classNameOf(claim));
    const options = storageClass?.provisioner === csiDriverName ? optionsOf(storageClass) : undefined;
    return typeof options === "string" ? undefined : options;
  }

  async #take(step: Step): Promise<unknown> {
    const { client } = this.#context;
    const { volumes } = this.#records;
    switch (step.do) {
      case "createPv":
        return this.#create(step.pv);
      case "markBound":
        return this.#markBound(step.pv);
      case "deletePv":
        return client.delete(persistentVolumes, step.pv.metadata);
      case "releasePv":
        return this.#release(step.pv);
      case "warnKept":
        return this.#warnKept(step.pv);
      case "patchVolume":
        return volumes.wrote(await client.patchSeen(lvmLogicalVolumes, step.volume, step.patch));
      case "discard":
        if (step.failure) this.#space.shun(placeOf(step.volume), step.failure);
        return this.#discard(step.volume);
      case "reclaim":
        return this.#reclaim(step.volume, step.pv);
    }
  }

  async #create(pv: PersistentVolume): Promise<void> {
    try {
      this.#records.pvs.wrote(await this.#context.client.create(persistentVolumes, pv));
    } catch (error) {
      const claim = this.#records.claims.get(boundKeyOf(pv) ?? "");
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
    this.#records.pvs.wrote(await written);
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
    await client.delete(lvmLogicalVolumes, metadata);
  }
}
