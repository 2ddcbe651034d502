import type { NodeMaintenance } from "../../api/kinds/node-maintenance.ts";
import { maintenanceAnnotations } from "../../api/maintenance.ts";
import { isRebootRequest } from "../../api/maintenance-reboots.ts";
import { objectKey, timestamp } from "../../api/object.ts";
import { budgetHoldup, isAwaited, verdictOn } from "../../diagnosis/forecast-drain.ts";
import { nodes } from "../../kube/nodes.ts";
import type { DisruptionBudget, Pod } from "../../kube/workload-kinds.ts";
import type {
  MaintenancePlan,
  MaintenancePlanClaim as PlannedClaim,
  MaintenancePlanPod as PlannedPod,
  PlanRequest,
} from "../../proto/generated/status.ts";
import type { HubContext } from "../context.ts";
import { claimsOn, type NodeClaim } from "../inventory/node-claims.ts";
import type { Admitter } from "./admitter.ts";
import { describeDegradedMirrors } from "./degraded-mirrors.ts";
import { goneDaemonSetsOf, type PodReader } from "./node-pods.ts";
import { podRulesOf } from "./pod-rules.ts";
import type { Reboots } from "./reboots/reboots.ts";

function planned({ volume: { metadata, spec }, claim, pods }: NodeClaim): PlannedClaim[] {
  return claim ? [{ name: claim, persistentVolume: metadata.name, size: spec.capacity?.storage ?? "", pods }] : [];
}

/** What a request would meet if it were made now. Undefined if there is no such node; a RangeError names bad input. */
export async function previewMaintenance(
  { scope, client, informers, inventory, namespace }: HubContext,
  { podReader, admitter, reboots }: { podReader: PodReader; admitter: Admitter; reboots: Reboots },
  { node, requestorId, drainSpec, waitForPodCompletion, urgent }: PlanRequest,
): Promise<MaintenancePlan | undefined> {
  if (!informers.of(nodes).get(node)) return undefined;
  const annotations = { [maintenanceAnnotations.urgent]: String(urgent) };
  const request: NodeMaintenance = {
    metadata: { name: "planned", namespace, annotations, creationTimestamp: timestamp(scope.clock.now()) },
    spec: {
      nodeName: node,
      requestorID: requestorId,
      drainSpec: drainSpec ?? undefined,
      waitForPodCompletion: waitForPodCompletion ?? undefined,
    },
  };
  const { wait, drain, problem } = await podRulesOf(request);
  const refusal = problem ?? (isRebootRequest(request) ? reboots.whyUnable(node) : undefined);
  if (refusal) throw new RangeError(refusal);
  const found = await podReader.podsOn(node);
  const facts = podReader.factsOf(node, await goneDaemonSetsOf(client, found));
  const pinned = await podReader.pinnedAmong(found, node);
  const used = new Map<DisruptionBudget, number>();

  function forecast(pod: Pod): Pick<PlannedPod, "action" | "reason"> {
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
  const degradedMirrors = describeDegradedMirrors(inventory.groupsOn(node));
  return { node, waitsFor: (await admitter.wouldWait(request, pinned)) ?? "", pods, claims, degradedMirrors };
}
