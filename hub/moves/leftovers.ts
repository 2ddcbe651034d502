import { replacedFor, swapAnnotations } from "../../api/claim-names.ts";
import type { LvmLogicalVolume } from "../../api/kinds/lvm-logical-volume.ts";
import { isRunning, moveAnnotations, moveMarkedOn, oldCopyOf, targetNameFor } from "../../api/move-names.ts";
import { isDeleting, objectKey } from "../../api/object.ts";
import { lvmLogicalVolumes, volumeMoves } from "../../api/resources.ts";
import { storageAnnotations } from "../../api/storage-names.ts";
import { ignoring } from "../../kube/api-error.ts";
import { recordEvent } from "../../kube/events.ts";
import { WorkQueue } from "../../kube/work-queue.ts";
import { volumeKind } from "../../proto/stream.ts";
import type { HubContext } from "../context.ts";
import { boundKeyOf, holdsDataOf, volumeNameIn } from "../inventory/inventory.ts";
import { isRevoked } from "../streams/fleet.ts";
import { isAbandoned, isCommitted } from "./move-plan.ts";
import { annotate } from "./move-status.ts";

/** Undefined while its node has not said. */
export function wasMounted({ inventory, fleet }: HubContext, volume: LvmLogicalVolume): boolean | undefined {
  const node = inventory.nodeOf(volume);
  const reports = fleet.reports(volumeKind);
  if (node === undefined || !reports.isComplete(node)) return undefined;
  const report = reports.of(node).get(volume.metadata.name);
  return report?.uid === volume.metadata.uid && report?.status?.mounted === true;
}

/**
 * Clears up after moves, by the marks on their volumes. So it makes no difference whether a move was cancelled, failed,
 * or had its finalizer taken off: an unused target goes, its source is opened again, and a source that was replaced
 * goes once its claim has been mounted.
 */
export class Leftovers {
  readonly #context: HubContext;
  readonly #queue: WorkQueue;
  readonly #warned = new WeakSet<LvmLogicalVolume>();
  /** By a move's UID. */
  readonly markedBy: (uid: string) => LvmLogicalVolume[];

