import type { VolumeMove, VolumeMoveStatus } from "../../api/kinds/volume-move.ts";
import { isRunning, moveAnnotations, movesPerNode, targetNameFor } from "../../api/move-names.ts";
import { objectKey, timestamp } from "../../api/object.ts";
import { volumeConditions } from "../../api/reasons/storage.ts";
import { volumeMoves } from "../../api/resources.ts";
import { counted, someOf } from "../../api/wording.ts";
import type { MoveRefusal } from "../../diagnosis/forecast-move.ts";
import { alreadyThere, type MovePlan, MovePlanner } from "../../diagnosis/forecast-move-target.ts";
import { claims } from "../../kube/volume-kinds.ts";
import type { HubContext } from "../context.ts";
import { cachedObjects, surveyFleet } from "../move-survey.ts";
import type { VolumePlacer } from "../volume-placer.ts";
import { type Note, sourceHoldup } from "./move-plan.ts";
import { absenceOf, type MoveOutcome, requestOf, saying } from "./move-status.ts";

/** Pods, taints and other claims are not followed, so a move that waits for them looks again. */
const lookAgainMs = 5000;

/** Decides when a Pending move starts, and where to. Nothing is made or marked until the status has recorded that. */
export class Departures {
  readonly #context: HubContext;
  readonly #placer: VolumePlacer;
  readonly #runningAt: (node: string) => VolumeMove[];

  constructor(context: HubContext, placer: VolumePlacer) {
    this.#context = context;
    this.#placer = placer;
    this.#runningAt = context.informers
      .of(volumeMoves)
      .index((move) => (isRunning(move) ? [`${move.status?.fromNode}`, `${move.status?.toNode}`] : []));
  }

  async plan(move: VolumeMove): Promise<MoveOutcome> {
    const { client } = this.#context;
    const { uid, annotations } = move.metadata;
    if ((annotations?.[moveAnnotations.startedAs] ?? uid) !== uid) {
      const message = `this is a copy of an earlier move, as after a restore; make one without the annotation ${moveAnnotations.startedAs}`;
      return this.#refused(move, { reason: "NotMovable", message });
    }
    const node = this.#nodeOf(move);
    const early = node === undefined ? undefined : this.#beforePlanning(move, node);
    if (early) return early;
    const roomIn = this.#placer.roomIn.bind(this.#placer);
    const fleet = surveyFleet(client, cachedObjects(this.#context), { own: move, roomIn });
    const forecast = await new MovePlanner(fleet).plan(requestOf(move));
    return "reason" in forecast ? this.#refused(move, forecast, node) : this.#start(move, forecast);
  }

  #nodeOf({ metadata: { namespace }, spec }: VolumeMove): string | undefined {
    const { inventory } = this.#context;
    const claim = inventory.claims.get(objectKey({ namespace, name: spec.claimName }));
    return inventory.nodeOf(inventory.volumeOf(inventory.pvBoundTo(claim)));
  }

  /** What needs no reads, since a whole node's moves may be waiting. */
  #beforePlanning(move: VolumeMove, node: string): MoveOutcome | undefined {
    const { toNode, toGroup } = move.spec;
    const { fromNode = node } = move.status ?? {};
    // Another move has taken it away meanwhile, and this one might bring it back.
    if (fromNode !== node && !toNode && !toGroup)
      return saying(move, alreadyThere(requestOf(move), node), { phase: "Succeeded", toNode: node });
    const queued = this.#queueAt(node);
    return queued && saying(move, queued, { phase: "Pending", fromNode });
  }

  #queueAt(node: string): Note | undefined {
    const message = `waiting for one of the ${movesPerNode} moves that node ${node} takes part in to end`;
    return this.#runningAt(node).length >= movesPerNode ? { reason: "Queued", message } : undefined;
  }

  async #refused(move: VolumeMove, refusal: MoveRefusal, node?: string): Promise<MoveOutcome> {
    const { reason } = refusal;
    const fromNode = move.status?.fromNode ?? node;
    if (reason === "AlreadyThere") return saying(move, refusal, { phase: "Succeeded", fromNode, toNode: node });
    if (reason === "ClaimBusy" || reason === "NoTarget")
      return saying(move, refusal, { phase: "Pending", fromNode }, lookAgainMs);
    if (await this.#isBehind(move)) return { requeueAfterMs: 100 };
    return saying(move, refusal, { phase: "Failed", fromNode, failure: refusal });
  }

  /** A move does not fail for a claim that has only just been made or bound. */
  async #isBehind({ metadata: { namespace }, spec: { claimName: name } }: VolumeMove): Promise<boolean> {
    const { client, inventory } = this.#context;
    const cached = inventory.claims.get(objectKey({ namespace, name }));
    return (
      (await client.get(claims, { namespace, name }))?.metadata.resourceVersion !== cached?.metadata.resourceVersion
    );
  }

  #start(move: VolumeMove, plan: MovePlan): MoveOutcome {
    const { fromNode, toNode, snapshots } = plan;
    const [holdup] = plan.claims.flatMap(({ node, volume }) => {
      const fence = volumeConditions.stageable.find(volume.status?.conditions);
      const fenced: Note | undefined = fence && { reason: "ClaimBusy", message: fence.message };
      return absenceOf(this.#context, node) ?? sourceHoldup(volume, volume.metadata.name) ?? fenced ?? [];
    });
    const wait = holdup ?? this.#queueAt(toNode);
    if (wait) return saying(move, wait, { phase: "Pending", fromNode }, holdup && lookAgainMs);
    const names = plan.claims.map(({ claim }) => claim.metadata.name);
    const staying = snapshots.length > 0 ? `; ${counted(snapshots.length, "snapshot")} will stay behind` : "";
    const message = `moving ${someOf(names, 8)} from node ${fromNode} to node ${toNode}${staying}`;
    return saying(move, { reason: "Copying", message }, this.#statusOf(move, plan));
  }

  #statusOf(
    { metadata }: VolumeMove,
    { fromNode, toNode, claims: moving, pods, snapshots }: MovePlan,
  ): VolumeMoveStatus {
    const volumes = moving.map(({ claim, volume, to, sizeBytes }) => ({
      claimName: claim.metadata.name,
      claimUID: String(claim.metadata.uid),
      source: volume.metadata.name,
      target: targetNameFor(claim.metadata.uid, metadata.uid),
      toGroup: to.group,
      sizeBytes: Number(sizeBytes),
    }));
    return {
      phase: "Copying",
      fromNode,
      toNode,
      volumes,
      pods: pods.filter(({ returns }) => returns).map(({ name }) => name),
      snapshots: snapshots.length > 0 ? snapshots.slice(0, 100) : undefined,
      attempt: 0,
      progress: "0%",
      startedAt: timestamp(this.#context.scope.clock.now()),
    };
  }
}
