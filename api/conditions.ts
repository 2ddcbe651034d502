export type ConditionStatus = "True" | "False" | "Unknown";

/** What a condition says, before it is stamped with a time and a generation. */
export interface Finding<Reason extends string = string> {
  type: string;
  status: ConditionStatus;
  reason: Reason;
  message: string;
}

/** A finding that gets no `observedGeneration`, since it does not mean that the spec has been acted on. */
export function aside<Found extends Finding>(found: Found): Found & { aside: true } {
  return { ...found, aside: true };
}

export interface Condition extends Finding {
  lastTransitionTime: string;
  observedGeneration?: number;
}

export interface Stamp {
  now: string;
  generation: number | undefined;
}

/** Spec and status share one etcd value, so messages are kept short. */
const maxMessageLength = 1024;

/** For other programs' objects, and for types that are chosen at run time. Ours are read through api/reasons/. */
export function findCondition<T extends Finding>(conditions: readonly T[] | undefined, type: string): T | undefined {
  return conditions?.find((condition) => condition.type === type);
}

export function isTrue(conditions: readonly Finding[] | undefined, type: string): boolean {
  return findCondition(conditions, type)?.status === "True";
}

export function truncate(text: string, maxLength: number = maxMessageLength): string {
  if (text.length <= maxLength) return text;
  // Half a surrogate pair would not survive the API server, and the status would then never compare equal.
  return `${text.slice(0, maxLength - 3).replace(/[\ud800-\udbff]$/, "")}...`;
}

/** The transition time moves only when the status does. */
export function stampCondition(found: Finding, before: readonly Condition[] | undefined, stamp: Stamp): Condition {
  const previous = findCondition(before, found.type);
  return {
    type: found.type,
    status: found.status,
    reason: found.reason,
    message: truncate(found.message),
    lastTransitionTime: previous?.status === found.status ? previous.lastTransitionTime : stamp.now,
    ...(stamp.generation === undefined || "aside" in found ? {} : { observedGeneration: stamp.generation }),
  };
}

/** Sets the findings, drops the types in `remove` that no finding names, and keeps the rest in their order. */
export function mergeConditions(
  before: readonly Condition[],
  change: { findings: readonly Finding[]; remove?: readonly string[] },
  stamp: Stamp,
): Condition[] {
  const merged = new Map(before.map((condition) => [condition.type, condition]));
  for (const type of change.remove ?? []) {
    if (!findCondition(change.findings, type)) merged.delete(type);
  }
  for (const found of change.findings) merged.set(found.type, stampCondition(found, before, stamp));
  return [...merged.values()];
}
