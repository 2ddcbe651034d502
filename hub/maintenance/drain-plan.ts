import type { Finding } from "../../api/conditions.ts";
import type { DrainStatus, NodeMaintenance } from "../../api/kinds/node-maintenance.ts";
import { maintenanceAnnotations } from "../../api/maintenance.ts";
import { objectKey, timestamp } from "../../api/object.ts";
import { maintenanceConditions } from "../../api/reasons/nodes.ts";
import { someOf } from "../../api/wording.ts";
import { type DrainRules, isAwaited, isHub, verdictOn, type WaitRules } from "../../diagnosis/forecast-drain.ts";
import { toleratesCordon } from "../../kube/scheduling.ts";
import { isFinished, type Pod } from "../../kube/workload-kinds.ts";
import type { PodView, PodWatch } from "./node-pods.ts";
import { inPhase, type RequestOutcome, timeOf } from "./request-state.ts";

export function beginWait(request: NodeMaintenance): RequestOutcome {
  const annotations = { [maintenanceAnnotations.waitStartTime]: null, [maintenanceAnnotations.toleratingPods]: null };
  return inPhase(request, "WaitForPodCompletion", "looking for pods to wait for", {
    annotations,
    removeConditions: [maintenanceConditions.returnedPods.type],
  });
}

export function endWait(request: NodeMaintenance, rest: RequestOutcome = {}): RequestOutcome {
  const message = request.spec.drainSpec ? "the drain is starting" : "there is no drainSpec, so no pod is evicted";
  return inPhase(request, "Draining", message, { ...rest, status: { waitForCompletion: undefined } });
}

function awaitedIn({ pods, facts }: PodView, rules: WaitRules): string[] {
  return pods.filter((pod) => isAwaited(pod, rules, facts)).map(({ metadata }) => objectKey(metadata));
}

/** The start is kept on the request, so that a restart keeps the deadline. */
export async function waitForPods(
  request: NodeMaintenance,
  rules: WaitRules,
  pods: PodWatch,
  nowMs: number,
): Promise<RequestOutcome> {
  const startMs = timeOf(request, "waitStartTime");
  if (startMs === undefined) return { annotations: { [maintenanceAnnotations.waitStartTime]: timestamp(nowMs) } };
  const awaited = awaitedIn(await pods.view((view) => awaitedIn(view, rules).length === 0), rules);
  if (awaited.length === 0) return endWait(request);
  const deadlineMs = startMs + rules.timeoutMs;
  if (nowMs >= deadlineMs) {
    const message = `the wait timed out, and these pods had not finished: ${someOf(awaited, 5)}`;
    return endWait(request, { events: [{ type: "Warning", reason: "WaitTimedOut", message }] });
  }
  const until = Number.isFinite(deadlineMs) ? `until ${timestamp(deadlineMs)}` : "with no timeout";
  const message = `waiting since ${timestamp(startMs)}, ${until}, for pods to finish: ${someOf(awaited, 5)}`;
  const rest = { status: { waitForCompletion: awaited }, requeueAfterMs: deadlineMs - nowMs };
  return inPhase(request, "WaitForPodCompletion", message, rest);
}

/** A kubelet needs a moment after the grace period to kill a pod and unmount its volumes. */
const stuckAfterMs = 30_000;

export interface DrainPlan {
  /** Each names a pod, and what would let it be evicted. While there is one, no pod is. */
  blockers: string[];
  /** What may be evicted now. */
  evict: Pod[];
  /** What must be gone before the node is Ready. */
  remaining: Pod[];
  /** Stuck pods that the requestor chose not to wait for. */
  skipped: Pod[];
  /** Pods that stay, since they arrived during the drain and tolerate the cordon. */
  returned: Pod[];
  /** When a terminating pod next comes to count as stuck, or is skipped. */
  changesInMs: number;
}

/** The end of a terminating pod's grace period. Infinite for any other. */
function graceEndMs({ metadata }: Pod): number {
  return metadata.deletionTimestamp ? Date.parse(metadata.deletionTimestamp) : Number.POSITIVE_INFINITY;
}

