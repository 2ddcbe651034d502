import { awaitedBy } from "../../api/claim-names.ts";
import type { VolumeMove } from "../../api/kinds/volume-move.ts";
import { retiringLabel } from "../../api/move-names.ts";
import { fitName, labelValueFor, sha256 } from "../../api/names.ts";
import { hasEnded, isDeleting, objectKey } from "../../api/object.ts";
import { moveConditions } from "../../api/reasons/moves.ts";
import { volumeMoves } from "../../api/resources.ts";
import { counted, someOf } from "../../api/wording.ts";
import { gradeOf } from "../../diagnosis/diagnosis.ts";
import { mustMove, obstaclesIn, planEvacuation } from "../../diagnosis/forecast-move-target.ts";
import { hasCode, ignoring } from "../../kube/api-error.ts";
import { tryEach } from "../../kube/each-at-once.ts";
import type { Claim } from "../../kube/volume-kinds.ts";
import type { HubContext } from "../context.ts";
import { cachedObjects, claimsLyingOn, surveyFleet, unendedMovesOff } from "../move-survey.ts";
import { swapOf } from "../volume-swap.ts";
import type { Wait } from "./retirement-plan.ts";

const step = "MovingVolumes";
/** Room and pods on other nodes are not followed. */
const recheckMs = 10_000;

function cannotMove(why: string): Wait {
  return {
    step,
    reason: "CannotMove",
    message: `${why}; to retire the node anyway, set volumePolicy: Retain`,
    recheckMs,
  };
}

function whileMoving(moves: readonly VolumeMove[]): Wait {
  const held = moves.flatMap(({ metadata, status }) => {
    const ready = moveConditions.ready.find(status?.conditions);
    const grade = ready && gradeOf("move", ready);
    const isTelling = grade === "error" || ready?.reason === "EvictionRefused";
    return isTelling ? { grade, text: `VolumeMove ${objectKey(metadata)}: ${ready?.message}` } : [];
  });
  const names = someOf(moves.map(({ metadata }) => objectKey(metadata)).sort());
  const message = [
    `waiting for ${counted(moves.length, "VolumeMove")}: ${names}`,
    ...held.slice(0, 3).map(({ text }) => text),
  ].join("; ");
  return held.some(({ grade }) => grade === "error") ? cannotMove(message) : { step, message };
}

/** The first step of a retirement with `volumePolicy: Move`: a VolumeMove for each pod's claims. */
export class Evacuations {
  readonly #context: HubContext;
  readonly #madeFor: (nodeLabel: string) => VolumeMove[];
  readonly #leaving: (node: string) => VolumeMove[];

  constructor(context: HubContext, changed: (node: string) => void) {
    const moves = context.informers.of(volumeMoves);
    this.#context = context;
    this.#madeFor = moves.index(({ metadata }) => [metadata.labels?.[retiringLabel]]);
    this.#leaving = moves.index(({ status }) => [status?.fromNode]);
    context.scope.defer(
      moves.onChange((_, now, before) => {
        const node = (now ?? before)?.status?.fromNode;
        if (node) changed(node);
      }),
    );
  }

  /** Undefined once every claim has arrived. More moves are planned only when none is under way. */
  async waitOf(node: string): Promise<Wait | undefined> {
    const { scope, informers, inventory, switches } = this.#context;
    if (!switches.storage) return cannotMove("this hub runs with --storage off, and moves nothing");
    await scope.until(Promise.all([inventory.whenClaimsSynced(), informers.of(volumeMoves).whenSynced]));
    const objects = cachedObjects(this.#context);
    const moving = unendedMovesOff(objects, node);
    if (moving.length > 0) return { recheckMs, ...whileMoving(moving) };
    const claims = claimsLyingOn(objects, node).filter(mustMove);
    return claims.length > 0 ? this.#plan(node, claims) : this.#lastWait(node);
  }

  /** For a retirement that does not go on, or no longer moves anything. */
  async withdraw(node: string): Promise<void> {
    const unended = this.#madeFor(labelValueFor(node)).filter((move) => !hasEnded(move) && !isDeleting(move));
    await tryEach(unended, ({ metadata: { namespace, name, uid } }) =>
      this.#context.client.delete(volumeMoves, { namespace, name, uid }),
    );
  }

  async start(moves: readonly VolumeMove[]): Promise<void> {
    const { client, informers } = this.#context;
    try {
      // In the plan's order, which the hub then keeps.
      for (const move of moves) {
        const made = await ignoring([409], client.create(volumeMoves, move));
        if (made) informers.of(volumeMoves).wrote(made);
      }
    } catch (cause) {
      if (!hasCode(cause, 404)) throw cause;
      throw new Error("the cluster serves no VolumeMoves; install that kind, or set volumePolicy: Retain", { cause });
    }
  }

  /** It stands for the claim's present volume, so that a move that has failed is not made again and again. */
  #moveFor(node: string, claim: Claim): VolumeMove {
    const { inventory } = this.#context;
    const { namespace, name } = claim.metadata;
    const volumeUid = String(inventory.volumeOf(inventory.pvBoundTo(claim))?.metadata.uid);
    const labels = { [retiringLabel]: labelValueFor(node) };
    return {
      metadata: { namespace, name: `${fitName(name, 200)}-${sha256(volumeUid).slice(0, 8)}`, labels },
      spec: { claimName: name },
    };
  }

  async #plan(node: string, claims: readonly Claim[]): Promise<Wait> {
    const { client } = this.#context;
    const objects = cachedObjects(this.#context);
    const ended = claims.flatMap((claim) => objects.moves.get(objectKey(this.#moveFor(node, claim).metadata)) ?? []);
    const failures = ended.map(({ metadata, status }) => `${objectKey(metadata)} (${status?.failure?.message})`);
    if (failures.length > 0)
      return cannotMove(`delete each VolumeMove that has failed, to try again: ${someOf(failures, 3, "; ")}`);
    const departures = await planEvacuation(surveyFleet(client, objects), claims);
    const obstacles = obstaclesIn(departures);
    if (obstacles.length > 0) return cannotMove(`nothing is moved until all can be: ${someOf(obstacles, 3, "; ")}`);
    const moves = departures
      .flatMap(({ request }) => objects.claims.get(objectKey({ ...request, name: request.claimName })) ?? [])
      .map((claim) => this.#moveFor(node, claim));
    return { step, message: `asking for ${counted(moves.length, "VolumeMove")}`, moves, recheckMs: 100 };
  }

  /** An old copy can be removed only while its node is enrolled. One whose claim has no pod stays, and is listed. */
  #lastWait(node: string): Wait | undefined {
    const volumes = this.#context.inventory.volumesOn(node);
    const coming = volumes.find((volume) => awaitedBy(volume) ?? swapOf(volume));
    if (coming) return { step, message: `waiting for LVMLogicalVolume ${coming.metadata.name} to reach its claim` };
    const [holdup] = this.#leaving(node).flatMap(({ metadata, status }) => {
      const { reason, message = "it has just ended" } = moveConditions.sourceRemoved.find(status?.conditions) ?? {};
      const isOver = status?.phase !== "Succeeded" || !status.volumes || reason === "NoPod" || reason === "Removed";
      return isOver ? [] : `VolumeMove ${objectKey(metadata)}: ${message}`;
    });
    return holdup === undefined ? undefined : { step, message: holdup };
  }
}
