import type { NodeAgentStatus, PendingEviction, RecentEvictions } from "../../api/kinds/node-agent.ts";
import { timestamp } from "../../api/object.ts";
import { evictionKind, type Observed } from "../../proto/stream.ts";

export interface BrakeThresholds {
  evictionBrakeWorks: number;
  evictionBrakePercent: number;
}

interface FleetCounts {
  /** Works that the hub has. */
  present: number;
  /** Pending evictions whose work the hub does not have. */
  missing: number;
  /** Pending evictions that would delete objects. */
  deletingObjects: number;
  /** Evictions of the last day that deleted objects. Without them, a slow loss would never add up. */
  recent: number;
}

const hourMs = 3_600_000;
export const recentForMs = 24 * hourMs;

/** Those that still count. An admin's confirmation says that the loss until then was meant. */
export function stillRecent(all: readonly RecentEvictions[], nowMs: number, confirmedUntil = ""): RecentEvictions[] {
  return all.filter(
    ({ time, latestStart }) =>
      nowMs - Date.parse(time) < recentForMs && !(Date.parse(latestStart) <= Date.parse(confirmedUntil)),
  );
}

/** Counted by the hour, so that the list stays short. */
export function withRecent(all: readonly RecentEvictions[], startTime: string, nowMs: number): RecentEvictions[] {
  const last = all.at(-1);
  const time = timestamp(nowMs);
  if (!last || Math.floor(Date.parse(last.time) / hourMs) !== Math.floor(nowMs / hourMs)) {
    return [...all, { time, latestStart: startTime, count: 1 }];
  }
  const latestStart = Date.parse(startTime) > Date.parse(last.latestStart) ? startTime : last.latestStart;
  return [...all.slice(0, -1), { time, latestStart, count: last.count + 1 }];
}

export function brakeEngages(
  { present, missing, deletingObjects, recent }: FleetCounts,
  thresholds: BrakeThresholds,
): boolean {
  const lost = deletingObjects + recent;
  return (
    lost > thresholds.evictionBrakeWorks && lost * 100 > (present + missing + recent) * thresholds.evictionBrakePercent
  );
}

interface NodeBrake {
  engaged: boolean;
  /**
   * Evictions that had started by this time stay held when the count falls. Their deadlines pass while they wait, so
   * otherwise restoring some works would evict the rest at once.
   */
  heldUntil: string | undefined;
  /** The NodeAgent's annotation. It releases the evictions that had started by that time. */
  confirmedUntil: string | undefined;
}

export function pendingEviction({ name, status }: Observed<typeof evictionKind>, brake: NodeBrake): PendingEviction {
  const { due: _, ...facts } = status;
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
