import { type Finding, finding } from "../../api/conditions.ts";
import { matchesSelector } from "../../api/label-selector.ts";
import { maintenanceConditions } from "../../api/maintenance.ts";
import { objectKey } from "../../api/object.ts";
import type { Node } from "../../kube/nodes.ts";
import { firstFew } from "./request-state.ts";
import type { NodeRequirement, PersistentVolume } from "./workload-kinds.ts";

export interface PinnedPod {
  /** Namespace and name, as are the budgets. */
  key: string;
  volumes: string[];
  budgets: string[];
}

function meets({ key, operator, values = [] }: NodeRequirement, labels: Record<string, string> = {}): boolean {
  if (operator === "Gt") return Number(labels[key]) > Number(values[0]);
  if (operator === "Lt") return Number(labels[key]) < Number(values[0]);
  return matchesSelector({ matchExpressions: [{ key, operator, values }] }, labels);
}

/** Terms are alternatives, and an empty one matches no node. */
function reaches(volume: PersistentVolume, { metadata }: Node): boolean {
  const terms = volume.spec?.nodeAffinity?.required?.nodeSelectorTerms ?? [];
  return terms.some(
    ({ matchExpressions = [], matchFields = [] }) =>
      matchExpressions.length + matchFields.length > 0 &&
      matchExpressions.every((each) => meets(each, metadata.labels)) &&
      matchFields.every((each) => meets(each, { "metadata.name": metadata.name })),
  );
}

/** The names of those of a pod's volumes that have a node affinity, if together they leave it no other node. */
export function pinningVolumes(volumes: readonly PersistentVolume[], otherNodes: readonly Node[]): string[] {
  const bound = volumes.filter(({ spec }) => spec?.nodeAffinity?.required);
  const canMove = otherNodes.some((node) => bound.every((volume) => reaches(volume, node)));
  return canMove ? [] : bound.map(({ metadata }) => objectKey(metadata));
}

export function budgetsOfPinned(pinned: readonly PinnedPod[]): string[] {
  return [...new Set(pinned.flatMap(({ budgets }) => budgets))].sort();
}

export function pinnedFinding(pinned: readonly PinnedPod[]): Finding {
  const { pinnedPods } = maintenanceConditions;
  if (pinned.length === 0) return finding(pinnedPods, false, "NonePinned", "no volume pins a pod to this node");
  const named = pinned.map(({ key, volumes }) => `${key} (volume ${volumes.join(", ")})`);
  const message = `these pods cannot run elsewhere, and once stopped stay down until the node returns: ${firstFew(named, ", ", 8)}`;
  return finding(pinnedPods, true, "PinnedByVolumes", message);
}
