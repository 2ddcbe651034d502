import { aside, type Finding, mergeConditions, type Stamp, stampCondition } from "../../api/conditions.ts";
import { integerValue, jsonEqual } from "../../api/json.ts";
import type { FeedbackValue, ManifestStatus, ManifestWork, ResourceMeta } from "../../api/kinds/manifest-work.ts";
import { isDeleting } from "../../api/object.ts";
import { isFromRule, manifestConditions, workConditions } from "../../api/reasons/works.ts";
import { eventsOf } from "../../diagnosis/events.ts";
import type { Outcome } from "../../kube/controller.ts";
import type { EventNote } from "../../kube/events.ts";
import type { ManifestReportFeedback as Feedback, ManifestReport } from "../../proto/generated/agent.ts";
import { type Observed, workKind } from "../../proto/stream.ts";
import { reasonToHold } from "./hold.ts";

function feedbackValue({ name, integer, string, boolean, jsonRaw }: Feedback): FeedbackValue {
  if (integer !== undefined) return { name, fieldValue: { type: "Integer", integer: integerValue(integer) } };
  if (boolean !== undefined) return { name, fieldValue: { type: "Boolean", boolean } };
  return { name, fieldValue: jsonRaw === undefined ? { type: "String", string } : { type: "JsonRaw", jsonRaw } };
}

/** Leaves out the ordinal, so that a manifest keeps its conditions' times when others move. */
function identityOf({ group = "", kind, namespace = "", name }: ResourceMeta): string {
  return `${group}/${kind}/${namespace}/${name}`;
}

function manifestStatuses(work: ManifestWork, reports: readonly ManifestReport[], stamp: Stamp): ManifestStatus[] {
  const before = new Map(work.status?.resourceStatus?.manifests?.map((each) => [identityOf(each.resourceMeta), each]));
  return reports.flatMap(({ resourceMeta, conditions, feedback }) => {
    if (!resourceMeta) return [];
    const earlier = before.get(identityOf(resourceMeta));
    const statusFeedback = feedback.length > 0 ? { values: feedback.map(feedbackValue) } : {};
    // As upstream, this one also dates the last change of a value.
    const lasting = earlier?.conditions?.filter(
      ({ type }) =>
        type !== manifestConditions.feedbackSynced.type || jsonEqual(earlier.statusFeedback ?? {}, statusFeedback),
    );
    return {
      resourceMeta,
      conditions: conditions.map((found) => stampCondition(found, lasting, stamp)),
      statusFeedback,
    };
  });
}

/** Only trouble and its end are events: one per healthy work would double the cost of a burst. */
function appliedEvents({ status }: ManifestWork, applied: Finding | undefined): EventNote[] {
  const hadFailed = workConditions.applied.find(status?.conditions)?.status === "False";
  return applied?.status === (hadFailed ? "True" : "False") ? eventsOf("work", status?.conditions, [applied]) : [];
}

/** Of the conditions that a report lacks, these are ours to drop. Others may have been set by another program. */
function staleConditionTypes(work: ManifestWork): string[] {
  const fromRules = (work.status?.conditions ?? []).filter(isFromRule);
  return [workConditions.applied, workConditions.pruned, ...fromRules].map(({ type }) => type);
}

const whilePaused = "the work is paused, so its objects are not watched";
const pausedConditions = [
  aside(workConditions.available.make("Unknown", "ResourcesStatusUnknown", whilePaused)),
  aside(workConditions.healthy.make("Unknown", "Paused", whilePaused)),
];

/** What has ended stays so. Every other rule's answer, and feedback, is good only while its object is seen. */
function needsObservation(found: Finding): boolean {
  if (workConditions.complete.isTrue([found])) return false;
  return isFromRule(found) || manifestConditions.feedbackSynced.find([found])?.reason === "StatusFeedbackSynced";
}

/** No report names the manifests of a work that is not watched, so what the status says of them is taken back here. */
function unobservedOutcome(work: ManifestWork, said: Finding[], message: string, stamp: Stamp): Outcome<ManifestWork> {
  const unknown = (found: Finding): Finding => aside({ ...found, status: "Unknown", message });
  const unread = manifestConditions.available.make("Unknown", "FetchingResourceFailed", "the object could not be read");
  const manifests = work.status?.resourceStatus?.manifests?.map((manifest) => {
    const before = manifest.conditions ?? [];
    const verdicts = before.filter(needsObservation).map((found) => ({ ...unknown(found), message: unread.message }));
    return { ...manifest, conditions: mergeConditions(before, { findings: [aside(unread), ...verdicts] }, stamp) };
  });
  return {
    status: manifests && { resourceStatus: { manifests } },
    conditions: [...said, ...(work.status?.conditions ?? []).filter(needsObservation).map(unknown)],
  };
}

function answeredOutcome(work: ManifestWork, report: Observed<typeof workKind>, stamp: Stamp): Outcome<ManifestWork> {
  const health = workConditions.healthy.find(report.conditions);
  if (!report.status && health?.reason === "NotObserved")
    return unobservedOutcome(work, report.conditions, health.message, stamp);
  return {
    status: report.status && { resourceStatus: { manifests: manifestStatuses(work, report.status.manifests, stamp) } },
    conditions: report.conditions,
    removeConditions: report.status && staleConditionTypes(work),
    events: appliedEvents(work, workConditions.applied.find(report.conditions)),
  };
}

/** With no answer to the present spec, the status goes on describing the generation it was written for. */
export function workOutcome(
  work: ManifestWork,
  report: Observed<typeof workKind> | undefined,
  stamp: Stamp,
): Outcome<ManifestWork> {
  if (isDeleting(work)) {
    const waiting = workConditions.deleting.make(
      true,
      "WorkDeleting",
      "waiting for the agent to remove the work's objects",
    );
    return { conditions: [workConditions.deleting.find(report?.conditions) ?? waiting] };
  }
  const held = reasonToHold(work);
  if (workConditions.delivered.find(held && [held])?.reason === "Paused")
    return unobservedOutcome(work, pausedConditions, whilePaused, stamp);
  if (held || !report) return { events: appliedEvents(work, held) };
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
  const complete = workConditions.complete.find(conditions);
  if (typeof ttlSeconds !== "number" || complete?.status !== "True") return undefined;
  if (complete.observedGeneration !== work.metadata.generation || reasonToHold(work)) return undefined;
  // An object that is not applied yet would be lost with the work.
  if (!workConditions.applied.isTrue(conditions)) return undefined;
  return Date.parse(complete.lastTransitionTime) + ttlSeconds * 1000 - nowMs;
}
