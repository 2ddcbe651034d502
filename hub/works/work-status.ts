import { notObservedReason } from "../../api/api-access.ts";
import {
  aside,
  type Finding,
  findCondition,
  finding,
  isTrue,
  mergeConditions,
  type Stamp,
  stampCondition,
} from "../../api/conditions.ts";
import { integerValue, jsonEqual } from "../../api/json.ts";
import type { FeedbackValue, ManifestStatus, ManifestWork, ResourceMeta } from "../../api/kinds/manifest-work.ts";
import { conditionTypes } from "../../api/names.ts";
import { isDeleting } from "../../api/object.ts";
import type { Outcome } from "../../kube/controller.ts";
import type { EventNote } from "../../kube/events.ts";
import type { Observed } from "../../proto/messages.ts";
import type { Feedback, ManifestReport } from "../../proto/work-messages.ts";
import { reasonToWithhold } from "./withholding.ts";

function feedbackValue({ name, integer, string, boolean, jsonRaw }: Feedback): FeedbackValue {
  if (integer !== undefined) return { name, fieldValue: { type: "Integer", integer: integerValue(integer) } };
  if (boolean !== undefined) return { name, fieldValue: { type: "Boolean", boolean } };
  return { name, fieldValue: jsonRaw === undefined ? { type: "String", string } : { type: "JsonRaw", jsonRaw } };
}

/** Leaves out the ordinal, so that a manifest keeps its conditions' times when others move. */
function identityOf({ group = "", kind, namespace = "", name }: Partial<ResourceMeta> = {}): string {
  return `${group}/${kind}/${namespace}/${name}`;
}

function manifestStatuses(work: ManifestWork, reports: readonly ManifestReport[], stamp: Stamp): ManifestStatus[] {
  const before = new Map(work.status?.resourceStatus?.manifests?.map((each) => [identityOf(each.resourceMeta), each]));
  return reports.map(({ resourceMeta, conditions, feedback }) => {
    const earlier = before.get(identityOf(resourceMeta));
    const statusFeedback = feedback.length > 0 ? { values: feedback.map(feedbackValue) } : {};
    // As upstream, this one also dates the last change of a value.
    const lasting = earlier?.conditions?.filter(
      ({ type }) => type !== "StatusFeedbackSynced" || jsonEqual(earlier.statusFeedback ?? {}, statusFeedback),
    );
    return {
      resourceMeta,
      conditions: conditions.map((found) => stampCondition(found, lasting, stamp)),
      statusFeedback,
    };
  });
}

/** Only trouble and its end are events: one per healthy work would double the cost of a burst. */
function eventsOf(work: ManifestWork, applied: Finding | undefined): EventNote[] {
  const hadFailed = findCondition(work.status?.conditions, "Applied")?.status === "False";
  if (applied?.status !== (hadFailed ? "True" : "False")) return [];
  return [{ type: applied.status === "True" ? "Normal" : "Warning", reason: applied.reason, message: applied.message }];
}

/** Of the conditions that a report lacks, these are ours to drop. Others may have been set by another program. */
function staleConditionTypes(work: ManifestWork): string[] {
  const fromRules = (work.status?.conditions ?? []).filter(({ reason }) => reason.startsWith("ConditionRule"));
  return ["Applied", conditionTypes.pruned, ...fromRules.map(({ type }) => type)];
}

const whilePaused = "the work is paused, so its objects are not watched";
const pausedConditions = [
  aside(finding("Available", "Unknown", "ResourcesStatusUnknown", whilePaused)),
  aside(finding(conditionTypes.healthy, "Unknown", "Paused", whilePaused)),
];

/** What has ended stays so. Every other rule's answer, and feedback, is only as good as the sight of its object. */
function needsSight({ type, status, reason }: Finding): boolean {
  if (type === "Complete" && status === "True") return false;
  return reason.startsWith("ConditionRule") || reason === "StatusFeedbackSynced";
}

/** No report names the manifests of a work that is not watched, so what the status says of them is taken back here. */
function unobservedOutcome(work: ManifestWork, said: Finding[], message: string, stamp: Stamp): Outcome<ManifestWork> {
  const unknown = (found: Finding): Finding => aside({ ...found, status: "Unknown", message });
  const unread = finding("Available", "Unknown", "FetchingResourceFailed", "the object could not be read");
  const manifests = work.status?.resourceStatus?.manifests?.map((manifest) => {
    const before = manifest.conditions ?? [];
    const verdicts = before.filter(needsSight).map((found) => ({ ...unknown(found), message: unread.message }));
    return { ...manifest, conditions: mergeConditions(before, { findings: [aside(unread), ...verdicts] }, stamp) };
  });
  return {
    status: manifests && { resourceStatus: { manifests } },
    conditions: [...said, ...(work.status?.conditions ?? []).filter(needsSight).map(unknown)],
  };
}

function answeredOutcome(work: ManifestWork, report: Observed, stamp: Stamp): Outcome<ManifestWork> {
  const health = findCondition(report.conditions, conditionTypes.healthy);
  if (!report.work && health?.reason === notObservedReason)
    return unobservedOutcome(work, report.conditions, health.message, stamp);
  return {
    status: report.work && { resourceStatus: { manifests: manifestStatuses(work, report.work.manifests, stamp) } },
    conditions: report.conditions,
    removeConditions: report.work && staleConditionTypes(work),
    events: eventsOf(work, findCondition(report.conditions, "Applied")),
  };
}

/** With no answer to the present spec, the status goes on describing the generation it was written for. */
export function workOutcome(work: ManifestWork, report: Observed | undefined, stamp: Stamp): Outcome<ManifestWork> {
  if (isDeleting(work)) {
    const waiting = finding("Deleting", true, "WorkDeleting", "waiting for the agent to remove the work's objects");
    return { conditions: [findCondition(report?.conditions, "Deleting") ?? waiting] };
  }
  const withheld = reasonToWithhold(work);
  if (withheld?.reason === "Paused") return unobservedOutcome(work, pausedConditions, whilePaused, stamp);
  if (withheld || !report) return { events: eventsOf(work, withheld) };
  return answeredOutcome(work, report, stamp);
}

/** Upstream's ManifestWorkReplicaSet would make such a work again, and so run it again, each time it expired. */
const replicaSetLabel = "work.open-cluster-management.io/manifestworkreplicaset";

function ttlSecondsOf(work: ManifestWork): number | undefined {
  if (isDeleting(work) || work.metadata.labels?.[replicaSetLabel] !== undefined) return undefined;
  return work.spec.deleteOption?.ttlSecondsAfterFinished;
}

/** How long until a finished work's `ttlSecondsAfterFinished` runs out, if it is running. */
export function expiresInMs(work: ManifestWork, nowMs: number): number | undefined {
  const conditions = work.status?.conditions;
  const ttlSeconds = ttlSecondsOf(work);
  const complete = findCondition(conditions, "Complete");
  if (typeof ttlSeconds !== "number" || complete?.status !== "True") return undefined;
  if (complete.observedGeneration !== work.metadata.generation || reasonToWithhold(work)) return undefined;
  // An object that is not applied yet would be lost with the work.
  if (!isTrue(conditions, "Applied")) return undefined;
  return Date.parse(complete.lastTransitionTime) + ttlSeconds * 1000 - nowMs;
}
