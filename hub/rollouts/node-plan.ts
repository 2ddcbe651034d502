import type { ManifestWork } from "../../api/kinds/manifest-work.ts";
import { conditionTypes } from "../../api/names.ts";
import { isDeleting, objectKey } from "../../api/object.ts";
import { rolloutAnnotations } from "../../api/rollout.ts";
import { hasRun, isSealed, requestStateOf, type WorkState, workStateOf } from "./node-state.ts";
import { describeRequest, givingBack, handingOver, isUsed, planDrain } from "./request-plan.ts";
import { type Action, type Situation, type Step, untilDeadline } from "./step.ts";
import { inputsDigest } from "./template.ts";
import { keepCausesOf, keeping, preparationOf, withdrawingUntil } from "./withdrawal-plan.ts";
import { failureOf, planWork, present } from "./work-plan.ts";

/** Whether the work is what the node would be given now. An edit by hand is not worth a drain, or a second run. */
function isCurrent({ settings, node }: Situation, work: ManifestWork, state: WorkState): boolean {
  const isEdited = (work.metadata.generation ?? 0) > state.generation && !settings.maintenance && !settings.once;
  return node !== undefined && state.inputs === inputsDigest(settings.template, node.metadata) && !isEdited;
}

/** Under `once`, the work says that its node has finished. The work may go, so the roll has to say it too. */
function isFinal({ settings, work }: Situation): boolean {
  return settings.once && workStateOf(work)?.finishedAt !== undefined;
}

/** A sealed work is paused, and a paused work would never go. */
function goingStep(work: ManifestWork): Pick<Step, "message" | "action"> {
  const message = `waiting for the agent to remove the objects of ManifestWork ${objectKey(work.metadata)}`;
  return { message, action: isSealed(work) ? { type: "Unseal" } : undefined };
}

function unsealing(work: ManifestWork | undefined): Action | undefined {
  return work && isDeleting(work) ? goingStep(work).action : undefined;
}

/** Trouble after a node has finished still halts the nodes behind it. */
function relapse(situation: Situation, work: ManifestWork): Step | undefined {
  const health = present(work, conditionTypes.healthy);
  if (health?.status !== "False" || situation.settings.once || isSealed(work)) return undefined;
  const since = Date.parse(health.lastTransitionTime);
  const failure = failureOf(work);
  if (failure) return { phase: "Failed", since, message: failure };
  return untilDeadline(situation, { phase: "Succeeded", since, message: health.message });
}

function planFinished(situation: Situation, work: ManifestWork, { finishedAt = 0, isComplete }: WorkState): Step {
  const { settings, now, isOnRollAsFinished } = situation;
  const expiresAt = isComplete && settings.ttlMs !== undefined ? finishedAt + settings.ttlMs : undefined;
  const step: Step = { phase: "Succeeded", hasFinished: settings.once || expiresAt !== undefined };
  if (expiresAt === undefined) return relapse(situation, work) ?? step;
  if (now < expiresAt) return { ...step, dueAt: expiresAt };
  return isOnRollAsFinished ? { ...step, action: { type: "DeleteWork" } } : step;
}

function givingBackUnused(situation: Situation): Action | undefined {
  const { request } = situation;
  return request && !isUsed(situation, request) ? givingBack(request) : undefined;
}

/** For a covered node that lacks the present work. */
function planStart(situation: Situation): Step {
  const { settings, work, request, obstacle } = situation;
  if (obstacle) return { phase: "Blocked", message: obstacle, action: givingBackUnused(situation) };
  if (request) return planDrain(situation, request);
  const isUrgent = work !== undefined && !isSealed(work) && !hasBeenHealthy(work);
  const action: Action = { type: settings.maintenance ? "Request" : "Give" };
  return { phase: "Waiting", isUrgent, isAdvance: true, action };
}

function hasBeenHealthy(work: ManifestWork): boolean {
  return workStateOf(work)?.finishedAt !== undefined && present(work, conditionTypes.healthy)?.status !== "False";
}

function mayBeReplaced({ settings }: Situation, { passedAt, runsOnce }: WorkState, { phase }: Step): boolean {
  return passedAt === undefined ? phase === "Failed" || !runsOnce : phase === "Failed" && !settings.once;
}

