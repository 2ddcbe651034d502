import { fileURLToPath } from "node:url";
import { parseAllDocuments } from "yaml";
import { keepFinalizer, keepLabel } from "../api/install-names.ts";
import { keepPolicyName } from "../api/keep-policy.ts";
import type { AnyObject } from "../api/object.ts";
import { systemNamespace } from "../cli/sandbox/cluster.ts";
import { findPrograms } from "../cli/sandbox/programs.ts";
import { kubernetesVersion } from "../cli/sandbox/releases.ts";
import { run } from "../cli/sandbox/run.ts";

export const chartDirectory = fileURLToPath(new URL("../manifests/chart", import.meta.url));

/** The objects that `helm template` makes of the chart, given these further arguments. */
export async function renderChart(...args: string[]): Promise<AnyObject[]> {
  const { helm } = await findPrograms(["helm"], { env: process.env, progress: console.error });
  const release = ["nodeward", chartDirectory, "--namespace", systemNamespace, "--kube-version", kubernetesVersion];
  const text = await run(helm, ["template", ...release, ...args]);
  return parseAllDocuments(text, { version: "1.1" }).flatMap((document) => (document.toJS() as AnyObject | null) ?? []);
}

/**
 * kubectl applies and deletes in the file's order. The keep policy must outlast the attempts to delete the namespace
 * and the CRDs, and the agents' policies their rights, so the policies come last.
 */
const order = [
  /^Namespace$/,
  /^CustomResourceDefinition$/,
  /^ServiceAccount$/,
  /Role$/,
  /RoleBinding$/,
  /^(?!ValidatingAdmission)/,
  /^/,
];

/**
 * No policy can refuse the deletion of a policy, so only a finalizer gets this one past a `kubectl delete -f`. kubectl
 * does not wait for it, since it waits for nothing once a deletion was refused.
 */
function outlastingDeletion(object: AnyObject): AnyObject {
  const { metadata } = object;
  if (metadata.name !== keepPolicyName) return object;
  return { ...object, metadata: { ...metadata, finalizers: [keepFinalizer] } };
}

/** The chart with its default values, and the namespace, in an order that does not depend on Helm's version. */
export async function plainInstallation(): Promise<AnyObject[]> {
  const labels = { [keepLabel]: "true", "pod-security.kubernetes.io/enforce": "privileged" };
  const namespace = { apiVersion: "v1", kind: "Namespace", metadata: { name: systemNamespace, labels } };
  const keyOf = ({ kind = "", metadata }: AnyObject): string =>
    [order.findIndex((kinds) => kinds.test(kind)), kind, metadata.name, metadata.namespace].join(" ");
  const objects = [namespace, ...(await renderChart()).map(outlastingDeletion)];
  return objects.sort((left, right) => (keyOf(left) < keyOf(right) ? -1 : 1));
}
