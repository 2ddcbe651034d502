import type { ManifestWork } from "../../api/kinds/manifest-work.ts";
import { epochMsOf, isDeleting, objectKey } from "../../api/object.ts";
import { workConditions } from "../../api/reasons/works.ts";
import { rolloutAnnotations } from "../../api/rollout.ts";
import {
  type Action,
  hasRun,
  isPausedAfterRun,
  type NodePlan,
  type NodeView,
  requestStateOf,
  untilDeadline,
  type WorkState,
  workStateOf,
} from "./node-state.ts";
import { describeRequest, givingBack, handingOver, isUsed, planDrain } from "./request-plan.ts";
import { isUndo } from "./settings.ts";
import { inputsDigest } from "./template.ts";
import { keepCausesOf, keeping, preparationOf, withdrawingUntil } from "./withdrawal-plan.ts";
import { failureOf, planWork, present } from "./work-plan.ts";

/** Whether the work is what the node would be given now. An edit by hand is not worth a drain, or a second run. */
function isCurrent({ settings, node }: NodeView, work: ManifestWork, state: WorkState): boolean {
  const isEdited = (work.metadata.generation ?? 0) > state.generation && !settings.maintenance && !settings.once;
  return node !== undefined && state.inputs === inputsDigest(settings.template, node.metadata) && !isEdited;
}

/** Under `once`, the work says that its node has finished. The work may go, so the checkpoint has to say it too. */
function isFinal({ settings, work }: NodeView): boolean {
  return settings.once && workStateOf(work)?.finishedAt !== undefined;
}

/** A paused work would never go. */
function unpausing(work: ManifestWork | undefined): Action | undefined {
  return work && isDeleting(work) && isPausedAfterRun(work) ? { type: "UnpauseWork" } : undefined;
}

function whileDeleting(work: ManifestWork): Pick<NodePlan, "message" | "action"> {
  const message = `waiting for the agent to remove the objects of ManifestWork ${objectKey(work.metadata)}`;
  return { message, action: unpausing(work) };
}

/** Trouble after a node has finished still halts the nodes behind it. */
function relapse(view: NodeView, work: ManifestWork): NodePlan | undefined {
  const health = present(work, workConditions.healthy);
  if (health?.status !== "False" || view.settings.once || isPausedAfterRun(work)) return undefined;
  const since = Date.parse(health.lastTransitionTime);
  const failure = failureOf(work);
  if (failure) return { phase: "Failed", since, message: failure };
  return untilDeadline(view, { phase: "Succeeded", since, message: health.message });
}

function planFinished(view: NodeView, work: ManifestWork, { finishedAt = 0, isComplete }: WorkState): NodePlan {
  const { settings, now, isCheckpointed } = view;
  const expiresAt = isComplete && settings.ttlMs !== undefined ? finishedAt + settings.ttlMs : undefined;
  const plan: NodePlan = { phase: "Succeeded", hasFinished: settings.once || expiresAt !== undefined };
  if (expiresAt === undefined) return relapse(view, work) ?? plan;
  if (now < expiresAt) return { ...plan, dueAt: expiresAt };
  return isCheckpointed ? { ...plan, action: { type: "DeleteWork" } } : plan;
}

function givingBackUnused(view: NodeView): Action | undefined {
  const { request } = view;
  return request && !isUsed(view, request) ? givingBack(request) : undefined;
}

/** For a covered node that lacks the present work. */
function planStart(view: NodeView): NodePlan {
  const { settings, work, request, obstacle } = view;
  const message = obstacle ?? view.refusal;
  if (message) return { phase: "Blocked", message, isRefused: !obstacle, action: givingBackUnused(view) };
  if (request) return planDrain(view, request);
  const isUrgent = work !== undefined && !isPausedAfterRun(work) && !hasBeenHealthy(work);
  const action: Action = { type: settings.maintenance ? "RequestMaintenance" : "ApplyWork" };
  return { phase: "Waiting", isUrgent, isAdvance: true, action };
}

function hasBeenHealthy(work: ManifestWork): boolean {
  return workStateOf(work)?.finishedAt !== undefined && present(work, workConditions.healthy)?.status !== "False";
}

function mayBeReplaced({ settings }: NodeView, { passedAt, runsOnce }: WorkState, { phase }: NodePlan): boolean {
  return passedAt === undefined ? phase === "Failed" || !runsOnce : phase === "Failed" && !settings.once;
}

