import { finding, truncate } from "../../api/conditions.ts";
import { workKind } from "../../proto/work-messages.ts";
import type { WorkPass } from "./apply-work.ts";
import type { WorksContext } from "./context.ts";
import { holderFor } from "./objects/marks.ts";
import { describePending } from "./objects/removal.ts";
import { knowledgeOf } from "./records/ledger.ts";
import { planDeletion } from "./records/ledger-plan.ts";
import { recordNameOfWork } from "./records/records.ts";

/** One pass over a work whose intent is Delete. It is answered Deleted once its objects and its record are gone. */
export async function deleteWork(
  context: WorksContext,
  { hub, work, spec, objects }: WorkPass,
): Promise<number | undefined> {
  const { records, remover, link, nodeName } = context;
  const reporter = link.reporter(workKind);
  const answer = { uid: work.uid, revision: work.revision };
  const earlier = reporter.get(work.name);
  if (earlier?.state === "Deleted" && earlier.revision === work.revision) return undefined;

  const live = await records.readLive(recordNameOfWork(hub, work.name));
  if (live) {
    const leaving = planDeletion(knowledgeOf(live).objects, spec);
    // The policy goes on record first: if the work is now forced out, its eviction must keep the same objects.
    const record = await records.writeLedger(await records.claim(live), work, { objects: leaving });
    const pending = await remover.remove(holderFor(nodeName, record), leaving, []);
    if (pending.length > 0) {
      const deleting = finding("Deleting", true, "WorkDeleting", truncate(describePending(pending)));
      reporter.set(work.name, { ...answer, conditions: [deleting] });
      await records.writeInventory(
        record,
        pending.map(({ entry }) => entry).filter(({ uid }) => uid !== undefined),
      );
      return objects.awaitRemoval(pending);
    }
    await records.release(record);
  }
  reporter.set(work.name, { ...answer, state: "Deleted" });
  return undefined;
}
