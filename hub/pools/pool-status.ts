import type { Finding } from "../../api/conditions.ts";
import type { NodePool, NodePoolStatus } from "../../api/kinds/node-pool.ts";
import { poolConditions } from "../../api/reasons/nodes.ts";
import type { ReasonOf } from "../../api/reasons/reasons.ts";
import { someOf } from "../../api/wording.ts";
import { eventsOf } from "../../diagnosis/events.ts";
import type { EventNote } from "../../kube/events.ts";
import { type Bounds, countOf } from "../maintenance-limits.ts";
import type { LayoutFindings } from "./layout.ts";
import type { Shortfall } from "./layout-plan.ts";
import type { Membership } from "./membership.ts";

type PoolReason = ReasonOf<(typeof poolConditions)[keyof typeof poolConditions]>;

/** A part of a pool's status. A condition that no part gives is removed. */
export interface StatusPart {
  status?: Omit<NodePoolStatus, "conditions">;
  condition?: Finding<PoolReason>;
}

const conflictsShown = 20;
const rivalsShown = 10;
/** What only the user can put right comes first. */
const byUrgency: Shortfall["reason"][] = [
  "SelectorsOverlap",
  "NameTaken",
  "WriteFailed",
  "Paused",
  "NotReady",
  "NotEnrolled",
  "Pending",
];

export function conflictPart(pool: string, membership: Membership): StatusPart {
  const contested = membership.contestedOf(pool);
  if (contested.size === 0) {
    const condition = poolConditions.conflict.make(false, "NoConflict", "no other pool selects the pool's nodes");
    return { status: { conflictingNodes: 0, conflicts: undefined }, condition };
  }
  const conflicts = [...contested].sort().map((node) => {
    const { pool: staysIn, rivals = [] } = membership.placementOf(node) ?? {};
    return { node, pools: rivals.slice(0, rivalsShown), staysIn };
  });
  const described = conflicts.map(
    ({ node, pools, staysIn }) =>
      `${node} matches ${pools.join(" and ")}, and stays in ${staysIn ?? "the default pool"}`,
  );
  const message = `${someOf(described, 3, "; ")}; change the node's labels or a nodeSelector`;
  return {
    status: { conflictingNodes: contested.size, conflicts: conflicts.slice(0, conflictsShown) },
    condition: poolConditions.conflict.make(true, "SeveralPoolsMatch", message),
  };
}

export function layoutPart(
  { spec }: NodePool,
  members: ReadonlySet<string>,
  findings: LayoutFindings | "StorageOff" | undefined,
): StatusPart {
  const { volumeGroups } = poolConditions;
  const status = { volumeGroups: undefined, readyVolumeGroups: undefined };
  if (!spec.volumeGroups?.length) return { status };
  if (findings === "StorageOff") {
    const message = "spec.volumeGroups has no effect, because the hub runs with --storage off";
    return { status, condition: volumeGroups.make(false, "StorageOff", message) };
  }
  if (!findings || [...members].some((node) => !findings.has(node))) {
    const message = "waiting for the pool's controllers to list the LVMVolumeGroups and go through the members";
    return { condition: volumeGroups.make("Unknown", "Pending", message) };
  }
  const groups = [...members].flatMap((node) => findings.get(node) ?? []);
  const shortfalls = groups.filter((shortfall) => shortfall !== null);
  const counts = { volumeGroups: groups.length, readyVolumeGroups: groups.length - shortfalls.length };
  const summary = `${counts.readyVolumeGroups} of ${groups.length} groups are ready`;
  const reason = byUrgency.find((each) => shortfalls.some((shortfall) => shortfall.reason === each));
  if (!reason) return { status: counts, condition: volumeGroups.make(true, "Ready", summary) };
  const causes = new Set(shortfalls.filter((each) => each.reason === reason).map(({ message }) => message));
  const message = `${summary}: ${someOf([...causes].sort(), 3, "; ")}`;
  return { status: counts, condition: volumeGroups.make(false, reason, message) };
}

/** Whether the controllers are about to run, or run and are about to report. */
export function isUnsettled(running: Finding<PoolReason>, all: readonly Finding<PoolReason>[]): boolean {
  if (running.status === "True") return all.some(({ status }) => status === "Unknown");
  return running.reason === "Starting" || running.reason === "Restarting";
}

/** An Event for each condition whose reason is new, unless it is a passing state or was never in doubt. */
export function poolEvents({ status }: NodePool, findings: readonly Finding<PoolReason>[]): EventNote[] {
  const passing: PoolReason[] = ["Starting", "Pending", "NotEnrolled"];
  const lasting = findings.filter(({ reason }) => !passing.includes(reason));
  return eventsOf("pool", status?.conditions, lasting, ({ reason }, before) => before && reason);
}

/** `key` is the MaintenanceOperatorConfig's namespace/name. */
export type ClusterBudget = { key: string; bounds: Bounds; nodes: number } | "MaintenanceOff" | "Unread";

/** How many healthy nodes the bounds let into maintenance together. */
function atOnce({ maxParallelOperations, maxUnavailable }: Bounds, nodes: number): number {
  return Math.min(countOf(maxParallelOperations, nodes, Math.ceil), countOf(maxUnavailable, nodes, Math.floor));
}

/** Says when fewer nodes can be maintained at once than the pool's spec suggests. */
export function limitPart({ spec }: NodePool, members: number, cluster: ClusterBudget): StatusPart {
  const part = (
    holds: boolean | "Unknown",
    reason: ReasonOf<typeof poolConditions.maintenance>,
    message: string,
  ): StatusPart => ({
    condition: poolConditions.maintenance.make(holds, reason, message),
  });
  if (!spec.maintenance) return {};
  if (cluster === "MaintenanceOff") {
    return part(false, cluster, "spec.maintenance has no effect, because the hub runs with --maintenance off");
  }
  if (cluster === "Unread") return part("Unknown", "Pending", "the hub has yet to list MaintenanceOperatorConfigs");
  if (spec.paused) return part(false, "Paused", "no member is admitted to maintenance while spec.paused is set");
  const own = Math.min(members, atOnce(spec.maintenance, members));
  if (own === 0 && members > 0) {
    const rounding = "a percentage in maxUnavailable is rounded down";
    return part(false, "AdmitsNothing", `spec.maintenance admits none of the ${members} members; ${rounding}`);
  }
  const allowed = `the pool allows ${own} of its ${members} members at a time`;
  const cap = atOnce(cluster.bounds, cluster.nodes);
  if (cap >= own) return part(true, "Reachable", allowed);
  const fix = `raise it in MaintenanceOperatorConfig ${cluster.key}`;
  return part(false, "CappedByCluster", `${allowed}, but the cluster's budget allows only ${cap || 0}; ${fix}`);
}
