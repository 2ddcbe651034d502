import { parseDuration } from "../../api/duration.ts";
import type { DrainSpec, NodeMaintenance } from "../../api/kinds/node-maintenance.ts";
import { type LabelSelector, matchesSelector, parseSelector, requirementsOf } from "../../api/label-selector.ts";
import { annotationOf, maintenanceAnnotations } from "../../api/maintenance.ts";
import { nodeLabelFor } from "../../api/names.ts";
import { isDeleting, objectKey } from "../../api/object.ts";
import { messageOf } from "../../kube/log.ts";
import { toleratesCordon } from "../../kube/scheduling.ts";
import { controllerOf, daemonSetOf, isFinished, mirrorAnnotation, type Pod } from "../../kube/workload-kinds.ts";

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

/** A request's selectors and expressions, ready for use. Where there is a problem there is nothing else. */
interface PodRules {
  wait?: WaitRules;
  drain?: DrainRules;
  problem?: string;
}

function read<T>(field: string, parse: () => T): T {
  try {
    return parse();
  } catch (error) {
    throw new RangeError(`${field} is invalid: ${messageOf(error)}`);
  }
}

function timeoutMs(seconds: number): number {
  return seconds > 0 ? seconds * 1000 : Number.POSITIVE_INFINITY;
}

async function filtersOf({ podEvictionFilters = [] }: DrainSpec): Promise<DrainRules["resourceFilters"]> {
  if (podEvictionFilters.length === 0) return [];
  // Most hubs never need it.
  const { RE2JS } = await import("re2js");
  return podEvictionFilters.map(({ byResourceNameRegex: source }, at) =>
    read(`spec.drainSpec.podEvictionFilters[${at}].byResourceNameRegex`, () => {
      if (!source) throw new RangeError("it is empty");
      const pattern = RE2JS.compile(source);
      return (name: string) => pattern.matcher(name).find();
    }),
  );
}

async function drainRulesOf(request: NodeMaintenance, spec: DrainSpec): Promise<DrainRules> {
  const skipStuckAfter = annotationOf(request, "skipStuckPodsAfter");
  const tolerating = annotationOf(request, "toleratingPods");
  const { force = false, deleteEmptyDir = false, podSelector = "", timeoutSeconds = 300 } = spec;
  return {
    force,
    deleteEmptyDir,
    selector: read("spec.drainSpec.podSelector", () => parseSelector(podSelector)),
    resourceFilters: await filtersOf(spec),
    timeoutMs: timeoutMs(timeoutSeconds),
    skipStuckAfterMs: read(`annotation ${maintenanceAnnotations.skipStuckPodsAfter}`, () =>
      skipStuckAfter === undefined ? Number.POSITIVE_INFINITY : parseDuration(skipStuckAfter),
    ),
    firstTolerating: tolerating === undefined ? undefined : new Set(tolerating.split(",")),
  };
}

/** Our CRD refuses most mistakes, but upstream's does not. */
export async function podRulesOf(request: NodeMaintenance): Promise<PodRules> {
  const { waitForPodCompletion: wait, drainSpec } = request.spec;
  try {
    return {
      wait: wait && {
        selector: read("spec.waitForPodCompletion.podSelector", () => parseSelector(wait.podSelector ?? "")),
        timeoutMs: timeoutMs(wait.timeoutSeconds ?? 0),
      },
      drain: drainSpec && (await drainRulesOf(request, drainSpec)),
    };
  } catch (error) {
    if (error instanceof RangeError) return { problem: error.message };
    throw error;
  }
}

/** What a verdict on a pod depends on, beside the pod and the request. */
export interface NodeFacts {
  node: string;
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
  if (nodeLabelFor(facts.node) in labels) return "one of the node's works applies it";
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
