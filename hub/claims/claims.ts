/**
 * The provisioner and resizer of our StorageClasses. It meets the rest of storage only through LVMLogicalVolumes.
 *
 * Begin with `startClaims`, which reconciles claims. A new claim goes to `provisioner.ts`, which rules out old data of
 * its name and follows its `origin.ts`. `claim-placer.ts` takes room from `space.ts`, and makes the volume.
 * `persistent-volumes.ts` then gives that a PersistentVolume, and in the end follows the reclaim policy. `capacity.ts`
 * tells the scheduler what is free. `waiting-pods.ts` says why a pod cannot have its claim.
 * `swap.ts` gives a bound claim another volume, for a move or for a restore that `in-place.ts` has prepared.
 */

import { isDeleting, objectKey } from "../../api/object.ts";
import { formatQuantity } from "../../api/quantity.ts";
import { claimConditions } from "../../api/reasons/storage.ts";
import { lvmLogicalVolumes, volumeBackups } from "../../api/resources.ts";
import { Controller } from "../../kube/controller.ts";
import {
  type Claim,
  type PersistentVolume,
  persistentVolumes,
  volumeAttributesClasses,
} from "../../kube/volume-kinds.ts";
import type { HubContext } from "../context.ts";
import { boundKeyOf, claimKeyOf, volumeNameIn } from "../inventory/inventory.ts";
import type { VolumePlacer } from "../volume-placer.ts";
import { startCapacity } from "./capacity.ts";
import { type ClaimOutcome, isNewFigure, notWaiting, refused, withHealth, withRestore } from "./claim-status.ts";
import { classNameOf } from "./class-options.ts";
import { planExpansion, wantsExpansion } from "./expansion-plan.ts";
import { InPlaceRestores } from "./in-place.ts";
import { KeyTroubles, keyRecheckMs } from "./key-trouble.ts";
import { NodeChanges } from "./node-changes.ts";
import { sourceKeyOf } from "./origin.ts";
import { PersistentVolumeController } from "./persistent-volumes.ts";
import { volumePlacer } from "./placer.ts";
import { Provisioner } from "./provisioner.ts";
import { SnapshotSources } from "./snapshot-sources.ts";
import { locationOf, Space } from "./space.ts";
import { WaitingPods } from "./waiting-pods.ts";

/** How long a wait that is usually brief goes untold, so that a hub's start does not write to every pending claim. */
const briefMs = 3000;
/** How often, at most, a claim that waits for room is told what is free now. */
const newFigureMs = 5000;

async function expand(
  { client, inventory }: HubContext,
  space: Space,
  claim: Claim,
  pv: PersistentVolume,
): Promise<ClaimOutcome> {
  const volume = inventory.volumeOf(pv);
  const { volumeBytes, pvBytes, outcome } = planExpansion(claim, pv, volume, (each) => space.offerIn(locationOf(each)));
  if (volume && volumeBytes) {
    const patch = { spec: { size: formatQuantity(volumeBytes) } };
    const write = () => client.patchSeen(lvmLogicalVolumes, volume, patch);
    await space.reserve(volume.metadata.name, locationOf(volume), volumeBytes, write);
  }
  if (pvBytes) {
    const patch = { spec: { capacity: { storage: formatQuantity(pvBytes) } } };
    inventory.pvs.wrote(await client.patchSeen(persistentVolumes, pv, patch));
  }
  return { ...outcome, removeConditions: [...(outcome.removeConditions ?? []), claimConditions.waiting.type] };
}

