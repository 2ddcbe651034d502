/** Why a Pending pod does not get its claim. The hub writes that on the claim, which is what people look at. */

import { provisioningAnnotations } from "../api/claim-names.ts";
import { type Finding, findCondition } from "../api/conditions.ts";
import { isDeleting } from "../api/object.ts";
import type { ReasonOf } from "../api/reasons/reasons.ts";
import { claimConditions } from "../api/reasons/storage.ts";
import type { Node } from "../kube/nodes.ts";
import { fitsNode } from "../kube/scheduling.ts";
import type { Claim } from "../kube/volume-kinds.ts";
import { kubeletTroubles, summaryOf } from "./nodes.ts";
import type { WholePod } from "./pods.ts";

const { podBlocked } = claimConditions;

/** The scheduler's own words, if it has tried the pod and found no node. */
export function whyUnschedulable({ metadata, status }: WholePod): string | undefined {
  const scheduled = findCondition(status?.conditions, "PodScheduled");
  const isRefused = scheduled?.status === "False" && scheduled.reason === "Unschedulable";
  return isRefused
    ? `pod ${metadata.name} fits no node: ${scheduled.message ?? "its scheduler gives no cause"}`
    : undefined;
}

/** Whether it has a node, or has been refused one. Any other is yet to be tried, or is held back on purpose. */
export function needsItsClaims(pod: WholePod): boolean {
  return !isDeleting(pod) && Boolean(pod.spec.nodeName || whyUnschedulable(pod));
}

/** When it was given its node, or was first refused one. RFC 3339. */
export function waitingSince({ metadata, status }: WholePod): string {
  return findCondition(status?.conditions, "PodScheduled")?.lastTransitionTime ?? metadata.creationTimestamp ?? "";
}

/** For a claim that waits for the scheduler to choose its node, and a pod that was made with one. */
export function whyBypassed({ metadata: { name, namespace } }: Claim, { metadata, spec }: WholePod): string {
  const annotate = `kubectl annotate pvc -n ${namespace} ${name} ${provisioningAnnotations.selectedNode}=${spec.nodeName}`;
  return `pod ${metadata.name} sets spec.nodeName, so no scheduler will choose a node for this claim. Give the pod a nodeSelector instead, or run: ${annotate}`;
}

export function claimNotFound({ metadata }: WholePod, claim: string): Finding {
  return podBlocked.make(true, "ClaimNotFound", `pod ${metadata.name} needs the claim ${claim}, which does not exist`);
}

/** Where a bound claim's volume is. */
export interface Home {
  name: string;
  /** Undefined if the cluster has no such Node. */
  node: Node | undefined;
  isRetired: boolean;
}

export interface BoundClaim {
  claim: Claim;
  home: Home | undefined;
  /** Its PersistentVolume or its LVMLogicalVolume, if that does not exist. */
  lacks?: string;
  /** The nodes of the pod's other claims, by the claim's name. */
  others: (pod: WholePod) => [claim: string, node: string][];
}

type Block = [ReasonOf<typeof podBlocked>, string];

/** Taints come and go, so they are left to the scheduler's verdict. */
function mayRunOn({ spec }: WholePod, node: Node): boolean {
  return spec.nodeName
    ? spec.nodeName === node.metadata.name
    : fitsNode({ ...spec, tolerations: [{ operator: "Exists" }] }, node);
}

function unavailabilityOf(node: Node): string | undefined {
  const [trouble] = kubeletTroubles(summaryOf(node));
  return trouble && (trouble.reason === "Cordoned" ? "cordoned" : "not Ready");
}

function blockAt({ name, node, isRetired }: Home, pod: WholePod, { others }: BoundClaim): Block | undefined {
  const needs = `pod ${pod.metadata.name} needs this claim, whose volume is on node ${name}`;
  if (isRetired) return ["NodeGone", `${needs}, and that node has been retired`];
  if (!node) return ["NodeGone", `${needs}, and the cluster has no such Node`];
  const apart = others(pod).find(([, other]) => other !== name);
  if (apart) return ["VolumesApart", `${needs}, and the claim ${apart[0]}, whose volume is on node ${apart[1]}`];
  const { nodeName } = pod.spec;
  const wish = nodeName ? `its spec.nodeName is ${nodeName}` : "its nodeSelector or affinity excludes that node";
  if (!mayRunOn(pod, node)) return ["WrongNode", `${needs}, but ${wish}`];
  const state = !nodeName && unavailabilityOf(node);
  return state ? ["NodeUnavailable", `${needs}, and that node is ${state}`] : undefined;
}

function blockOf(pod: WholePod, bound: BoundClaim): Block | undefined {
  const { claim, home, lacks } = bound;
  const needs = `pod ${pod.metadata.name} needs this claim`;
  const refusal = whyUnschedulable(pod);
  if (refusal && isDeleting(claim)) return ["ClaimDeleted", `${needs}, which is being deleted`];
  const block = home && blockAt(home, pod, bound);
  if (block) return block;
  if (lacks) return ["NoVolume", `${needs}, whose ${lacks} does not exist`];
  return refusal ? ["PodUnschedulable", refusal] : undefined;
}

/** For the first of the pods that is kept from a claim that has been bound. */
export function blockAmong(pods: readonly WholePod[], bound: BoundClaim): Finding | undefined {
  for (const pod of pods) {
    const block = blockOf(pod, bound);
    if (block) return podBlocked.make(true, ...block);
  }
  return undefined;
}
