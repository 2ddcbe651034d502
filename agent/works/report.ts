import { notObservedReason } from "../../api/api-access.ts";
import { type Finding, findCondition, finding, truncate } from "../../api/conditions.ts";
import type { ConditionRule } from "../../api/kinds/manifest-work.ts";
import { conditionTypes } from "../../api/names.ts";
import type { Feedback, ManifestReport } from "../../proto/work-messages.ts";
import type { Report } from "../stream/reporter.ts";
import { type Address, describe } from "./objects/address.ts";
import type { ManifestError } from "./objects/manifest-error.ts";
import { describePending, type Pending } from "./objects/removal.ts";
import type { LedgerEntry } from "./records/ledger.ts";
import { fitReports } from "./report-size.ts";
import { aggregateRules, unjudged } from "./rules/condition-rules.ts";
import type { Health } from "./rules/health.ts";

/** What one pass saw of one manifest. */
export interface Sighting {
  meta: Address & { ordinal: number; conditionRules?: readonly ConditionRule[] };
  /** Undefined if the object could not be looked for. */
  exists: boolean | undefined;
  uid?: string;
  error?: ManifestError;
  /** Why the object's watch shows nothing of it now. */
  outage?: string;
  /** For the reader of a manifest that is applied. */
  remarks?: string[];
  health?: Health;
  feedback?: { feedback: Feedback[]; condition: Finding };
  rules: Finding[];
  finished?: LedgerEntry["finished"];
}

const manifestApplied = finding("Applied", true, "AppliedManifestComplete", "the manifest is applied");
const objectExists = finding("Available", true, "ResourceAvailable", "the object exists");
const objectAbsent = finding("Available", false, "ResourceNotAvailable", "the object does not exist");
const objectUnread = finding("Available", "Unknown", "FetchingResourceFailed", "the object could not be read");
const objectUnknown = finding(
  "Available",
  "Unknown",
  "IncompleteResourceMeta",
  "the manifest names no object that is served",
);
const wasComplete = finding("Complete", true, "ConditionRuleEvaluated", "Manifest is Complete");
const workApplied = finding("Applied", true, "AppliedManifestWorkComplete", "all manifests are applied");
const allExist = finding("Available", true, "ResourcesAvailable", "all objects exist");
const allHealthy = finding(conditionTypes.healthy, true, "Healthy", "all objects are healthy");

function unobserved(type: string, message: string): Finding {
  return finding(type, "Unknown", notObservedReason, truncate(message));
}

/** The conditions of a work of which nothing can be seen. */
export function unobservedWork(message: string): Finding[] {
  return [
    unobserved("Applied", message),
    finding("Available", "Unknown", "ResourcesStatusUnknown", message),
    unobserved(conditionTypes.healthy, message),
  ];
}

function applicationOf({ error, outage, remarks = [] }: Sighting): Finding {
  if (error) return finding("Applied", false, error.reason, truncate(error.message));
  if (outage) return unobserved("Applied", outage);
  return { ...manifestApplied, message: [manifestApplied.message, ...remarks].join("; ") };
}

function availabilityOf({ exists, meta }: Sighting): Finding {
  if (exists !== undefined) return exists ? objectExists : objectAbsent;
  return meta.resource === "" ? objectUnknown : objectUnread;
}

/** Complete stays True once it is on record, also when the object has gone. */
function rulesOf({ rules, finished }: Sighting): Finding[] {
  if (!finished || findCondition(rules, "Complete")?.status === "True") return rules;
  return [...rules.filter(({ type }) => type !== "Complete"), wasComplete];
}

function manifestReport(sighting: Sighting): ManifestReport {
  const { meta, feedback } = sighting;
  const { ordinal, group, version, kind, resource, name, namespace } = meta;
  const applied = applicationOf(sighting);
  return {
    resourceMeta: { ordinal, group, version, kind, resource, name, namespace },
    conditions: [applied, availabilityOf(sighting), ...(feedback ? [feedback.condition] : []), ...rulesOf(sighting)],
    feedback: feedback?.feedback ?? [],
  };
}