  constructor(context: HubContext, after: Promise<unknown>) {
    const { scope, informers, inventory, fleet } = context;
    this.#context = context;
    this.#queue = new WorkQueue(scope, {
      name: "move-leftovers",
      workers: 4,
      after,
      handle: (name) => this.#clear(name),
    });
    const marksOf = (volume: LvmLogicalVolume | undefined): string[] =>
      (["source", "target"] as const).flatMap((end) => moveMarkedOn(volume, end)?.uid ?? []);
    this.markedBy = inventory.volumes.index(marksOf);
    const oldCopiesOf = inventory.volumes.index((volume) => [oldCopyOf(volume)]);
    const marked = inventory.volumes.index((volume) => (marksOf(volume).length > 0 ? [""] : []));
    const add = (volumes: LvmLogicalVolume[]): void =>
      volumes.forEach(({ metadata }) => this.#queue.add(metadata.name));
    const around = (name: string, ...states: (LvmLogicalVolume | undefined)[]): void => {
      add(states.flatMap(marksOf).flatMap(this.markedBy));
      add(inventory.pvsOf(name).flatMap(({ spec }) => oldCopiesOf(spec.claimRef?.uid)));
    };
    const subscriptions = [
      inventory.volumes.onChange(around),
      informers.of(volumeMoves).onChange((_, now, before) => {
        if (!isRunning(now)) add(this.markedBy(String((now ?? before)?.metadata.uid)));
      }),
      fleet.reports(volumeKind).onChange((_, name) => around(name, inventory.volumes.get(name))),
      fleet.reports(volumeKind).onComplete(() => add(marked(""))),
      fleet.onEnrolment(() => add(marked(""))),
      inventory.nodes.onChange((_, now) => (now ? undefined : add(marked("")))),
    ];
    for (const unsubscribe of subscriptions) scope.defer(unsubscribe);
  }

  async #clear(name: string): Promise<void> {
    const volume = this.#context.inventory.volumes.get(name);
    if (!volume) return;
    if (oldCopyOf(volume) && replacedFor(volume)) return this.#removeOnceMounted(volume);
    if (await this.#isLeftBy(volume, "target")) return this.#discard(volume);
    if (await this.#isLeftBy(volume, "source")) return this.#reopen(volume);
  }

  /** That a move has ended is never taken from the cache. */
  async #isLeftBy(volume: LvmLogicalVolume, end: "source" | "target"): Promise<boolean> {
    const { client, informers } = this.#context;
    const mark = moveMarkedOn(volume, end);
    if (!mark) return false;
    const cached = informers.of(volumeMoves).get(objectKey(mark));
    if (cached?.metadata.uid === mark.uid && isRunning(cached)) return false;
    const live = await client.get(volumeMoves, mark);
    return live?.metadata.uid !== mark.uid || !isRunning(live);
  }

  async #annotate(volume: LvmLogicalVolume, annotations: Record<string, string | null>): Promise<void> {
    await ignoring([404], annotate(this.#context, volume, annotations));
  }

  async #discard(target: LvmLogicalVolume): Promise<void> {
    const { client, inventory, fleet, scope } = this.#context;
    // After a restore of etcd, the objects can be those of a move that went on to succeed.
    const isUsed = wasMounted(this.#context, target);
    if (isUsed) return this.#keep(target);
    if (!isAbandoned(target)) return this.#annotate(target, { [moveAnnotations.abandoned]: "true" });
    const node = inventory.nodeOf(target);
    const isOutOfReach = node === undefined || !inventory.nodes.get(node) || isRevoked(fleet.enrolmentOf(node));
    if (isDeleting(target) || (isUsed === undefined && !isOutOfReach)) return;
    scope.log.info({ name: target.metadata.name }, "deleting the target of a move that has ended");
    await client.delete(lvmLogicalVolumes, target.metadata);
  }

  async #keep(target: LvmLogicalVolume): Promise<void> {
    if (this.#warned.has(target)) return;
    this.#warned.add(target);
    await recordEvent(this.#context, lvmLogicalVolumes, target, {
      type: "Warning",
      reason: "VolumeKept",
      message: usedTarget,
    });
  }

  async #reopen(source: LvmLogicalVolume): Promise<void> {
    const { client, inventory } = this.#context;
    const { uid = "" } = moveMarkedOn(source, "source") ?? {};
    const claimUid = oldCopyOf(source) ?? inventory.pvsOf(source.metadata.name)[0]?.spec.claimRef?.uid;
    const target = await client.get(lvmLogicalVolumes, { name: targetNameFor(claimUid, uid) });
    // Until the target is abandoned, a write that is still on its way could give it to the claim.
    if (target && (isCommitted({ target }) || !isAbandoned(target))) return;
    await this.#annotate(source, {
      [moveAnnotations.source]: null,
      [moveAnnotations.oldCopyOf]: null,
      [swapAnnotations.heldBy]: null,
      [storageAnnotations.unfence]: uid,
    });
  }

  async #removeOnceMounted(copy: LvmLogicalVolume): Promise<void> {
    const { client, inventory, scope } = this.#context;
    const { name } = copy.metadata;
    if (isDeleting(copy) || inventory.pvsOf(name).length > 0) return;
    const pv = inventory.pvsFor(replacedFor(copy)).find(({ spec }) => spec.claimRef?.uid === oldCopyOf(copy));
    const present = inventory.volumeOf(pv);
    if (!pv || !present || !holdsDataOf(present, pv) || !wasMounted(this.#context, present)) return;
    scope.log.info({ name, claim: boundKeyOf(pv), now: volumeNameIn(pv) }, "deleting the old copy of a moved claim");
    await client.delete(lvmLogicalVolumes, copy.metadata);
  }
}

export const usedTarget =
  "the target has been mounted, so it may hold newer data than the source, as after a restore of etcd; both are kept until you delete the one that is not wanted";
