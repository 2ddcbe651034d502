import { truncate } from "../../api/conditions.ts";
import { workConditions } from "../../api/reasons/works.ts";
import { workKind } from "../../proto/stream.ts";
import type { WorkPass } from "./apply-work.ts";
import type { WorksContext } from "./context.ts";
import { describePending, type Pending } from "./objects/removal.ts";
import { resolveTargets } from "./objects/targets.ts";
import { recordedIn } from "./records/ledger.ts";
import { planDeletion, planLedger } from "./records/ledger-plan.ts";
import { recordNameOfWork, type WorkRecord } from "./records/records.ts";
import { removeObjects } from "./remove-objects.ts";

async function removeRecorded(context: WorksContext, pass: WorkPass, live: WorkRecord): Promise<Pending[]> {
  const { records } = context;
  const leaving = planDeletion(recordedIn(live).objects, pass.spec);
  // The policy goes on record first: if the work is now forced out, its eviction must keep the same objects.
  const record = await records.writeLedger(await records.claim(live), pass.work, { objects: leaving });
  const pending = await removeObjects(context, { ...pass, record }, leaving, []);
  const left = pending.map(({ entry }) => entry);
  await (pending.length === 0 ? records.release(record) : records.writeInventory(record, left));
  return pending;
}

/** Objects outlive a record that someone deleted, and their labels still say that they are ours. */
async function removeUnrecorded(
  context: WorksContext,
  { hub, work, spec, lostRecord }: WorkPass,
  name: string,
): Promise<Pending[]> {
  const resolved = await resolveTargets(context.discovery, spec);
  const { wanted, leaving: pruned } = planLedger(recordedIn(lostRecord).objects, spec, resolved);
  const absent = { metadata: { name }, spec: { hubHash: hub.hubHash, manifestWorkName: work.name } };
  // No ledger says that the executor was ever allowed to delete them.
  const named = resolved.targets.map((target) => ({
    ...target,
    keep: target.keep || spec.executor !== undefined,
    disposable: wanted.get(target.key)?.disposable,
  }));
  return removeObjects(context, { record: absent, work, spec }, [...named, ...pruned], []);
}

/** One pass over a work whose intent is Delete. It is answered Deleted once its objects and its record are gone. */
export async function deleteWork(context: WorksContext, pass: WorkPass): Promise<number | undefined> {
  const { hub, work, objects } = pass;
  const reporter = context.link.reporter(workKind);
  const answer = { uid: work.uid, revision: work.revision };
  const earlier = reporter.get(work.name);
  if (earlier?.state === "Deleted" && earlier.revision === work.revision) return undefined;

  const name = recordNameOfWork(hub, work.name);
  const record = await context.records.readLive(name);
  const pending = await (record ? removeRecorded(context, pass, record) : removeUnrecorded(context, pass, name));
  const deleting = workConditions.deleting.make(true, "WorkDeleting", truncate(describePending(pending)));
  reporter.set(work.name, pending.length > 0 ? { ...answer, conditions: [deleting] } : { ...answer, state: "Deleted" });
  return objects.awaitRemoval(pending);
}
