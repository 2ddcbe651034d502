import { truncate } from "../../api/conditions.ts";
import { parseDuration } from "../../api/duration.ts";
import type { NodeRollout } from "../../api/kinds/node-rollout.ts";
import type { Progress } from "../../api/rollout.ts";
import { countOf } from "../maintenance-limits.ts";
import { isHalted, isPaused, type NodePlans } from "./schedule.ts";

// What a rollout decides for a whole revision: how far its canaries may go, whether it is good, and whether to undo it.

/** The entry of `strategy.steps` that a revision is at. */
export interface CanaryStep {
  /** Counted from 1. */
  number: number;
  of: number;
  /** How many nodes have the revision by its end. */
  nodes: number;
  /** Infinite for a manual one. */
  pauseMs: number;
}

/** Undefined after the last step, and for a template that has been on all the nodes before. */
export function stepOf({ spec }: NodeRollout, progress: Progress, total: number): CanaryStep | undefined {
  const steps = spec.strategy?.steps ?? [];
  const step = steps[progress.stepsDone];
  if (!step || progress.undone !== undefined || progress.good === progress.template) return undefined;
  // Each step takes at least one node more, so that small percentages of a small fleet still are steps.
  const nodes = steps
    .slice(0, progress.stepsDone + 1)
    .reduce((before, each) => Math.max(before + 1, countOf(each.nodes, total, Math.ceil)), 0);
  const { pause = "0" } = step;
  const pauseMs = pause === "manual" ? Number.POSITIVE_INFINITY : parseDuration(pause);
  return { number: progress.stepsDone + 1, of: steps.length, nodes, pauseMs };
}

export function promoted(progress: Progress, stepsDone: number = progress.stepsDone + 1): Progress {
  return { ...progress, stepsDone, pausedAt: undefined };
}

/** A canary that has failed does not count, so another takes its place if `maxFailures` allows. */
export function hasReached(plans: NodePlans, step: CanaryStep): boolean {
  return plans.count("Current") >= step.nodes && plans.count("InFlight") === 0 && plans.count("Waiting") > 0;
}

function undoing(rollout: NodeRollout, plans: NodePlans, progress: Progress): Progress {
  const { good, template } = progress;
  const hasWayBack = rollout.spec.strategy?.onFailure === "Undo" && good !== undefined && good !== template;
  const [failed] = plans.first("Failed", 1);
  if (!hasWayBack || !failed || isPaused(rollout)) return progress;
  return { ...progress, undone: truncate(`${failed[0]}: ${failed[1].message}`, 300) };
}

function stepping(plans: NodePlans, progress: Progress, step: CanaryStep, now: number): Progress {
  // A timed pause is for watching the canaries, so it begins anew when one of them lapses.
  const hasLapsed = plans.count("Unwell") > 0 && Number.isFinite(step.pauseMs);
  if (!hasReached(plans, step) || hasLapsed) return { ...progress, pausedAt: undefined };
  const { pausedAt = now } = progress;
  return now >= pausedAt + step.pauseMs ? promoted(progress) : { ...progress, pausedAt };
}

/** What to store next. Only what is stored is acted on. */
export function nextProgress(rollout: NodeRollout, plans: NodePlans, progress: Progress, now: number): Progress {
  const { counts } = plans;
  const unpaused = { ...progress, pausedAt: undefined };
  if (progress.undone !== undefined) return progress;
  if (isHalted(rollout, counts)) return undoing(rollout, plans, unpaused);
  const isGood = counts.total > 0 && plans.count("Current") === counts.total && plans.count("Unwell") === 0;
  if (isGood) return { ...unpaused, good: progress.template };
  const step = stepOf(rollout, progress, counts.total);
  return step ? stepping(plans, progress, step, now) : unpaused;
}
