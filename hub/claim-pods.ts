/** Restarts the pods of a claim that changes its volume. */

import { isDeleting, objectKey } from "../api/object.ts";
import { budgetHoldup } from "../diagnosis/forecast-drain.ts";
import type { ScheduledPod } from "../diagnosis/pod-fit.ts";
import { ApiError } from "../kube/api-error.ts";
import { evictPod } from "../kube/eviction.ts";
import { covers, type DisruptionBudget, disruptionBudgets, trimPod } from "../kube/workload-kinds.ts";
import type { HubContext } from "./context.ts";

/** Whether it has a node, and so has the volumes or is about to ask for them. */
export function isPlaced(pod: ScheduledPod): boolean {
  return Boolean(pod.spec.nodeName) && !isDeleting(pod);
}

export function isPending({ status }: ScheduledPod): boolean {
  return status?.phase === "Pending";
}

interface EvictionOptions {
  dryRun?: boolean;
  /** For pods that can have started nothing, as they never got their volumes. */
  pendingAtOnce?: boolean;
  /** For pods on a node that is lost, whose kubelet will never end them. */
  atOnce?: boolean;
}

function graceOf(pod: ScheduledPod, { pendingAtOnce, atOnce }: EvictionOptions): number | undefined {
  return atOnce || (pendingAtOnce && isPending(pod)) ? 0 : undefined;
}

/** Evicts the pods in turn, and gives the first refusal. It never falls back to deleting. */
export async function evict(
  { client, scope }: HubContext,
  pods: readonly ScheduledPod[],
  options: EvictionOptions = {},
): Promise<string | undefined> {
  for (const pod of pods) {
    try {
      await evictPod(client, pod, { dryRun: options.dryRun, gracePeriodSeconds: graceOf(pod, options) });
    } catch (error) {
      if (!(error instanceof ApiError) || error.code === 409) throw error;
      const verdict = error.causes.find(({ reason }) => reason === "DisruptionBudget");
      return `pod ${pod.metadata.name} cannot be evicted: ${verdict?.message ?? error.message}`;
    }
    if (!options.dryRun) scope.log.info({ pod: objectKey(pod.metadata) }, "pod evicted for its claims");
  }
  return undefined;
}

/** Why the pods cannot all be evicted now. Half of them must not be, since none could start again until the rest are. */
export async function whyNotEvictable(context: HubContext, pods: readonly ScheduledPod[]): Promise<string | undefined> {
  const namespace = pods[0]?.metadata.namespace;
  if (namespace === undefined) return undefined;
  const { items: budgets } = await context.client.list(disruptionBudgets, { namespace });
  const used = new Map<DisruptionBudget, number>();
  for (const pod of pods.map(trimPod)) {
    const holdup = budgetHoldup(
      pod,
      budgets.filter((budget) => covers(budget, pod)),
      used,
    );
    if (holdup) return `pod ${pod.metadata.name} cannot be evicted: ${holdup.reason}`;
  }
  return evict(context, pods, { dryRun: true });
}
