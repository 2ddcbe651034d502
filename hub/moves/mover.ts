import { isIPv6 } from "node:net";
import { holderOf, swapAnnotations } from "../../api/claim-names.ts";
import { formatDuration } from "../../api/duration.ts";
import type { LvmLogicalVolume } from "../../api/kinds/lvm-logical-volume.ts";
import type { MovedVolume, VolumeMove, VolumeMoveStatus } from "../../api/kinds/volume-move.ts";
import { markOf, moveAnnotations, moveMarkedOn, oldCopyOf, targetNameFor } from "../../api/move-names.ts";
import { isDeleting, objectKey } from "../../api/object.ts";
import { formatQuantity, roundUp } from "../../api/quantity.ts";
import { volumeConditions } from "../../api/reasons/storage.ts";
import { lvmLogicalVolumes } from "../../api/resources.ts";
import { isRetiring } from "../../api/retirement.ts";
import { storageAnnotations } from "../../api/storage-names.ts";
import { someOf } from "../../api/wording.ts";
import { sizeToMove } from "../../diagnosis/forecast-move.ts";
import { MovePlanner } from "../../diagnosis/forecast-move-target.ts";
import type { ScheduledPod } from "../../diagnosis/pod-fit.ts";
import { nodes } from "../../kube/nodes.ts";
import { controllerOf } from "../../kube/workload-kinds.ts";
import { moveReceiverKind, moveSenderKind } from "../../proto/stream.ts";
import { evict, isPending, isPlaced, whyNotEvictable } from "../claim-pods.ts";
import type { HubContext } from "../context.ts";
import { volumeNameIn } from "../inventory/inventory.ts";
import { cachedObjects, podsOf, surveyFleet } from "../move-survey.ts";
import type { VolumePlacer } from "../volume-placer.ts";
import { commitSwap, hasSwapped, planSwap, swapOf } from "../volume-swap.ts";
import type { MoveEnds } from "./ends.ts";
import {
  activityOf,
  type Failure,
  failureOf,
  holdupOf,
  isCommitted,
  isVerified,
  type Leg,
  type Note,
  progressOf,
  setbackOf,
} from "./move-plan.ts";
import { absenceOf, cancelling, type MoveOutcome, requestOf, saying } from "./move-status.ts";

/** How long stopped pods wait for a node or a connection, before they are let back on the source. */
const patienceMs = 60_000;
const maxAttempts = 3;
const retryMs = 3000;

/** What a new hub does as well without. */
interface Memory {
  /** Why the pods were not stopped, and until when that is not asked again. */
  refusal?: { note: Note; untilMs: number };
  stalledSinceMs?: number;
  /** The attempts that were taken back because they kept the stopped pods waiting. */
  stalled: Set<number | undefined>;
  /** The attempt whose pods have all been evicted once. */
  swept?: number;
}

/** Takes a move that has a target through Copying, Stopping and Switching. Each acts only once the status shows it. */
export class Mover {
  readonly #context: HubContext;
  readonly #placer: VolumePlacer;
  readonly #ends: MoveEnds;
  readonly #memories = new Map<string | undefined, Memory>();

  constructor(context: HubContext, placer: VolumePlacer, ends: MoveEnds) {
    this.#context = context;
    this.#placer = placer;
    this.#ends = ends;
  }

  forget({ metadata }: VolumeMove): void {
    this.#memories.delete(metadata.uid);
  }

