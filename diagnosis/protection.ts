/** How well a claim's data would outlive its node. */

import type { Freshness, Standing } from "../proto/page.ts";

const dayMs = 86_400_000;

/**
 * A backup is fresh until a policy of its claim would call the next one overdue, or for a day if there is no policy.
 * `overdueAt` gives those times, for a backup that was cut at the given one.
 */
export function freshnessOf(
  cutAt: string | undefined,
  overdueAt: (cutMs: number) => number[],
  nowMs: number,
): Freshness {
  if (!cutAt) return "none";
  const cutMs = Date.parse(cutAt);
  const deadlines = overdueAt(cutMs);
  return nowMs <= (deadlines.length > 0 ? Math.min(...deadlines) : cutMs + dayMs) ? "fresh" : "old";
}

const losses: Record<Freshness, Standing> = {
  none: { level: "error", state: "Everything", note: "it has no backup" },
  old: { level: "warning", state: "Writes since an old backup", note: "" },
  fresh: { level: "ok", state: "Writes since its backup", note: "" },
};

/** What a volume would lose with its node. */
export function lossOf(backup: Freshness | null): Standing {
  return backup ? losses[backup] : { level: "unknown", state: "Unknown", note: "its backups cannot be read" };
}
