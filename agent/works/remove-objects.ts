import type { ResourceIdentifier } from "../../api/kinds/manifest-work.ts";
import { objectKey, qualifiedResource } from "../../api/object.ts";
import { hasCode } from "../../kube/api-error.ts";
import type { WorkSpec } from "../../proto/generated/agent.ts";
import { type Desired, workKind } from "../../proto/stream.ts";
import type { WorksContext } from "./context.ts";
import { type Address, addressIn, addressKey, isContainer } from "./objects/address.ts";
import { holderFor } from "./objects/marks.ts";
import { isNamedBy } from "./objects/options.ts";
import type { Pending } from "./objects/removal.ts";
import { type RecordedObject, recordedIn } from "./records/ledger.ts";
import { withKeepData } from "./records/ledger-plan.ts";
import type { Records, WorkRecord } from "./records/records.ts";

/** A rule may name an object that is not the work's, as when another work has taken it over. */
async function findObject({ client, discovery }: WorksContext, rule: ResourceIdentifier): Promise<Address | undefined> {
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
async function checkOrphaningRules(
  context: WorksContext,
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
    const other = await findObject(context, rule);
    if (other) others.push(other);
    else unmatched.push(`[${at}] matches no object (${qualifiedResource(rule)} ${objectKey(rule)})`);
  }
  return { others, problem: unmatched.map((text) => `spec.deleteOption.selectivelyOrphans.orphaningRules${text}`)[0] };
}

/** The same work's records for earlier hubs, which await eviction. */
export function predecessorsOf(records: Records, { metadata, spec }: WorkRecord): WorkRecord[] {
  return records
    .ofWork(spec.manifestWorkName)
    .filter((each) => each.metadata.name !== metadata.name && records.isOurs(each));
}

/** What a leaving namespace or CRD must not take with it: what this node's other records keep, and all of `isLiving` ones. */
export function objectsOfOtherWorks(
  records: Records,
  record: WorkRecord,
  leaving: readonly Address[],
  isLiving: (other: WorkRecord) => boolean,
): Address[] {
  if (!leaving.some(isContainer)) return [];
  return [...records.informer.values()]
    .filter((other) => other.metadata.name !== record.metadata.name)
    .flatMap((other) =>
      [...recordedIn(other).objects.values()].filter(
        ({ uid, keep, found }) => uid && (keep || found || isLiving(other)),
      ),
    );
}

/** Removes objects that a work's own edit or deletion names. That also binds its predecessors, or their eviction would overrule it. */
export async function removeObjects(
  context: WorksContext,
  { record, work, spec }: { record: WorkRecord; work: Desired<typeof workKind>; spec: WorkSpec },
  given: readonly RecordedObject[],
  staying: readonly Address[],
): Promise<Pending[]> {
  if (given.length === 0) return [];
  const { records, remover, nodeName } = context;
  const leaving = withKeepData(given, work);
  const { others, problem } = await checkOrphaningRules(context, spec, [...leaving, ...staying]);
  const options = {
    staying: [...staying, ...others, ...objectsOfOtherWorks(records, record, leaving, () => false)],
    ruleProblem: problem,
  };
  for (const predecessor of predecessorsOf(records, record)) {
    const known = recordedIn(predecessor).objects;
    const shared = leaving.filter((entry) => known.has(addressKey(entry)));
    const pending = await remover.remove(holderFor(nodeName, predecessor), shared, options);
    const waiting = new Map(pending.map((each) => [addressKey(each.entry), each]));
    if (pending.length > 0) return leaving.map((entry) => waiting.get(addressKey(entry)) ?? { entry });
  }
  return remover.remove(holderFor(nodeName, record), leaving, options);
}