  async advance(move: VolumeMove): Promise<MoveOutcome> {
    const { phase, volumes = [] } = move.status ?? {};
    const legs = volumes.map((moved) => this.#legOf(move, moved));
    if (phase === "Switching") return this.#switch(move, legs);
    if (isDeleting(move)) return cancelling(move);
    const [failure] = legs.flatMap((leg) => this.#failureOf(move, leg) ?? []);
    if (failure) return cancelling(move, failure);
    return phase === "Copying" ? this.#copy(move, legs) : this.#stop(move, legs);
  }

  /** The target's name is worked out again, and the source checked against the claim, so the status grants nothing. */
  #legOf({ metadata }: VolumeMove, recorded: MovedVolume): Leg {
    const { inventory } = this.#context;
    const moved = { ...recorded, target: targetNameFor(recorded.claimUID, metadata.uid) };
    const named = inventory.claims.get(objectKey({ namespace: metadata.namespace, name: moved.claimName }));
    const claim = named?.metadata.uid === moved.claimUID ? named : undefined;
    return {
      moved,
      claim,
      pv: inventory.pvBoundTo(claim),
      source: inventory.volumes.get(moved.source),
      target: inventory.volumes.get(moved.target),
      sender: this.#ends.answerOf(moveSenderKind, moved.target),
      receiver: this.#ends.answerOf(moveReceiverKind, moved.target),
    };
  }

  #memoryOf({ metadata: { uid } }: VolumeMove): Memory {
    const memory = this.#memories.get(uid) ?? { stalled: new Set() };
    this.#memories.set(uid, memory);
    return memory;
  }