/** Names the first of the manifests, and counts the rest. */
function naming(sightings: readonly Sighting[], say: (sighting: Sighting) => string | undefined): string | undefined {
  const [first] = sightings;
  if (!first) return undefined;
  const more = sightings.length > 1 ? `(and ${sightings.length - 1} more) ` : "";
  return truncate(`${describe(first.meta)} ${more}${say(first)}`);
}

/** Names the manifests whose objects are served, and could not be looked for. */
function unseenAmong(sightings: readonly Sighting[]): string | undefined {
  return naming(sightings.filter(isUnseen), ({ outage, error }) => `cannot be seen: ${outage ?? error?.message}`);
}

function isUnseen({ exists, meta, error }: Sighting): boolean {
  return exists === undefined && meta.resource !== "" && error?.retry !== "rarely";
}

function appliedOf(sightings: readonly Sighting[]): Finding[] {
  const message = naming(
    sightings.filter(({ error }) => error),
    ({ error }) => `is not applied: ${error?.message}`,
  );
  if (message !== undefined) return [finding("Applied", false, "AppliedManifestWorkFailed", message)];
  const unseen = unseenAmong(sightings);
  if (unseen !== undefined) return [unobserved("Applied", unseen)];
  return sightings.length > 0 ? [workApplied] : [];
}

function availableOf(sightings: readonly Sighting[]): Finding {
  const absent = naming(
    sightings.filter(({ exists }) => exists === false),
    () => "does not exist",
  );
  if (absent !== undefined) return finding("Available", false, "ResourcesNotAvailable", absent);
  const unknown = naming(
    sightings.filter(({ exists }) => exists === undefined),
    () => "could not be read",
  );
  if (unknown === undefined && sightings.length > 0) return allExist;
  return finding("Available", "Unknown", "ResourcesStatusUnknown", unknown ?? "the work has no manifests");
}

function healthOfManifest({ error, health, finished }: Sighting): Health {
  if (error) return { healthy: false, failed: error.retry === "rarely", message: "its manifest is not applied" };
  if (health && !(finished?.healthy && !health.healthy)) return health;
  if (!finished) return { healthy: false, failed: false, message: "it does not exist" };
  return { healthy: finished.healthy, failed: !finished.healthy, message: "it ended without success, and is gone" };
}

function healthyOf(sightings: readonly Sighting[]): Finding {
  const unhealthy = sightings.filter((each) => !isUnseen(each) && !healthOfManifest(each).healthy);
  const failed = unhealthy.filter((each) => healthOfManifest(each).failed);
  const message = naming(
    failed.length > 0 ? failed : unhealthy,
    (each) => `is not healthy: ${healthOfManifest(each).message}`,
  );
  if (message !== undefined)
    return finding(conditionTypes.healthy, false, failed.length > 0 ? "Failed" : "Progressing", message);
  const unseen = unseenAmong(sightings);
  return unseen === undefined ? allHealthy : unobserved(conditionTypes.healthy, unseen);
}

/** An object that is absent, or is not what its manifest says, must not let the others speak for the whole work. */
function rulesForWork(sighting: Sighting): Finding[] {
  const { meta, exists, error } = sighting;
  if (exists && !error) return rulesOf(sighting);
  const unknown = unjudged(meta.conditionRules ?? []);
  const standing = sighting.rules.filter(({ type }) => type !== "Complete");
  return rulesOf({
    ...sighting,
    rules: [...standing, ...unknown.filter(({ type }) => !findCondition(standing, type))],
  });
}

/** `sightings` are in the spec's order. `pruning` is what has left the spec and is not gone yet. */
export function workReport(
  sightings: readonly Sighting[],
  pruning: readonly Pending[],
): Required<Pick<Report, "state" | "conditions" | "work">> {
  const pruned = finding(conditionTypes.pruned, false, "Pruning", truncate(describePending(pruning)));
  return {
    state: sightings.some(({ error, outage }) => error ?? outage) ? "Pending" : "Created",
    conditions: [
      ...appliedOf(sightings),
      availableOf(sightings),
      healthyOf(sightings),
      ...aggregateRules(sightings.map(rulesForWork)),
      ...(pruning.length > 0 ? [pruned] : []),
    ],
    work: { manifests: fitReports(sightings.map(manifestReport)) },
  };
}
