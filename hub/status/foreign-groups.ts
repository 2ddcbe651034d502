import { nodeConditions } from "../../api/reasons/nodes.ts";
import type { ForeignGroupList } from "../../proto/generated/status.ts";
import { foreignGroupKind, storageHealthKind } from "../../proto/stream.ts";
import type { HubContext } from "../context.ts";

/** Gives what a node has in LVM that is not ours. Only a connected agent's present word counts. */
export function foreignGroupsOf({ fleet }: HubContext): (node: string) => ForeignGroupList {
  const [reports, health] = [fleet.reports(foreignGroupKind), fleet.reports(storageHealthKind)];
  return (node) => {
    const ready = nodeConditions.storageReady.find(health.of(node).get(node)?.conditions);
    if (!fleet.sessions.has(node)) return { groups: [], problem: `the agent of node ${node} is not connected` };
    if (ready?.status === "False") return { groups: [], problem: ready.message };
    if (!reports.isComplete(node)) return { groups: [], problem: `the agent of node ${node} has not read LVM` };
    return { groups: [...reports.of(node).values()].map(({ status }) => status), problem: "" };
  };
}