  #failureOf({ status = {} }: VolumeMove, leg: Leg): Failure | undefined {
    const { inventory } = this.#context;
    const { phase, toNode = "" } = status;
    const failure = failureOf(leg, phase);
    const isThere = inventory.nodeOfGroup(leg.moved.toGroup) === toNode && inventory.nodes.get(toNode);
    if (failure || (isThere && !isRetiring(inventory.agents.get(toNode)))) return failure;
    const message = `node ${toNode} is being retired, or it or its LVMVolumeGroup ${leg.moved.toGroup} is gone`;
    return { reason: "TargetFailed", message };
  }

  #holdupOf({ status = {} }: VolumeMove, legs: readonly Leg[]): Note | undefined {
    const away = absenceOf(this.#context, status.fromNode) ?? absenceOf(this.#context, status.toNode);
    return away ?? legs.flatMap((leg) => holdupOf(leg, status) ?? [])[0];
  }

  /** How long the stopped pods will yet be kept waiting for this. */
  #patienceLeftMs(move: VolumeMove, holdup: Note | undefined): number {
    const [memory, nowMs] = [this.#memoryOf(move), this.#context.scope.clock.elapsed()];
    memory.stalledSinceMs = holdup && (memory.stalledSinceMs ?? nowMs);
    return (memory.stalledSinceMs ?? nowMs) + patienceMs - nowMs;
  }

  async #annotate(volume: LvmLogicalVolume, annotations: Record<string, string>): Promise<LvmLogicalVolume> {
    const { client, inventory } = this.#context;
    return inventory.volumes.wrote(await client.patchSeen(lvmLogicalVolumes, volume, { metadata: { annotations } }));
  }

  /** Holds the source, so that its size is final, and then makes the target. */
  async #prepare(move: VolumeMove, { moved, source, target }: Leg): Promise<MoveOutcome | undefined> {
    if (!source) return undefined;
    if (moveMarkedOn(source, "source")?.uid !== move.metadata.uid) {
      const message = `claim ${moved.claimName} is busy until ${holderOf(source)} has ended`;
      if (holderOf(source)) return saying(move, { reason: "ClaimBusy", message });
      await this.#annotate(source, { [swapAnnotations.heldBy]: titleOf(move), [moveAnnotations.source]: markOf(move) });
    }
    return target ? undefined : this.#makeTarget(move, moved, source);
  }

  async #makeTarget(move: VolumeMove, moved: MovedVolume, source: LvmLogicalVolume): Promise<MoveOutcome | undefined> {
    const { type, thin, thick, volumeCleanup } = source.spec;
    const room = this.#placer.roomIn({ group: moved.toGroup, pool: thin?.poolName });
    if ("why" in room) return saying(move, { reason: "VolumeNotReady", message: room.why }, {}, retryMs);
    const sizeBytes = roundUp(sizeToMove(source), room.extentBytes);
    const message = `LVMVolumeGroup ${moved.toGroup} no longer has room for claim ${moved.claimName}`;
    if (sizeBytes > room.freeBytes) return cancelling(move, { reason: "TargetFull", message });
    const zero = source.metadata.annotations?.[storageAnnotations.zero];
    const annotations = {
      [storageAnnotations.filledBy]: titleOf(move),
      [moveAnnotations.target]: markOf(move),
      ...(zero && { [storageAnnotations.zero]: zero }),
    };
    const spec = {
      type,
      thin,
      thick,
      volumeCleanup,
      lvmVolumeGroupName: moved.toGroup,
      size: formatQuantity(sizeBytes),
    };
    await this.#placer.create({ name: moved.target, annotations }, spec);
    return undefined;
  }

  /** The Node is read only when the address is new, or does not work. */
  async #addressed(leg: Leg, toNode: string): Promise<Leg> {
    const { moved, sender, receiver } = leg;
    if (!receiver?.port) return leg;
    const isSettled = moved.address?.endsWith(`:${receiver.port}`) && !sender?.problem;
    if (!receiver.host && isSettled) return leg;
    const host = receiver.host || (await this.#addressOf(toNode));
    return { ...leg, moved: { ...moved, address: `${isIPv6(host) ? `[${host}]` : host}:${receiver.port}` } };
  }

  /** With none, the node's name is tried, and the sender says if that fails. */
  async #addressOf(name: string): Promise<string> {
    const node = await this.#context.client.get(nodes, { name });
    const { addresses = [] } = (node?.status ?? {}) as { addresses?: { type: string; address: string }[] };
    return (addresses.find(({ type }) => type === "InternalIP") ?? addresses[0])?.address ?? name;
  }

  async #copy(move: VolumeMove, found: readonly Leg[]): Promise<MoveOutcome> {
    for (const leg of found) {
      const obstacle = await this.#prepare(move, leg);
      if (obstacle) return obstacle;
    }
    const legs = await Promise.all(found.map((leg) => this.#addressed(leg, String(move.status?.toNode))));
    const status = { volumes: legs.map(({ moved }) => moved), ...progressOf(legs) };
    const holdup = this.#holdupOf(move, legs);
    if (holdup) return saying(move, holdup, { ...status, bytesPerSecond: undefined });
    if (legs.every(({ sender }) => sender?.phase === "CaughtUp")) return this.#beginStop(move, status);
    // The small rounds that follow a refusal do not end that wait.
    const note = this.#memoryOf(move).refusal?.note ?? { reason: "Copying", message: activityOf(legs) };
    return saying(move, note, status);
  }

  async #beginStop(move: VolumeMove, status: VolumeMoveStatus): Promise<MoveOutcome> {
    const { scope, client } = this.#context;
    const { note, untilMs = 0 } = this.#memoryOf(move).refusal ?? {};
    if (note && untilMs > scope.clock.elapsed()) return saying(move, note, status, untilMs - scope.clock.elapsed());
    const pods = (await podsOf(client, move)).filter(isPlaced);
    const refusal = await whyNotEvictable(this.#context, pods);
    if (refusal) return this.#refuse(move, evictionRefused(refusal), status);
    const obstacle = await this.#whyPodsCannotFollow(move);
    if (obstacle?.reason === "PodsChanged") return cancelling(move, { ...obstacle, reason: obstacle.reason });
    if (obstacle) return this.#refuse(move, obstacle, status);
    Object.assign(this.#memoryOf(move), { refusal: undefined, stalledSinceMs: undefined });
    return stopped(move, pods, { ...status, stoppedAt: new Date(scope.clock.now()).toISOString() });
  }

  /** A long copy leaves time for the pods and the target's node to change. */
  async #whyPodsCannotFollow(move: VolumeMove): Promise<Note | undefined> {
    const { client, inventory } = this.#context;
    const { toNode = "", volumes = [] } = move.status ?? {};
    const planner = new MovePlanner(surveyFleet(client, cachedObjects(this.#context), { own: move }));
    const party = await planner.partyOf(requestOf(move));
    if ("reason" in party) return { reason: "ClaimBusy", message: party.message };
    const left = party.claims.find(
      ({ claim, node }) => node !== toNode && !volumes.some(({ claimUID }) => claimUID === claim.metadata.uid),
    );
    if (left) {
      const message = `claim ${left.claim.metadata.name} has come to share a pod with this one, and would stay behind`;
      return { reason: "PodsChanged", message };
    }
    const node = inventory.nodes.get(toNode);
    const why = node && (await planner.whyUnfit(party, node));
    return why ? { reason: "NoTarget", message: `the pods keep running until that changes: ${why}` } : undefined;
  }

  /** The pods run on the source, or are let back on it: outside Stopping the senders lift their fences. */
  #refuse(move: VolumeMove, note: Note, status: VolumeMoveStatus = {}): MoveOutcome {
    this.#memoryOf(move).refusal = { note, untilMs: this.#context.scope.clock.elapsed() + retryMs };
    return saying(move, note, { ...status, phase: "Copying", stoppedAt: undefined }, retryMs);
  }

  /** The pods before the one that was refused have been evicted for nothing, which must not go on for ever. */
  #refuseLate(move: VolumeMove, pods: readonly ScheduledPod[], refusal: string): MoveOutcome {
    const isFutile = pods.length > 1 && (move.status?.attempt ?? 0) >= maxAttempts;
    const message = `its pods could not all be evicted in ${maxAttempts} tries, so stop them yourself first: ${refusal}`;
    return isFutile
      ? cancelling(move, { reason: "NotMovable", message })
      : this.#refuse(move, evictionRefused(refusal));
  }

  async #stop(move: VolumeMove, legs: readonly Leg[]): Promise<MoveOutcome> {
    const holdup = this.#holdupOf(move, legs) ?? setbackOf(legs);
    if (holdup) return this.#stall(move, holdup);
    if (!legs.every(({ sender }) => sender?.fenced)) return {};
    const { pods, refusal } = await this.#sweep(move, legs);
    if (refusal) return this.#refuseLate(move, pods, refusal);
    if (isOpen(legs) && pods.length === 0) return this.#stall(move, heldOpen(move));
    this.#patienceLeftMs(move, undefined);
    if (isOpen(legs)) return saying(move, stopping(pods), {}, retryMs);
    if (!legs.every(isVerified))
      return saying(move, {
        reason: "SendingLastChanges",
        message: "sending the last changes, and comparing the copies",
      });
    const volumes = legs.map(({ moved, sender }) => ({ ...moved, contents: sender?.contents ?? noContents }));
    const message = "the copies are equal, and the targets are being completed";
    return saying(move, { reason: "Switching", message }, { phase: "Switching", volumes });
  }

  /** In the end the copy goes on with the pods running, but they are not restarted for ever. */
  #stall(move: VolumeMove, holdup: Note): MoveOutcome {
    const leftMs = this.#patienceLeftMs(move, holdup);
    // The ends take a moment to answer what they have just been asked.
    if (leftMs > 0) return { ...(holdup.reason !== "Connecting" && saying(move, holdup)), requeueAfterMs: leftMs };
    const { stalled } = this.#memoryOf(move);
    if (stalled.add(move.status?.attempt).size >= maxAttempts) return cancelling(move, gaveUp(holdup));
    return saying(move, holdup, { phase: "Copying", stoppedAt: undefined });
  }

  /** Evicts the pods that can have the volumes. Those that take their place stay Pending at the fence, and are let be. */
  async #sweep(move: VolumeMove, legs: readonly Leg[]): Promise<{ pods: ScheduledPod[]; refusal?: string }> {
    const memory = this.#memoryOf(move);
    const isFirst = memory.swept !== move.status?.attempt;
    if (!isFirst && !isOpen(legs)) return { pods: [] };
    const all = await podsOf(this.#context.client, move);
    const pods = all.filter((pod) => isFirst || isDeleting(pod) || !isPending(pod));
    const refusal = await evict(this.#context, pods.filter(isPlaced));
    if (!refusal) memory.swept = move.status?.attempt;
    return { pods, refusal };
  }

  /** Until one claim has its target, the move can still be undone. From then on the others follow, if they can. */
  async #switch(move: VolumeMove, legs: readonly Leg[]): Promise<MoveOutcome> {
    const open = legs.filter((leg) => !isCommitted(leg));
    const failures = open.flatMap((leg) => this.#lateFailureOf(move, leg) ?? []);
    const pending = open.filter((leg) => !this.#lateFailureOf(move, leg));
    const holdup = this.#incompleteness(move, pending) ?? pending.flatMap((leg) => unswappable(leg) ?? [])[0];
    const leftMs = this.#patienceLeftMs(move, holdup);
    const [failure] = failures;
    const retreat = failure ? { failure } : this.#retreatOf(move, legs, leftMs > 0 ? undefined : holdup);
    if (retreat && open.length === legs.length) return this.#turnBack(move, legs, retreat.failure);
    if (holdup) return saying(move, holdup, {}, Math.max(leftMs, retryMs));
    for (const leg of pending) await this.#commit(move, leg);
    return pending.length > 0 ? {} : this.#finish(move, legs.filter(isCommitted), failures);
  }

  #isOutOfReach({ status }: VolumeMove, { source }: Leg): boolean {
    return !source || absenceOf(this.#context, status?.fromNode) !== undefined;
  }

  /** A target that may be the only copy goes only when it, or its claim, is deleted. */
  #lateFailureOf(move: VolumeMove, leg: Leg): Failure | undefined {
    const failure = this.#failureOf(move, leg);
    const isNamed = failure?.reason === "ClaimDeleted" || !leg.target || isDeleting(leg.target);
    return isNamed || !this.#isOutOfReach(move, leg) ? failure : undefined;
  }

  /** Neither a delete nor a long wait gives up a whole copy while the source is out of reach. */
  #retreatOf(move: VolumeMove, legs: readonly Leg[], overdue: Note | undefined): { failure?: Failure } | undefined {
    if (legs.some((leg) => this.#isOutOfReach(move, leg))) return undefined;
    return isDeleting(move) ? {} : overdue && { failure: gaveUp(overdue) };
  }

  #incompleteness({ status }: VolumeMove, pending: readonly Leg[]): Note | undefined {
    const leg = pending.find(({ target }) => !volumeConditions.ready.isTrue(target?.status?.conditions));
    if (!leg) return undefined;
    const cause = leg.receiver?.problem ? `: ${leg.receiver.problem.message}` : "";
    const message = `waiting for node ${status?.toNode} to complete LVMLogicalVolume ${leg.moved.target}${cause}`;
    return absenceOf(this.#context, status?.toNode) ?? { reason: "Switching", message };
  }

  /** The cache may lack a write whose answer was lost. */
  async #turnBack(move: VolumeMove, legs: readonly Leg[], failure: Failure | undefined): Promise<MoveOutcome> {
    const { client } = this.#context;
    const targets = await Promise.all(legs.map(({ moved }) => client.get(lvmLogicalVolumes, { name: moved.target })));
    return targets.some((target) => isCommitted({ target })) ? {} : cancelling(move, failure);
  }

  async #commit({ status }: VolumeMove, { moved, pv, source, target }: Leg): Promise<void> {
    const { client, inventory } = this.#context;
    if (!pv || !target) return;
    if (source && !oldCopyOf(source)) await this.#annotate(source, { [moveAnnotations.oldCopyOf]: moved.claimUID });
    const coming = { volume: target, node: String(status?.toNode), isCopy: true };
    inventory.volumes.wrote(await commitSwap(client, pv, coming, { [moveAnnotations.target]: null }));
  }

  async #finish(move: VolumeMove, committed: readonly Leg[], failures: readonly Failure[]): Promise<MoveOutcome> {
    const { client, scope } = this.#context;
    const [wait] = committed.flatMap((leg) => this.#swapHoldup(leg) ?? []);
    if (wait) return saying(move, { reason: "Switching", message: wait });
    const swappedAt =
      committed
        .flatMap(({ pv }) => pv?.metadata.creationTimestamp ?? [])
        .sort()
        .at(-1) ?? "";
    const { fromNode, toNode, stoppedAt = "" } = move.status ?? {};
    // A kubelet reads a pod's volumes once, so within one node too a pod that came before the swap never starts.
    const isStale = (pod: ScheduledPod): boolean =>
      fromNode === toNode
        ? isPending(pod) && `${pod.metadata.creationTimestamp}` <= swappedAt
        : pod.spec.nodeName !== toNode;
    const stale = (await podsOf(client, move)).filter(isPlaced).filter(isStale);
    const refusal = await evict(this.#context, stale, { pendingAtOnce: true });
    if (refusal) return saying(move, { reason: "EvictionRefused", message: refusal }, {}, retryMs);
    const names = committed.map(({ moved }) => moved.claimName);
    const message = `${someOf(names, 8)} ${names.length > 1 ? "are" : "is"} on node ${toNode}`;
    const lost = failures.find(({ reason }) => reason !== "ClaimDeleted");
    if (lost) return cancelling(move, { ...lost, message: `${lost.message}; ${message} already` });
    const downtime = formatDuration(scope.clock.now() - Date.parse(stoppedAt));
    return saying(move, { reason: "Moved", message }, { phase: "Succeeded", downtime });
  }

  #swapHoldup({ moved, claim, pv, target }: Leg): string | undefined {
    const record = swapOf(target);
    const step = record && planSwap(record, this.#context.inventory.pvs.get(record.pv.metadata.name), claim);
    if (step?.do === "blocked") return step.why;
    const isOver = claim && target ? hasSwapped(target, pv) && claim.status?.phase === "Bound" : !record;
    return isOver ? undefined : `waiting for claim ${moved.claimName} to be bound to its new PersistentVolume`;
  }
}

