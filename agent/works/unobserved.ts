import { truncate } from "../../api/conditions.ts";
import { nodeConditions } from "../../api/reasons/nodes.ts";
import { workConditions } from "../../api/reasons/works.ts";
import type { Outage } from "../../kube/informer.ts";
import { apiAccessKind, workKind } from "../../proto/stream.ts";
import type { AgentContext } from "../context.ts";
import type { HubLink, Reporter } from "../stream/stream.ts";
import { unobservedWork } from "./report.ts";

const advice = {
  Unauthorized: "give the agent a valid token, as a restart of its pod does",
  Forbidden: "give the agent its rights back; nodeward doctor lists those that it lacks",
  Unreachable: "check the way from the node to the API server",
};

/** Tells the hub whether this agent follows the API server. */
export function reportAccess(reporter: Reporter<typeof apiAccessKind>, outage: Outage | undefined): void {
  if (outage) {
    const message = `the agent sees no work's objects, as ${truncate(outage.message, 512)}; ${advice[outage.reason]}`;
    reporter.set(apiAccessKind, { conditions: [nodeConditions.apiAccessible.make(false, outage.reason, message)] });
  } else {
    reporter.delete(apiAccessKind);
  }
  reporter.markComplete();
}

/** Takes back what was last said of a work, which may no longer be so. */
export function reportUnobserved(link: HubLink, name: string, cause: string): void {
  const [work, reporter] = [link.mirror(workKind).items.get(name), link.reporter(workKind)];
  if (!work || work.intent === "Hold") return reporter.delete(name);
  const message = truncate(`the agent cannot see the work's objects: ${cause}`);
  const conditions =
    work.intent === "Delete" ? [workConditions.deleting.make(true, "WorkDeleting", message)] : unobservedWork(message);
  reporter.set(name, { uid: work.uid, revision: work.revision, conditions });
}

/** Tells the hub why no work is applied or deleted here. It never answers Deleted: earlier objects may remain. */
export function reportWorksOff({ link }: AgentContext): void {
  const works = link.mirror(workKind);
  const reporter = link.reporter(workKind);
  works.onChange((name) => {
    const work = works.items.get(name);
    if (!work) return reporter.delete(name);
    const why = ["WorksOff", "the node's agent runs with --works off"] as const;
    const { deleting, applied } = workConditions;
    const conditions = [work.intent === "Delete" ? deleting.make(true, ...why) : applied.make(false, ...why)];
    reporter.set(name, { uid: work.uid, revision: work.revision, conditions });
  });
  reporter.markComplete();
  link.reporter(apiAccessKind).markComplete();
}
