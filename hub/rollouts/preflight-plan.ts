import { field, fieldAt, isJsonMap, type JsonMap, jsonEqual } from "../../api/json.ts";
import type { ManifestWork } from "../../api/kinds/manifest-work.ts";
import { fitName } from "../../api/names.ts";
import type { AnyObject } from "../../api/object.ts";
import type { Node } from "../../kube/nodes.ts";
import { fitsNode, type Placement } from "../../kube/scheduling.ts";
import { groupKindOf, listAt, podTemplateOf } from "./pod-pinning.ts";
import { identityOf, isJob } from "./template.ts";

/** What to try before a node is given a manifest that makes pods. */
export interface Trial {
  /** The manifest, in words. */
  subject: string;
  namespace: string;
  /** The work makes the namespace, which may not be there yet. */
  makesNamespace: boolean;
  /** To be created as dry runs: a Job or a Pod as it is, and a pod as its controller would make it. */
  objects: AnyObject[];
  /** A DaemonSet that fits no node is no fault. */
  needsNode: boolean;
}

/** What admission looks up for a pod. Where the work itself makes that, the trial goes without it. */
const lookedUp = [
  ["ServiceAccount", "serviceAccountName"],
  ["ServiceAccount", "serviceAccount"],
  ["PriorityClass.scheduling.k8s.io", "priorityClassName"],
  ["RuntimeClass.node.k8s.io", "runtimeClassName"],
] as const;

function makes(manifests: readonly JsonMap[], kind: string, name: unknown): boolean {
  return manifests.some((each) => groupKindOf(each) === kind && fieldAt(each, "metadata", "name") === name);
}

function podOf(manifest: AnyObject, template: JsonMap, manifests: readonly JsonMap[]): AnyObject {
  const spec: JsonMap = { ...(template.spec as JsonMap) };
  for (const [kind, key] of lookedUp) if (makes(manifests, kind, spec[key])) delete spec[key];
  const claimed = listAt(manifest.spec, "volumeClaimTemplates").map((each) => fieldAt(each, "metadata", "name"));
  spec.volumes = [
    ...claimed.map((name) => ({ name, persistentVolumeClaim: { claimName: name } })),
    ...listAt(spec, "volumes").filter((volume) => !claimed.includes(field(volume, "name"))),
  ];
  const { name, namespace } = manifest.metadata;
  const { labels, annotations } = (template.metadata ?? {}) as AnyObject["metadata"];
  // A generated name would make each refusal read differently.
  const podName = template === manifest ? name : fitName(`${name}-preflight`, 63);
  return { apiVersion: "v1", kind: "Pod", metadata: { name: podName, namespace, labels, annotations }, spec };
}

/** A manifest that the node's work has already is not applied anew, and so is not tried. */
export function trialsOf(spec: ManifestWork["spec"], work: ManifestWork | undefined): Trial[] {
  const manifests = (spec.workload?.manifests ?? []) as AnyObject[];
  const present = new Map(work?.spec.workload?.manifests?.map((each) => [identityOf(each), each]));
  return manifests.flatMap((manifest) => {
    const [subject, template] = [identityOf(manifest), podTemplateOf(manifest)];
    if (!isJsonMap(template) || jsonEqual(present.get(subject), manifest)) return [];
    if (fieldAt(manifest, "spec", "replicas") === 0) return [];
    const { namespace = "" } = manifest.metadata;
    return {
      subject,
      namespace,
      makesNamespace: makes(manifests, "Namespace", namespace),
      objects: [...(isJob(manifest) ? [manifest] : []), podOf(manifest, template, manifests)],
      needsNode: groupKindOf(manifest) !== "DaemonSet.apps",
    };
  });
}

/** Why the node would not run the pod. One that names its node is not scheduled, and only NoExecute keeps it off. */
export function misfitOf(spec: Placement & { nodeName?: string }, node: Node): string | undefined {
  if (!fitsNode(spec, { metadata: node.metadata })) return "its nodeSelector or node affinity does not select the node";
  const taint = node.spec?.taints
    ?.filter(({ effect }) => !spec.nodeName || effect === "NoExecute")
    .find((each) => !fitsNode(spec, { ...node, spec: { taints: [each] } }));
  if (!taint) return undefined;
  return `it does not tolerate the node's taint ${taint.key}${taint.value ? `=${taint.value}` : ""}:${taint.effect}`;
}

/** What can be told where no dry run is possible. */
export function evidentFaultOf({ objects, needsNode }: Trial, node: Node): string | undefined {
  const job = objects.find(isJob);
  // The name becomes the value of a label on its pods.
  if (job && job.metadata.name.length > 63 && field(job.spec, "manualSelector") !== true) {
    return "its name must be no more than 63 characters";
  }
  const spec = objects.at(-1)?.spec;
  // A RuntimeClass may bring tolerations.
  return needsNode && !field(spec, "runtimeClassName") ? misfitOf(spec as Placement, node) : undefined;
}

/** The API server's words can quote what was sent, and they end up in Events. */
export function withoutEnvValues(text: string, { objects }: Trial): string {
  const { spec } = objects.at(-1) as AnyObject;
  return ["containers", "initContainers"]
    .flatMap((list) => listAt(spec, list))
    .flatMap((container) => listAt(container, "env").map((variable) => field(variable, "value")))
    .filter((value): value is string => typeof value === "string" && value !== "")
    .reduce((rest, value) => rest.replaceAll(`"${value}"`, "[redacted]"), text);
}
