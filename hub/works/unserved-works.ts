import { findCondition } from "../../api/conditions.ts";
import type { ManifestWork } from "../../api/kinds/manifest-work.ts";
import { conditionTypes, finalizers, isWorkNamespace, labels } from "../../api/names.ts";
import { hasFinalizer, isDeleting } from "../../api/object.ts";
import { manifestWorks, nodeAgents } from "../../api/resources.ts";
import { isSweptAway, namespaces } from "../../kube/built-in.ts";
import type { Outcome } from "../../kube/controller.ts";
import type { HubContext } from "../context.ts";
import { undelivered } from "../streams/delivery.ts";

function wasServed({ status }: ManifestWork): boolean {
  return findCondition(status?.conditions, conditionTypes.healthy) !== undefined;
}

/** For a work that goes to no agent. One that may be another hub's is left untouched. */
export async function unservedOutcome(
  { client, informers }: HubContext,
  work: ManifestWork,
): Promise<Outcome<ManifestWork>> {
  const { namespace: name = "" } = work.metadata;
  const namespace = informers.of(namespaces).get(name);
  const isLabelled = namespace !== undefined && isWorkNamespace(namespace);
  if (!isLabelled && !wasServed(work)) return {};
  if (isDeleting(work) && hasFinalizer(work, finalizers.work) && (await isSweptAway(client, manifestWorks, name))) {
    return { finalizer: "remove" };
  }
  if (!isLabelled) {
    const message = `nothing is applied, watched or deleted until namespace ${name} is labelled ${labels.workNamespace}=true`;
    return { conditions: [undelivered("NotLabelled", message)] };
  }
  if (!informers.of(nodeAgents).synced) return { requeueAfterMs: 1000 };
  return { conditions: [undelivered("NodeNotEnrolled", `no node has enrolled whose work namespace is ${name}`)] };
}
