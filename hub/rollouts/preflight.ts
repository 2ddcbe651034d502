import { truncate } from "../../api/conditions.ts";
import type { AnyObject, Resource } from "../../api/object.ts";
import { hasCode, ignoring } from "../../kube/api-error.ts";
import { namespaces } from "../../kube/built-in.ts";
import type { KubeClient } from "../../kube/client.ts";
import type { Node } from "../../kube/nodes.ts";
import type { Placement } from "../../kube/scheduling.ts";
import type { HubContext } from "../context.ts";
import { evidentFaultOf, misfitOf, type Trial, trialsOf, withoutEnvValues } from "./preflight-plan.ts";
import type { Situation } from "./step.ts";
import { renderWork } from "./template.ts";

// Finds out, by dry runs, whether a node could run the work's pods, before it is drained for them or given them.

export const maxWarnings = 10;

const pods: Resource = { group: "", version: "v1", plural: "pods", kind: "Pod", namespaced: true };
const jobs: Resource = { group: "batch", version: "v1", plural: "jobs", kind: "Job", namespaced: true };
const resourceOf = ({ kind }: AnyObject): Resource => (kind === jobs.kind ? jobs : pods);

/** Tells RBAC's refusal from that of admission, which has the same code. */
async function mayCreate(client: KubeClient, { group, plural }: Resource, namespace: string): Promise<boolean> {
  const resourceAttributes = { verb: "create", group, resource: plural, namespace };
  const review = await client.request<{ status?: { allowed?: boolean } }>({
    method: "POST",
    path: "/apis/authorization.k8s.io/v1/selfsubjectaccessreviews",
    body: { apiVersion: "authorization.k8s.io/v1", kind: "SelfSubjectAccessReview", spec: { resourceAttributes } },
  });
  return review.status?.allowed === true;
}

export class Preflight {
  /** The API server's, and ours about what could not be tried. */
  readonly warnings = new Set<string>();
  readonly #context: HubContext;

  constructor(context: HubContext) {
    this.#context = context;
  }

  /** Why the work's pods could not run on the node, if that is so. */
  async obstacleOn({ settings, node, work }: Situation): Promise<string | undefined> {
    if (!node || !settings.triesPods) return undefined;
    for (const trial of trialsOf(renderWork(settings.template, node.metadata), work)) {
      const cause = await this.#try(trial, node, settings.maintenance !== undefined);
      if (cause) return `${trial.subject} cannot run: ${cause}`;
    }
    return undefined;
  }

  #warn(text: string): void {
    if (this.warnings.size < maxWarnings) this.warnings.add(truncate(text, 512));
  }

  async #try(trial: Trial, node: Node, drains: boolean): Promise<string | undefined> {
    const { client, informers } = this.#context;
    const { namespace, makesNamespace } = trial;
    if (!namespace) return "it has no metadata.namespace";
    if (makesNamespace && !informers.of(namespaces).get(namespace)) {
      this.#warn("pods are not tried first in a namespace that the work has yet to make");
      return evidentFaultOf(trial, node);
    }
    let admitted: AnyObject | undefined;
    for (const object of trial.objects) {
      try {
        admitted = await this.#dryRun(object, trial);
      } catch (error) {
        if (!hasCode(error, 400, 403, 404, 422)) throw error;
        if (await mayCreate(client, resourceOf(object), namespace)) return withoutEnvValues(error.message, trial);
        return evidentFaultOf(trial, node) ?? this.#unopened(namespace, drains);
      }
    }
    // Admission may have added tolerations, or a node selector.
    return trial.needsNode ? misfitOf(admitted?.spec as Placement, node) : undefined;
  }

  /** Validation and admission come before the look-up that finds an object of that name. */
  async #dryRun(object: AnyObject, trial: Trial): Promise<AnyObject> {
    const onWarning = (text: string): void => this.#warn(`${object.kind}: ${withoutEnvValues(text, trial)}`);
    const options = { dryRun: true, strict: true, onWarning };
    return (await ignoring([409], this.#context.client.create(resourceOf(object), object, options))) ?? object;
  }

  /** Without a drain, nothing is lost by leaving it to the agent to find out. */
  #unopened(namespace: string, drains: boolean): string | undefined {
    const cause =
      `the hub may not try pods in namespace ${namespace}; ` +
      "list that in the chart's agent.workNamespaces, or give it the Role nodeward-hub-dry-runs";
    if (!drains) this.#warn(cause);
    return drains ? cause : undefined;
  }
}
