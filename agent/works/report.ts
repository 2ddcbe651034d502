import { type Finding, findCondition, truncate } from "../../api/conditions.ts";
import type { ConditionRule } from "../../api/kinds/manifest-work.ts";
import { isFromRule, manifestConditions, workConditions } from "../../api/reasons/works.ts";
import type { ManifestReportFeedback as Feedback, ManifestReport } from "../../proto/generated/agent.ts";
import { type Report, workKind } from "../../proto/stream.ts";
import { type Address, describe } from "./objects/address.ts";
import type { ManifestError } from "./objects/manifest-error.ts";
import { describePending, type Pending } from "./objects/removal.ts";
import type { LedgerEntry } from "./records/ledger.ts";
import { aggregateRules, unjudged } from "./rules/condition-rules.ts";
import type { Health } from "./rules/health.ts";

/** What one pass saw of one manifest. */
export interface Observation {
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

const manifestApplied = manifestConditions.applied.make(true, "AppliedManifestComplete", "the manifest is applied");
const objectExists = manifestConditions.available.make(true, "ResourceAvailable", "the object exists");
const objectAbsent = manifestConditions.available.make(false, "ResourceNotAvailable", "the object does not exist");
const objectUnread = manifestConditions.available.make(
  "Unknown",
  "FetchingResourceFailed",
  "the object could not be read",
);
const objectUnknown = manifestConditions.available.make(
  "Unknown",
  "IncompleteResourceMeta",
  "the manifest names no object that is served",
);
const wasComplete = manifestConditions.complete.make(true, "ConditionRuleEvaluated", "Manifest is Complete");
const workApplied = workConditions.applied.make(true, "AppliedManifestWorkComplete", "all manifests are applied");
const allExist = workConditions.available.make(true, "ResourcesAvailable", "all objects exist");
const allHealthy = workConditions.healthy.make(true, "Healthy", "all objects are healthy");

/** The conditions of a work of which nothing can be seen. */
export function unobservedWork(message: string): Finding[] {
  return [
    workConditions.applied.make("Unknown", "NotObserved", message),
    workConditions.available.make("Unknown", "ResourcesStatusUnknown", message),
    workConditions.healthy.make("Unknown", "NotObserved", message),
  ];
}

function applicationOf({ error, outage, remarks = [] }: Observation): Finding {
  if (error) return manifestConditions.applied.make(false, error.reason, truncate(error.message));
  if (outage) return manifestConditions.applied.make("Unknown", "NotObserved", truncate(outage));
  if (remarks.length === 0) return manifestApplied;
  return { ...manifestApplied, message: [manifestApplied.message, ...remarks].join("; ") };
}

function availabilityOf({ exists, meta }: Observation): Finding {
  if (exists !== undefined) return exists ? objectExists : objectAbsent;
  return meta.resource === "" ? objectUnknown : objectUnread;
}

/** Complete stays True once it is on record, also when the object has gone. */
function rulesOf({ rules, finished }: Observation): Finding[] {
  if (!finished || manifestConditions.complete.isTrue(rules)) return rules;
  return [...rules.filter(({ type }) => type !== wasComplete.type), wasComplete];
}

function manifestReport(observation: Observation): ManifestReport {
  const { meta, feedback } = observation;
  const { ordinal, group, version, kind, resource, name, namespace } = meta;
  const applied = applicationOf(observation);
  return {
    resourceMeta: { ordinal, group, version, kind, resource, name, namespace },
    // A spread would leave room for 16 more, in a list that is kept for each object.
    conditions: [applied, availabilityOf(observation)].concat(feedback?.condition ?? [], rulesOf(observation)),
    feedback: feedback?.feedback ?? [],
  };
}

/** Names the first of the manifests, and counts the rest. */
function naming(
  observations: readonly Observation[],
  say: (observation: Observation) => string | undefined,
): string | undefined {
  const [first] = observations;
  if (!first) return undefined;
  const more = observations.length > 1 ? `(and ${observations.length - 1} more) ` : "";
  return truncate(`${describe(first.meta)} ${more}${say(first)}`);
}

/** Names the manifests whose objects are served, and could not be looked for. */
function unseenAmong(observations: readonly Observation[]): string | undefined {
  return naming(observations.filter(isUnseen), ({ outage, error }) => `cannot be seen: ${outage ?? error?.message}`);
}

function isUnseen({ exists, meta, error }: Observation): boolean {
  return exists === undefined && meta.resource !== "" && error?.retry !== "rarely";
}

function appliedOf(observations: readonly Observation[]): Finding[] {
  const message = naming(
    observations.filter(({ error }) => error),
    ({ error }) => `is not applied: ${error?.message}`,
  );
  if (message !== undefined) return [workConditions.applied.make(false, "AppliedManifestWorkFailed", message)];
  const unseen = unseenAmong(observations);
  if (unseen !== undefined) return [workConditions.applied.make("Unknown", "NotObserved", unseen)];
  return observations.length > 0 ? [workApplied] : [];
}

function availableOf(observations: readonly Observation[]): Finding {
  const absent = naming(
    observations.filter(({ exists }) => exists === false),
    () => "does not exist",
  );
  if (absent !== undefined) return workConditions.available.make(false, "ResourcesNotAvailable", absent);
  const unknown = naming(
    observations.filter(({ exists }) => exists === undefined),
    () => "could not be read",
  );
  if (unknown === undefined && observations.length > 0) return allExist;
  return workConditions.available.make("Unknown", "ResourcesStatusUnknown", unknown ?? "the work has no manifests");
}

function healthOfManifest({ error, health, finished }: Observation): Health {
  if (error) return { healthy: false, failed: error.retry === "rarely", message: "its manifest is not applied" };
  if (health && !(finished?.healthy && !health.healthy)) return health;
  if (!finished) return { healthy: false, failed: false, message: "it does not exist" };
  return { healthy: finished.healthy, failed: !finished.healthy, message: "it ended without success, and is gone" };
}

function healthyOf(observations: readonly Observation[]): Finding {
  const unhealthy = observations.filter((each) => !isUnseen(each) && !healthOfManifest(each).healthy);
  const failed = unhealthy.filter((each) => healthOfManifest(each).failed);
  const message = naming(
    failed.length > 0 ? failed : unhealthy,
    (each) => `is not healthy: ${healthOfManifest(each).message}`,
  );
  if (message !== undefined)
    return workConditions.healthy.make(false, failed.length > 0 ? "Failed" : "Progressing", message);
  const unseen = unseenAmong(observations);
  return unseen === undefined ? allHealthy : workConditions.healthy.make("Unknown", "NotObserved", unseen);
}

/** An object that is absent, or is not what its manifest says, must not let the others speak for the whole work. */
function rulesForWork(observation: Observation): Finding[] {
  const { meta, exists, error } = observation;
  if (exists && !error) return rulesOf(observation);
  const unknown = unjudged(meta.conditionRules ?? []);
  const standing = observation.rules.filter(({ type }) => type !== wasComplete.type);
  return rulesOf({
    ...observation,
    rules: [...standing, ...unknown.filter(({ type }) => !findCondition(standing, type))],
  });
}

/** `observations` are in the spec's order. `pruning` is what has left the spec and is not gone yet. */
export function workReport(
  observations: readonly Observation[],
  pruning: readonly Pending[],
): Required<Pick<Report<typeof workKind>, "state" | "conditions" | "status">> {
  const pruned = workConditions.pruned.make(false, "Pruning", truncate(describePending(pruning)));
  return {
    state: observations.some(({ error, outage }) => error ?? outage) ? "Pending" : "Created",
    conditions: [
      ...appliedOf(observations),
      availableOf(observations),
      healthyOf(observations),
      ...aggregateRules(observations.map(rulesForWork)),
      ...(pruning.length > 0 ? [pruned] : []),
    ],
    status: { manifests: fitReports(observations.map(manifestReport)) },
  };
}

/** A work's spec and status share one etcd value of 1.5 MiB, beside kubectl's copy of the spec and managed fields. */
const statusBytes = 512 * 1024;
/** What the hub adds to a condition or a value. */
const overheadBytes = 80;

const feedbackDropped = manifestConditions.feedbackSynced.make(
  false,
  "StatusFeedbackSyncFailed",
  "past the status limit of 512 KiB",
);

function bytesOf(report: ManifestReport): number {
  return (
    Buffer.byteLength(JSON.stringify(report)) + overheadBytes * (report.conditions.length + report.feedback.length)
  );
}

/** What every manifest keeps: its three standard conditions, in few words. */
function shortened(report: ManifestReport): ManifestReport {
  const conditions = report.conditions
    .filter((each) => !isFromRule(each))
    .map((each) => (each.type === feedbackDropped.type && report.feedback.length > 0 ? feedbackDropped : each))
    .map((each) => ({ ...each, message: truncate(each.message, 100) }));
  return { ...report, conditions, feedback: [] };
}

/** Shortens the largest reports until all fit. */
function fitReports(reports: readonly ManifestReport[]): ManifestReport[] {
  const sized = reports.map((report) => ({ report, bytes: bytesOf(report) }));
  let total = sized.reduce((sum, { bytes }) => sum + bytes, 0);
  for (const each of total > statusBytes ? sized.toSorted((a, b) => b.bytes - a.bytes) : []) {
    if (total <= statusBytes) break;
    each.report = shortened(each.report);
    total += bytesOf(each.report) - each.bytes;
  }
  return sized.map(({ report }) => report);
}
