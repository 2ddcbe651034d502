import { type LabelSelector, matchesSelector, requirementsOf } from "../api/label-selector.ts";
import { isDeleting, objectKey } from "../api/object.ts";
import { toleratesCordon } from "../kube/scheduling.ts";
import {
  controllerOf,
  type DisruptionBudget,
  daemonSetOf,
  isFinished,
  mirrorAnnotation,
  type Pod,
} from "../kube/workload-kinds.ts";
import type { MaintenancePlanPod } from "../proto/generated/status.ts";

// What a drain does to each pod. The hub follows these verdicts, and `maintenance plan` and `retire` show them.

export interface WaitRules {
  selector: LabelSelector;
  timeoutMs: number;
}

export interface DrainRules {
  force: boolean;
  deleteEmptyDir: boolean;
  selector: LabelSelector;
  /** With none, every pod passes. */
  resourceFilters: ((resourceName: string) => boolean)[];
  timeoutMs: number;
  /** How long past its grace period a terminating pod is still awaited. */
  skipStuckAfterMs: number;
  /** The UIDs of the first pods that the drain met which tolerate the cordon. Undefined until it has met one. */
  firstTolerating?: ReadonlySet<string | undefined>;
}

/** What a verdict on a pod depends on, beside the pod and the request. */
export interface NodeFacts {
  /** The key of the label on what the node's works apply. */
  workLabel: string;
  /** A command does not know these three, and so takes the hub for a pod like any other. */
  hubNamespace?: string;
  hubPodName?: string;
  agentServiceAccount?: string;
  /** Whether another node is Ready, is not cordoned, and suits the pod's selector, node affinity and tolerations. */
  fitsElsewhere(pod: Pod): boolean;
  /** The namespace/name of DaemonSets that pods name and that do not exist. */
  goneDaemonSets: ReadonlySet<string>;
}

interface Verdict {
  action: "Evict" | "Stay" | "Block";
  reason: string;
  hasReturned?: boolean;
}

export function isHub({ metadata }: Pod, facts: NodeFacts): boolean {
  return metadata.namespace === facts.hubNamespace && metadata.name === facts.hubPodName;
}

function isAgent({ metadata, spec }: Pod, facts: NodeFacts): boolean {
  return metadata.namespace === facts.hubNamespace && spec.serviceAccountName === facts.agentServiceAccount;
}

/** Why the pod belongs to the node, so that evicting it would only bring it back. */
export function whyNodeBound(pod: Pod, facts: NodeFacts): string | undefined {
  const { annotations = {}, labels = {} } = pod.metadata;
  if (mirrorAnnotation in annotations) return "it is a static pod";
  if (isAgent(pod, facts)) return "it is Nodeward's agent";
  if (facts.workLabel in labels) return "one of the node's works applies it";
  const daemonSet = daemonSetOf(pod);
  if (!daemonSet || isFinished(pod) || facts.goneDaemonSets.has(objectKey(daemonSet))) return undefined;
  return `DaemonSet ${daemonSet.name} runs it`;
}

function whyLeftOut(pod: Pod, { selector, resourceFilters }: DrainRules, facts: NodeFacts): string | undefined {
  if (isHub(pod, facts) && !facts.fitsElsewhere(pod)) return "it is the hub, and no other node could run it";
  if (!matchesSelector(selector, pod.metadata.labels)) return "podSelector does not match it";
  const requested = pod.spec.containers.flatMap(({ resources }) => Object.keys(resources?.requests ?? {}));
  const passes = resourceFilters.length === 0 || resourceFilters.some((matches) => requested.some(matches));
  return passes ? undefined : "it requests no resource that podEvictionFilters match";
}

/** No cordon keeps such a pod away, so to evict each one that arrives would never end. */
function hasReturned(pod: Pod, { firstTolerating }: DrainRules): boolean {
  return toleratesCordon(pod.spec) && !isDeleting(pod) && firstTolerating?.has(pod.metadata.uid) === false;
}

function whyEvicted(pod: Pod): string {
  if (isFinished(pod)) return "it has finished";
  return toleratesCordon(pod.spec) ? "it tolerates the cordon, so its replacement may come back and stay" : "";
}

function whyBlocking(pod: Pod, { force, deleteEmptyDir }: DrainRules): string | undefined {
  if (isFinished(pod) || isDeleting(pod)) return undefined;
  if (!force && daemonSetOf(pod)) return "its DaemonSet is gone (set drainSpec.force to evict it)";
  if (!deleteEmptyDir && pod.spec.volumes?.some(({ emptyDir }) => emptyDir)) {
    return "its emptyDir would be lost (set drainSpec.deleteEmptyDir to evict it)";
  }
  return force || controllerOf(pod) ? undefined : "no controller would make it again (set drainSpec.force to evict it)";
}

/** The filters come before the safety checks: a pod that would never be evicted cannot block. */
export function verdictOn(pod: Pod, rules: DrainRules | undefined, facts: NodeFacts): Verdict {
  if (!rules) return { action: "Stay", reason: "there is no drain" };
  const stays = whyNodeBound(pod, facts) ?? whyLeftOut(pod, rules, facts);
  if (stays) return { action: "Stay", reason: stays };
  if (hasReturned(pod, rules)) return { action: "Stay", reason: "it tolerates the cordon", hasReturned: true };
  const blocks = whyBlocking(pod, rules);
  if (blocks) return { action: "Block", reason: blocks };
  return { action: "Evict", reason: whyEvicted(pod) };
}

/** A pod that belongs to the node never finishes by itself, so it is awaited only if a selector asks for it. */
export function isAwaited(pod: Pod, { selector }: WaitRules, facts: NodeFacts): boolean {
  if (isFinished(pod) || isAgent(pod, facts) || isHub(pod, facts)) return false;
  if (requirementsOf(selector).length === 0) return whyNodeBound(pod, facts) === undefined;
  return matchesSelector(selector, pod.metadata.labels);
}

type Forecast = Pick<MaintenancePlanPod, "action" | "reason">;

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
