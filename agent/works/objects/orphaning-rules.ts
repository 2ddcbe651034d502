import type { ResourceIdentifier } from "../../../api/kinds/manifest-work.ts";
import { objectKey, qualifiedResource } from "../../../api/object.ts";
import { hasCode } from "../../../kube/api-error.ts";
import type { KubeClient } from "../../../kube/client.ts";
import type { Discovery } from "../../../kube/discovery.ts";
import type { WorkSpec } from "../../../proto/work-messages.ts";
import type { Address } from "./address.ts";
import { isNamedBy } from "./options.ts";

interface Cluster {
  client: KubeClient;
  discovery: Discovery;
}

/** A rule may outlast its object's manifest, as when another work has taken the object over. */
async function exists({ client, discovery }: Cluster, rule: ResourceIdentifier): Promise<boolean> {
  try {
    const resource = await discovery.findInGroup(rule.group ?? "", ({ plural }) => plural === rule.resource);
    if (!resource || (resource.namespaced && !rule.namespace)) return false;
    return (await client.get(resource, rule)) !== undefined;
  } catch (error) {
    if (error instanceof RangeError || hasCode(error, 400, 403)) return false;
    throw error;
  }
}

/** Why the work's orphaning rules may have been meant for an object that they do not keep. */
export async function orphaningProblem(
  cluster: Cluster,
  { deleteOption }: WorkSpec,
  objects: readonly Address[],
): Promise<string | undefined> {
  const rules = deleteOption?.selectivelyOrphans?.orphaningRules ?? [];
  if (rules.length > 0 && deleteOption?.propagationPolicy !== "SelectivelyOrphan") {
    return "spec.deleteOption has orphaning rules, which count only with propagationPolicy: SelectivelyOrphan";
  }
  for (const [at, rule] of rules.entries()) {
    if (objects.some((object) => isNamedBy(rule, object)) || (await exists(cluster, rule))) continue;
    return `spec.deleteOption.selectivelyOrphans.orphaningRules[${at}] matches no object (${qualifiedResource(rule)} ${objectKey(rule)})`;
  }
  return undefined;
}
