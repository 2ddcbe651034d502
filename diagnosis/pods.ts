import { type Condition, findCondition } from "../api/conditions.ts";
import type { Pod } from "../kube/workload-kinds.ts";
import { aspects, relayed, type Trouble } from "./diagnosis.ts";

interface Termination {
  exitCode?: number;
  reason?: string;
  message?: string;
}

interface ContainerStatus {
  name: string;
  state?: { waiting?: { reason?: string; message?: string }; terminated?: Termination };
  lastState?: { terminated?: Termination };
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
const ofImage = ["ImagePullBackOff", "ErrImagePull", "ErrImageNeverPull", "InvalidImageName"];

function containersOf({ status }: WholePod): ContainerStatus[] {
  return [...(status?.initContainerStatuses ?? []), ...(status?.containerStatuses ?? [])];
}

/** With the last line of its termination message, which may be a whole tail of its log. */
function endOf({ exitCode, reason, message = "" }: Termination): string {
  const last = message.trim().split("\n").at(-1);
  return `exited with code ${exitCode}${reason ? ` (${reason})` : ""}${last ? `: ${last}` : ""}`;
}

/** The run of a container whose failure keeps the pod from running, or has ended it. */
export function failedRunOf(pod: WholePod): { container: string; previous: boolean; end: Termination } | undefined {
  // A sidecar is killed once the others have ended, so an init container counts last in a pod that got past them.
  for (const { name: container, state, lastState } of containersOf(pod).reverse()) {
    if (state?.terminated?.exitCode) return { container, previous: false, end: state.terminated };
    if (state?.waiting && lastState?.terminated) return { container, previous: true, end: lastState.terminated };
  }
  return undefined;
}

function readLog({ metadata }: WholePod, container: string, previous: boolean): string {
  return `read its log: kubectl logs${previous ? " --previous" : ""} -n ${metadata.namespace} ${metadata.name} -c ${container}`;
}

function containerTrouble(pod: WholePod, { name, state, lastState }: ContainerStatus): Trouble[] {
  if (!state?.waiting) return [];
  const { reason = "Waiting", message = "it has not started" } = state.waiting;
  const ended = lastState?.terminated ? `; it last ${endOf(lastState.terminated)}` : "";
  const trouble: Trouble = {
    grade: starting.includes(reason) ? "wait" : "error",
    reason: relayed(reason),
    message: `container ${name}: ${message}${ended}`,
  };
  if (reason === "CrashLoopBackOff") return [{ ...trouble, fix: readLog(pod, name, true) }];
  const fix = "mend the image's name or the pod's imagePullSecrets, or let the node reach the registry";
  return [ofImage.includes(reason) ? { ...trouble, type: aspects.container, fix } : trouble];
}

/** The pod's own reason, such as Evicted or DeadlineExceeded, is why its containers were ended. */
function failureOf(pod: WholePod): Trouble {
  const { reason, message } = pod.status ?? {};
  const run = failedRunOf(pod);
  const said = [message, run && `container ${run.container} ${endOf(run.end)}`].filter(Boolean).join("; ");
  return {
    grade: "error",
    reason: relayed(reason ?? "Failed"),
    message: said || "its containers have failed",
    ...(run && { type: aspects.container, fix: readLog(pod, run.container, run.previous) }),
  };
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
  const { phase } = pod.status ?? {};
  if (phase === "Succeeded") return [];
  if (phase === "Failed") return [failureOf(pod)];
  const explanations = [
    unmet(pod, "PodScheduled", "error"),
    containersOf(pod).flatMap((each) => containerTrouble(pod, each)),
    phase === "Running" ? unmet(pod, "Ready", "warning") : [pending(pod)],
  ];
  return explanations.find((troubles) => troubles.length > 0) ?? [];
}
