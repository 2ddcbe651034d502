import { type Finding, findCondition, finding } from "../../api/conditions.ts";
import { parseGracePeriod } from "../../api/duration.ts";
import type { NodeAgent, NodeAgentStatus } from "../../api/kinds/node-agent.ts";
import { timestamp } from "../../api/object.ts";
import { retirementConditions } from "../../api/retirement.ts";
import { rolloutLabel } from "../../api/rollout.ts";
import { someOf } from "../../api/wording.ts";
import type { Holdings } from "./holdings.ts";

const defaultGraceMs = 3_600_000;

export interface Departure {
  condition: Finding;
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

function departure(reason: string, message: string, recheckInMs?: number): Departure {
  const condition = finding(retirementConditions.nodeDeleted, true, reason, `the Node has been deleted; ${message}`);
  return { condition, recheckInMs };
}

/** For a NodeAgent that outlives its other records, as the only note of the data that was left behind. */
export const keptAsNote = departure(
  "ListsLeftovers",
  "this NodeAgent is kept for its list of leftovers until you delete it",
);

/** Why only an admin can let the records go. Force is that decision. */
function reasonToAsk({ volumes, snapshots }: Holdings, status: NodeAgentStatus): [string, string] | undefined {
  if (status.retirement?.ending === "Forced") return undefined;
  const { orphanCount = 0, agentID } = status;
  const held = [...volumes, ...snapshots].map(({ metadata }) => metadata.name);
  if (orphanCount > 0) held.unshift(`${orphanCount} orphans`);
  if (held.length > 0) return ["HoldsVolumes", `it held volumes (${someOf(held, 3, "; ")})`];
  // As after a restore into a cluster whose nodes have yet to join.
  return agentID === undefined ? ["NeverSeen", "this NodeAgent has never heard what it held"] : undefined;
}

/** A rollout makes its works again. A hold outlasts the count, or the return of some Nodes would let the rest go. */
function isBraked({ works }: Holdings, status: NodeAgentStatus, isMassDeparture: () => boolean): boolean {
  const shown = findCondition(status.conditions, retirementConditions.nodeDeleted)?.reason;
  if (status.retirement?.ending === "Forced" || shown === "RemovingRecords") return false;
  const hasOwnWorks = works.some(({ metadata }) => metadata.labels?.[rolloutLabel] === undefined);
  return hasOwnWorks && (shown === "ManyNodesMissing" || isMassDeparture());
}

/** Times are stored in whole seconds, rounded down. */
function graceStartMs({ conditions, retirement }: NodeAgentStatus, nowMs: number): number {
  const deletedAt = findCondition(conditions, retirementConditions.nodeDeleted)?.lastTransitionTime ?? timestamp(nowMs);
  return Math.max(Date.parse(deletedAt), Date.parse(retirement?.since ?? deletedAt)) + 1000;
}

/** What becomes of the records of a node whose Node does not exist. */
export function planDeparture(
  { metadata, status = {} }: NodeAgent,
  holdings: Holdings,
  nowMs: number,
  isMassDeparture: () => boolean,
): Departure {
  const decide = `to let its records go and keep all data, run: nodeward retire ${metadata.name} --force`;
  const question = reasonToAsk(holdings, status);
  if (question) return departure(question[0], `${question[1]}, so its records wait for it to return; ${decide}`);
  const graceMs = gracePeriodMs(status.gracePeriod);
  const dueMs = graceStartMs(status, nowMs) + graceMs;
  if (dueMs > Date.UTC(9999, 0)) return departure("GracePeriodOff", "its records stay until you delete them");
  if (dueMs > nowMs) {
    return departure("GracePeriod", `its works and records go at ${timestamp(dueMs)} unless it returns`, dueMs - nowMs);
  }
  if (isBraked(holdings, status, isMassDeparture)) {
    return departure("ManyNodesMissing", `so were those of most works, so its own wait for it to return; ${decide}`);
  }
  return departure("RemovingRecords", "its works and records are being removed");
}
