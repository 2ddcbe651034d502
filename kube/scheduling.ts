import { matchesSelector } from "../api/label-selector.ts";
import type { Node, Taint } from "./nodes.ts";
import type { NodeRequirement } from "./volume-kinds.ts";

// The scheduler's rules that need nothing but a pod's spec and a Node.

interface NodeSelector {
  nodeSelectorTerms: { matchExpressions?: NodeRequirement[]; matchFields?: NodeRequirement[] }[];
}

interface Toleration extends Partial<Taint> {
  operator?: string;
}

/** The part of a pod's spec that says which nodes may run it. */
export interface Placement {
  nodeSelector?: Record<string, string>;
  affinity?: { nodeAffinity?: { requiredDuringSchedulingIgnoredDuringExecution?: NodeSelector } };
  tolerations?: Toleration[];
}

function meets({ key, operator, values = [] }: NodeRequirement, labels: Record<string, string> = {}): boolean {
  if (operator === "Gt") return Number(labels[key]) > Number(values[0]);
  if (operator === "Lt") return Number(labels[key]) < Number(values[0]);
  return matchesSelector({ matchExpressions: [{ key, operator, values }] }, labels);
}

/** Terms are alternatives, and an empty one matches no node. Without a selector every node matches. */
export function selectsNode(selector: NodeSelector | undefined, { metadata }: Node): boolean {
  if (!selector) return true;
  return selector.nodeSelectorTerms.some(
    ({ matchExpressions = [], matchFields = [] }) =>
      matchExpressions.length + matchFields.length > 0 &&
      matchExpressions.every((each) => meets(each, metadata.labels)) &&
      matchFields.every((each) => meets(each, { "metadata.name": metadata.name })),
  );
}

function tolerates({ tolerations = [] }: Placement, taint: Taint): boolean {
  return tolerations.some(
    ({ key, operator, value = "", effect }) =>
      (!effect || effect === taint.effect) &&
      (!key || key === taint.key) &&
      (operator === "Exists" || value === (taint.value ?? "")),
  );
}

export function toleratesCordon(placement: Placement): boolean {
  return tolerates(placement, { key: "node.kubernetes.io/unschedulable", effect: "NoSchedule" });
}

/** These follow the Node's readiness and its cordon a moment later, so a caller looks at those instead. */
const derivedTaints = new Set(
  ["not-ready", "unreachable", "unschedulable"].map((name) => `node.kubernetes.io/${name}`),
);

/** Whether the node's labels and taints let the pod be scheduled there, once the node is Ready and not cordoned. */
export function fitsNode(placement: Placement, node: Node): boolean {
  const { nodeSelector: matchLabels, affinity } = placement;
  const taints = node.spec?.taints ?? [];
  return (
    matchesSelector({ matchLabels }, node.metadata.labels) &&
    selectsNode(affinity?.nodeAffinity?.requiredDuringSchedulingIgnoredDuringExecution, node) &&
    taints.every(
      (taint) => taint.effect === "PreferNoSchedule" || derivedTaints.has(taint.key) || tolerates(placement, taint),
    )
  );
}