function titleOf({ metadata }: VolumeMove): string {
  return `VolumeMove ${objectKey(metadata)}`;
}

const noContents = { content: "", check: "" };

function isOpen(legs: readonly Leg[]): boolean {
  return legs.some(({ sender }) => sender?.phase !== "Finishing" && sender?.phase !== "Verified");
}

function stopping(pods: readonly ScheduledPod[]): Note {
  const names = pods.map(({ metadata }) => metadata.name);
  const message = `waiting for the volumes to be closed${names.length > 0 ? ` by pod ${someOf(names)}` : ""}`;
  return { reason: "StoppingPods", message };
}

function stopped(move: VolumeMove, pods: readonly ScheduledPod[], status: VolumeMoveStatus): MoveOutcome {
  const attempt = (move.status?.attempt ?? 0) + 1;
  const returning = pods.filter(controllerOf).map(({ metadata }) => metadata.name);
  return saying(move, stopping(pods), { ...status, phase: "Stopping", attempt, pods: returning });
}

function evictionRefused(refusal: string): Note {
  return { reason: "EvictionRefused", message: `${refusal}; the move goes on once it can be, or once you stop it` };
}

function unswappable({ moved, pv }: Leg): Note | undefined {
  if (volumeNameIn(pv) === moved.source) return undefined;
  const message = `claim ${moved.claimName} has lost the PersistentVolume that it had; LVMLogicalVolume ${moved.target} may be its only copy, and is kept until you delete it`;
  return { reason: "Switching", message };
}

function heldOpen({ status }: VolumeMove): Note {
  const message = `waiting for the volumes to be closed on node ${status?.fromNode}; their pods are gone, so if this lasts, something else has them open or mounted`;
  return { reason: "StoppingPods", message };
}

function gaveUp(holdup: Note): Failure {
  return { reason: "TargetFailed", message: `the stopped pods had waited for a minute: ${holdup.message}` };
}