/** An upgrade is not cut off halfway, whatever has become of the template or the node's labels. */
function upgradeUnderWay(situation: Situation, work: ManifestWork, state: WorkState): Step | undefined {
  if (!state.maintenance || state.finishedAt !== undefined) return undefined;
  const step = planWork(situation, work, state);
  const stray = state.releasedAt === undefined ? undefined : strayRequest(situation);
  if (situation.standing === "Left" || isCurrent(situation, work, state)) return stray ?? step;
  if (mayBeReplaced(situation, state, step)) return undefined;
  return {
    ...step,
    message: `${step.message}; it goes on with the work that it began (to start anew, delete that, with its objects and any data in them)`,
  };
}

/** A request that was made for another template, since undone, would keep the node cordoned for good. */
function strayRequest(situation: Situation): Step | undefined {
  const { request } = situation;
  if (!request) return undefined;
  const { requestedAt: since } = requestStateOf(request);
  return { phase: "Releasing", since, message: describeRequest(request), action: givingBack(request) };
}

function planDone(situation: Situation): Step {
  return strayRequest(situation) ?? { phase: "Succeeded", hasFinished: true };
}

/** Under `once`, a work that has run is not replaced. */
function isKept(situation: Situation, work: ManifestWork, state: WorkState): boolean {
  const isSoaking = situation.settings.once && !state.maintenance && state.completeAt !== undefined;
  return isSoaking || isFinal(situation) || isCurrent(situation, work, state);
}

function planCovered(situation: Situation, work: ManifestWork, state: WorkState | undefined): Step {
  const { settings, isOnRollAsFinished } = situation;
  if (!state || !isKept(situation, work, state)) {
    return settings.once && isOnRollAsFinished ? planDone(situation) : planStart(situation);
  }
  const plan = state.finishedAt === undefined ? planWork : planFinished;
  return strayRequest(situation) ?? plan(situation, work, state);
}

function planWithdrawal(situation: Situation, work: ManifestWork): Step {
  const { settings, whyLeft: cause = "the node left the rollout", isConnected, now } = situation;
  const dueAt = withdrawingUntil(work, settings.deadlineMs);
  const withdrawal = now < dueAt ? "UnderWay" : undefined;
  if (isDeleting(work)) return { phase: "Leaving", withdrawal, dueAt: withdrawal && dueAt, ...goingStep(work) };
  const node = situation.node?.metadata ?? { name: situation.name };
  const change = preparationOf(work, { cause, template: settings.template.source, node });
  return {
    phase: "Leaving",
    message: `${cause}; it gives up the work in its turn, and what holds data stays`,
    withdrawal: withdrawal ?? "Queued",
    isUrgent: isConnected,
    action: change ? { type: "PrepareDeletion", change } : { type: "DeleteWork" },
  };
}

function planLeaving(situation: Situation): Step {
  const { work, request, isOnRollAsFinished } = situation;
  if (!work) return { phase: "Out", action: request && !isDeleting(request) ? { type: "Release" } : undefined };
  if (isDeleting(work)) return planWithdrawal(situation, work);
  const step: Step = { phase: "Leaving", message: "the node is no longer selected" };
  // Its turn may be long in coming, and it is not to be drained meanwhile.
  const action = givingBackUnused(situation);
  if (action) return { ...step, action };
  // Should the node come back, only the roll will know that it has finished.
  const hasFinished = situation.settings.once && hasRun(workStateOf(work));
  return hasFinished && !isOnRollAsFinished ? { ...step, hasFinished } : planWithdrawal(situation, work);
}

/** The work is left as it is. */
function planSetAside(situation: Situation): Step {
  const { standing, work, request, node } = situation;
  const phase = standing === "Skipped" ? "Skipped" : "Out";
  // An agent that is away may have lost its NodeAgent in the middle of an upgrade.
  const release = standing === "Unknown" && node ? undefined : givingBack(request);
  return { phase, hasFinished: isFinal(situation), action: release ?? unsealing(work) };
}

