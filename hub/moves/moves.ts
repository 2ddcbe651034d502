/**
 * VolumeMoves. Begin with `startMoves`, whose controller hands each to the part for its phase:
 *
 * - Pending: `departure.ts` waits for a turn, and records the target that diagnosis/ chooses.
 * - Copying, Stopping and Switching: `mover.ts` and then `switch.ts`, which decide by `move-plan.ts`. `ends.ts` tells
 *   the two agents what follows from the status, and hub/claims/ carries out the swap.
 * - Cancelling, and after the end: `leftovers.ts` removes whichever copy is not needed, and `aftermath.ts` reports on it.
 */

import type { Stamp } from "../../api/conditions.ts";
import { parseDuration } from "../../api/duration.ts";
import type { VolumeMove } from "../../api/kinds/volume-move.ts";
import { isRunning, moveAnnotations, moveFinalizer } from "../../api/move-names.ts";
import { hasEnded, hasFinalizer, isDeleting, objectKey } from "../../api/object.ts";
import { volumeMoves } from "../../api/resources.ts";
import { Controller } from "../../kube/controller.ts";
import { countBy } from "../../kube/meter.ts";
import type { HubContext } from "../context.ts";
import { boundKeyOf } from "../inventory/inventory.ts";
import { largestFirst } from "../move-survey.ts";
import type { VolumePlacer } from "../volume-placer.ts";
import { awaitUndoing, followSources } from "./aftermath.ts";
import { Departures } from "./departure.ts";
import { MoveEnds } from "./ends.ts";
import { Leftovers } from "./leftovers.ts";
import type { MoveOutcome } from "./move-status.ts";
import { Mover } from "./mover.ts";

const phases = ["Pending", "Copying", "Stopping", "Switching", "Cancelling", "Succeeded", "Failed"];

const metrics = {
  moves: { name: "nodeward_volume_moves", help: "VolumeMoves, by phase.", labelNames: ["phase"] },
  downtime: { name: "nodeward_volume_move_downtime_seconds", help: "How long moved claims could not be mounted." },
};

function isWaiting({ status }: VolumeMove): boolean {
  return (status?.phase ?? "Pending") === "Pending";
}

function claimKeysOf({ metadata: { namespace }, spec, status }: VolumeMove): string[] {
  const names = [spec.claimName, ...(status?.volumes ?? []).map(({ claimName }) => claimName)];
  return names.map((name) => objectKey({ namespace, name }));
}

export function startMoves(context: HubContext, placer: VolumePlacer): void {
  const { scope, client, informers, inventory, fleet } = context;
  const moves = informers.of(volumeMoves);
  const after = Promise.all([inventory.whenClaimsSynced(), moves.whenSynced, fleet.whenEnrolmentsKnown]);
  const departures = new Departures(context, placer);
  const leftovers = new Leftovers(context, after);
  // One worker, so that each move sees the turns and the room that those before it took.
  const controller = new Controller(scope, client, {
    informer: moves,
    finalizer: moveFinalizer,
    workers: 1,
    after,
    reconcile,
  });
  const mover = new Mover(context, placer, new MoveEnds(context, after, (key) => controller.enqueue(key)));

  function advance(move: VolumeMove): MoveOutcome | Promise<MoveOutcome> {
    if (isWaiting(move)) return departures.plan(move);
    return isRunning(move) ? mover.advance(move) : awaitUndoing(context, move, leftovers);
  }

  async function reconcile(move: VolumeMove, { now }: Stamp): Promise<MoveOutcome> {
    if (hasEnded(move)) return { ...(await followSources(context, move)), finalizer: "remove" };
    if (isDeleting(move) && isWaiting(move)) return { finalizer: "remove" };
    if (!hasFinalizer(move, moveFinalizer) && !isDeleting(move)) {
      const { uid = "", annotations = {} } = move.metadata;
      return {
        finalizer: "add",
        annotations: { [moveAnnotations.startedAs]: annotations[moveAnnotations.startedAs] ?? uid },
      };
    }
    const outcome = await advance(move);
    const ends = hasEnded({ ...move, status: outcome.status });
    return ends ? { ...outcome, status: { ...outcome.status, completedAt: now } } : outcome;
  }

  const unended = moves.index((move) => (hasEnded(move) ? [] : [isWaiting(move) ? "waiting" : "begun"]));
  const ofClaim = moves.index((move) => (hasEnded(move) ? [] : claimKeysOf(move)));
  const ofVolume = moves.index(
    ({ status }) => status?.volumes?.flatMap(({ source, target }) => [source, target]) ?? [],
  );
  const enqueue = (all: VolumeMove[]): void => all.forEach(({ metadata }) => controller.enqueue(objectKey(metadata)));
  const claimOf = (move: VolumeMove) => inventory.claims.get(claimKeysOf(move)[0]);
  const wakeWaiting = (): void => enqueue(unended("waiting").sort((a, b) => largestFirst(claimOf(a), claimOf(b))));
  const wakeAll = (): void => {
    enqueue(unended("begun"));
    wakeWaiting();
  };
  const timeDowntime = scope.meter.histogram(metrics.downtime);
  scope.gauge(metrics.moves, () =>
    countBy("phase", phases, moves.values(), ({ status }) => status?.phase ?? "Pending"),
  );
  const subscriptions = [
    moves.onChange((_, now, before) => {
      if (!before || !isRunning(before) || isRunning(now)) return;
      mover.forget(before);
      if (now?.status?.downtime) timeDowntime(parseDuration(now.status.downtime) / 1000);
      wakeWaiting();
    }),
    inventory.claims.onChange((key) => enqueue(ofClaim(key))),
    inventory.pvs.onChange((_, now, before) => enqueue(ofClaim(boundKeyOf(now ?? before)))),
    inventory.volumes.onChange((name) => {
      enqueue([...ofVolume(name), ...inventory.pvsOf(name).flatMap((pv) => ofClaim(boundKeyOf(pv)))]);
    }),
    ...[inventory.nodes, inventory.groups].map((kind) => kind.onChange((_, now) => (now ? undefined : wakeAll()))),
    fleet.onSession(wakeAll),
    fleet.onEnrolment(wakeAll),
  ];
  for (const unsubscribe of subscriptions) scope.defer(unsubscribe);
}
