import { truncate } from "../../../api/conditions.ts";
import { type AnyObject, isDeleting } from "../../../api/object.ts";
import { conditionOf, groupKindOf, holds, listAt, numberAt, type ObjectCondition, textAt } from "./object-status.ts";

export interface Health {
  healthy: boolean;
  /** Waiting will not make it healthy. */
  failed: boolean;
  /** What is awaited, or what was reached. It depends on the object alone, and holds no times. */
  message: string;
}

const healthy = (message: string): Health => ({ healthy: true, failed: false, message });
const awaiting = (what: string): Health => ({
  healthy: false,
  failed: false,
  message: truncate(`waiting for ${what}`),
});
const failed = (message: string): Health => ({ healthy: false, failed: true, message: truncate(message) });

/** The cause that a condition or a status gives, ready to append. */
function because(source: Pick<ObjectCondition, "reason" | "message"> | undefined): string {
  return [source?.reason, source?.message].map((part) => (part ? `: ${part}` : "")).join("");
}

function count(object: AnyObject, name: string): number {
  return numberAt(object, "status", name) ?? 0;
}

function replicasOf(object: AnyObject): number {
  return numberAt(object, "spec", "replicas") ?? 1;
}

function unobserved(object: AnyObject, observedGeneration: number): Health | undefined {
  const { generation = 0 } = object.metadata;
  return observedGeneration < generation ? awaiting(`its controller to observe generation ${generation}`) : undefined;
}

/** Waits while the status field `name` is below `wanted`. */
function shortOf(object: AnyObject, name: string, wanted: number, state: string): Health | undefined {
  const have = count(object, name);
  if (have >= wanted) return undefined;
  const cause = holds(object, "ReplicaFailure") ? `: ${conditionOf(object, "ReplicaFailure")?.reason}` : "";
  return awaiting(`pods to be ${state} (${have} of ${wanted})${cause}`);
}

function surplus(object: AnyObject, wanted: number): Health | undefined {
  const extra = count(object, "replicas") - wanted;
  return extra > 0 ? awaiting(`old pods to end (${extra} left)`) : undefined;
}

function deployment(object: AnyObject): Health | undefined {
  const progressing = conditionOf(object, "Progressing");
  if (progressing?.reason === "ProgressDeadlineExceeded") return failed(`the rollout failed${because(progressing)}`);
  const updated = count(object, "updatedReplicas");
  return (
    shortOf(object, "updatedReplicas", replicasOf(object), "updated") ??
    surplus(object, updated) ??
    shortOf(object, "availableReplicas", updated, "available")
  );
}

/** With OnDelete nothing rolls by itself, so only readiness counts. */
function rollsByItself(object: AnyObject): boolean {
  return textAt(object, "spec", "updateStrategy", "type") !== "OnDelete";
}

function statefulSet(object: AnyObject): Health | undefined {
  const unready = shortOf(object, "readyReplicas", replicasOf(object), "ready");
  if (unready || !rollsByItself(object)) return unready;
  const partition = numberAt(object, "spec", "updateStrategy", "rollingUpdate", "partition");
  if (partition !== undefined) return shortOf(object, "updatedReplicas", replicasOf(object) - partition, "updated");
  const revision = textAt(object, "status", "updateRevision");
  return revision === textAt(object, "status", "currentRevision") ? undefined : awaiting(`pods to reach ${revision}`);
}

function daemonSet(object: AnyObject): Health | undefined {
  const wanted = count(object, "desiredNumberScheduled");
  const outdated = rollsByItself(object) ? shortOf(object, "updatedNumberScheduled", wanted, "updated") : undefined;
  return outdated ?? shortOf(object, "numberAvailable", wanted, "available");
}

function replicaSet(object: AnyObject): Health | undefined {
  return shortOf(object, "availableReplicas", replicasOf(object), "available") ?? surplus(object, replicasOf(object));
}

