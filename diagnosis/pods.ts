import { type Condition, findCondition } from "../api/conditions.ts";
import type { Pod } from "../kube/workload-kinds.ts";
import { relayed, type Trouble } from "./diagnosis.ts";

interface ContainerStatus {
  name: string;
  state?: { waiting?: { reason?: string; message?: string } };
  lastState?: { terminated?: { exitCode?: number; reason?: string } };
}

/** With the fields that say why it does not run. */
export interface WholePod extends Pod {
  spec: Pod["spec"] & {
    nodeName?: string;
    volumes?: { name: string; ephemeral?: object; persistentVolumeClaim?: { claimName: string } }[];
  };
  status?: {
    phase?: string;
    reason?: string;
    message?: string;
    conditions?: Condition[];
    initContainerStatuses?: ContainerStatus[];
    containerStatuses?: ContainerStatus[];
  };
}

const starting = ["ContainerCreating", "PodInitializing"];

function containerTrouble({ metadata }: WholePod, { name, state, lastState }: ContainerStatus): Trouble[] {
  if (!state?.waiting) return [];
  const { reason = "Waiting", message = "it has not started" } = state.waiting;
  const last = lastState?.terminated;
  const ended = last ? `; it last ended with ${last.exitCode} (${last.reason})` : "";
  const fix = `read its log: kubectl logs --previous --all-containers -n ${metadata.namespace} ${metadata.name}`;
  const grade = starting.includes(reason) ? "wait" : "error";
  return [
    {
      grade,
      reason: relayed(reason),
      message: `container ${name}: ${message}${ended}`,
      ...(reason === "CrashLoopBackOff" && { fix }),
    },
  ];
}

function unmet(pod: WholePod, type: string, grade: Trouble["grade"]): Trouble[] {
  // A kubelet leaves out the reason and the message of some.
  const found: Partial<Condition> | undefined = findCondition(pod.status?.conditions, type);
  if (!found || found.status === "True") return [];
  const {
    reason = `Not${type}`,
    message = `its condition ${type} is ${found.status}`,
    lastTransitionTime: since,
  } = found;
  return [{ grade, reason: relayed(reason), message, since }];
}

function pending({ metadata, spec: { nodeName } }: WholePod): Trouble {
  const message = nodeName ? `the kubelet of ${nodeName} has not started it` : "no scheduler has given it a node";
  return { grade: "wait", reason: "Pending", message, since: metadata.creationTimestamp };
}

export function podTroubles(pod: WholePod): Trouble[] {
  const { phase, reason = "Failed", message = "its containers have failed", ...status } = pod.status ?? {};
  if (phase === "Succeeded") return [];
  if (phase === "Failed") return [{ grade: "error", reason: relayed(reason), message }];
  const explanations = [
    unmet(pod, "PodScheduled", "error"),
    [status.initContainerStatuses ?? [], status.containerStatuses ?? []]
      .flat()
      .flatMap((each) => containerTrouble(pod, each)),
    phase === "Running" ? unmet(pod, "Ready", "warning") : [pending(pod)],
  ];
  return explanations.find((troubles) => troubles.length > 0) ?? [];
}
