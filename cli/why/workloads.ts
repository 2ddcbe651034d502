import { matchesSelector } from "../../api/label-selector.ts";
import { type KubeObject, type Resource, resourceOf } from "../../api/object.ts";
import { podTroubles, type WholePod } from "../../diagnosis/pods.ts";
import { isComplete, readinessOf, type Workload, workloadTroubles } from "../../diagnosis/workloads.ts";
import { claimsUsedBy } from "../../hub/inventory/node-claims.ts";
import { isFinished } from "../../kube/workload-kinds.ts";
import { type Explainer, fanOut, type Ref, refTo } from "./link.ts";
import { type Reader, wholePods } from "./reader.ts";

const kindIn = (apiVersion: string, kind: string): Resource<Workload> => resourceOf<Workload>({ apiVersion, kind });

export const workloads = {
  deployment: kindIn("apps/v1", "Deployment"),
  statefulset: kindIn("apps/v1", "StatefulSet"),
  daemonset: kindIn("apps/v1", "DaemonSet"),
  replicaset: kindIn("apps/v1", "ReplicaSet"),
  job: kindIn("batch/v1", "Job"),
  cronjob: kindIn("batch/v1", "CronJob"),
};

/** A pod that runs may still have a volume that is lost or degraded. So many of those are looked at. */
const maxRunning = 20;

function newestFirst({ metadata: one }: KubeObject, { metadata: other }: KubeObject): number {
  return (other.creationTimestamp ?? "").localeCompare(one.creationTimestamp ?? "");
}

async function podsOf(reader: Reader, { metadata, spec }: Workload): Promise<WholePod[]> {
  const all = await reader.lookFor(wholePods, { namespace: metadata.namespace });
  return all.filter((pod) => matchesSelector(spec?.selector, pod.metadata.labels));
}

function toFollow(pods: readonly WholePod[], isJob: boolean): Ref[] {
  const hasError = (pod: WholePod): number => Number(podTroubles(pod).some(({ grade }) => grade === "error"));
  const troubled = pods.filter((pod) => podTroubles(pod).length > 0);
  // A Job's pods are tries at one thing, and the last has the last word.
  if (isJob)
    return troubled
      .sort(newestFirst)
      .slice(0, 1)
      .map((pod) => refTo("pod", pod));
  const running = pods.filter((pod) => podTroubles(pod).length === 0 && claimsUsedBy(pod).length > 0);
  const worst = troubled.sort((one, other) => hasError(other) - hasError(one)).slice(0, fanOut);
  return [...worst, ...running.slice(0, maxRunning)].map((pod) => refTo("pod", pod));
}

export function explainWorkload(resource: Resource<Workload>): Explainer {
  return async (reader, ref) => {
    const workload = await reader.get(resource, ref);
    if (!workload) return undefined;
    if (isComplete(workload)) return { state: "Complete", troubles: [] };
    const [troubles, all] = [workloadTroubles(workload), await podsOf(reader, workload)];
    const readiness = readinessOf(workload);
    const live = all.filter((pod) => !isFinished(pod));
    // An evicted pod stays around, and says nothing of a workload that has replaced it.
    const pods = readiness && live.length >= readiness.wanted ? live : all;
    const state = readiness ? `${readiness.ready} of ${readiness.wanted} ready` : "";
    // Only an Event says why a StatefulSet or a Job could not make a pod.
    const lacksPods = readiness ? live.length < readiness.wanted : all.length === 0;
    const details = lacksPods ? await reader.lastWarning(workload) : [];
    return { state, troubles, details, next: toFollow(pods, resource === workloads.job) };
  };
}

export const explainCronJob: Explainer = async (reader, ref) => {
  const cronJob = await reader.get(workloads.cronjob, ref);
  if (!cronJob) return undefined;
  const jobs = await reader.lookFor(workloads.job, { namespace: ref.namespace });
  const own = jobs.filter(({ metadata }) => metadata.ownerReferences?.some(({ uid }) => uid === cronJob.metadata.uid));
  const next = own
    .sort(newestFirst)
    .slice(0, 1)
    .map((job) => refTo("job", job));
  return { state: "", troubles: workloadTroubles(cronJob), next };
};
