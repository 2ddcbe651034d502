import { sha256 } from "../../api/names.ts";
import { workConditions } from "../../api/reasons/works.ts";
import { isStale } from "../../kube/api-error.ts";
import { eachAtOnce } from "../../kube/each-at-once.ts";
import type { Welcome, WorkSpec } from "../../proto/generated/agent.ts";
import { type Desired, workKind } from "../../proto/stream.ts";
import { soonest, type WorksContext } from "./context.ts";
import { inStages } from "./objects/address.ts";
import { holderFor } from "./objects/marks.ts";
import { resolveTargets, type Target } from "./objects/targets.ts";
import { type Ledger, recordedIn } from "./records/ledger.ts";
import { type LedgerPlan, planLedger, shortUidOf } from "./records/ledger-plan.ts";
import type { WorkRecord } from "./records/records.ts";
import { predecessorsOf, removeObjects } from "./remove-objects.ts";
import { type Observation, workReport } from "./report.ts";
import type { ObjectResult, SyncInput, TrackedObjects } from "./tracked-objects.ts";

export interface WorkPass {
  hub: Welcome;
  work: Desired<typeof workKind>;
  spec: WorkSpec;
  record: WorkRecord | undefined;
  /** The record that someone deleted, until there is a new one. Only it knows what has left the spec meanwhile. */
  lostRecord?: WorkRecord;
  objects: TrackedObjects;
}

interface Plan extends Awaited<ReturnType<typeof resolveTargets>> {
  plan: LedgerPlan;
  intent: Ledger;
}

async function syncAll(
  { spec, objects }: WorkPass,
  targets: readonly Target[],
  plan: LedgerPlan,
  how: Pick<SyncInput, "holder" | "predecessors" | "workIsComplete">,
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

/** What the record must say before anything of the spec is applied. */
async function planPass({ discovery }: WorksContext, { work, spec, record, lostRecord }: WorkPass): Promise<Plan> {
  const { targets, unresolved } = await resolveTargets(discovery, spec);
  const known = recordedIn(record ?? lostRecord);
  const plan = planLedger(known.objects, spec, { targets, unresolved });
  for (const entry of plan.wanted.values()) entry.namedBy = shortUidOf(work);
  const intent = { objects: [...plan.wanted.values(), ...plan.spared, ...plan.leaving], completeAt: known.completeAt };
  return { targets, unresolved, plan, intent };
}

/** For a new work that is held until it has its finalizer. If it goes without one, eviction.ts ends the record. */
export async function recordAhead(context: WorksContext, pass: WorkPass): Promise<WorkRecord> {
  return context.records.create(pass.hub, pass.work, (await planPass(context, pass)).intent);
}

/** One pass over a work whose intent is Create: record, apply, prune, report. Returns when to run again, if at all. */
export async function applyWork(context: WorksContext, pass: WorkPass): Promise<number | undefined> {
  const { records, link, nodeName } = context;
  const { hub, work, spec, objects } = pass;
  const { targets, unresolved, plan, intent } = await planPass(context, pass);
  const contents = sha256(targets.map(({ contentDigest, completeRule }) => contentDigest + completeRule).join()).slice(
    0,
    16,
  );
  const workIsComplete = intent.completeAt === contents;

  let record = pass.record
    ? await records.writeLedger(await records.claim(pass.record), work, intent)
    : await records.create(hub, work, intent);

  const holder = holderFor(nodeName, record);
  const predecessors = predecessorsOf(records, record).map((earlier) => holderFor(nodeName, earlier));
  const results = await syncAll(pass, targets, plan, { holder, predecessors, workIsComplete });
  const pruning = await removeObjects(context, { record, work, spec }, plan.leaving, [
    ...targets,
    ...plan.spared,
    ...unresolved,
  ]);

  const unplaced = unresolved.map((meta): Observation => ({ meta, exists: undefined, error: meta.error, rules: [] }));
  const observations = [...results.map(({ observation }) => observation), ...unplaced].sort(
    (a, b) => a.meta.ordinal - b.meta.ordinal,
  );
  const report = workReport(observations, pruning);
  const entries = [...results.map(({ entry }) => entry), ...plan.spared, ...pruning.map(({ entry }) => entry)];
  const hasEnded = report.state === "Created" && workConditions.complete.isTrue(report.conditions);
  const isComplete = hasEnded || (workIsComplete && observations.some(({ exists }) => exists === undefined));
  const tell = (): void =>
    link.reporter(workKind).set(work.name, { uid: work.uid, revision: work.revision, ...report });
  // Complete goes on record before it is reported, so that a restart cannot run a finished Job again.
  const ledger = { objects: entries, completeAt: isComplete ? contents : undefined };
  record = await records.writeLedger(record, work, ledger).catch((error: unknown) => {
    // A record that cannot be written must not leave an older Healthy standing.
    if (!isStale(error) && !workConditions.healthy.isTrue(report.conditions) && !isComplete) tell();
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
