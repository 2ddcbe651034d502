import type { Finding } from "../../api/conditions.ts";
import {
  attributesProblemOf,
  describeIoLimits,
  type IoLimits,
  ioLimitsAnnotation,
  ioLimitsOf,
  type LimitProblem,
} from "../../api/io-limits.ts";
import { claimConditions } from "../../api/reasons/storage.ts";
import type { Outcome } from "../../kube/controller.ts";
import type { EventNote } from "../../kube/events.ts";
import type { Claim, PersistentVolume, VolumeAttributesClass } from "../../kube/volume-kinds.ts";

export type ClassLookup = (name: string) => VolumeAttributesClass | undefined;

interface Facts {
  claim: Claim;
  pv: PersistentVolume;
  classNamed: ClassLookup;
  /** What the node says of these very limits. Undefined while it is too soon to tell. */
  answerTo(limits: IoLimits): Finding | undefined;
}

interface LimitsPlan {
  /** The attributes class that the PersistentVolume is given, before the claim says so. */
  pvClassName?: string;
  outcome: Outcome<Claim>;
}

const { limited, modifyingVolume: modifying, modifyVolumeError: failed } = claimConditions;
const modification = [modifying.type, failed.type];

/** Whether the claim has limits, asks for some, or still tells of earlier ones. */
export function concernsLimits(claim: Claim | undefined, pv: PersistentVolume | undefined): boolean {
  const { modifyVolumeStatus, conditions } = claim?.status ?? {};
  const ofClaim = [claim?.spec.volumeAttributesClassName, modifyVolumeStatus, limited.find(conditions)];
  return [...ofClaim, pv?.spec.volumeAttributesClassName, pv?.metadata.annotations?.[ioLimitsAnnotation]].some(Boolean);
}

function targetUnderWay(claim: Claim | undefined): string | undefined {
  const { status, targetVolumeAttributesClassName } = claim?.status?.modifyVolumeStatus ?? {};
  return status === "InProgress" ? targetVolumeAttributesClassName : undefined;
}

/** What the node is to enforce. It hears of another attributes class only once the claim records that as in progress. */
export function wantedLimits(
  pv: PersistentVolume,
  claim: Claim | undefined,
  classNamed: ClassLookup,
): IoLimits | LimitProblem | undefined {
  const { name, annotations: { [ioLimitsAnnotation]: annotation = "" } = {} } = pv.metadata;
  const className = targetUnderWay(claim) ?? pv.spec.volumeAttributesClassName;
  if (!className) return annotation ? ioLimitsOf(name, annotation) : undefined;
  const found = classNamed(className);
  return attributesProblemOf(className, found) ?? ioLimitsOf(name, annotation, found?.parameters);
}

function heldBy({ reason, message }: LimitProblem): Finding {
  return limited.make(false, reason, `${message}; the node keeps the limits that it has`);
}

function warningOf(claim: Claim, { status, reason, message }: Finding): EventNote[] {
  const isNews = status === "False" && limited.find(claim.status?.conditions)?.message !== message;
  return isNews ? [{ type: "Warning", reason, message }] : [];
}

/** A claim that has no limit has no such condition. */
function withLimited(claim: Claim, found: Finding | "none" | undefined, outcome: Outcome<Claim>): Outcome<Claim> {
  const { conditions = [], removeConditions = [], events = [] } = outcome;
  if (found === "none") return { ...outcome, removeConditions: [...removeConditions, limited.type] };
  if (!found) return outcome;
  return {
    ...outcome,
    conditions: [...conditions, found],
    events: events.length > 0 ? events : warningOf(claim, found),
  };
}

// The states, conditions and Events of a modification are those of Kubernetes' external-resizer.

function inState(status: "Pending" | "InProgress" | "Infeasible", target: string): Outcome<Claim>["status"] {
  return { modifyVolumeStatus: { status, targetVolumeAttributesClassName: target } };
}

function pending({ status }: Claim, target: string, { message }: LimitProblem): Outcome<Claim> {
  const { status: state, targetVolumeAttributesClassName: former } = status?.modifyVolumeStatus ?? {};
  const isNews = state !== "Pending" || former !== target;
  return {
    status: inState("Pending", target),
    removeConditions: modification,
    events: isNews ? [{ type: "Warning", reason: "VolumeModifyFailed", message }] : [],
  };
}