export function startClaims(context: HubContext): VolumePlacer {
  const { scope, client, inventory } = context;
  const changes = new NodeChanges(context);
  const space = new Space(context, changes);
  const snapshots = new SnapshotSources(context);
  const pods = new WaitingPods(context, space, changes);
  const provisioner = new Provisioner(context, space, changes, { snapshots, pods });
  const restores = new InPlaceRestores(context, space, changes);
  const keys = new KeyTroubles(context);
  const followingNodes = new Set<string>();
  const waitingSince = new Map<string, number>();
  const figuresToldAt = new Map<string, number>();
  const unboundOf = inventory.claims.index((claim) => (claim.status?.phase === "Bound" ? [] : [classNameOf(claim)]));
  new PersistentVolumeController(context, space);
  startCapacity(context, space, changes);

  async function decide(claim: Claim): Promise<ClaimOutcome> {
    if (isDeleting(claim)) return {};
    // For a moment it has no PersistentVolume, and its own data would pass for that of an earlier claim.
    if (inventory.swapOfPv(claim.spec.volumeName)) return {};
    const pv = inventory.pvBoundTo(claim);
    if (!pv) return provisioner.provide(claim);
    if (volumeNameIn(pv) === undefined) return notWaiting;
    const outcome = wantsExpansion(claim) ? await expand(context, space, claim, pv) : notWaiting;
    const keyTrouble = await keys.of(pv, inventory.volumeOf(pv));
    const recheck = keyTrouble?.reason === "KeyMissing" && { requeueAfterMs: keyRecheckMs };
    return withHealth({ ...outcome, ...recheck }, pv, inventory.volumeOf(pv), keyTrouble);
  }

  function heldMs(claim: Claim, outcome: ClaimOutcome): number {
    if (!isNewFigure(claim, outcome)) return 0;
    const [key, nowMs] = [objectKey(claim.metadata), scope.clock.elapsed()];
    const leftMs = (figuresToldAt.get(key) ?? Number.NEGATIVE_INFINITY) + newFigureMs - nowMs;
    if (leftMs <= 0) figuresToldAt.set(key, nowMs);
    return leftMs;
  }

  async function reconcile(claim: Claim): Promise<ClaimOutcome> {
    const key = objectKey(claim.metadata);
    // From the start, so that a change during the pass is not missed.
    followingNodes.add(key);
    const decided = await decide(claim).catch((error: unknown) => refused(error) ?? Promise.reject(error));
    const outcome = pods.withBlock(decided, claim);
    if (!outcome.followsNodes) followingNodes.delete(key);
    const since = waitingSince.get(key) ?? scope.clock.elapsed();
    if (outcome.isBrief) waitingSince.set(key, since);
    else waitingSince.delete(key);
    const untoldMs =
      (outcome.isBrief && Math.max(0, since + briefMs - scope.clock.elapsed())) || heldMs(claim, outcome);
    return withRestore(untoldMs > 0 ? { requeueAfterMs: untoldMs } : outcome, claim, restores.findingOf(claim));
  }

  const controller = new Controller(scope, client, {
    informer: inventory.claims,
    after: Promise.all([inventory.whenClaimsSynced(), inventory.pendingPods.whenSynced]),
    reconcile,
  });
  const enqueue = (key: string | undefined): void => (key === undefined ? undefined : controller.enqueue(key));
  changes.gathered.add(() => followingNodes.forEach(enqueue));
  scope.defer(
    inventory.volumes.onChange((name, now, before) =>
      [claimKeyOf(now ?? before), ...inventory.pvsOf(name).map(boundKeyOf)].forEach(enqueue),
    ),
  );
  scope.defer(inventory.pvs.onChange((_, now, before) => [now, before].map(boundKeyOf).forEach(enqueue)));
  scope.defer(
    inventory.classes.onChange((name) => unboundOf(name).forEach(({ metadata }) => enqueue(objectKey(metadata)))),
  );
  const unboundWith = inventory.claims.index(({ spec }) => (spec.volumeName ? [] : [spec.volumeAttributesClassName]));
  scope.defer(
    context.informers
      .of(volumeAttributesClasses)
      .onChange((name) => unboundWith(name).forEach(({ metadata }) => enqueue(objectKey(metadata)))),
  );
  const waitingOn = (kind: "claim" | "backup"): ((key: string) => Claim[]) =>
    inventory.claims.index((claim) => (claim.spec.volumeName ? [] : [sourceKeyOf(claim, kind)]));
  const [clonesOf, restoresOf] = [waitingOn("claim"), waitingOn("backup")];
  scope.defer(
    context.informers
      .of(volumeBackups)
      .onChange((key) => restoresOf(key).forEach(({ metadata }) => enqueue(objectKey(metadata)))),
  );
  inventory.pendingPods.onChange(enqueue);
  snapshots.changed.add(enqueue);
  restores.changed.add(enqueue);
  keys.changed.add(enqueue);
  scope.defer(
    inventory.claims.onChange((key, claim) => {
      for (const { metadata } of clonesOf(key)) enqueue(objectKey(metadata));
      for (const other of pods.besides(key)) enqueue(other);
      if (claim) return;
      followingNodes.delete(key);
      waitingSince.delete(key);
      figuresToldAt.delete(key);
    }),
  );
  return volumePlacer(space, changes);
}
