import type { Desired } from "../../proto/messages.ts";
import type { WorkSpec } from "../../proto/work-messages.ts";
import type { WorksContext } from "./context.ts";
import { type Address, addressKey, isContainer } from "./objects/address.ts";
import { holderFor } from "./objects/marks.ts";
import { checkOrphaningRules } from "./objects/orphaning-rules.ts";
import type { Pending } from "./objects/removal.ts";
import { type KnownObject, knowledgeOf } from "./records/ledger.ts";
import { withDataTerms } from "./records/ledger-plan.ts";
import type { Records, WorkRecord } from "./records/records.ts";

/** The same work's records for earlier hubs, which await eviction. */
export function predecessorsOf(records: Records, { metadata, spec }: WorkRecord): WorkRecord[] {
  return records
    .ofWork(spec.manifestWorkName)
    .filter((each) => each.metadata.name !== metadata.name && records.isOurs(each));
}

/** What a leaving namespace or CRD must not take with it: what this node's other records keep, and all of `isLiving` ones. */
export function neighbours(
  records: Records,
  record: WorkRecord,
  leaving: readonly Address[],
  isLiving: (other: WorkRecord) => boolean,
): Address[] {
  if (!leaving.some(isContainer)) return [];
  return [...records.informer.values()]
    .filter((other) => other.metadata.name !== record.metadata.name)
    .flatMap((other) =>
      [...knowledgeOf(other).objects.values()].filter(
        ({ uid, keep, found }) => uid && (keep || found || isLiving(other)),
      ),
    );
}

/** Lets go of objects at a work's own word. That also binds its predecessors, or their eviction would overrule it. */
export async function letGo(
  context: WorksContext,
  { record, work, spec }: { record: WorkRecord; work: Desired; spec: WorkSpec },
  given: readonly KnownObject[],
  staying: readonly Address[],
): Promise<Pending[]> {
  if (given.length === 0) return [];
  const { records, remover, nodeName } = context;
  const leaving = withDataTerms(given, work);
  const { others, problem } = await checkOrphaningRules(context, spec, [...leaving, ...staying]);
  const terms = {
    staying: [...staying, ...others, ...neighbours(records, record, leaving, () => false)],
    ruleProblem: problem,
  };
  for (const predecessor of predecessorsOf(records, record)) {
    const known = knowledgeOf(predecessor).objects;
    const shared = leaving.filter((entry) => known.has(addressKey(entry)));
    const pending = await remover.remove(holderFor(nodeName, predecessor), shared, terms);
    const waiting = new Map(pending.map((each) => [addressKey(each.entry), each]));
    if (pending.length > 0) return leaving.map((entry) => waiting.get(addressKey(entry)) ?? { entry });
  }
  return remover.remove(holderFor(nodeName, record), leaving, terms);
}
