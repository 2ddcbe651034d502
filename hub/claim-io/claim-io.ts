/**
 * Tells each node which claims its PersistentVolumes belong to and what limits they have on I/O, and tells each claim
 * whether its limits hold. It also does what other drivers have a sidecar for: changing a claim's attributes class.
 *
 * `startClaimIo` feeds the streams and runs the controller. `plan.ts` decides what is sent and what is written.
 */

import { provisioningAnnotations } from "../../api/claim-names.ts";
import type { Finding } from "../../api/conditions.ts";
import { csiDriverName } from "../../api/csi-names.ts";
import { describeIoLimits, type IoLimits } from "../../api/io-limits.ts";
import { isDeleting, objectKey } from "../../api/object.ts";
import { claimConditions } from "../../api/reasons/storage.ts";
import { Controller, type Outcome } from "../../kube/controller.ts";
import {
  type Claim,
  type PersistentVolume,
  persistentVolumes,
  volumeAttributesClasses,
} from "../../kube/volume-kinds.ts";
import { claimIoKind } from "../../proto/stream.ts";
import type { HubContext } from "../context.ts";
import { boundKeyOf, type Inventory, volumeNameIn } from "../inventory/inventory.ts";
import { countsAsConnected } from "../streams/delivery.ts";
import type { FeedItem } from "../streams/fleet.ts";
import { type ClassLookup, concernsLimits, planLimits, wantedLimits } from "./plan.ts";

const { limited } = claimConditions;

/** How long an agent may take to answer before the claim is told, so that a hub's start writes to no claim. */
const patienceMs = 5000;

function nodeOfPv(inventory: Inventory, pv: PersistentVolume | undefined): string | undefined {
  return inventory.nodeOf(inventory.volumeOf(pv));
}

function revisionOf(limits: IoLimits): string {
  return describeIoLimits(limits) || "no limits";
}

function itemFor({ claims }: Inventory, pv: PersistentVolume, classNamed: ClassLookup): FeedItem<typeof claimIoKind> {
  const { namespace = "", name = "", uid } = pv.spec.claimRef ?? {};
  const claim = claims.get(boundKeyOf(pv));
  const wanted = wantedLimits(pv, claim?.metadata.uid === uid ? claim : undefined, classNamed);
  if (!wanted || "reason" in wanted) return { intent: wanted ? "Hold" : "Create", spec: { namespace, name } };
  return { intent: "Create", revision: revisionOf(wanted), spec: { namespace, name, limits: wanted } };
}

function answerOf({ fleet }: HubContext, node: string, pvName: string, limits: IoLimits): Finding | undefined {
  const reports = fleet.reports(claimIoKind);
  const report = reports.isComplete(node) ? reports.of(node).get(pvName) : undefined;
  const found = report?.revision === revisionOf(limits) ? limited.find(report.conditions) : undefined;
  if (!found || !limited.declares(found.reason)) return undefined;
  return limited.make(found.status === "True", found.reason, `${revisionOf(limits)}: node ${node} ${found.message}`);
}

function unanswered({ fleet }: HubContext, node: string | undefined, limits: IoLimits): Finding {
  const awaited = fleet.sessions.has(node ?? "") ? "answer, which one of an earlier release never does" : "connect";
  const why = node ? `waiting for the agent of node ${node} to ${awaited}` : "its volume is on no known node";
  return limited.make("Unknown", "WaitingForNode", `${revisionOf(limits)}: ${why}`);
}

/** One that a populator or Velero has filled for the claim. Kubernetes binds it only if both name the same class. */
function passedOnTo({ pvsFor }: Inventory, { metadata }: Claim): PersistentVolume | undefined {
  return pvsFor(objectKey(metadata)).find(
    ({ metadata: { annotations }, spec }) =>
      annotations?.[provisioningAnnotations.provisionedBy] === csiDriverName &&
      (spec.claimRef?.uid ?? metadata.uid) === metadata.uid,
  );
}

