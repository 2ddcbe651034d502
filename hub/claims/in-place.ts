/**
 * Restores claims that exist, as the annotation on them asks. A new volume is filled beside each while its pods run.
 * Then the old volumes are fenced, the pods evicted, and the swaps committed. All state is on the volumes' objects.
 * `in-place-members.ts` reads it, and `in-place-plan.ts` decides the next step.
 */

import { handoverAnnotations, holderOf, replacedFor, swapAnnotations } from "../../api/claim-names.ts";
import type { Finding } from "../../api/conditions.ts";
import { jsonEqual } from "../../api/json.ts";
import type { LvmLogicalVolume } from "../../api/kinds/lvm-logical-volume.ts";
import { mirrorMark } from "../../api/mirrors.ts";
import { isDeleting, objectKey } from "../../api/object.ts";
import { lvmLogicalVolumes, volumeBackups } from "../../api/resources.ts";
import {
  type RestoreRequest,
  restoredVolumeName,
  restoreFor,
  restoreForAnnotation,
  restoreRequestAnnotation,
  restoreRequestOf,
} from "../../api/restore-request.ts";
import { storageAnnotations } from "../../api/storage-names.ts";
import { tryEach } from "../../kube/each-at-once.ts";
import { Listeners } from "../../kube/listeners.ts";
import type { Claim } from "../../kube/volume-kinds.ts";
import { WorkQueue } from "../../kube/work-queue.ts";
import type { HubContext } from "../context.ts";
import { claimKeyOf } from "../inventory/inventory.ts";
import { swapOf } from "../volume-swap.ts";
import { zeroMark } from "./class-options.ts";
import { MemberReader } from "./in-place-members.ts";
import {
  fenceOn,
  holderFor,
  type InPlaceStep,
  type Member,
  planInPlace,
  restoring,
  unfenced,
} from "./in-place-plan.ts";
import { commitSwaps, endRequest, finishSwitch, stopWriters, whyNotStoppable } from "./in-place-switch.ts";
import { chooseNode, fitOn, type Unplaced } from "./in-place-target.ts";
import type { NodeChanges } from "./node-changes.ts";
import { isUnused } from "./persistent-volume-plan.ts";
import type { Space } from "./space.ts";

/** Pods and their budgets are not watched, so a wait for them looks again. */
const podsRecheckMs = 1000;
const roomRecheckMs = 10_000;

/** What one pass over a namespace has found. */
interface Pass {
  namespace: string;
  findings: Map<string, Finding>;
  recheckMs?: number;
}

function recheck(pass: Pass, delayMs: number): void {
  pass.recheckMs = Math.min(pass.recheckMs ?? delayMs, delayMs);
}

function tell(pass: Pass, members: readonly Member[], found: Finding): void {
  for (const { claim } of members) pass.findings.set(claim.metadata.name, found);
}

function namespaceIn(claim: string | undefined): string[] {
  return claim?.split("/", 1) ?? [];
}

/** The claim whose restore has marked the volume, as its coming one or as the one that it holds. */
function markedFor(volume: LvmLogicalVolume | undefined): string | undefined {
  const claim = claimKeyOf(volume) ?? replacedFor(volume);
  return restoreFor(volume) ?? (claim && holderOf(volume) === holderFor(claim) ? claim : undefined);
}

/** The claims of a request change together, so the work is keyed by their namespace. */
export class InPlaceRestores {
  /** With the key of each claim that has something new to be told. */
  readonly changed: Listeners<[claim: string]>;
  readonly #context: HubContext;
  readonly #space: Space;
  readonly #findings = new Map<string, Map<string, Finding>>();
  readonly #askedIn: (namespace: string) => Claim[];
  readonly #markedIn: (namespace: string) => LvmLogicalVolume[];
  readonly #reader: MemberReader;

