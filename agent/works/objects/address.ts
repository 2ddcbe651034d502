import { type KubeObject, type ObjectName, objectKey, type Resource } from "../../../api/object.ts";

/** Where one of a work's objects lives. */
export interface Address {
  group: string;
  version: string;
  resource: string;
  kind: string;
  /** Empty for a cluster-scoped kind. */
  namespace: string;
  name: string;
}

/** Leaves out the version: all versions show one object. */
export function addressKey({ group, resource, namespace, name }: Omit<Address, "kind" | "version">): string {
  return `${group}/${resource}/${namespace}/${name}`;
}

export function resourceAt({ group, version, resource, kind, namespace }: Address): Resource {
  return { group, version, plural: resource, kind, namespaced: namespace !== "" };
}

export function addressIn(
  { group, version, plural, kind }: Resource<KubeObject>,
  { namespace = "", name }: ObjectName,
): Address {
  return { group, version, resource: plural, kind, namespace, name };
}

export function describe(address: Pick<Address, "kind" | "resource" | "namespace" | "name">): string {
  return `${address.kind || address.resource} ${objectKey(address)}`;
}

function isNamespace({ group, resource }: Address): boolean {
  return group === "" && resource === "namespaces";
}

export function isClaim({ group, resource }: Address): boolean {
  return group === "" && resource === "persistentvolumeclaims";
}

function isCrd({ group, resource }: Address): boolean {
  return group === "apiextensions.k8s.io" && resource === "customresourcedefinitions";
}

/** Kubernetes puts these in every namespace, so they are no reason to keep one. */
const madeInEveryNamespace = ["serviceaccounts/default", "configmaps/kube-root-ca.crt"];

export function isContainer(address: Address): boolean {
  return isNamespace(address) || isCrd(address);
}

/** Whether deleting `container` would lose `object`. */
export function contains(container: Address, object: Address): boolean {
  if (isCrd(container)) return container.name === `${object.resource}.${object.group}`;
  if (!isNamespace(container) || object.namespace !== container.name) return false;
  return !madeInEveryNamespace.includes(`${object.resource}/${object.name}`);
}

/** Each stage holds what later stages need. Kinds not listed come last. */
const stages = [
  ["PriorityClass", "Namespace", "CustomResourceDefinition", "StorageClass", "PersistentVolume"],
  ["ClusterRole", "Role"],
  ["ClusterRoleBinding", "RoleBinding"],
  ["NetworkPolicy", "ResourceQuota", "LimitRange", "PodDisruptionBudget", "ServiceAccount"],
  ["Secret", "ConfigMap", "PersistentVolumeClaim"],
  ["Service"],
  [
    "DaemonSet",
    "Pod",
    "ReplicationController",
    "ReplicaSet",
    "Deployment",
    "HorizontalPodAutoscaler",
    "StatefulSet",
    "Job",
    "CronJob",
  ],
  [
    "APIService",
    "MutatingWebhookConfiguration",
    "ValidatingWebhookConfiguration",
    "ValidatingAdmissionPolicy",
    "ValidatingAdmissionPolicyBinding",
  ],
];

const stageOfKind = new Map(stages.flatMap((kinds, stage) => kinds.map((kind) => [kind, stage] as const)));

/** Groups items in the order of applying. Those of one group do not depend on each other. */
export function inStages<T extends { kind: string }>(items: readonly T[]): T[][] {
  const grouped: T[][] = Array.from({ length: stages.length + 1 }, () => []);
  for (const item of items) grouped[stageOfKind.get(item.kind) ?? stages.length]?.push(item);
  return grouped.filter((group) => group.length > 0);
}
