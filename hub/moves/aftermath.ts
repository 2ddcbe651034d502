import type { LvmLogicalVolume } from "../../api/kinds/lvm-logical-volume.ts";
import type { VolumeMove } from "../../api/kinds/volume-move.ts";
import { moveMarkedOn, oldCopyOf } from "../../api/move-names.ts";
import { epochMsOf, isDeleting, objectKey } from "../../api/object.ts";
import { moveConditions, moveFailures } from "../../api/reasons/moves.ts";
import { volumeConditions } from "../../api/reasons/storage.ts";
import { evict, isPlaced } from "../claim-pods.ts";
import type { HubContext } from "../context.ts";
import { volumeNameIn } from "../inventory/inventory.ts";
import { podsOf } from "../move-survey.ts";
import { type Leftovers, usedTarget, wasMounted } from "./leftovers.ts";
import { absenceOf, type MoveOutcome, saying } from "./move-status.ts";

const { sourceRemoved } = moveConditions;
/** The time that a controller has to make an evicted pod again. */
const returnsWithinMs = 30_000;
const longestPauseMs = 300_000;

function whyThere({ metadata, status }: LvmLogicalVolume): string {
  const { delivered, ready } = volumeConditions;
  const cause = delivered.find(status?.conditions) ?? ready.find(status?.conditions);
  return `waiting for LVMLogicalVolume ${metadata.name} to go${cause?.status === "False" ? `: ${cause.message}` : ""}`;
}

function undoingHoldup(context: HubContext, move: VolumeMove, leftovers: Leftovers): string | undefined {
  const { inventory } = context;
  const marked = leftovers.markedBy(String(move.metadata.uid));
  const target = marked.find((volume) => moveMarkedOn(volume, "target")?.uid === move.metadata.uid);
  if (target && wasMounted(context, target)) return `LVMLogicalVolume ${target.metadata.name}: ${usedTarget}`;
  if (target) return absenceOf(context, inventory.nodeOf(target))?.message ?? whyThere(target);
  // A source whose claim was switched keeps its mark, and its fence.
  const sources = (move.status?.volumes ?? []).flatMap(({ source }) => inventory.volumes.get(source) ?? []);
  const closed = sources
    .filter(({ metadata }) => inventory.pvsOf(metadata.name).length > 0)
    .find((source) => marked.includes(source) || isSeenFenced(context, source));
  return closed && `waiting for LVMLogicalVolume ${closed.metadata.name} to be opened again`;
}

/** An agent that is away lifts the fence when it returns, and the move need not wait for that. */
function isSeenFenced(context: HubContext, source: LvmLogicalVolume): boolean {
  const isFenced = volumeConditions.stageable.find(source.status?.conditions) !== undefined;
  return isFenced && !moveMarkedOn(source, "source") && !absenceOf(context, context.inventory.nodeOf(source));
}

/** For a move in Cancelling. It ends only when nothing of it is left. */
export function awaitUndoing(context: HubContext, move: VolumeMove, leftovers: Leftovers): MoveOutcome {
  const { failure } = move.status ?? {};
  const holdup = undoingHoldup(context, move, leftovers);
  if (holdup) {
    const message = `undoing the move, since ${failure?.message ?? "it was deleted"}; ${holdup}`;
    return saying(move, { reason: "Cancelling", message }, {}, 5000);
  }
  const reason = moveFailures.find((each) => each === failure?.reason);
  return failure && reason ? saying(move, { ...failure, reason }, { phase: "Failed" }) : { finalizer: "remove" };
}

/** A scheduler whose cache was behind may have put a pod on the old node. Gives whether any pod wants the claims. */
async function fetchStrays(context: HubContext, move: VolumeMove): Promise<boolean> {
  const { client, inventory } = context;
  const { volumes = [], toNode } = move.status ?? {};
  const pods = await podsOf(client, move);
  const isStillThere = volumes.every(({ claimName: name, target }) => {
    const claim = inventory.claims.get(objectKey({ namespace: move.metadata.namespace, name }));
    return volumeNameIn(inventory.pvBoundTo(claim)) === target;
  });
  const strays = pods.filter((pod) => isStillThere && isPlaced(pod) && pod.spec.nodeName !== toNode);
  await evict(context, strays, { pendingAtOnce: true });
  return pods.length > 0;
}

async function whileKept(context: HubContext, move: VolumeMove, kept: readonly string[]): Promise<MoveOutcome> {
  const { completedAt, pods = [], toNode, conditions } = move.status ?? {};
  if (sourceRemoved.find(conditions)?.reason === "NoPod") return { conditions: [keptFor("NoPod", toNode, kept)] };
  const ageMs = context.scope.clock.now() - (epochMsOf(completedAt) ?? 0);
  const isAwaited = (await fetchStrays(context, move)) || (pods.length > 0 && ageMs < returnsWithinMs);
  return {
    conditions: [keptFor(isAwaited ? "AwaitingMount" : "NoPod", toNode, kept)],
    requeueAfterMs: isAwaited ? Math.min(Math.max(ageMs, 1000), longestPauseMs) : undefined,
  };
}

function keptFor(reason: "NoPod" | "AwaitingMount", node: string | undefined, kept: readonly string[]) {
  const message = `the old copy is kept until a pod has mounted the new one on node ${node}; to remove it now, run: kubectl delete llv ${kept.join(" ")}`;
  return sourceRemoved.make(false, reason, message);
}

/** For a move that has ended: what has become of the sources. */
export async function followSources(context: HubContext, move: VolumeMove): Promise<MoveOutcome> {
  const { phase, volumes = [], conditions } = move.status ?? {};
  if (phase !== "Succeeded" || volumes.length === 0 || isDeleting(move) || sourceRemoved.isTrue(conditions)) return {};
  const copies = volumes
    .flatMap(({ source }) => context.inventory.volumes.get(source) ?? [])
    .filter((source) => oldCopyOf(source));
  const kept = copies.filter((copy) => !isDeleting(copy)).map(({ metadata }) => metadata.name);
  if (kept.length > 0) return whileKept(context, move, kept);
  const [going] = copies;
  if (going) return { conditions: [sourceRemoved.make(false, "Removing", whyThere(going))] };
  const message = "the old copy is gone";
  return {
    conditions: [sourceRemoved.make(true, "Removed", message)],
    events: [{ type: "Normal", reason: "SourceRemoved", message }],
  };
}
