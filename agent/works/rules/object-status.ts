import { field, fieldAt } from "../../../api/json.ts";
import type { AnyObject } from "../../../api/object.ts";

/** Reads the parts of any object's status that follow convention, trusting none of their types. */

export interface ObjectCondition {
  status: string;
  reason: string;
  message: string;
  observedGeneration: number | undefined;
}

/** As kubectl writes it: `Deployment.apps`, or `Pod` for the core group. */
export function groupKindOf({ apiVersion = "", kind = "" }: AnyObject): string {
  return apiVersion.includes("/") ? `${kind}.${apiVersion.split("/")[0]}` : kind;
}

export function textAt(value: unknown, ...path: string[]): string {
  const found = fieldAt(value, ...path);
  return typeof found === "string" ? found : "";
}

export function numberAt(value: unknown, ...path: string[]): number | undefined {
  const found = fieldAt(value, ...path);
  return typeof found === "number" ? found : undefined;
}

export function listAt(value: unknown, ...path: string[]): unknown[] {
  const found = fieldAt(value, ...path);
  return Array.isArray(found) ? found : [];
}

export function conditionOf(object: AnyObject, type: string): ObjectCondition | undefined {
  const found = listAt(object, "status", "conditions").find((condition) => field(condition, "type") === type);
  if (found === undefined) return undefined;
  return {
    status: textAt(found, "status"),
    reason: textAt(found, "reason"),
    message: textAt(found, "message"),
    observedGeneration: numberAt(found, "observedGeneration"),
  };
}

export function holds(object: AnyObject, type: string): boolean {
  return conditionOf(object, type)?.status === "True";
}