/** An upgrade is not cut off halfway, whatever has become of the template or the node's labels. */
function upgradeUnderWay(view: NodeView, work: ManifestWork, state: WorkState): NodePlan | undefined {
  if (!state.maintenance || state.finishedAt !== undefined) return undefined;
  const plan = planWork(view, work, state);
  const stray = state.releasedAt === undefined ? undefined : strayRequest(view);
  if (view.coverage === "Left" || isCurrent(view, work, state)) return stray ?? plan;
  if (mayBeReplaced(view, state, plan)) return undefined;
  return {
    ...plan,
    message: `${plan.message}; it goes on with the work that it began (to start anew, delete that, with its objects and any data in them)`,
  };
}

/** A request that was made for another template, since undone, would keep the node cordoned for good. */
function strayRequest(view: NodeView): NodePlan | undefined {
  const { request } = view;
  if (!request) return undefined;
  const { requestedAt: since } = requestStateOf(request);
  return { phase: "Releasing", since, message: describeRequest(request), action: givingBack(request) };
}

function planDone(view: NodeView): NodePlan {
  return strayRequest(view) ?? { phase: "Succeeded", hasFinished: true };
}

/** Under `once`, a work that has run is not replaced. */
function isKept(view: NodeView, work: ManifestWork, state: WorkState): boolean {
  const isSoaking = view.settings.once && !state.maintenance && state.completeAt !== undefined;
  return isSoaking || isFinal(view) || isCurrent(view, work, state);
}

/** The node has finished with a template between the good one and the undone one, so an undo has nothing to do there. */
function isUntouched({ settings }: NodeView, state: WorkState | undefined): boolean {
  if (!isUndo(settings) || state?.finishedAt === undefined || state.template === undefined) return false;
  return state.template !== settings.specTemplate.digest && state.template !== settings.template.digest;
}

function planCovered(view: NodeView, work: ManifestWork, state: WorkState | undefined): NodePlan {
  const { settings, isCheckpointed } = view;
  if (isUntouched(view, state)) return strayRequest(view) ?? { phase: "Succeeded", isOutdated: true };
  if (!state || !isKept(view, work, state)) {
    return settings.once && isCheckpointed ? planDone(view) : planStart(view);
  }
  const planner = state.finishedAt === undefined ? planWork : planFinished;
  return strayRequest(view) ?? planner(view, work, state);
}

function planWithdrawal(view: NodeView, work: ManifestWork): NodePlan {
  const { settings, whyLeft: cause = "the node left the rollout", isConnected, now } = view;
  const dueAt = withdrawingUntil(work, settings.deadlineMs);
  const withdrawal = now < dueAt ? "UnderWay" : undefined;
  if (isDeleting(work)) return { phase: "Leaving", withdrawal, dueAt: withdrawal && dueAt, ...whileDeleting(work) };
  const node = view.node?.metadata ?? { name: view.name };
  const change = preparationOf(work, { cause, template: settings.template.source, node });
  return {
    phase: "Leaving",
    message: `${cause}; it gives up the work in its turn, and what holds data stays`,
    withdrawal: withdrawal ?? "Queued",
    isUrgent: isConnected,
    action: change ? { type: "PrepareDeletion", change } : { type: "DeleteWork" },
  };
}

function planLeaving(view: NodeView): NodePlan {
  const { work, request, isCheckpointed } = view;
  if (!work) return { phase: "Out", action: request && !isDeleting(request) ? { type: "EndMaintenance" } : undefined };
  if (isDeleting(work)) return planWithdrawal(view, work);
  const plan: NodePlan = { phase: "Leaving", message: "the node is no longer selected" };
  // Its turn may be long in coming, and it is not to be drained meanwhile.
  const action = givingBackUnused(view);
  if (action) return { ...plan, action };
  // Should the node come back, only the checkpoint will know that it has finished.
  const hasFinished = view.settings.once && hasRun(workStateOf(work));
  return hasFinished && !isCheckpointed ? { ...plan, hasFinished } : planWithdrawal(view, work);
}

/** The work is left as it is. */
function planSetAside(view: NodeView): NodePlan {
  const { coverage, work, request, node } = view;
  const phase = coverage === "Skipped" ? "Skipped" : "Out";
  // An agent that is away may have lost its NodeAgent in the middle of an upgrade.
  const release = coverage === "Unknown" && node ? undefined : givingBack(request);
  return { phase, hasFinished: isFinal(view), action: release ?? unpausing(work) };
}

