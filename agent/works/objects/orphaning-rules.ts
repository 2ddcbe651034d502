import type { ResourceIdentifier } from "../../../api/kinds/manifest-work.ts";
import { objectKey, qualifiedResource } from "../../../api/object.ts";
import { hasCode } from "../../../kube/api-error.ts";
import type { KubeClient } from "../../../kube/client.ts";
import type { Discovery } from "../../../kube/discovery.ts";
import type { WorkSpec } from "../../../proto/work-messages.ts";
import { type Address, addressIn } from "./address.ts";
import { isNamedBy } from "./options.ts";

interface Cluster {
  client: KubeClient;
  discovery: Discovery;
}

/** A rule may name an object that is not the work's, as when another work has taken it over. */
async function findObject({ client, discovery }: Cluster, rule: ResourceIdentifier): Promise<Address | undefined> {
  try {
    const resource = await discovery.findInGroup(rule.group ?? "", ({ plural }) => plural === rule.resource);
    if (!resource || (resource.namespaced && !rule.namespace)) return undefined;
    const live = await client.get(resource, rule);
    return live && addressIn(resource, live.metadata);
  } catch (error) {
    if (error instanceof RangeError || hasCode(error, 400, 403)) return undefined;
    throw error;
  }
}

/** What the orphaning rules name beside the work's own `objects`, and why one of them may be mistyped. */
export async function checkOrphaningRules(
  cluster: Cluster,
  { deleteOption }: WorkSpec,
  objects: readonly Address[],
): Promise<{ others: Address[]; problem?: string }> {
  const { propagationPolicy, selectivelyOrphans } = { ...deleteOption };
  const rules = selectivelyOrphans?.orphaningRules ?? [];
  const others: Address[] = [];
  if (rules.length > 0 && propagationPolicy !== "SelectivelyOrphan") {
    const problem = "spec.deleteOption has orphaning rules, which count only with propagationPolicy: SelectivelyOrphan";
    return { others, problem };
  }
  const unmatched: string[] = [];
  for (const [at, rule] of rules.entries()) {
    if (objects.some((object) => isNamedBy(rule, object))) continue;
    const other = await findObject(cluster, rule);
    if (other) others.push(other);
    else unmatched.push(`[${at}] matches no object (${qualifiedResource(rule)} ${objectKey(rule)})`);
  }
  return { others, problem: unmatched.map((text) => `spec.deleteOption.selectivelyOrphans.orphaningRules${text}`)[0] };
}
