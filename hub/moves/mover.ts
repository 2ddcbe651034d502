import { isIPv6 } from "node:net";
import { holderOf, swapAnnotations } from "../../api/claim-names.ts";
import type { LvmLogicalVolume } from "../../api/kinds/lvm-logical-volume.ts";
import type { MovedVolume, VolumeMove, VolumeMoveStatus } from "../../api/kinds/volume-move.ts";
import { mirrorMark, wantsMirror } from "../../api/mirrors.ts";
import { markOf, moveAnnotations, moveMarkedOn, targetNameFor } from "../../api/move-names.ts";
import { isDeleting, objectKey } from "../../api/object.ts";
import { formatQuantity, roundUp } from "../../api/quantity.ts";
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
import { cachedObjects, podsOf, surveyFleet } from "../move-survey.ts";
import type { VolumePlacer } from "../volume-placer.ts";
import type { MoveEnds } from "./ends.ts";
import { activityOf, holdupOf, isVerified, type Leg, type Note, progressOf, setbackOf } from "./move-plan.ts";
import {
  absenceOf,
  annotate,
  cancelling,
  failureIn,
  type MoveOutcome,
  requestOf,
  retryMs,
  saying,
} from "./move-status.ts";
import { gaveUp, Patience } from "./patience.ts";
import { switchOver } from "./switch.ts";

const maxAttempts = 3;

/** What a new hub does as well without. */
interface Memory {
  /** Why the pods were not stopped, and until when that is not asked again. */
  refusal?: { note: Note; untilMs: number };
  patience: Patience;
  /** The attempts that were taken back because they kept the stopped pods waiting. */
  stalled: Set<number | undefined>;
  /** The attempt whose pods have all been evicted once. */
  swept?: number;
}

/** Takes a move that has a target through Copying and Stopping, and on to `switch.ts`. Each phase acts only once the status shows it. */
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
    if (phase === "Switching") return switchOver(this.#context, move, legs, this.#memoryOf(move).patience);
    if (isDeleting(move)) return cancelling(move);
    const [failure] = legs.flatMap((leg) => failureIn(this.#context, move, leg) ?? []);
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
    const memory = this.#memories.get(uid) ?? { stalled: new Set(), patience: new Patience(this.#context.scope.clock) };
    this.#memories.set(uid, memory);
    return memory;
  }

  #holdupOf({ status = {} }: VolumeMove, legs: readonly Leg[]): Note | undefined {
    const away = absenceOf(this.#context, status.fromNode) ?? absenceOf(this.#context, status.toNode);
    return away ?? legs.flatMap((leg) => holdupOf(leg, status) ?? [])[0];
  }

  /** Holds the source, so that its size is final, and then makes the target. */
  async #prepare(move: VolumeMove, { moved, source, target }: Leg): Promise<MoveOutcome | undefined> {
    if (!source) return undefined;
    if (moveMarkedOn(source, "source")?.uid !== move.metadata.uid) {
      const message = `claim ${moved.claimName} is busy until ${holderOf(source)} has ended`;
      if (holderOf(source)) return saying(move, { reason: "ClaimBusy", message });
      await annotate(this.#context, source, {
        [swapAnnotations.heldBy]: titleOf(move),
        [moveAnnotations.source]: markOf(move),
      });
    }
    return target ? undefined : this.#makeTarget(move, moved, source);
  }

  async #makeTarget(move: VolumeMove, moved: MovedVolume, source: LvmLogicalVolume): Promise<MoveOutcome | undefined> {
    const { type, thin, thick, volumeCleanup } = source.spec;
    const room = this.#placer.roomIn({ group: moved.toGroup, pool: thin?.poolName, mirrored: wantsMirror(source) });
    if ("why" in room) return saying(move, { reason: "VolumeNotReady", message: room.why }, {}, retryMs);
    const sizeBytes = roundUp(sizeToMove(source), room.extentBytes);
    const message = `LVMVolumeGroup ${moved.toGroup} no longer has room for claim ${moved.claimName}`;
    if (sizeBytes > room.freeBytes) return cancelling(move, { reason: "TargetFull", message });
    const zero = source.metadata.annotations?.[storageAnnotations.zero];
    const annotations = {
      [storageAnnotations.filledBy]: titleOf(move),
      [moveAnnotations.target]: markOf(move),
      ...mirrorMark(wantsMirror(source)),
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
    this.#memoryOf(move).refusal = undefined;
    this.#memoryOf(move).patience.renew();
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
    this.#memoryOf(move).patience.renew();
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
    const { stalled, patience } = this.#memoryOf(move);
    const leftMs = patience.leftMs(holdup);
    // The ends take a moment to answer what they have just been asked.
    if (leftMs > 0) return { ...(holdup.reason !== "Connecting" && saying(move, holdup)), requeueAfterMs: leftMs };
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

function heldOpen({ status }: VolumeMove): Note {
  const message = `waiting for the volumes to be closed on node ${status?.fromNode}; their pods are gone, so if this lasts, something else has them open or mounted`;
  return { reason: "StoppingPods", message };
}
