import { truncate } from "../../api/conditions.ts";
import { isDeleting } from "../../api/object.ts";
import type { StatusObject } from "../../kube/controller.ts";
import type { Condition as ServedCondition } from "../../proto/generated/status.ts";
import type { ServedObject } from "../../proto/status-service.ts";

export function conditionsOf({ metadata, status }: StatusObject): ServedCondition[] {
  return (status?.conditions ?? []).map((condition) => ({
    type: condition.type,
    status: condition.status,
    reason: condition.reason,
    message: truncate(condition.message ?? ""),
    lastTransitionTime: condition.lastTransitionTime,
    outdated: (condition.observedGeneration ?? metadata.generation) !== metadata.generation,
  }));
}

/** Annotations are never served: kubectl copies the whole spec into one. */
export function servedParts(object: StatusObject): Omit<ServedObject, "node"> {
  const { name, uid = "", creationTimestamp: createdAt = "" } = object.metadata;
  return { name, uid, createdAt, deleting: isDeleting(object), conditions: conditionsOf(object) };
}

export function servedObject(object: StatusObject, node: string): ServedObject {
  return { ...servedParts(object), node };
}
