import { type Finding, truncate } from "../../api/conditions.ts";
import { parseDuration } from "../../api/duration.ts";
import type { DrainStatus, NodeMaintenance } from "../../api/kinds/node-maintenance.ts";
import {
  annotationOf,
  commandRequestor,
  maintenanceAnnotations,
  maintenanceFinalizer,
  phaseOf,
} from "../../api/maintenance.ts";
import { rebootRequestor } from "../../api/maintenance-reboots.ts";
import { sha256 } from "../../api/names.ts";
import { hasFinalizer, isDeleting, timestamp } from "../../api/object.ts";
import { maintenanceConditions } from "../../api/reasons/nodes.ts";
import type { ReasonOf } from "../../api/reasons/reasons.ts";
import { retirementRequestor } from "../../api/retirement.ts";
import { rolloutRequestor } from "../../api/rollout.ts";
import { someOf } from "../../api/wording.ts";
import { inPhase, isPrepared, type RequestOutcome, sharersOf } from "./request-state.ts";
import type { Unanswered } from "./rescans.ts";

// From Ready to the request's end.

const { ready, requestorFailed, released } = maintenanceConditions;

function failureOf(request: NodeMaintenance): string | undefined {
  const failed = requestorFailed.find(request.status?.conditions);
  if (failed?.status !== "True") return undefined;
  return `the requestor reported a failure at ${failed.lastTransitionTime} (${failed.message || failed.reason})`;
}

export function drainDigest({ spec }: NodeMaintenance): string {
  return sha256(JSON.stringify(spec.drainSpec ?? null)).slice(0, 16);
}

/** Other edits, such as a requestor joining, must not evict what was put on the node for the work. */
export function needsNewDrain(request: NodeMaintenance): boolean {
  const drainedWith = annotationOf(request, "drainedWith");
  return request.spec.drainSpec !== undefined && drainedWith !== undefined && drainedWith !== drainDigest(request);
}

/** A person or a controller ends these. The field cannot be changed, so this holds whatever becomes of the annotation. */
const ownRequestors = [commandRequestor, rolloutRequestor, retirementRequestor, rebootRequestor];

/** Infinite for a request that never expires, and NaN if its annotation cannot be read. */
function lifetimeMs(request: NodeMaintenance, usualMs: number): number {
  const asked = annotationOf(request, "expireAfter");
  if (asked === undefined) return ownRequestors.includes(request.spec.requestorID) ? Number.POSITIVE_INFINITY : usualMs;
  try {
    return parseDuration(asked);
  } catch {
    return Number.NaN;
  }
}

/** Infinite for a request that never expires. */
export function expiresAtMs(request: NodeMaintenance, readyAtMs: number, expiryMs: number): number {
  const spared = annotationOf(request, "neverExpire") === "true" || isDeleting(request) || failureOf(request);
  // A Date is invalid if the duration is, and also if it is too long for a time to be written.
  const atMs = new Date(readyAtMs + lifetimeMs(request, expiryMs)).getTime();
  return spared || Number.isNaN(atMs) ? Number.POSITIVE_INFINITY : atMs;
}

function failureMessage(failed: Finding | undefined): string | null {
  return failed?.status === "True" ? truncate(failed.message || failed.reason) : null;
}

/** Has an annotation follow the requestor's report of a failure, and brings the report back if the status was lost. */
export function keepFailure(request: NodeMaintenance): RequestOutcome | undefined {
  if (!hasFinalizer(request, maintenanceFinalizer)) return undefined;
  const conditions = request.status?.conditions;
  const noted = annotationOf(request, "requestorFailure");
  if (!conditions?.length) {
    return noted === undefined ? undefined : { conditions: [requestorFailed.make(true, "Restored", noted)] };
  }
  const message = failureMessage(requestorFailed.find(conditions));
  return message === (noted ?? null)
    ? undefined
    : { annotations: { [maintenanceAnnotations.requestorFailure]: message } };
}

function expiryNote(request: NodeMaintenance, expiresAt: number): string | undefined {
  if (Number.isFinite(expiresAt)) return `the request expires at ${timestamp(expiresAt)}`;
  if (!Number.isNaN(lifetimeMs(request, 0))) return undefined;
  return `the request does not expire, as annotation ${maintenanceAnnotations.expireAfter} is not a duration like 90m`;
}

