import type { NodeAgentStatus, PendingEviction } from "../../api/kinds/node-agent.ts";
import type { Observed } from "../../proto/messages.ts";

export interface BrakeThresholds {
  evictionBrakeWorks: number;
  evictionBrakePercent: number;
}

export interface FleetCounts {
  /** Works that the hub has. */
  present: number;
  /** Pending evictions whose work the hub does not have. */
  missing: number;
  /** Pending evictions that would delete objects. */
  deletingObjects: number;
}

export function brakeEngages({ present, missing, deletingObjects }: FleetCounts, thresholds: BrakeThresholds): boolean {
  return (
    deletingObjects > thresholds.evictionBrakeWorks &&
    deletingObjects * 100 > (present + missing) * thresholds.evictionBrakePercent
  );
}

export interface NodeBrake {
  engaged: boolean;
  /**
   * Evictions that had started by this time stay held when the count falls. Their deadlines pass while they wait, so
   * otherwise restoring some works would evict the rest at once.
   */
  heldUntil: string | undefined;
  /** The NodeAgent's annotation. It releases the evictions that had started by that time. */
  confirmedUntil: string | undefined;
}

export function pendingEviction({ name, eviction }: Observed, brake: NodeBrake): PendingEviction | undefined {
  if (!eviction) return undefined;
  const { due: _, ...facts } = eviction;
  const startedBy = (time: string = ""): boolean => Date.parse(facts.startTime) <= Date.parse(time);
  const held =
    facts.deletesObjects && (brake.engaged || startedBy(brake.heldUntil)) && !startedBy(brake.confirmedUntil);
  const message = held
    ? "held by the brake until the work returns or `nodeward evictions confirm` is run"
    : facts.message;
  return { record: name, ...facts, held, message };
}

export function byDeadline(left: PendingEviction, right: PendingEviction): number {
  return left.deadline.localeCompare(right.deadline) || left.record.localeCompare(right.record);
}

export function countEvictions(evictions: readonly PendingEviction[]): NonNullable<NodeAgentStatus["evictionCounts"]> {
  const heldStarts = evictions.filter((each) => each.held).map((each) => each.startTime);
  return {
    pending: evictions.length,
    missing: evictions.filter((each) => each.reason === "WorkMissing").length,
    deletingObjects: evictions.filter((each) => each.deletesObjects).length,
    held: heldStarts.length,
    latestHeldStart: heldStarts.sort().at(-1),
  };
}
