import type { NodeMaintenance } from "../../api/kinds/node-maintenance.ts";
import { isDeleting, objectKey, timestamp } from "../../api/object.ts";
import { nodes } from "../../kube/nodes.ts";
import { type DisruptionBudget, isFinished, type Pod } from "../../kube/workload-kinds.ts";
import type {
  MaintenancePlan,
  MaintenancePlanClaim as PlannedClaim,
  MaintenancePlanPod as PlannedPod,
  PlanRequest,
} from "../../proto/generated/status.ts";
import type { HubContext } from "../context.ts";
import { claimsOn, type NodeClaim } from "../inventory/node-claims.ts";
import type { Admitter } from "./admitter.ts";
import { goneDaemonSetsOf, type PodReader } from "./node-pods.ts";
import { isAwaited, podRulesOf, verdictOn } from "./pod-filters.ts";

type Forecast = Pick<PlannedPod, "action" | "reason">;

function passesUnready(pod: Pod, { spec, status = {} }: DisruptionBudget): boolean {
  if (pod.status?.conditions?.some(({ status }) => status === "True")) return false;
  const { currentHealthy = 0, desiredHealthy = 0 } = status;
  return spec?.unhealthyPodEvictionPolicy === "AlwaysAllow" || (desiredHealthy > 0 && currentHealthy >= desiredHealthy);
}

function ignoresBudgets(pod: Pod): boolean {
  return isFinished(pod) || isDeleting(pod) || pod.status?.phase === "Pending";
}

/** How the API server would refuse the pod's eviction. `used` counts what earlier pods have taken of each budget. */
export function budgetHoldup(
  pod: Pod,
  budgets: readonly DisruptionBudget[],
  used: Map<DisruptionBudget, number>,
): Forecast | undefined {
  const [budget, another] = budgets;
  if (!budget || ignoresBudgets(pod)) return undefined;
  if (another) return { action: "Block", reason: "Kubernetes evicts no pod that has several disruption budgets" };
  if (passesUnready(pod, budget)) return undefined;
  const [allowed, taken] = [budget.status?.disruptionsAllowed ?? 0, used.get(budget) ?? 0];
  used.set(budget, taken + 1);
  if (taken < allowed) return undefined;
  return { action: "Block", reason: `disruption budget ${objectKey(budget.metadata)} allows ${allowed} evictions now` };
}

function planned({ volume: { metadata, spec }, claim, pods }: NodeClaim): PlannedClaim[] {
  return claim ? [{ name: claim, persistentVolume: metadata.name, size: spec.capacity?.storage ?? "", pods }] : [];
}

/** What a request would meet if it were made now. Undefined if there is no such node; a RangeError names bad input. */
export async function previewMaintenance(
  { scope, client, informers }: HubContext,
  { podReader, admitter }: { podReader: PodReader; admitter: Admitter },
  { node, requestorId, drainSpec, waitForPodCompletion }: PlanRequest,
): Promise<MaintenancePlan | undefined> {
  if (!informers.of(nodes).get(node)) return undefined;
  const request: NodeMaintenance = {
    metadata: { name: "planned", creationTimestamp: timestamp(scope.clock.now()) },
    spec: {
      nodeName: node,
      requestorID: requestorId,
      drainSpec: drainSpec ?? undefined,
      waitForPodCompletion: waitForPodCompletion ?? undefined,
    },
  };
  const { wait, drain, problem } = await podRulesOf(request);
  if (problem) throw new RangeError(problem);
  const found = await podReader.podsOn(node);
  const facts = podReader.factsOf(node, await goneDaemonSetsOf(client, found));
  const pinned = await podReader.pinnedAmong(found, node);
  const used = new Map<DisruptionBudget, number>();

  function forecast(pod: Pod): Forecast {
    if (wait && isAwaited(pod, wait, facts)) return { action: "Wait", reason: "it may finish first" };
    const { action, reason } = verdictOn(pod, drain, facts);
    return (action === "Evict" && budgetHoldup(pod, podReader.budgetsOf(pod), used)) || { action, reason };
  }

  const pods = found.map((pod) => ({
    namespace: pod.metadata.namespace ?? "",
    name: pod.metadata.name,
    ...forecast(pod),
    pinnedBy: pinned.find(({ key }) => key === objectKey(pod.metadata))?.volumes ?? [],
    disruptionBudgets: podReader.budgetsOf(pod).map(({ metadata }) => metadata.name),
  }));
  const claims = (await claimsOn(client, node, found)).flatMap(planned);
  return { node, waitsFor: admitter.wouldWait(request, pinned) ?? "", pods, claims };
}
