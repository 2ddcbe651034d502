import { truncate } from "../../api/conditions.ts";
import { field, fieldAt, isJsonMap, type JsonMap, jsonEqual } from "../../api/json.ts";
import type { ManifestWork } from "../../api/kinds/manifest-work.ts";
import { fitName } from "../../api/names.ts";
import type { AnyObject, Resource } from "../../api/object.ts";
import { hasCode, ignoring } from "../../kube/api-error.ts";
import { namespaces } from "../../kube/built-in.ts";
import type { Node } from "../../kube/nodes.ts";
import { canI } from "../../kube/reviews.ts";
import { fitsNode, type Placement } from "../../kube/scheduling.ts";
import type { HubContext } from "../context.ts";
import type { NodeView } from "./node-state.ts";
import { groupKindOf, identityOf, isJob, listAt, podTemplateOf, renderWork } from "./template.ts";

/** What to try before a node is given a manifest that makes pods. */
interface DryRun {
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

/** What admission looks up for a pod. Where the work itself makes that, the dry run goes without it. */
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
export function dryRunsOf(spec: ManifestWork["spec"], work: ManifestWork | undefined): DryRun[] {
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
function misfitOf(spec: Placement & { nodeName?: string }, node: Node): string | undefined {
  if (!fitsNode(spec, { metadata: node.metadata })) return "its nodeSelector or node affinity does not select the node";
  const taint = node.spec?.taints
    ?.filter(({ effect }) => !spec.nodeName || effect === "NoExecute")
    .find((each) => !fitsNode(spec, { ...node, spec: { taints: [each] } }));
  if (!taint) return undefined;
  return `it does not tolerate the node's taint ${taint.key}${taint.value ? `=${taint.value}` : ""}:${taint.effect}`;
}

/** What can be told where no dry run is possible. */
export function evidentFaultOf({ objects, needsNode }: DryRun, node: Node): string | undefined {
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
function withoutEnvValues(text: string, { objects }: DryRun): string {
  const { spec } = objects.at(-1) as AnyObject;
  return ["containers", "initContainers"]
    .flatMap((list) => listAt(spec, list))
    .flatMap((container) => listAt(container, "env").map((variable) => field(variable, "value")))
    .filter((value): value is string => typeof value === "string" && value !== "")
    .reduce((rest, value) => rest.replaceAll(`"${value}"`, "[redacted]"), text);
}

export const maxWarnings = 10;

const pods: Resource = { group: "", version: "v1", plural: "pods", kind: "Pod", namespaced: true };
const jobs: Resource = { group: "batch", version: "v1", plural: "jobs", kind: "Job", namespaced: true };
const resourceOf = ({ kind }: AnyObject): Resource => (kind === jobs.kind ? jobs : pods);

/** Finds out, by dry runs, whether a node could run the work's pods, before it is drained for them or given them. */
export class Preflight {
  /** The API server's, and ours about what could not be tried. */
  readonly warnings = new Set<string>();
  readonly #context: HubContext;

  constructor(context: HubContext) {
    this.#context = context;
  }

  /** Why the work's pods could not run on the node, if that is so. */
  async obstacleOn({ settings, node, work }: NodeView): Promise<string | undefined> {
    if (!node || !settings.triesPods) return undefined;
    for (const dryRun of dryRunsOf(renderWork(settings.template, node.metadata), work)) {
      const cause = await this.#try(dryRun, node, settings.maintenance !== undefined);
      if (cause) return `${dryRun.subject} cannot run: ${cause}`;
    }
    return undefined;
  }

  #warn(text: string): void {
    if (this.warnings.size < maxWarnings) this.warnings.add(truncate(text, 512));
  }

  async #try(dryRun: DryRun, node: Node, drains: boolean): Promise<string | undefined> {
    const { client, informers } = this.#context;
    const { namespace, makesNamespace } = dryRun;
    if (!namespace) return "it has no metadata.namespace";
    if (makesNamespace && !informers.of(namespaces).get(namespace)) {
      this.#warn("pods are not tried first in a namespace that the work has yet to make");
      return evidentFaultOf(dryRun, node);
    }
    let admitted: AnyObject | undefined;
    for (const object of dryRun.objects) {
      try {
        admitted = await this.#create(object, dryRun);
      } catch (error) {
        if (!hasCode(error, 400, 403, 404, 422)) throw error;
        // This tells RBAC's refusal from that of admission, which has the same code.
        const { group, plural: resource } = resourceOf(object);
        if (await canI(client, { verb: "create", group, resource, namespace }))
          return withoutEnvValues(error.message, dryRun);
        return this.#unopened(dryRun, node, drains);
      }
    }
    // Admission may have added tolerations, or a node selector.
    return dryRun.needsNode ? misfitOf(admitted?.spec as Placement, node) : undefined;
  }

  /** Validation and admission come before the look-up that finds an object of that name. */
  async #create(object: AnyObject, dryRun: DryRun): Promise<AnyObject> {
    const onWarning = (text: string): void => this.#warn(`${object.kind}: ${withoutEnvValues(text, dryRun)}`);
    const options = { dryRun: true, strict: true, onWarning };
    return (await ignoring([409], this.#context.client.create(resourceOf(object), object, options))) ?? object;
  }

  /** Without a drain, nothing is lost by leaving it to the agent to find out. */
  #unopened(dryRun: DryRun, node: Node, drains: boolean): string | undefined {
    const cause =
      `the hub may not try pods in namespace ${dryRun.namespace}; ` +
      "list that in the chart's agent.workNamespaces, or give it the Role nodeward-hub-dry-runs";
    if (!drains) this.#warn(cause);
    return evidentFaultOf(dryRun, node) ?? (drains ? cause : undefined);
  }
}