export function startClaimIo(context: HubContext): void {
  const { scope, client, fleet, inventory, informers } = context;
  const classes = informers.of(volumeAttributesClasses);
  const classNamed: ClassLookup = (name) => classes.get(name);
  const whenSynced = Promise.all([inventory.whenClaimsSynced(), classes.whenSynced]);
  const unansweredSince = new Map<string, number>();

  async function nameClass(pv: PersistentVolume | undefined, name: string | undefined): Promise<void> {
    if (!pv || !name || pv.spec.volumeAttributesClassName === name) return;
    inventory.pvs.wrote(await client.patchSeen(persistentVolumes, pv, { spec: { volumeAttributesClassName: name } }));
  }

  async function reconcileBound(claim: Claim, pv: PersistentVolume): Promise<Outcome<Claim>> {
    const [key, node, now] = [objectKey(claim.metadata), nodeOfPv(inventory, pv), scope.clock.elapsed()];
    const since = unansweredSince.get(key) ?? now;
    let requeueAfterMs: number | undefined;
    unansweredSince.delete(key);
    function answerTo(limits: IoLimits): Finding | undefined {
      if (node === undefined || !countsAsConnected(context, node)) return unanswered(context, node, limits);
      const answer = answerOf(context, node, pv.metadata.name, limits);
      if (answer) return answer;
      if (fleet.sessions.has(node)) unansweredSince.set(key, since);
      if (fleet.sessions.has(node) && now - since >= patienceMs) return unanswered(context, node, limits);
      requeueAfterMs = patienceMs;
      return undefined;
    }
    const { pvClassName, outcome } = planLimits({ claim, pv, classNamed, answerTo });
    await nameClass(pv, pvClassName);
    return { ...outcome, requeueAfterMs };
  }

  async function reconcile(claim: Claim): Promise<Outcome<Claim>> {
    if (isDeleting(claim) || inventory.swapOfPv(claim.spec.volumeName)) return {};
    const pv = inventory.pvBoundTo(claim);
    if (claim.status?.phase === "Bound") return pv && volumeNameIn(pv) ? reconcileBound(claim, pv) : {};
    if (!pv) await nameClass(passedOnTo(inventory, claim), claim.spec.volumeAttributesClassName);
    return {};
  }

  const only = (claim: Claim | undefined): boolean => concernsLimits(claim, inventory.pvBoundTo(claim));
  const controller = new Controller(scope, client, {
    name: "limits",
    informer: inventory.claims,
    after: whenSynced,
    only,
    reconcile,
  });
  function enqueue(pv: PersistentVolume | undefined): void {
    const claim = inventory.claims.get(boundKeyOf(pv));
    if (claim && only(claim)) controller.enqueue(objectKey(claim.metadata));
  }
  function refresh(pv: PersistentVolume | undefined): void {
    const node = nodeOfPv(inventory, pv);
    if (pv && node !== undefined) fleet.changed(claimIoKind, node, pv.metadata.name);
    enqueue(pv);
  }
  function refreshClaim(claim: Claim | undefined): void {
    if (claim && only(claim)) refresh(inventory.pvBoundTo(claim));
  }

  fleet.serve({
    kind: claimIoKind,
    whenSynced,
    names: (node) => inventory.pvsOn(node).flatMap(({ metadata, spec }) => (spec.claimRef ? [metadata.name] : [])),
    item(node, name) {
      const pv = inventory.pvs.get(name);
      return pv?.spec.claimRef && nodeOfPv(inventory, pv) === node ? itemFor(inventory, pv, classNamed) : undefined;
    },
  });

  const claimsNaming = inventory.claims.index(({ spec }) => [spec.volumeAttributesClassName]);
  const pvsNaming = inventory.pvs.index(({ spec }) => [spec.volumeAttributesClassName]);
  const enqueueAllOn = (node: string): void => inventory.pvsOn(node).forEach(enqueue);
  const refreshVolume = (name: string): void => inventory.pvsOf(name).forEach(refresh);
  const stops = [
    inventory.pvs.onChange((_, now, before) => [before, now].forEach(refresh)),
    inventory.claims.onChange((key, now, before) => {
      if (!now) unansweredSince.delete(key);
      [before, now].forEach(refreshClaim);
    }),
    classes.onChange((name) => {
      claimsNaming(name).forEach(refreshClaim);
      pvsNaming(name).forEach(refresh);
    }),
    // The end of a swap is a change of its volume.
    inventory.volumes.onChange((name, now, before) =>
      now && before ? inventory.pvsOf(name).forEach(enqueue) : refreshVolume(name),
    ),
    inventory.groups.onChange((name, now, before) => {
      if (!now || !before) for (const { metadata } of inventory.volumesIn(name)) refreshVolume(metadata.name);
    }),
    fleet.reports(claimIoKind).onChange((_, name) => enqueue(inventory.pvs.get(name))),
    fleet.reports(claimIoKind).onComplete(enqueueAllOn),
    fleet.onSession(enqueueAllOn),
  ];
  for (const stop of stops) scope.defer(stop);
}