/** The step of an upgrade that still holds its node, and so may yet reboot it. */
function holdingUpgrade(situation: Situation): Step | undefined {
  const { work, request } = situation;
  if (!work || !request || [work, request].some(isDeleting)) return undefined;
  const state = workStateOf(work);
  return state?.maintenance && state.releasedAt === undefined ? planWork(situation, work, state) : undefined;
}

/** The retirement withdraws the work once it has the node's turn. An upgrade ends first, unless it has failed. */
function planRetiring(situation: Situation): Step {
  const { settings, work } = situation;
  const hasFinished = settings.once && hasRun(workStateOf(work));
  const step = holdingUpgrade(situation);
  if (step && step.phase !== "Failed") return { ...step, hasFinished };
  return { phase: "Out", hasFinished, action: handingOver(situation) ?? unsealing(work) };
}

function planWithoutWork(situation: Situation): Step {
  const { work, isOnRollAsFinished } = situation;
  if (!work) return isOnRollAsFinished ? planDone(situation) : planStart(situation);
  if (isOnRollAsFinished || isFinal(situation)) {
    return { phase: "Succeeded", hasFinished: true, action: goingStep(work).action };
  }
  const since = Date.parse(work.metadata.deletionTimestamp ?? "");
  return untilDeadline(situation, { phase: "Progressing", since, ...goingStep(work) });
}

function planByStanding(situation: Situation): Step {
  const { standing } = situation;
  if (standing === "Retiring") return planRetiring(situation);
  if (["Unknown", "Skipped"].includes(standing)) return planSetAside(situation);
  const work = situation.work && !isDeleting(situation.work) ? situation.work : undefined;
  const state = workStateOf(work);
  const underWay = work && state && upgradeUnderWay(situation, work, state);
  if (underWay) return underWay;
  if (standing === "Left") return planLeaving(situation);
  return work ? planCovered(situation, work, state) : planWithoutWork(situation);
}

/** Applied can be False though the agent has never seen the spec, as when the hub withholds the work. */
function hasPruned(work: ManifestWork): boolean {
  return present(work, "Applied")?.status === "True" && !present(work, conditionTypes.pruned);
}

/** A work that stays must not keep its data from a person's delete, or from the next change of the template. */
function stopKeeping({ standing, work }: Situation): Action | undefined {
  if (!work || isDeleting(work) || standing === "Left" || standing === "Retiring") return undefined;
  const causes = keepCausesOf(work);
  const pruning = hasPruned(work) ? undefined : causes.pruning;
  if (causes.leaving === undefined && causes.pruning === pruning) return undefined;
  return { type: "StopKeeping", change: { annotations: keeping(work, { pruning }) } };
}

/** The digest of the node's template. It is "" for one of an earlier release that is only known to be another. */
function templateOn({ settings, work, node, finishedWith }: Situation): string | undefined {
  const state = workStateOf(work);
  if (!state || !node) return finishedWith;
  return state.template ?? (state.inputs === inputsDigest(settings.template, node.metadata) ? undefined : "");
}

/** Under `once` a node keeps what it ran. That is as asked for, unless its revision has been undone. */
function judgeFinished(situation: Situation, step: Step): Step {
  const { settings, revisions = [] } = situation;
  const digest = templateOn(situation);
  if (digest === undefined || digest === settings.template.digest) return step;
  const undone = revisions.find((each) => each.undone && (each.digest === digest || digest === ""));
  if (!undone) return { ...step, isOutdated: true };
  const message =
    `it finished with ${digest ? `revision ${undone.revision}, which was undone,` : "another revision"} and under once ` +
    `it keeps that; mend it with another rollout, and then name it in the annotation ${rolloutAnnotations.skipNodes}`;
  return { ...step, phase: "Blocked", message, isOutdated: true };
}

/** Where a node stands, and the one thing to do next for it. It knows nothing of the other nodes. */
export function planNode(situation: Situation): Step {
  const planned = planByStanding(situation);
  const step = planned.phase === "Succeeded" && situation.settings.once ? judgeFinished(situation, planned) : planned;
  const action = stopKeeping(situation);
  if (!action) return step;
  // The action of a node that is Waiting would await a slot.
  const phase = step.phase === "Waiting" ? "Progressing" : step.phase;
  return { ...step, phase, action, isAdvance: false };
}