/** A kubelet calls an evicted pod finished before it unmounts the volumes. Only afterwards does it end the grace period. */
function isBeingStopped({ metadata }: Pod): boolean {
  return (metadata.deletionGracePeriodSeconds ?? 0) > 0;
}

export function planDrain({ pods, facts }: PodView, rules: DrainRules, nowMs: number): DrainPlan {
  const judged = pods.map((pod) => ({ pod, ...verdictOn(pod, rules, facts) }));
  const leaving = judged.filter(({ action }) => action !== "Stay").map(({ pod }) => pod);
  const blockers = judged.filter(({ action }) => action === "Block");
  const isSkipped = (pod: Pod): boolean => nowMs >= graceEndMs(pod) + rules.skipStuckAfterMs;
  const unfinished = leaving.filter((pod) => !isFinished(pod) || isBeingStopped(pod));
  const remaining = unfinished.filter((pod) => !isSkipped(pod));
  // The hub goes last, so that it can tell of whatever holds the others up. Its successor finishes the drain.
  const othersRemain = remaining.some((pod) => !isHub(pod, facts));
  const moments = remaining.flatMap((pod) => [stuckAfterMs, rules.skipStuckAfterMs].map((ms) => graceEndMs(pod) + ms));
  return {
    blockers: blockers.map(({ pod, reason }) => `${objectKey(pod.metadata)}: ${reason}`),
    evict: blockers.length > 0 ? [] : leaving.filter((pod) => !(othersRemain && isHub(pod, facts))),
    remaining,
    skipped: unfinished.filter(isSkipped),
    returned: judged.filter(({ pod, hasReturned }) => hasReturned && !isFinished(pod)).map(({ pod }) => pod),
    changesInMs: Math.min(...moments.filter((moment) => moment > nowMs)) - nowMs,
  };
}

/** The UIDs to record before a pod that tolerates the cordon is evicted, so that any hub can tell it from its replacement. */
export function toleratingToRecord({ pods }: PodView, rules: DrainRules, { evict }: DrainPlan): string[] | undefined {
  if (rules.firstTolerating || !evict.some(({ spec }) => toleratesCordon(spec))) return undefined;
  return pods.filter(({ spec }) => toleratesCordon(spec)).flatMap(({ metadata }) => metadata.uid ?? []);
}

export function returnedFinding(returned: readonly Pod[]): Finding {
  const names = someOf(
    returned.map(({ metadata }) => objectKey(metadata)),
    5,
  );
  const message = `these pods tolerate the cordon, came back during the drain and still run on the node: ${names}`;
  return maintenanceConditions.returnedPods.make(true, "ToleratesCordon", message);
}

export function terminationOf(pod: Pod, nowMs: number): string | undefined {
  const endMs = graceEndMs(pod);
  if (!Number.isFinite(endMs)) return undefined;
  const since = timestamp(endMs - (pod.metadata.deletionGracePeriodSeconds ?? 0) * 1000);
  if (nowMs < endMs + stuckAfterMs) return `terminating since ${since}`;
  const { finalizers = [] } = pod.metadata;
  const cause = finalizers.length > 0 ? `it has finalizers ${finalizers.join(", ")}` : "its kubelet has not stopped it";
  return `stuck terminating since ${since}: ${cause} (annotate ${maintenanceAnnotations.skipStuckPodsAfter} to go on)`;
}

export function drainStatus(
  counts: Pick<DrainStatus, "totalPods" | "evictionPods">,
  left: readonly Pod[],
): DrainStatus {
  const { totalPods, evictionPods } = counts;
  const gone = Math.max(0, evictionPods - left.length);
  return {
    totalPods,
    evictionPods,
    drainProgress: evictionPods === 0 ? 100 : Math.floor((100 * gone) / evictionPods),
    waitForEviction: left.length > 0 ? left.map(({ metadata }) => objectKey(metadata)) : undefined,
  };
}
