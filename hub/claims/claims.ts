import { waitingCondition } from "../../api/claim-names.ts";
import { isDeleting, objectKey } from "../../api/object.ts";
import { formatQuantity } from "../../api/quantity.ts";
import { lvmLogicalVolumes } from "../../api/resources.ts";
import { Controller } from "../../kube/controller.ts";
import { type Claim, type PersistentVolume, persistentVolumes } from "../../kube/volume-kinds.ts";
import type { HubContext } from "../context.ts";
import { startCapacity } from "./capacity.ts";
import { Census } from "./census.ts";
import { type ClaimOutcome, notWaiting, refused } from "./claim-outcomes.ts";
import { classNameOf, clonedClaimOf } from "./class-options.ts";
import { classReach } from "./class-reach.ts";
import { planExpansion, wantsExpansion } from "./expansion-plan.ts";
import { Handover } from "./handover.ts";
import { Namesakes } from "./namesakes.ts";
import { NodeChanges } from "./node-changes.ts";
import { PodClones } from "./pod-clones.ts";
import { Provisioner } from "./provisioner.ts";
import { boundKeyOf, claimKeyOf, openRecords, type Records, volumeNameIn } from "./records.ts";
import { placeOf, Space } from "./space.ts";
import { withHealth } from "./volume-health.ts";

/** How long a wait that is usually brief goes untold, so that a hub's start does not write to every pending claim. */
const briefMs = 3000;

async function expand(
  { client }: HubContext,
  { records, space }: { records: Records; space: Space },
  claim: Claim,
  pv: PersistentVolume,
): Promise<ClaimOutcome> {
  const volume = records.volumes.get(volumeNameIn(pv) ?? "");
  const { volumeBytes, pvBytes, outcome } = planExpansion(claim, pv, volume, (each) => space.offerIn(placeOf(each)));
  if (volume && volumeBytes) {
    const patch = { spec: { size: formatQuantity(volumeBytes) } };
    const write = () => client.patchSeen(lvmLogicalVolumes, volume, patch);
    await space.reserve(volume.metadata.name, placeOf(volume), volumeBytes, write);
  }
  if (pvBytes) {
    const patch = { spec: { capacity: { storage: formatQuantity(pvBytes) } } };
    records.pvs.wrote(await client.patchSeen(persistentVolumes, pv, patch));
  }
  return { ...outcome, removeConditions: [...(outcome.removeConditions ?? []), waitingCondition] };
}

/** The provisioner and resizer of our StorageClasses. It meets the rest of storage only through LVMLogicalVolumes. */
export function startClaims(context: HubContext): void {
  const { scope, client } = context;
  const records = openRecords(context);
  const changes = new NodeChanges(context, records);
  const space = new Space(context, records, changes);
  const [census, namesakes] = [new Census(context, records, changes), new Namesakes(context, records)];
  const provisioner = new Provisioner(context, {
    records,
    space,
    changes,
    census,
    namesakes,
    podClones: new PodClones(context, records),
    reachOf: classReach(context, records),
  });
  const followingNodes = new Set<string>();
  const waitingSince = new Map<string, number>();
  const unboundOf = records.claims.index((claim) => (claim.status?.phase === "Bound" ? [] : [classNameOf(claim)]));
  new Handover(context, records, space);
  startCapacity(context, records, space, changes);

  async function decide(claim: Claim): Promise<ClaimOutcome> {
    if (isDeleting(claim)) return {};
    const pv = records.pvs.get(claim.spec.volumeName ?? "");
    if (!pv || pv.spec.claimRef?.uid !== claim.metadata.uid) return provisioner.provide(claim);
    const name = volumeNameIn(pv);
    if (name === undefined) return notWaiting;
    const outcome = wantsExpansion(claim) ? await expand(context, { records, space }, claim, pv) : notWaiting;
    return withHealth(outcome, pv, records.volumes.get(name));
  }

  async function reconcile(claim: Claim): Promise<ClaimOutcome> {
    const key = objectKey(claim.metadata);
    // From the start, so that a change during the pass is not missed.
    followingNodes.add(key);
    const outcome = await decide(claim).catch((error: unknown) => refused(error) ?? Promise.reject(error));
    if (!outcome.followsNodes) followingNodes.delete(key);
    const since = waitingSince.get(key) ?? scope.clock.elapsed();
    if (outcome.isBrief) waitingSince.set(key, since);
    else waitingSince.delete(key);
    const untoldMs = outcome.isBrief ? since + briefMs - scope.clock.elapsed() : 0;
    return untoldMs > 0 ? { requeueAfterMs: untoldMs } : outcome;
  }

  const controller = new Controller(scope, client, { informer: records.claims, after: records.whenSynced, reconcile });
  const enqueue = (key: string | undefined): void => (key === undefined ? undefined : controller.enqueue(key));
  changes.onGathered(() => followingNodes.forEach(enqueue));
  scope.defer(
    records.volumes.onChange((name, now, before) =>
      [claimKeyOf(now ?? before), ...records.pvsOf(name).map(boundKeyOf)].forEach(enqueue),
    ),
  );
  scope.defer(records.pvs.onChange((_, now, before) => [now, before].map(boundKeyOf).forEach(enqueue)));
  scope.defer(
    records.classes.onChange((name) => unboundOf(name).forEach(({ metadata }) => enqueue(objectKey(metadata)))),
  );
  const clonesOf = records.claims.index((claim) => {
    const name = clonedClaimOf(claim);
    return name && !claim.spec.volumeName ? [objectKey({ namespace: claim.metadata.namespace, name })] : [];
  });
  scope.defer(
    records.claims.onChange((key, claim) => {
      for (const { metadata } of clonesOf(key)) enqueue(objectKey(metadata));
      if (claim) return;
      followingNodes.delete(key);
      waitingSince.delete(key);
    }),
  );
}
