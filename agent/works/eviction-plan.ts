import { formatDuration } from "../../api/duration.ts";

export interface EvictionFacts {
  graceMs: number;
  /** Until start + grace. */
  leftMs: number;
  /** How long the present stream has had a complete snapshot. */
  syncedForMs: number;
  /** The present hub has a work of the record's name, which is not applied yet. */
  awaitsSuccessor: boolean;
}

export interface EvictionStep {
  /** Only the hub's permission is lacking. */
  due: boolean;
  message: string;
  recheckInMs?: number;
}

/** A node that has just come back, or a hub that has just started, may not have the whole picture yet. */
export function settleMs(graceMs: number): number {
  return Math.min(60_000, graceMs / 2);
}

/** What a record whose clock runs is waiting for. */
export function planEviction({ graceMs, leftMs, syncedForMs, awaitsSuccessor }: EvictionFacts): EvictionStep {
  const unsettledMs = settleMs(graceMs) - syncedForMs;
  if (leftMs > 0) {
    return {
      due: false,
      recheckInMs: leftMs,
      message: "waiting for the grace period to end; the work's return cancels it",
    };
  }
  if (unsettledMs > 0) {
    const message = `waiting until the stream has been in sync for ${formatDuration(settleMs(graceMs))}`;
    return { due: false, recheckInMs: unsettledMs, message };
  }
  if (awaitsSuccessor) return { due: false, message: "waiting until the present hub's work of this name is applied" };
  return { due: true, message: "waiting for the hub's permission" };
}