  constructor(context: HubContext, space: Space, changes: NodeChanges) {
    const { scope, inventory, informers } = context;
    this.#context = context;
    this.#space = space;
    this.changed = new Listeners(scope.log);
    this.#askedIn = inventory.claims.index((claim) => (restoreRequestOf(claim) ? [claim.metadata.namespace] : []));
    this.#markedIn = inventory.volumes.index((volume) => namespaceIn(markedFor(volume)));
    this.#reader = new MemberReader(context);
    const after = inventory.whenClaimsSynced();
    const queue = new WorkQueue(scope, { name: "restores", workers: 4, after, handle: (name) => this.#pass(name) });
    const add = (key: string | undefined): void => {
      for (const name of namespaceIn(key))
        if (this.#findings.has(name) || this.#askedIn(name)[0] || this.#markedIn(name)[0]) queue.add(name);
    };
    scope.defer(inventory.claims.onChange(add));
    scope.defer(informers.of(volumeBackups).onChange(add));
    scope.defer(inventory.pvs.onChange((_, now, before) => add((now ?? before)?.spec.claimRef?.namespace)));
    scope.defer(
      inventory.volumes.onChange((_, now, before) =>
        [now, before].forEach((volume) => add(restoreFor(volume) ?? claimKeyOf(volume) ?? replacedFor(volume))),
      ),
    );
    changes.gathered.add(() => {
      const awaitsNodes = ({ reason }: Finding): boolean =>
        ["NoRoom", "WaitingForNode", "StoppingPods"].includes(reason);
      for (const [name, found] of this.#findings) if ([...found.values()].some(awaitsNodes)) queue.add(name);
    });
  }

  findingOf({ metadata: { namespace = "", name } }: Claim): Finding | undefined {
    return this.#findings.get(namespace)?.get(name);
  }

  async #pass(namespace: string): Promise<number | undefined> {
    const asked = this.#askedIn(namespace);
    const before = this.#findings.get(namespace);
    const kept = asked.flatMap(({ metadata: { name } }) => {
      const found = before?.get(name);
      return found ? [[name, found] as const] : [];
    });
    const pass: Pass = { namespace, findings: new Map(kept) };
    const requests = new Map<string, RestoreRequest>();
    for (const claim of asked) {
      const request = restoreRequestOf(claim);
      const invalid = `the annotation ${restoreRequestAnnotation} is not as nodeward backup restore writes it`;
      if (request === "invalid") pass.findings.set(claim.metadata.name, restoring("CannotRestore", invalid));
      else if (request) requests.set(JSON.stringify(request), request);
    }
    try {
      // First, so that a request never meets what an earlier one for its claim has left.
      await this.#tidy(namespace);
      await tryEach([...requests.values()], (request) => this.#advance(pass, request));
    } finally {
      if (asked.length > 0) this.#findings.set(namespace, pass.findings);
      else this.#findings.delete(namespace);
      for (const [name, found] of pass.findings)
        if (!jsonEqual(found, before?.get(name))) this.changed.emit(objectKey({ namespace, name }));
    }
    return pass.recheckMs;
  }

  async #annotate(volume: LvmLogicalVolume, annotations: Record<string, string | null | undefined>): Promise<void> {
    const { client, inventory } = this.#context;
    inventory.volumes.wrote(await client.patchSeen(lvmLogicalVolumes, volume, { metadata: { annotations } }));
  }

  /** The request that the claim has now, and the name of the volume that it is to get by it. */
  #requestOf(key: string): { id: string; volume: string } | undefined {
    const claim = this.#context.inventory.claims.get(key);
    const request = restoreRequestOf(claim);
    if (!claim || !request || request === "invalid") return undefined;
    const wanted = request.claims.find(({ name }) => name === claim.metadata.name);
    return wanted && { id: request.id, volume: restoredVolumeName(request, wanted, claim.metadata.uid) };
  }

  /**
   * Undoes what no request wants any more. Coming volumes go first, each as it was seen, which fails if its swap has
   * been committed after all. Only then is it safe to lift a fence.
   */
  async #tidy(namespace: string): Promise<void> {
    for (const volume of this.#markedIn(namespace)) await this.#dropIfUnwanted(volume);
    for (const volume of this.#markedIn(namespace).filter(holderOf)) {
      const key = claimKeyOf(volume);
      if (key === undefined) await this.#annotate(volume, { [swapAnnotations.heldBy]: null });
      else if (this.#isAbandoned(volume, key))
        await this.#annotate(volume, { [swapAnnotations.heldBy]: null, ...unfenced(volume) });
    }
  }

  async #dropIfUnwanted(volume: LvmLogicalVolume): Promise<void> {
    const { client, inventory } = this.#context;
    const key = restoreFor(volume);
    if (key === undefined || isDeleting(volume) || this.#requestOf(key)?.volume === volume.metadata.name) return;
    const isOursToDelete = isUnused(volume, inventory.groups.get(volume.spec.lvmVolumeGroupName));
    if (isOursToDelete) await client.delete(lvmLogicalVolumes, volume.metadata);
    else await this.#annotate(volume, { [restoreForAnnotation]: null });
  }

  #isAbandoned(held: LvmLogicalVolume, key: string): boolean {
    const { inventory } = this.#context;
    const request = this.#requestOf(key);
    if (request && (fenceOn(held) ?? request.id) === request.id) return false;
    const mayCommit = (each: LvmLogicalVolume): boolean => !isDeleting(each) && each.metadata.name !== request?.volume;
    return !inventory.comingVolumesFor(key).some(mayCommit) && !inventory.volumesFor(key).some(swapOf);
  }

  async #advance(pass: Pass, request: RestoreRequest): Promise<void> {
    const { members, switched, waiting, whyUnready } = this.#reader.read(pass.namespace, request);
    for (const claim of switched) {
      const found = await finishSwitch(this.#context, claim, request);
      pass.findings.set(claim.metadata.name, found);
      recheck(pass, podsRecheckMs);
    }
    if (request.ifNodeLost && members.some((member) => this.#isAnswered(member))) {
      const message = "its node has answered after all, so the claim keeps its volume and is not restored";
      return tryEach(waiting, (claim) =>
        endRequest(this.#context, claim, { type: "Warning", reason: "RestoreWithdrawn", message }),
      );
    }
    if (whyUnready)
      for (const { metadata } of waiting) pass.findings.set(metadata.name, restoring("WaitingForOthers", whyUnready));
    else if (members.length > 0) await this.#take(pass, planInPlace(members, request), members, request);
  }

  #isAnswered({ formerNode = "", ending }: Member): boolean {
    return ending ? ending !== "Forced" : this.#context.fleet.sessions.has(formerNode);
  }

  async #take(pass: Pass, step: InPlaceStep, members: readonly Member[], request: RestoreRequest): Promise<void> {
    const annotateEach = (end: "former" | "target", marksFor: (claim: string) => Record<string, string | null>) =>
      tryEach("members" in step ? step.members : [], async (member) => {
        const volume = member[end];
        if (volume) await this.#annotate(volume, marksFor(objectKey(member.claim.metadata)));
      });
    switch (step.do) {
      case "wait":
        return step.findings.forEach((found, name) => void pass.findings.set(name, found));
      case "hold":
        return annotateEach("former", (claim) => ({ [swapAnnotations.heldBy]: holderFor(claim) }));
      case "mark":
        return annotateEach("target", (claim) => ({ [restoreForAnnotation]: claim }));
      case "fence":
        return this.#fence(pass, members, step.members, request);
      case "make":
        return this.#make(pass, { request, members, unmade: step.members });
      case "switch":
        return this.#switch(pass, members, step.open);
    }
  }

  /** A fence keeps evicted pods from starting again, so it waits until all of them may be evicted. */
  async #fence(
    pass: Pass,
    members: readonly Member[],
    toFence: readonly Member[],
    { id }: RestoreRequest,
  ): Promise<void> {
    const refusal = await whyNotStoppable(this.#context, toFence);
    if (refusal) {
      recheck(pass, podsRecheckMs);
      return tell(pass, members, restoring("StoppingPods", refusal));
    }
    const { fence, unfence } = storageAnnotations;
    for (const volume of toFence.flatMap(({ former }) => former ?? [])) {
      // That of an earlier fence stays, as its node may have yet to lift that.
      const isLifted = volume.metadata.annotations?.[unfence] === id;
      await this.#annotate(volume, { [fence]: id, ...(isLifted && { [unfence]: null }) });
    }
  }

  async #make(pass: Pass, wanted: Unplaced): Promise<void> {
    const node = await chooseNode(this.#context, this.#space, wanted);
    const fit = typeof node === "string" ? fitOn(this.#space, node, wanted.unmade) : node;
    if ("why" in fit) {
      recheck(pass, fit.recheckMs ?? roomRecheckMs);
      return tell(
        pass,
        wanted.members,
        restoring("NoRoom", `the new volume needs room beside the old one: ${fit.why}`),
      );
    }
    // In one tick, so that each has its room.
    const writes = fit.shapes.flatMap((shape, at) => {
      const member = wanted.unmade[at];
      if (!member) return [];
      const annotations = {
        ...member.fill.annotations,
        ...mirrorMark(member.options.mirrored),
        ...zeroMark(member.claim, member.options, false),
        [restoreForAnnotation]: objectKey(member.claim.metadata),
        [handoverAnnotations.unused]: this.#context.inventory.groups.get(shape.lvmVolumeGroupName)?.metadata.uid ?? "",
      };
      return this.#space.create({ name: member.targetName, annotations }, shape);
    });
    await Promise.all(writes);
  }

  async #switch(pass: Pass, members: readonly Member[], open: readonly Member[]): Promise<void> {
    const awaited = await stopWriters(this.#context, members, open);
    if (awaited === undefined) return commitSwaps(this.#context, members);
    recheck(pass, podsRecheckMs);
    tell(pass, members, restoring("StoppingPods", `waiting for ${awaited}`));
  }
}
