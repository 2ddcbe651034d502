import { apiAccessCondition, apiAccessKind } from "../../api/api-access.ts";
import { finding, truncate } from "../../api/conditions.ts";
import type { Outage } from "../../kube/outage.ts";
import { workKind } from "../../proto/work-messages.ts";
import type { HubLink } from "../stream/hub-link.ts";
import type { Reporter } from "../stream/reporter.ts";
import { unobservedWork } from "./report.ts";

const advice = {
  Unauthorized: "give the agent a valid token, as a restart of its pod does",
  Forbidden: "give the agent its rights back; nodeward doctor lists those that it lacks",
  Unreachable: "check the way from the node to the API server",
};

/** Tells the hub whether this agent follows the API server. */
export function reportAccess(reporter: Reporter, outage: Outage | undefined): void {
  if (outage) {
    const message = `the agent sees no work's objects, as ${truncate(outage.message, 512)}; ${advice[outage.reason]}`;
    reporter.set(apiAccessKind, { conditions: [finding(apiAccessCondition, false, outage.reason, message)] });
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
    work.intent === "Delete" ? [finding("Deleting", true, "WorkDeleting", message)] : unobservedWork(message);
  reporter.set(name, { uid: work.uid, revision: work.revision, conditions });
}
