import type { Finding } from "../api/conditions.ts";
import { type LabelSelector, matchesSelector } from "../api/label-selector.ts";
import { type KubeObject, type ObjectMeta, type OwnerReference, type Resource, resourceOf } from "../api/object.ts";
import type { Placement } from "./scheduling.ts";

/** The built-in kinds that a drain reads, with only the fields that it reads. */

export const mirrorAnnotation = "kubernetes.io/config.mirror";

export interface Pod extends KubeObject {
  metadata: ObjectMeta & { deletionGracePeriodSeconds?: number };
  spec: Placement & {
    serviceAccountName?: string;
    containers: { resources?: { requests?: Record<string, string> } }[];
    volumes?: { name: string; emptyDir?: object; ephemeral?: object; persistentVolumeClaim?: { claimName: string } }[];
  };
  status?: { phase?: string; conditions?: Pick<Finding, "type" | "status">[] };
}

export interface DisruptionBudget extends KubeObject {
  spec?: { selector?: LabelSelector; unhealthyPodEvictionPolicy?: string };
  status?: { disruptionsAllowed?: number; currentHealthy?: number; desiredHealthy?: number; expectedPods?: number };
}

const core = { group: "", version: "v1" };

export function trimPod({ metadata: whole, spec, status }: Pod): Pod {
  const { managedFields: _, annotations, ...metadata } = whole;
  const mirror = annotations?.[mirrorAnnotation];
  return {
    metadata: { ...metadata, annotations: mirror === undefined ? undefined : { [mirrorAnnotation]: mirror } },
    spec: {
      serviceAccountName: spec.serviceAccountName,
      nodeSelector: spec.nodeSelector,
      affinity: spec.affinity?.nodeAffinity && { nodeAffinity: spec.affinity.nodeAffinity },
      tolerations: spec.tolerations,
      containers: spec.containers.map(({ resources }) => ({ resources: { requests: resources?.requests } })),
      volumes: spec.volumes?.filter((volume) => volume.emptyDir ?? volume.ephemeral ?? volume.persistentVolumeClaim),
    },
    status: { phase: status?.phase, conditions: status?.conditions?.filter(({ type }) => type === "Ready") },
  };
}

export const pods: Resource<Pod> = { ...core, plural: "pods", kind: "Pod", namespaced: true, trim: trimPod };

export const daemonSets = resourceOf({ apiVersion: "apps/v1", kind: "DaemonSet" });

export const disruptionBudgets: Resource<DisruptionBudget> = {
  group: "policy",
  version: "v1",
  plural: "poddisruptionbudgets",
  kind: "PodDisruptionBudget",
  namespaced: true,
  trim({ metadata: { name, namespace, uid, resourceVersion, generation }, spec, status = {} }) {
    const { disruptionsAllowed, currentHealthy, desiredHealthy, expectedPods } = status;
    return {
      metadata: { name, namespace, uid, resourceVersion, generation },
      spec,
      status: { disruptionsAllowed, currentHealthy, desiredHealthy, expectedPods },
    };
  },
};

/** A node's name is the user's text, and these three characters have a meaning in a field selector. */
export function podsOn(node: string): { fieldSelector: string } {
  return { fieldSelector: `spec.nodeName=${node.replace(/[\\,=]/g, "\\$&")}` };
}

export function isFinished(pod: Pod): boolean {
  return pod.status?.phase === "Succeeded" || pod.status?.phase === "Failed";
}

export function controllerOf(pod: Pod): OwnerReference | undefined {
  return pod.metadata.ownerReferences?.find(({ controller }) => controller);
}

/** Other API groups have kinds of that name too, and those are controllers like any other. */
export function daemonSetOf(pod: Pod): { namespace?: string; name: string } | undefined {
  const owner = controllerOf(pod);
  const isDaemonSet = owner?.kind === daemonSets.kind && owner.apiVersion.startsWith(`${daemonSets.group}/`);
  return isDaemonSet ? { namespace: pod.metadata.namespace, name: owner.name } : undefined;
}

export function covers({ metadata, spec }: DisruptionBudget, pod: Pod): boolean {
  return metadata.namespace === pod.metadata.namespace && matchesSelector(spec?.selector, pod.metadata.labels);
}
