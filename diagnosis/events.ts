import { type Finding, findCondition } from "../api/conditions.ts";
import type { EventNote } from "../kube/events.ts";
import { needsAttention } from "./diagnosis.ts";
import type { JudgedKind } from "./rules.ts";

/** For a change of reason that needs nobody: the reason of its Normal Event, if it is worth one. */
type News = (found: Finding, before: Finding | undefined) => string | undefined | false;

/** A Warning for each new reason that needs a person. By default, the end of such a trouble is the only other news. */
export function eventsOf(
  kind: JudgedKind,
  conditions: readonly Finding[] | undefined,
  findings: readonly Finding[],
  news: News = ({ status, reason }, before) => status === "True" && before && needsAttention(kind, before) && reason,
): EventNote[] {
  return findings.flatMap((found): EventNote[] => {
    const { type, reason, message } = found;
    const before = findCondition(conditions, type);
    if (before?.reason === reason) return [];
    if (needsAttention(kind, found)) return [{ type: "Warning", reason, message }];
    const told = news(found, before);
    return told ? [{ type: "Normal", reason: told, message }] : [];
  });
}
