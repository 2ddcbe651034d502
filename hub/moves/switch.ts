/** Switching: gives each claim its verified target, or turns back while that is still safe. */
import { formatDuration } from "../../api/duration.ts";
import type { VolumeMove } from "../../api/kinds/volume-move.ts";
import { moveAnnotations, oldCopyOf } from "../../api/move-names.ts";
import { isDeleting } from "../../api/object.ts";
import { volumeConditions } from "../../api/reasons/storage.ts";
import { lvmLogicalVolumes } from "../../api/resources.ts";
import { someOf } from "../../api/wording.ts";
import type { ScheduledPod } from "../../diagnosis/pod-fit.ts";
import { evict, isPending, isPlaced } from "../claim-pods.ts";
import type { HubContext } from "../context.ts";
import { volumeNameIn } from "../inventory/inventory.ts";
import { podsOf } from "../move-survey.ts";
import { commitSwap, hasSwapped, planSwap, swapOf } from "../volume-swap.ts";
import { type Failure, isCommitted, type Leg, type Note, planSwitch } from "./move-plan.ts";
import { absenceOf, annotate, cancelling, failureIn, type MoveOutcome, retryMs, saying } from "./move-status.ts";
import { gaveUp, type Patience } from "./patience.ts";

export async function switchOver(
  context: HubContext,
  move: VolumeMove,
  legs: readonly Leg[],
  patience: Patience,
): Promise<MoveOutcome> {
  const isSourceAway = absenceOf(context, move.status?.fromNode) !== undefined;
  const { pending, failures, mayTurnBack } = planSwitch(legs, isSourceAway, (leg) => failureIn(context, move, leg));
  const holdup = incompleteness(context, move, pending) ?? pending.map(unswappable).find(Boolean);
  const leftMs = patience.leftMs(holdup);
  const retreat = mayTurnBack && retreatOf(move, failures, leftMs > 0 ? undefined : holdup);
  if (retreat) return turnBack(context, move, legs, retreat.failure);
  if (holdup) return saying(move, holdup, {}, Math.max(leftMs, retryMs));
  for (const leg of pending) await commit(context, move, leg);
  return pending.length > 0 ? {} : finish(context, move, legs.filter(isCommitted), failures);
}

function retreatOf(
  move: VolumeMove,
  [failure]: readonly Failure[],
  overdue: Note | undefined,
): { failure?: Failure } | undefined {
  return failure || isDeleting(move) ? { failure } : overdue && { failure: gaveUp(overdue) };
}

function unswappable({ moved, pv }: Leg): Note | undefined {
  if (volumeNameIn(pv) === moved.source) return undefined;
  const message = `claim ${moved.claimName} has lost the PersistentVolume that it had; LVMLogicalVolume ${moved.target} may be its only copy, and is kept until you delete it`;
  return { reason: "Switching", message };
}

function incompleteness(context: HubContext, { status }: VolumeMove, pending: readonly Leg[]): Note | undefined {
  const leg = pending.find(({ target }) => !volumeConditions.ready.isTrue(target?.status?.conditions));
  if (!leg) return undefined;
  const cause = leg.receiver?.problem ? `: ${leg.receiver.problem.message}` : "";
  const message = `waiting for node ${status?.toNode} to complete LVMLogicalVolume ${leg.moved.target}${cause}`;
  return absenceOf(context, status?.toNode) ?? { reason: "Switching", message };
}

/** The cache may lack a write whose answer was lost. */
async function turnBack(
  context: HubContext,
  move: VolumeMove,
  legs: readonly Leg[],
  failure: Failure | undefined,
): Promise<MoveOutcome> {
  const { client } = context;
  const targets = await Promise.all(legs.map(({ moved }) => client.get(lvmLogicalVolumes, { name: moved.target })));
  return targets.some((target) => isCommitted({ target })) ? {} : cancelling(move, failure);
}

async function commit(context: HubContext, { status }: VolumeMove, { moved, pv, source, target }: Leg): Promise<void> {
  const { client, inventory } = context;
  if (!pv || !target) return;
  if (source && !oldCopyOf(source)) await annotate(context, source, { [moveAnnotations.oldCopyOf]: moved.claimUID });
  const coming = { volume: target, node: String(status?.toNode), isCopy: true };
  inventory.volumes.wrote(await commitSwap(client, pv, coming, { [moveAnnotations.target]: null }));
}

async function finish(
  context: HubContext,
  move: VolumeMove,
  committed: readonly Leg[],
  failures: readonly Failure[],
): Promise<MoveOutcome> {
  const { client, scope } = context;
  const [wait] = committed.flatMap((leg) => swapHoldup(context, leg) ?? []);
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
  const refusal = await evict(context, stale, { pendingAtOnce: true });
  if (refusal) return saying(move, { reason: "EvictionRefused", message: refusal }, {}, retryMs);
  const names = committed.map(({ moved }) => moved.claimName);
  const message = `${someOf(names, 8)} ${names.length > 1 ? "are" : "is"} on node ${toNode}`;
  const lost = failures.find(({ reason }) => reason !== "ClaimDeleted");
  if (lost) return cancelling(move, { ...lost, message: `${lost.message}; ${message} already` });
  const downtime = formatDuration(scope.clock.now() - Date.parse(stoppedAt));
  return saying(move, { reason: "Moved", message }, { phase: "Succeeded", downtime });
}

function swapHoldup(context: HubContext, { moved, claim, pv, target }: Leg): string | undefined {
  const record = swapOf(target);
  const step = record && planSwap(record, context.inventory.pvs.get(record.pv.metadata.name), claim);
  if (step?.do === "blocked") return step.why;
  const isOver = claim && target ? hasSwapped(target, pv) && claim.status?.phase === "Bound" : !record;
  return isOver ? undefined : `waiting for claim ${moved.claimName} to be bound to its new PersistentVolume`;
}
