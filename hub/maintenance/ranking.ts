import type { NodeMaintenance } from "../../api/kinds/node-maintenance.ts";
import { objectKey } from "../../api/object.ts";
import { wasAdmitted } from "./request-state.ts";

/**
 * Upstream's order: requestors with something under way, then those with the fewest requests queued, then the oldest.
 * Before them all goes a request that had been admitted and lost its status, since work on its node may have begun.
 */
export function ranked(queued: readonly NodeMaintenance[], holders: readonly NodeMaintenance[]): NodeMaintenance[] {
  const underWay = new Set(holders.map(({ spec }) => spec.requestorID));
  const counts = new Map<string, number>();
  for (const { spec } of queued) counts.set(spec.requestorID, (counts.get(spec.requestorID) ?? 0) + 1);
  const entries = queued.map((request) => {
    const { requestorID, nodeName } = request.spec;
    const bonus = (wasAdmitted(request) ? 10_000 : 0) + (underWay.has(requestorID) ? 1000 : 0);
    return {
      request,
      score: bonus + 100 - Math.min(100, counts.get(requestorID) ?? 0),
      // A space sorts before every character of a name, so this compares field by field.
      tieBreak: [request.metadata.creationTimestamp, nodeName, requestorID, objectKey(request.metadata)].join(" "),
    };
  });
  entries.sort((left, right) => right.score - left.score || (left.tieBreak < right.tieBreak ? -1 : 1));
  return entries.map(({ request }) => request);
}
