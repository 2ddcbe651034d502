import { apiAccessKind } from "../../api/api-access.ts";
import { finding } from "../../api/conditions.ts";
import { workKind } from "../../proto/work-messages.ts";
import type { AgentContext } from "../context.ts";

/** Tells the hub why no work is applied or deleted here. It never answers Deleted: earlier objects may remain. */
export function declineWorks({ link }: AgentContext): void {
  const works = link.mirror(workKind);
  const reporter = link.reporter(workKind);
  works.onChange((name) => {
    const work = works.items.get(name);
    if (!work) return reporter.delete(name);
    const why = ["WorksOff", "the node's agent runs with --works off"] as const;
    const conditions = [
      work.intent === "Delete" ? finding("Deleting", true, ...why) : finding("Applied", false, ...why),
    ];
    reporter.set(name, { uid: work.uid, revision: work.revision, conditions });
  });
  reporter.markComplete();
  link.reporter(apiAccessKind).markComplete();
}
