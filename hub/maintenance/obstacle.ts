import type { Finding } from "../../api/conditions.ts";
import type { NodeMaintenance } from "../../api/kinds/node-maintenance.ts";
import { annotationOf, isUrgent } from "../../api/maintenance.ts";
import { requestPolicyConditions } from "../../api/reasons/policies.ts";
import { someOf } from "../../api/wording.ts";
import type { Closure } from "./policies/policy-index.ts";

/** Why a request waits. */
export interface Obstacle {
  message: string;
  /** The keys of the first few requests that use up what it waits for. */
  behind?: string[];
  /** Set if the cause is a policy's window, freeze, hold or mistake, and not a lack of room. */
  closure?: Closure;
}

const { permitted } = requestPolicyConditions;

/** The condition turns True when a policy's wait ends, so its time tells a requestor from when a deadline may run. */
export function permission(request: NodeMaintenance, obstacle: Obstacle | undefined): Finding[] {
  if (obstacle?.closure) return [permitted.make(false, obstacle.closure.reason, obstacle.message)];
  const wasKept = permitted.find(request.status?.conditions)?.status === "False";
  return wasKept ? [permitted.make(true, "Permitted", "no window, freeze or hold is what it waits for")] : [];
}

/** For the moment of admission. */
export function urgencyOf(request: NodeMaintenance): Finding[] {
  if (!isUrgent(request)) return [];
  const reason = annotationOf(request, "reason");
  const message = `admitted as urgent, whatever the policies' windows, freezes and holds say${reason ? `: ${reason}` : ""}`;
  return [permitted.make(true, "Urgent", message)];
}

/** What makes a node count against a limit, in words, and the key of the request if it is one. */
export interface Use {
  cause: string;
  request?: string;
}

const usesNamed = 5;

/** `uses` are by node. */
export function usedUp(limit: string, verb: string, uses: Iterable<[string, Use]>): Obstacle {
  const sorted = [...uses].sort(([left], [right]) => (left < right ? -1 : 1));
  const named = sorted.map(([node, { cause }]) => `${node} (${cause})`);
  return {
    message: sorted.length > 0 ? `${limit}, ${verb} by ${someOf(named, usesNamed)}` : limit,
    behind: sorted.flatMap(([, { request }]) => request ?? []).slice(0, usesNamed),
  };
}
