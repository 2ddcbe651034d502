/**
 * The one place where health is judged: pure functions from objects to troubles, problems, causes and fixes. The hub,
 * `status`, `why` and `doctor` share them, and they use nothing that a browser lacks.
 *
 * Begin here, with the troubles of one object. `rules.ts` grades every reason; `nodes.ts`, `pods.ts`,
 * `pending-pods.ts` and `workloads.ts` add what no condition of ours says.
 * `problems.ts` sums up a fleet, `causes.ts` a chain of objects, and `capacity.ts` their space.
 * `events.ts` turns changed conditions into Events. Each `forecast-*.ts` is a plan that commands show and the hub follows.
 */

import type { Condition } from "../api/conditions.ts";
import type { KubeObject } from "../api/object.ts";
import { deliveryConditions } from "../api/reasons/reasons.ts";
import { type Grade, gravestFirst, type Rule, type Subject } from "./rule.ts";
import { type DeclaredReason, type JudgedKind, rulesOf } from "./rules.ts";

/** The reasons of troubles that are seen in an object itself, and not in a condition of ours. */
type InferredReason =
  | ("Deleting" | "NoStatus" | "Outdated" | "NotFound" | "HubDown" | "NoNode" | "DisruptionBudget")
  | ("PodsNotReady" | "Suspended")
  | ("WaitForFirstConsumer" | "Bound" | "Lost" | "Pending")
  | (
      | "NodeDeleted"
      | "NodeNotFound"
      | "NodeNotReady"
      | "Cordoned"
      | "InMaintenance"
      | "EvictionPending"
      | "Orphans"
      | "Retired"
    );

export type TroubleReason = DeclaredReason | InferredReason;

/** For a reason that was read from an object. Kubernetes or another release may have written any. */
export function relayed(reason: string): TroubleReason {
  return reason as TroubleReason;
}

export interface Trouble {
  /** The condition that says so, or else one of the `aspects`. It decides on which other objects the trouble bears. */
  type?: string;
  grade: Grade;
  reason: TroubleReason;
  message: string;
  /** RFC 3339. Absent or empty if it is not known. */
  since?: string;
  /** Given where the message does not say what to do. */
  fix?: string;
}

/** The types of troubles that no condition of ours tells of. */
export const aspects = {
  /** It would end if a hub were at work. */
  hub: "Hub",
  /** The Node is gone, or not Ready. */
  kubelet: "Node",
  schedulable: "Schedulable",
  enrolled: "Enrolled",
  paused: "Paused",
  /** A container's own, such as its image or its exit code, which nothing behind its pod can explain. */
  container: "Container",
} as const;

/** Kubernetes leaves out the reason and the message of some. */
type AnyCondition = Partial<Condition>;

/** A reason that is not declared, such as another program's, is taken to be as grave as the condition gets. */
function gradeBy(rule: Rule, { status, reason = "" }: AnyCondition): Grade | undefined {
  const isWell = status === rule.wellStatus && !rule.despiteStatus?.includes(reason);
  if (isWell || rule.summary?.includes(reason)) return undefined;
  return gravestFirst.find((each) => rule[each]?.includes(reason)) ?? gravestFirst.find((each) => rule[each]);
}

/** Undefined if the condition tells of no trouble. */
export function gradeOf(kind: JudgedKind, condition: AnyCondition): Grade | undefined {
  const rule = rulesOf(kind).find(({ type }) => type === condition.type);
  return rule && gradeBy(rule, condition);
}

/** Whether a person is needed, so that an Event about the condition is a Warning. */
export function needsAttention(kind: JudgedKind, condition: AnyCondition): boolean {
  const grade = gradeOf(kind, condition);
  return grade === "error" || grade === "warning";
}

/** Nearly all of a large fleet is well, and this tells so several times sooner than a list of its troubles would. */
export function isAllWell(kind: JudgedKind, conditions: readonly AnyCondition[]): boolean {
  const rules = rulesOf(kind);
  return !conditions.some((each) => rules.some((rule) => rule.type === each.type && gradeBy(rule, each)));
}

/** What the conditions say is amiss, causes first. Fixes are given only for a `subject`. */
export function troublesOf(kind: JudgedKind, conditions: readonly AnyCondition[] = [], subject?: Subject): Trouble[] {
  if (isAllWell(kind, conditions)) return [];
  // What is unknown of an item that is kept from its agent is unknown for that reason.
  const isWithheld = conditions.some(
    ({ type, status }) => type === deliveryConditions.delivered.type && status === "False",
  );
  const telling = conditions.filter(({ status }) => !isWithheld || status !== "Unknown");
  return rulesOf(kind).flatMap((rule) => {
    const { type, fixes = {} } = rule;
    const condition = telling.find((each) => each.type === type);
    const grade = condition && gradeBy(rule, condition);
    if (!grade) return [];
    const { reason = type, message = "", lastTransitionTime: since } = condition;
    const fix = subject && Object.hasOwn(fixes, reason) && fixes[reason]?.(subject);
    return [{ type, grade, reason: relayed(reason), message, since, ...(fix && { fix }) }];
  });
}

/** Whether it only repeats that the agent of the object's node is away. */
export function awaitsAgent({ reason }: Trouble): boolean {
  return reason === "AgentDisconnected";
}

export function deletionOf({ metadata: { deletionTimestamp: since, finalizers = [] } }: KubeObject): Trouble[] {
  if (!since) return [];
  const awaited = finalizers.length > 0 ? `the finalizer ${finalizers.join(" and ")}` : "its node to stop it";
  return [
    {
      type: aspects.hub,
      grade: "wait",
      reason: "Deleting",
      message: `it is deleted, and waits for ${awaited}`,
      since,
    },
  ];
}

export function noStatus(createdAt: string | undefined): Trouble {
  return { type: aspects.hub, grade: "wait", reason: "NoStatus", message: "it has no status", since: createdAt };
}

export type Reported = KubeObject & { status?: { conditions?: Condition[] } };

function silenceOf({ metadata: { generation, creationTimestamp }, status }: Reported): Trouble[] {
  const { conditions = [] } = status ?? {};
  if (conditions.length === 0) return [noStatus(creationTimestamp)];
  const answered = conditions.flatMap(({ observedGeneration }) => observedGeneration ?? []);
  if (answered.length === 0 || answered.includes(generation ?? 0)) return [];
  return [{ type: aspects.hub, grade: "wait", reason: "Outdated", message: "its status is about an earlier spec" }];
}

/** For an object whose status the hub writes: what that says, and what the hub has yet to do about it. */
export function objectTroubles(kind: JudgedKind, object: Reported, more: Omit<Subject, "name"> = {}): Trouble[] {
  const { name, namespace } = object.metadata;
  const reported = troublesOf(kind, object.status?.conditions, { name, namespace, ...more });
  return [...reported, ...[...deletionOf(object), ...silenceOf(object)].slice(0, 1)];
}

/** A wait that has lasted this long is worth a warning. */
const patienceMs = 5 * 60_000;

/** Undefined for what needs nobody's attention, or not yet. */
export function severityOf({ grade, since }: Trouble, nowMs: number): "error" | "warning" | undefined {
  if (grade === "wait") return since && nowMs - Date.parse(since) >= patienceMs ? "warning" : undefined;
  return grade === "intended" ? undefined : grade;
}
