import type { Finding } from "../../api/conditions.ts";
import { parseGracePeriod } from "../../api/duration.ts";
import type { NodeAgent, NodeAgentStatus } from "../../api/kinds/node-agent.ts";
import { timestamp } from "../../api/object.ts";
import { nodeConditions } from "../../api/reasons/nodes.ts";
import type { ReasonOf } from "../../api/reasons/reasons.ts";
import { rolloutLabel } from "../../api/rollout.ts";
import { storageAnnotations } from "../../api/storage-names.ts";
import { someOf } from "../../api/wording.ts";
import type { NodeObjects } from "./node-objects.ts";

const defaultGraceMs = 3_600_000;

type Reason = ReasonOf<typeof nodeConditions.nodeDeleted>;

export interface DeletedNodePlan {
  condition: Finding<Reason>;
  recheckInMs?: number;
}

/** One that cannot be read never ends. */
export function gracePeriodMs(text: string | undefined): number {
  try {
    return text === undefined ? defaultGraceMs : parseGracePeriod(text);
  } catch {
    return Number.POSITIVE_INFINITY;
  }
}

function planned(reason: Reason, message: string, recheckInMs?: number): DeletedNodePlan {
  const condition = nodeConditions.nodeDeleted.make(true, reason, `the Node has been deleted; ${message}`);
  return { condition, recheckInMs };
}

/** For a NodeAgent that outlives its other records, as the only note of the data that was left behind. */
export const listsLeftovers = planned(
  "ListsLeftovers",
  "this NodeAgent is kept for its list of leftovers until you delete it",
);

/** Why only an admin can let the records go. Force is that decision. */
function reasonToAsk({ volumes, snapshots }: NodeObjects, status: NodeAgentStatus): [Reason, string] | undefined {
  if (status.retirement?.ending === "Forced") return undefined;
  const { orphanCount = 0, agentID } = status;
  const held = [...volumes, ...snapshots].map(({ metadata: { name, annotations } }) => {
    const claim = annotations?.[storageAnnotations.claim];
    return claim ? `${name} of claim ${claim}` : name;
  });
  if (orphanCount > 0) held.unshift(`${orphanCount} orphans`);
  if (held.length > 0) return ["HoldsVolumes", `it held volumes (${someOf(held, 3, "; ")})`];
  // As after a restore into a cluster whose nodes have yet to join.
  return agentID === undefined ? ["NeverSeen", "this NodeAgent has never heard what it held"] : undefined;
}

/** A rollout makes its works again. A hold outlasts the count, or the return of some Nodes would let the rest go. */
function isBraked({ works }: NodeObjects, status: NodeAgentStatus, isMassDeletion: () => boolean): boolean {
  const shown = nodeConditions.nodeDeleted.find(status.conditions)?.reason;
  if (status.retirement?.ending === "Forced" || shown === "RemovingRecords") return false;
  const hasOwnWorks = works.some(({ metadata }) => metadata.labels?.[rolloutLabel] === undefined);
  return hasOwnWorks && (shown === "ManyNodesMissing" || isMassDeletion());
}

/** Times are stored in whole seconds, rounded down. */
function graceStartMs({ conditions, retirement }: NodeAgentStatus, nowMs: number): number {
  const deletedAt = nodeConditions.nodeDeleted.find(conditions)?.lastTransitionTime ?? timestamp(nowMs);
  return Math.max(Date.parse(deletedAt), Date.parse(retirement?.since ?? deletedAt)) + 1000;
}

/** What becomes of the records of a node whose Node does not exist. */
export function planDeletedNode(
  { metadata, status = {} }: NodeAgent,
  onNode: NodeObjects,
  nowMs: number,
  isMassDeletion: () => boolean,
): DeletedNodePlan {
  const decide = `to let its records go and keep all data, run: nodeward retire ${metadata.name} --force`;
  const question = reasonToAsk(onNode, status);
  if (question) return planned(question[0], `${question[1]}, so its records wait for it to return; ${decide}`);
  const graceMs = gracePeriodMs(status.gracePeriod);
  const dueMs = graceStartMs(status, nowMs) + graceMs;
  if (dueMs > Date.UTC(9999, 0)) return planned("GracePeriodOff", "its records stay until you delete them");
  if (dueMs > nowMs) {
    return planned("GracePeriod", `its works and records go at ${timestamp(dueMs)} unless it returns`, dueMs - nowMs);
  }
  if (isBraked(onNode, status, isMassDeletion)) {
    return planned("ManyNodesMissing", `so were those of most works, so its own wait for it to return; ${decide}`);
  }
  return planned("RemovingRecords", "its works and records are being removed");
}
