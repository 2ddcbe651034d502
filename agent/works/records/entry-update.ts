import { isTrue } from "../../../api/conditions.ts";
import { namedContent, shapeOf } from "../objects/fields.ts";
import type { Target } from "../objects/targets.ts";
import type { Sighting } from "../report.ts";
import type { KnownObject, LedgerEntry } from "./ledger.ts";

/** The ledger is written before the inventory, so a UID there that the ledger does not call found is ours. */
export function ownedUidOf({ keep, found, uid }: KnownObject): string | undefined {
  return keep === undefined || found ? undefined : uid;
}

export function finishing(target: Target, { rules, health }: Sighting): LedgerEntry["finished"] {
  if (!isTrue(rules, "Complete")) return undefined;
  return { digest: target.contentDigest, rule: target.completeRule, healthy: health?.healthy ?? false };
}

/** An entry once its manifest has been tried. */
export function entryAfter(
  entry: KnownObject,
  target: Target,
  sighting: Sighting,
  ownedUid: string | undefined,
): KnownObject {
  const { error, exists, uid, finished } = sighting;
  if (exists === undefined) return entry;
  const seen: KnownObject = {
    ...entry,
    uid,
    finished,
    keep: target.keep,
    found: uid === undefined || uid === ownedUid ? undefined : true,
  };
  if (error) return seen;
  const hasStarted = exists && target.completeRule !== "" && target.strategy !== "ReadOnly";
  return {
    ...seen,
    // Dropped fields are forgotten only when they have been removed.
    named: entry.named === undefined ? undefined : shapeOf(namedContent(target)),
    started: hasStarted ? target.contentDigest : entry.started,
  };
}
