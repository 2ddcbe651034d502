import { isTrue } from "../../api/conditions.ts";
import { conditionTypes, sha256 } from "../../api/names.ts";
import { eachAtOnce } from "../../kube/each-at-once.ts";
import type { Desired, Welcome } from "../../proto/messages.ts";
import { type WorkSpec, workKind } from "../../proto/work-messages.ts";
import { soonest, type WorksContext } from "./context.ts";
import { letGo, predecessorsOf } from "./letting-go.ts";
import { inStages } from "./objects/kind-order.ts";
import { isStale } from "./objects/manifest-error.ts";
import { holderFor } from "./objects/marks.ts";
import { resolveTargets, type Target } from "./objects/targets.ts";
import { knowledgeOf } from "./records/ledger.ts";
import { type LedgerPlan, namerOf, planLedger } from "./records/ledger-plan.ts";
import type { WorkRecord } from "./records/records.ts";
import { type Sighting, workReport } from "./report.ts";
import type { Assignment, ObjectResult } from "./tracked-object.ts";
import type { WorkObjects } from "./work-objects.ts";

export interface WorkPass {
  hub: Welcome;
  work: Desired;
  spec: WorkSpec;
  record: WorkRecord | undefined;
  /** The record that someone deleted, until there is a new one. Only it knows what has left the spec meanwhile. */
  lostRecord?: WorkRecord;
  objects: WorkObjects;
}

async function syncAll(
  { spec, objects }: WorkPass,
  targets: readonly Target[],
  plan: LedgerPlan,
  how: Pick<Assignment, "holder" | "predecessors" | "frozen">,
): Promise<ObjectResult[]> {
  const results: ObjectResult[] = [];
  for (const stage of inStages(targets)) {
    await eachAtOnce(stage, async (target) => {
      const entry = plan.wanted.get(target.key) ?? target;
      results.push(await objects.get(target.key).sync({ target, entry, executor: spec.executor, ...how }));
    });
  }
  return results;
}

/** One pass over a work whose intent is Create: record, apply, prune, report. Returns when to run again, if at all. */
export async function applyWork(context: WorksContext, pass: WorkPass): Promise<number | undefined> {
  const { records, discovery, link, nodeName } = context;
  const { hub, work, spec, objects } = pass;
  const { targets, unresolved } = await resolveTargets(discovery, spec);
  const known = knowledgeOf(pass.record ?? pass.lostRecord);
  const plan = planLedger(known.objects, spec, { targets, unresolved });
  for (const entry of plan.wanted.values()) entry.namedBy = namerOf(work);
  const contents = sha256(targets.map(({ contentDigest, completeRule }) => contentDigest + completeRule).join()).slice(
    0,
    16,
  );
  const frozen = known.completeAt === contents;

  const intent = { objects: [...plan.wanted.values(), ...plan.spared, ...plan.leaving], completeAt: known.completeAt };
  let record = pass.record
    ? await records.writeLedger(await records.claim(pass.record), work, intent)
    : await records.create(hub, work, intent);

  const holder = holderFor(nodeName, record);
  const predecessors = predecessorsOf(records, record).map((earlier) => holderFor(nodeName, earlier));
  const results = await syncAll(pass, targets, plan, { holder, predecessors, frozen });
  const pruning = await letGo(context, { record, work, spec }, plan.leaving, [
    ...targets,
    ...plan.spared,
    ...unresolved,
  ]);

  const unplaced = unresolved.map((meta): Sighting => ({ meta, exists: undefined, error: meta.error, rules: [] }));
  const sightings = [...results.map(({ sighting }) => sighting), ...unplaced].sort(
    (a, b) => a.meta.ordinal - b.meta.ordinal,
  );
  const report = workReport(sightings, pruning);
  const entries = [...results.map(({ entry }) => entry), ...plan.spared, ...pruning.map(({ entry }) => entry)];
  const hasEnded = report.state === "Created" && isTrue(report.conditions, "Complete");
  const isComplete = hasEnded || (frozen && sightings.some(({ exists }) => exists === undefined));
  const tell = (): void =>
    link.reporter(workKind).set(work.name, { uid: work.uid, revision: work.revision, ...report });
  // Complete goes on record before it is reported, so that a restart cannot run a finished Job again.
  const ledger = { objects: entries, completeAt: isComplete ? contents : undefined };
  record = await records.writeLedger(record, work, ledger).catch((error: unknown) => {
    // A record that cannot be written must not leave an older Healthy standing.
    if (!isStale(error) && !isTrue(report.conditions, conditionTypes.healthy) && !isComplete) tell();
    throw error;
  });
  tell();
  await records.writeInventory(record, entries);

  const mayResolve = unresolved.some(({ error }) => error.retry === "soon");
  return soonest([
    ...results.map(({ retryInMs }) => retryInMs),
    await objects.awaitRemoval(pruning),
    mayResolve ? objects.retryDelayMs() : undefined,
  ]);
}
