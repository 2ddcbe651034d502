import type { NodeMaintenance } from "../../api/kinds/node-maintenance.ts";
import { annotationOf, maintenanceAnnotations, maintenanceConditions } from "../../api/maintenance.ts";
import { objectKey, timestamp } from "../../api/object.ts";
import { someOf } from "../../api/wording.ts";
import type { NodePods, PodView } from "./node-pods.ts";
import type { WaitRules } from "./pod-rules.ts";
import { isAwaited } from "./pod-verdicts.ts";
import { inPhase, type Step } from "./request-state.ts";

export function beginWait(request: NodeMaintenance): Step {
  const annotations = { [maintenanceAnnotations.waitStartTime]: null, [maintenanceAnnotations.toleratingPods]: null };
  return inPhase(request, "WaitForPodCompletion", "looking for pods to wait for", {
    annotations,
    removeConditions: [maintenanceConditions.returnedPods],
  });
}

export function endWait(request: NodeMaintenance, rest: Step = {}): Step {
  const message = request.spec.drainSpec ? "the drain is starting" : "there is no drainSpec, so no pod is evicted";
  return inPhase(request, "Draining", message, { ...rest, status: { waitForCompletion: undefined } });
}

function awaitedIn({ pods, around }: PodView, rules: WaitRules): string[] {
  return pods.filter((pod) => isAwaited(pod, rules, around)).map(({ metadata }) => objectKey(metadata));
}

/** The start is kept on the request, so that a restart keeps the deadline. */
export async function waitForPods(
  request: NodeMaintenance,
  rules: WaitRules,
  pods: NodePods,
  nowMs: number,
): Promise<Step> {
  const startMs = Date.parse(annotationOf(request, "waitStartTime") ?? "");
  if (Number.isNaN(startMs)) return { annotations: { [maintenanceAnnotations.waitStartTime]: timestamp(nowMs) } };
  const awaited = awaitedIn(await pods.view((view) => awaitedIn(view, rules).length === 0), rules);
  if (awaited.length === 0) return endWait(request);
  const deadlineMs = startMs + rules.timeoutMs;
  if (nowMs >= deadlineMs) {
    const message = `the wait timed out, and these pods had not finished: ${someOf(awaited, 5)}`;
    return endWait(request, { events: [{ type: "Warning", reason: "WaitTimedOut", message }] });
  }
  const until = Number.isFinite(deadlineMs) ? `until ${timestamp(deadlineMs)}` : "with no timeout";
  const message = `waiting since ${timestamp(startMs)}, ${until}, for pods to finish: ${someOf(awaited, 5)}`;
  const rest = { status: { waitForCompletion: awaited }, requeueAfterMs: deadlineMs - nowMs };
  return inPhase(request, "WaitForPodCompletion", message, rest);
}