export function readyOutcome(
  request: NodeMaintenance,
  drain: DrainStatus | undefined,
  expiresAt: number,
  returned: Finding | undefined = maintenanceConditions.returnedPods.find(request.status?.conditions),
): RequestOutcome {
  const rest = { status: { drain }, conditions: returned ? [returned] : [] };
  const failure = failureOf(request);
  if (failure) {
    const message = `${failure}; the node stays out of service until the ${requestorFailed.type} condition is cleared`;
    return inPhase(request, "RequestorFailed", message, rest);
  }
  const stuck = drain?.waitForEviction ?? [];
  const parts = [
    "the node is ready for maintenance",
    stuck.length > 0 && `stuck pods were skipped, and may still run and have volumes mounted: ${someOf(stuck, 5)}`,
    returned?.message,
    expiryNote(request, expiresAt),
  ];
  return inPhase(request, "Ready", parts.filter(Boolean).join("; "), rest);
}

export function withSharers(request: NodeMaintenance, step: RequestOutcome): RequestOutcome {
  if (!isDeleting(request)) return step;
  const message = `deleted at ${request.metadata.deletionTimestamp}, and kept until these leave spec.additionalRequestors: ${someOf(sharersOf(request), 5)}`;
  return { ...step, conditions: [...(step.conditions ?? []), released.make(false, "Shared", message)] };
}

/** One that never became Ready has had no work done on its node. */
export function isChecked(request: NodeMaintenance): boolean {
  const wasReady = annotationOf(request, "readyTime") !== undefined || isPrepared(request);
  return wasReady && annotationOf(request, "forceFinish") !== "true";
}

function holdOutcome(
  request: NodeMaintenance,
  reason: ReasonOf<typeof released>,
  causes: readonly string[],
): RequestOutcome {
  const override = `to override, run: nodeward maintenance finish ${request.spec.nodeName} --force`;
  const message = `waiting since ${request.metadata.deletionTimestamp} to give the node back: ${someOf(causes, 3, "; ")}; ${override}`;
  return inPhase(request, phaseOf(request), message, {
    conditions: [released.make(false, reason, message)],
    events: [{ type: "Warning", reason, message }],
  });
}

/** Why a deleted request keeps its slot and its cordon. */
export function releaseHold(request: NodeMaintenance, healthProblems: readonly string[]): RequestOutcome | undefined {
  if (!isChecked(request)) return undefined;
  const failure = failureOf(request);
  if (failure)
    return holdOutcome(request, "RequestorFailed", [`${failure} and has not cleared ${requestorFailed.type}`]);
  return healthProblems.length > 0 ? holdOutcome(request, "NodeUnhealthy", healthProblems) : undefined;
}

/** An agent that is well answers within this, and then the wait costs no write and no warning. */
const promptAnswerMs = 3000;

export function answerHold(request: NodeMaintenance, { since, forMs }: Unanswered): RequestOutcome {
  if (forMs < promptAnswerMs) return { requeueAfterMs: promptAnswerMs - forMs };
  const asked = `the agent of node ${request.spec.nodeName} was asked at ${since} to read its volume groups again`;
  const cure = "if it is frozen or stuck, restart its pod, and if it is older than the hub, upgrade it";
  return holdOutcome(request, "AwaitingAgent", [`${asked}, and has not answered (${cure})`]);
}

/** A request that another's finalizer keeps must not go on saying that the node is ready for maintenance. */
export function releasedOutcome(request: NodeMaintenance): RequestOutcome {
  if (request.metadata.finalizers?.every((name) => name === maintenanceFinalizer)) return { finalizer: "remove" };
  return {
    finalizer: "remove",
    annotations: { [maintenanceAnnotations.wasUnschedulable]: null, [maintenanceAnnotations.readyTime]: null },
    conditions: [released.make(true, "Released", "the node has been given back")],
    removeConditions: [ready.type],
  };
}

/** Back to the queue with nothing remembered, since a node that comes to have this name is another one. */
export function nodeGoneOutcome(request: NodeMaintenance, fate: string): RequestOutcome {
  const remembered = [
    "wasUnschedulable",
    "waitStartTime",
    "readyTime",
    "readyGroups",
    "pinnedBudgets",
    "pinnedClaims",
    "nodeUid",
    "drainedWith",
    "queuedBehind",
  ] as const;
  return inPhase(request, "Pending", `node ${request.spec.nodeName} ${fate}`, {
    finalizer: "remove",
    annotations: Object.fromEntries(remembered.map((name) => [maintenanceAnnotations[name], null])),
    status: { drain: undefined, waitForCompletion: undefined },
    removeConditions: [maintenanceConditions.pinnedPods.type, maintenanceConditions.returnedPods.type],
  });
}
