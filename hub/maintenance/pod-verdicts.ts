import { matchesSelector, requirementsOf } from "../../api/label-selector.ts";
import { nodeLabelFor } from "../../api/names.ts";
import { isDeleting, objectKey } from "../../api/object.ts";
import { toleratesCordon } from "../../kube/scheduling.ts";
import { controllerOf, daemonSetOf, isFinished, mirrorAnnotation, type Pod } from "../../kube/workload-kinds.ts";
import type { DrainRules, WaitRules } from "./pod-rules.ts";

/** What a verdict on a pod depends on, beside the pod and the request. */
export interface Surroundings {
  node: string;
  hubNamespace: string;
  hubPodName: string;
  agentServiceAccount: string;
  /** Whether another node is Ready, is not cordoned, and suits the pod's selector, node affinity and tolerations. */
  fitsElsewhere(pod: Pod): boolean;
  /** The namespace/name of DaemonSets that pods name and that do not exist. */
  goneDaemonSets: ReadonlySet<string>;
}

export interface Verdict {
  action: "Evict" | "Stay" | "Block";
  reason: string;
  hasReturned?: boolean;
}

export function isHub({ metadata }: Pod, around: Surroundings): boolean {
  return metadata.namespace === around.hubNamespace && metadata.name === around.hubPodName;
}

function isAgent({ metadata, spec }: Pod, around: Surroundings): boolean {
  return metadata.namespace === around.hubNamespace && spec.serviceAccountName === around.agentServiceAccount;
}

/** Why the pod belongs to the node, so that evicting it would only bring it back. */
export function whyResident(pod: Pod, around: Surroundings): string | undefined {
  const { annotations = {}, labels = {} } = pod.metadata;
  if (mirrorAnnotation in annotations) return "it is a static pod";
  if (isAgent(pod, around)) return "it is Nodeward's agent";
  if (nodeLabelFor(around.node) in labels) return "one of the node's works applies it";
  const daemonSet = daemonSetOf(pod);
  if (!daemonSet || isFinished(pod) || around.goneDaemonSets.has(objectKey(daemonSet))) return undefined;
  return `DaemonSet ${daemonSet.name} runs it`;
}

function whyLeftOut(pod: Pod, { selector, resourceFilters }: DrainRules, around: Surroundings): string | undefined {
  if (isHub(pod, around) && !around.fitsElsewhere(pod)) return "it is the hub, and no other node could run it";
  if (!matchesSelector(selector, pod.metadata.labels)) return "podSelector does not match it";
  const requested = pod.spec.containers.flatMap(({ resources }) => Object.keys(resources?.requests ?? {}));
  const passes = resourceFilters.length === 0 || resourceFilters.some((matches) => requested.some(matches));
  return passes ? undefined : "it requests no resource that podEvictionFilters match";
}

/** No cordon keeps such a pod away, so to evict each one that arrives would never end. */
function hasReturned(pod: Pod, { firstTolerating }: DrainRules): boolean {
  return toleratesCordon(pod.spec) && !isDeleting(pod) && firstTolerating?.has(pod.metadata.uid ?? "") === false;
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
export function verdictOn(pod: Pod, rules: DrainRules | undefined, around: Surroundings): Verdict {
  if (!rules) return { action: "Stay", reason: "there is no drain" };
  const stays = whyResident(pod, around) ?? whyLeftOut(pod, rules, around);
  if (stays) return { action: "Stay", reason: stays };
  if (hasReturned(pod, rules)) return { action: "Stay", reason: "it tolerates the cordon", hasReturned: true };
  const blocks = whyBlocking(pod, rules);
  if (blocks) return { action: "Block", reason: blocks };
  return { action: "Evict", reason: whyEvicted(pod) };
}

/** A pod that belongs to the node never finishes by itself, so it is awaited only if a selector asks for it. */
export function isAwaited(pod: Pod, { selector }: WaitRules, around: Surroundings): boolean {
  if (isFinished(pod) || isAgent(pod, around) || isHub(pod, around)) return false;
  if (requirementsOf(selector).length === 0) return whyResident(pod, around) === undefined;
  return matchesSelector(selector, pod.metadata.labels);
}