/** The plan of an upgrade that still holds its node, and so may yet reboot it. */
function holdingUpgrade(view: NodeView): NodePlan | undefined {
  const { work, request } = view;
  if (!work || !request || [work, request].some(isDeleting)) return undefined;
  const state = workStateOf(work);
  return state?.maintenance && state.releasedAt === undefined ? planWork(view, work, state) : undefined;
}

/** The retirement withdraws the work once it has the node's turn. An upgrade ends first, unless it has failed. */
function planRetiring(view: NodeView): NodePlan {
  const { settings, work } = view;
  const hasFinished = settings.once && hasRun(workStateOf(work));
  const plan = holdingUpgrade(view);
  if (plan && plan.phase !== "Failed") return { ...plan, hasFinished };
  return { phase: "Out", hasFinished, action: handingOver(view) ?? unpausing(work) };
}

function planWithoutWork(view: NodeView): NodePlan {
  const { work, isCheckpointed } = view;
  if (!work) return isCheckpointed ? planDone(view) : planStart(view);
  if (isCheckpointed || isFinal(view)) {
    return { phase: "Succeeded", hasFinished: true, action: unpausing(work) };
  }
  const since = epochMsOf(work.metadata.deletionTimestamp) ?? view.now;
  return untilDeadline(view, { phase: "Progressing", since, ...whileDeleting(work) });
}

function planByCoverage(view: NodeView): NodePlan {
  const { coverage } = view;
  if (coverage === "Retiring") return planRetiring(view);
  if (["Unknown", "Skipped"].includes(coverage)) return planSetAside(view);
  const work = view.work && !isDeleting(view.work) ? view.work : undefined;
  const state = workStateOf(work);
  const underWay = work && state && upgradeUnderWay(view, work, state);
  if (underWay) return underWay;
  if (coverage === "Left") return planLeaving(view);
  return work ? planCovered(view, work, state) : planWithoutWork(view);
}

/** Applied can be False though the agent has never seen the spec, as when the hub withholds the work. */
function hasPruned(work: ManifestWork): boolean {
  return present(work, workConditions.applied)?.status === "True" && !present(work, workConditions.pruned);
}

/** A work that stays must not keep its data from a person's delete, or from the next change of the template. */
function stopKeeping({ coverage, work }: NodeView): Action | undefined {
  if (!work || isDeleting(work) || coverage === "Left" || coverage === "Retiring") return undefined;
  const causes = keepCausesOf(work);
  const pruning = hasPruned(work) ? undefined : causes.pruning;
  if (causes.leaving === undefined && causes.pruning === pruning) return undefined;
  return { type: "StopKeeping", change: { annotations: keeping(work, { pruning }) } };
}

/** The digest of the node's template. It is "" for one of an earlier release that is only known to be another. */
function templateOn({ settings, work, node, finishedWith }: NodeView): string | undefined {
  const state = workStateOf(work);
  if (!state || !node) return finishedWith;
  return state.template ?? (state.inputs === inputsDigest(settings.template, node.metadata) ? undefined : "");
}

/** Under `once` a node keeps what it ran. That is as asked for, unless its revision has been undone. */
function judgeFinished(view: NodeView, plan: NodePlan): NodePlan {
  const { settings, revisions = [] } = view;
  const digest = templateOn(view);
  if (digest === undefined || digest === settings.template.digest) return plan;
  const undone = revisions.find((each) => each.undone && (each.digest === digest || digest === ""));
  if (!undone) return { ...plan, isOutdated: true };
  const message =
    `it finished with ${digest ? `revision ${undone.revision}, which was undone,` : "another revision"} and under once ` +
    `it keeps that; mend it with another rollout, and then name it in the annotation ${rolloutAnnotations.skipNodes}`;
  return { ...plan, phase: "Blocked", message, isOutdated: true };
}

/** Where a node stands, and the one thing to do next for it. It knows nothing of the other nodes. */
export function planNode(view: NodeView): NodePlan {
  const planned = planByCoverage(view);
  const plan = planned.phase === "Succeeded" && view.settings.once ? judgeFinished(view, planned) : planned;
  const action = stopKeeping(view);
  if (!action) return plan;
  // The action of a node that is Waiting would await a slot.
  const phase = plan.phase === "Waiting" ? "Progressing" : plan.phase;
  return { ...plan, phase, action, isAdvance: false };
}