/** `obstacle` is asked only about a status that describes the present spec. */
function rollout(obstacle: (object: AnyObject) => Health | undefined): (object: AnyObject) => Health {
  return (object) =>
    unobserved(object, count(object, "observedGeneration")) ?? obstacle(object) ?? healthy("rolled out");
}

function job(object: AnyObject): Health {
  if (holds(object, "Failed")) return failed(`the Job failed${because(conditionOf(object, "Failed"))}`);
  if (holds(object, "Complete")) return healthy("complete");
  return awaiting(holds(object, "Suspended") ? "the Job to be resumed" : "the Job to complete");
}

/** A crashing container passes through several states on each restart, which all read the same here. */
function containerTrouble(status: unknown): string[] {
  const name = textAt(status, "name");
  const reason = textAt(status, "state", "waiting", "reason");
  if (["ErrImagePull", "ImagePullBackOff"].includes(reason)) return [`container ${name} cannot pull its image`];
  if ((status as { ready?: unknown }).ready === true) return [];
  if (reason === "CrashLoopBackOff" || numberAt(status, "restartCount")) return [`container ${name} is restarting`];
  return reason ? [`container ${name} is in ${reason}`] : [];
}

function pod(object: AnyObject): Health {
  const phase = textAt(object, "status", "phase");
  if (phase === "Succeeded") return healthy("succeeded");
  if (phase === "Failed") {
    const cause = { reason: textAt(object, "status", "reason"), message: textAt(object, "status", "message") };
    return failed(`the Pod failed${because(cause)}`);
  }
  if (holds(object, "Ready")) return healthy("ready");
  const scheduled = conditionOf(object, "PodScheduled");
  if (scheduled?.status === "False") return awaiting(`the Pod to be scheduled${because(scheduled)}`);
  const containers = ["initContainerStatuses", "containerStatuses"].flatMap((list) => listAt(object, "status", list));
  const [trouble] = containers.flatMap(containerTrouble);
  return awaiting(`the Pod to be ready${trouble ? `: ${trouble}` : ""}`);
}

function claim(object: AnyObject): Health {
  const phase = textAt(object, "status", "phase");
  if (phase === "Lost") return failed("the claim has lost its volume");
  return phase === "Bound" ? healthy("bound") : awaiting("the claim to be bound");
}

/** For a Pending claim of a WaitForFirstConsumer class, which gets no volume until a pod asks for one. */
export function healthOfUnusedClaim(waitingPods: readonly string[]): Health {
  const [first] = waitingPods.toSorted();
  return first ? awaiting(`the claim to be bound, which pod ${first} needs`) : healthy("no pod uses it yet");
}

function definition(object: AnyObject): Health {
  if (holds(object, "Established")) return healthy("established");
  const names = conditionOf(object, "NamesAccepted");
  return awaiting(`the definition to be established${names?.status === "False" ? because(names) : ""}`);
}

function byConvention(object: AnyObject): Health {
  const ready = conditionOf(object, "Ready");
  if (!ready) return healthy("exists");
  const observed = ready.observedGeneration ?? numberAt(object, "status", "observedGeneration");
  const stale = observed === undefined ? undefined : unobserved(object, observed);
  return stale ?? (ready.status === "True" ? healthy("ready") : awaiting(`its Ready condition${because(ready)}`));
}

const judges = new Map<string, (object: AnyObject) => Health>([
  ["Deployment.apps", rollout(deployment)],
  ["StatefulSet.apps", rollout(statefulSet)],
  ["DaemonSet.apps", rollout(daemonSet)],
  ["ReplicaSet.apps", rollout(replicaSet)],
  ["Job.batch", job],
  ["Pod", pod],
  ["PersistentVolumeClaim", claim],
  ["CustomResourceDefinition.apiextensions.k8s.io", definition],
]);

/** `object` must carry its apiVersion and kind. */
export function healthOf(object: AnyObject): Health {
  if (isDeleting(object)) return awaiting("its deletion to finish");
  return (judges.get(groupKindOf(object)) ?? byConvention)(object);
}
