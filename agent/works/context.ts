import type { Discovery } from "../../kube/discovery.ts";
import type { AgentContext } from "../context.ts";
import type { Remover } from "./objects/removal.ts";
import type { Watches } from "./objects/watches.ts";
import type { Records } from "./records/records.ts";
import type { Evaluator } from "./rules/evaluator.ts";
import type { FeedbackOptions } from "./rules/feedback.ts";

export interface WorksOptions extends FeedbackOptions {
  /** Infinite when eviction is off. */
  evictionGracePeriodMs: number;
}

/** What the parts of the works feature share. */
export interface WorksContext extends AgentContext {
  options: WorksOptions;
  discovery: Discovery;
  evaluator: Evaluator;
  records: Records;
  remover: Remover;
  watches: Watches;
}

/** The shortest of the delays that are set. */
export function soonest(delaysMs: readonly (number | undefined)[]): number | undefined {
  const least = delaysMs.reduce((min: number, delayMs) => Math.min(min, delayMs ?? min), Number.POSITIVE_INFINITY);
  return Number.isFinite(least) ? Math.max(0, least) : undefined;
}
