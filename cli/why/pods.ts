import { csiDriverName } from "../../api/csi-names.ts";
import { lvmLogicalVolumes, lvmVolumeGroups } from "../../api/resources.ts";
import { aspects, deletionOf, type Trouble } from "../../diagnosis/diagnosis.ts";
import { podTroubles, type WholePod } from "../../diagnosis/pods.ts";
import { claimsUsedBy } from "../../hub/inventory/node-claims.ts";
import { claims, handleOf, persistentVolumes } from "../../kube/volume-kinds.ts";
import { covers, disruptionBudgets } from "../../kube/workload-kinds.ts";
import { type Account, type Ref, refAt } from "./link.ts";
import { type Reader, wholePods } from "./reader.ts";

/** The node that has the claim's volume, if that is one of ours. */
async function homeOf(reader: Reader, claim: Ref): Promise<string | undefined> {
  const bound = await reader.get(persistentVolumes, { name: (await reader.get(claims, claim))?.spec.volumeName ?? "" });
  const volume = await reader.get(lvmLogicalVolumes, { name: (bound && handleOf(bound, csiDriverName)) ?? "" });
  return (await reader.get(lvmVolumeGroups, { name: volume?.spec.lvmVolumeGroupName ?? "" }))?.spec.local.nodeName;
}

/** The node that it is on or, until it has one, those that its volumes pin it to. */
async function nodesOf(reader: Reader, { spec }: WholePod, used: readonly Ref[]): Promise<Ref[]> {
  if (spec.nodeName) return [{ kind: "node", name: spec.nodeName, only: [aspects.kubelet] }];
  const homes = await Promise.all(used.map((claim) => reader.ifAllowed(homeOf(reader, claim))));
  return [...new Set(homes)].flatMap((name) =>
    name ? [{ kind: "node", name, only: [aspects.kubelet, aspects.schedulable] }] : [],
  );
}

async function budgetsAgainst(reader: Reader, pod: WholePod): Promise<Trouble[]> {
  const budgets = await reader.lookFor(disruptionBudgets, { namespace: pod.metadata.namespace });
  return budgets
    .filter((budget) => covers(budget, pod) && budget.status?.disruptionsAllowed === 0)
    .map(({ metadata, status }) => ({
      gravity: "warning",
      reason: "DisruptionBudget",
      message: `budget ${metadata.name} allows no eviction: ${status?.currentHealthy} pods are healthy, and it needs ${status?.desiredHealthy}`,
      fix: "add a replica or mend the others, or relax the PodDisruptionBudget",
    }));
}

export async function explainPod(reader: Reader, ref: Ref): Promise<Account | undefined> {
  const pod = await reader.get(wholePods, ref);
  // A drain's list lags behind the pods that go.
  if (!pod) return ref.from === "maintenance" ? { state: "gone", troubles: [] } : undefined;
  const { nodeName } = pod.spec;
  const state = `${pod.status?.phase}${nodeName ? ` on ${nodeName}` : ""}`;
  const ending = deletionOf(pod).map((each) => ({ ...each, type: undefined }));
  if (ending.length > 0) return { state, troubles: ending, next: await nodesOf(reader, pod, []) };
  if (ref.from === "maintenance") return { state, troubles: await budgetsAgainst(reader, pod) };
  const troubles = podTroubles(pod);
  const used = claimsUsedBy(pod).map((key) => refAt("claim", key));
  const details = troubles.length > 0 ? await reader.lastWarning(pod) : [];
  return { state, troubles, details, next: [...used, ...(await nodesOf(reader, pod, used))] };
}
