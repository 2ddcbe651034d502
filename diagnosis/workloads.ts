import type { Condition } from "../api/conditions.ts";
import type { LabelSelector } from "../api/label-selector.ts";
import type { KubeObject } from "../api/object.ts";
import { relayed, type Trouble } from "./diagnosis.ts";

/** A Deployment, StatefulSet, DaemonSet, ReplicaSet, Job or CronJob, with the fields that say how its pods fare. */
export interface Workload extends KubeObject {
  spec?: { selector?: LabelSelector; replicas?: number; suspend?: boolean };
  status?: {
    conditions?: Partial<Condition>[];
    readyReplicas?: number;
    desiredNumberScheduled?: number;
    numberReady?: number;
  };
}

/** By a condition's type, the status with which it tells of a failure. */
const failures = new Map([
  ["Failed", "True"],
  ["ReplicaFailure", "True"],
  ["Progressing", "False"],
]);

/** Undefined for a Job or a CronJob, whose pods are meant to end. */
export function readinessOf({ spec, status = {} }: Workload): { ready: number; wanted: number } | undefined {
  const wanted = spec?.replicas ?? status.desiredNumberScheduled;
  return wanted === undefined ? undefined : { ready: status.readyReplicas ?? status.numberReady ?? 0, wanted };
}

export function isComplete({ status }: Workload): boolean {
  return status?.conditions?.some((each) => each.type === "Complete" && each.status === "True") ?? false;
}

export function workloadTroubles(workload: Workload): Trouble[] {
  const failed = (workload.status?.conditions ?? []).flatMap((condition): Trouble[] => {
    const { type = "", status, reason = type, message = "it has failed", lastTransitionTime: since } = condition;
    return failures.get(type) === status ? [{ grade: "error", reason: relayed(reason), message, since }] : [];
  });
  if (failed.length > 0) return failed;
  if (workload.spec?.suspend) return [{ grade: "intended", reason: "Suspended", message: "spec.suspend is set" }];
  const { ready = 0, wanted = 0 } = readinessOf(workload) ?? {};
  return ready < wanted
    ? [{ grade: "wait", reason: "PodsNotReady", message: `${wanted - ready} of its pods are missing or not ready` }]
    : [];
}