function inProgress(claim: Claim, target: string): Outcome<Claim> {
  const message = `the volume is being given VolumeAttributesClass ${target}`;
  return {
    status: inState("InProgress", target),
    conditions: [modifying.make(true, "VolumeModify", message)],
    removeConditions: modification,
    events: targetUnderWay(claim) === target ? [] : [{ type: "Normal", reason: "VolumeModify", message }],
  };
}

/** The reasons are gRPC's codes. Only a class that is wrong is Infeasible: a node can be mended. */
function failure(
  { status }: Claim,
  target: string,
  reason: "InvalidArgument" | "FailedPrecondition",
  message: string,
): Outcome<Claim> {
  const isNews = failed.find(status?.conditions)?.message !== message;
  return {
    status: inState(reason === "InvalidArgument" ? "Infeasible" : "InProgress", target),
    conditions: [
      modifying.make(true, "VolumeModifyFailed", `the volume cannot be given VolumeAttributesClass ${target}`),
      failed.make(true, reason, message),
    ],
    events: isNews ? [{ type: "Warning", reason: "VolumeModifyFailed", message }] : [],
  };
}

function completed(target: string): Outcome<Claim> {
  const message = `the volume has VolumeAttributesClass ${target}`;
  return {
    status: { modifyVolumeStatus: undefined, currentVolumeAttributesClassName: target },
    removeConditions: modification,
    events: [{ type: "Normal", reason: "VolumeModifySuccessful", message }],
  };
}

/** The API server lets a claim drop its attributes class only if none was ever applied. */
function canceled({ status }: Claim): Outcome<Claim> {
  if (!status?.modifyVolumeStatus) return {};
  const message = "the claim no longer asks for a VolumeAttributesClass";
  return {
    status: { modifyVolumeStatus: undefined },
    removeConditions: modification,
    events: [{ type: "Normal", reason: "VolumeModifyCanceled", message }],
  };
}

/** A swap can bring back an older PersistentVolume, and makes Kubernetes forget the claim's current class. */
function hasClass({ claim: { status }, pv }: Facts, name: string): boolean {
  const names = [status?.currentVolumeAttributesClassName, pv.spec.volumeAttributesClassName];
  return !status?.modifyVolumeStatus && names.every((each) => each === name);
}

function planModification(facts: Facts, target: string, answer: Finding | undefined): LimitsPlan {
  const { claim, classNamed } = facts;
  const problem = attributesProblemOf(target, classNamed(target));
  if (problem?.reason === "ClassNotFound") return { outcome: pending(claim, target, problem) };
  if (problem) return { outcome: failure(claim, target, "InvalidArgument", problem.message) };
  if (targetUnderWay(claim) !== target) return { outcome: inProgress(claim, target) };
  if (answer?.status === "True") return { pvClassName: target, outcome: completed(target) };
  if (answer?.status === "False") return { outcome: failure(claim, target, "FailedPrecondition", answer.message) };
  return { outcome: {} };
}

/** The node's answer, and what the claim shows of it. */
function findingsOf(facts: Facts): { answer?: Finding; shown?: Finding | "none" } {
  const wanted = wantedLimits(facts.pv, facts.claim, facts.classNamed);
  if (!wanted) return { shown: "none" };
  const answer = "reason" in wanted ? heldBy(wanted) : facts.answerTo(wanted);
  const isLifted = !("reason" in wanted) && describeIoLimits(wanted) === "" && answer?.status === "True";
  return { answer, shown: isLifted ? "none" : answer };
}

/** For a bound claim. */
export function planLimits(facts: Facts): LimitsPlan {
  const { claim, pv, classNamed } = facts;
  const { answer, shown } = findingsOf(facts);
  const target = claim.spec.volumeAttributesClassName || pv.spec.volumeAttributesClassName;
  if (!target) return { outcome: withLimited(claim, shown, canceled(claim)) };
  if (hasClass(facts, target)) return { outcome: withLimited(claim, shown, {}) };
  const { pvClassName, outcome } = planModification(facts, target, answer);
  // Kubernetes has no condition for a class that is awaited.
  const awaited = classNamed(target) ? undefined : attributesProblemOf(target, undefined);
  return { pvClassName, outcome: withLimited(claim, awaited ? heldBy(awaited) : shown, outcome) };
}
