/** Scrubs, one mirror of a group at a time. The kernel forgets a scrub's result, so it is kept in a tag. */

import { parseGracePeriod } from "../../../api/duration.ts";
import { mirrorAnnotations } from "../../../api/mirrors.ts";
import { retag } from "../lvm/commands.ts";
import { keptMirrorsOf, type Mirror, scrub } from "../lvm/mirrors.ts";
import type { Group } from "../lvm/state.ts";
import { tagOf } from "../lvm/tags.ts";
import { exclusiveIn, type GroupItem, type KeyedDecision, operationOf, type PlanInput } from "./decision.ts";
import type { Drift } from "./disk-plan.ts";

const usualEveryMs = 30 * 24 * 3_600_000;

export interface ScrubResult {
  endedAtMs: number;
  /** In sectors. */
  mismatches: number;
  isCutShort: boolean;
}

export function lastScrubOf(mirror: Mirror): ScrubResult | undefined {
  const [, seconds, mismatches, cut] = /^(\d{1,11}):(\d+)(:cut)?$/.exec(tagOf(mirror, "scrubbed") ?? "") ?? [];
  if (seconds === undefined) return undefined;
  return { endedAtMs: Number(seconds) * 1000, mismatches: Number(mismatches), isCutShort: cut !== undefined };
}

export function liveMismatchesOf({ raids }: Mirror): number {
  return raids.reduce((sum, { mismatches }) => sum + mismatches, 0);
}

/** A setting that cannot be read is named in `problems`, and switches no scrub off. */
function scheduleOf({ annotations }: GroupItem): { everyMs: number; afterMs: number; problems: string[] } {
  const { [mirrorAnnotations.scrubEvery]: every, [mirrorAnnotations.scrubAfter]: after } = annotations;
  const afterMs = /^\d{4}-\d\d-\d\dT.*(Z|[+-]\d\d:\d\d)$/.test(after ?? "") ? Date.parse(after ?? "") : Number.NaN;
  const badTime = `annotation ${mirrorAnnotations.scrubAfter} is not a time like 2027-01-31T02:00:00Z`;
  const problems = after !== undefined && Number.isNaN(afterMs) ? [badTime] : [];
  try {
    return { everyMs: every === undefined ? usualEveryMs : parseGracePeriod(every), afterMs, problems };
  } catch {
    problems.push(`annotation ${mirrorAnnotations.scrubEvery} is neither off nor a duration like 168h`);
    return { everyMs: usualEveryMs, afterMs, problems };
  }
}

export function scheduleDrifts(item: GroupItem): Drift[] {
  return scheduleOf(item).problems.map((message) => ({ reason: "ValidationFailed", message }));
}

/** A reboot, a growth and a snapshot each end a scrub without a trace in the kernel. This shows the first two. */
function stampOf({ raids }: Mirror, { scan }: PlanInput): string {
  return `${scan.bootId}:${raids.reduce((sum, { sizeBytes }) => sum + sizeBytes, 0n)}`;
}

function isAtRest({ raids, hasThickSnapshots }: Mirror): boolean {
  const isWhole = raids.every(({ legs }) => legs.every(({ missing, inSync }) => inSync && !missing));
  return isWhole && !hasThickSnapshots && raids.every(({ action }) => action === "idle");
}

function ending(group: Group, mirror: Mirror, input: PlanInput): KeyedDecision[] {
  if (mirror.raids.some(({ action, active }) => action === "check" || !active)) return [];
  const isWhole = isAtRest(mirror) && tagOf(mirror, "scrubbing") === stampOf(mirror, input);
  // Only a whole scrub clears what an earlier one found.
  const mismatches = Math.max(liveMismatchesOf(mirror), isWhole ? 0 : (lastScrubOf(mirror)?.mismatches ?? 0));
  const scrubbed = `${Math.floor(input.nowMs / 1000)}:${mismatches}${isWhole ? "" : ":cut"}`;
  const operation = operationOf("TaggingFailed", retag(group, mirror, { scrubbing: undefined, scrubbed }));
  return [{ key: `scrubbed ${mirror.uuid}`, operation: exclusiveIn(group, operation), mayRecur: true }];
}

export function planScrubs(item: GroupItem, group: Group, input: PlanInput): KeyedDecision[] {
  const mirrors = keptMirrorsOf(group).filter(({ partial }) => !partial);
  if (group.ambiguous || mirrors.length === 0) return [];
  const begun = mirrors.filter((mirror) => tagOf(mirror, "scrubbing") !== undefined);
  if (begun.length > 0) return begun.flatMap((mirror) => ending(group, mirror, input));
  // The disks are busy, and a rebuild matters more.
  if (mirrors.some(({ raids, degraded }) => degraded || raids.some(({ action }) => action !== "idle"))) return [];
  const { everyMs, afterMs } = scheduleOf(item);
  const lastMs = (mirror: Mirror): number => lastScrubOf(mirror)?.endedAtMs ?? mirror.createdAt * 1000;
  const isDue = (mirror: Mirror): boolean =>
    lastMs(mirror) + everyMs <= input.nowMs || (lastMs(mirror) + 999 < afterMs && afterMs <= input.nowMs);
  const [due] = mirrors.filter((each) => isAtRest(each) && isDue(each)).sort((a, b) => lastMs(a) - lastMs(b));
  if (!due) return [];
  const commands = [scrub(group, due), retag(group, due, { scrubbing: stampOf(due, input) })];
  const operation = exclusiveIn(group, operationOf("VGUpdateFailed", ...commands));
  return [{ key: `scrub ${due.uuid}`, operation, mayRecur: true }];
}
