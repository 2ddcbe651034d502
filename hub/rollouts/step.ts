import { formatDuration } from "../../api/duration.ts";
import type { ManifestWork } from "../../api/kinds/manifest-work.ts";
import type { NodeMaintenance } from "../../api/kinds/node-maintenance.ts";
import type { RolloutNode, RolloutRevision } from "../../api/kinds/node-rollout.ts";
import type { Node } from "../../kube/nodes.ts";
import type { WorkState } from "./node-state.ts";
import type { Settings } from "./settings.ts";
import type { WorkChange } from "./withdrawal-plan.ts";

// What the planners of one node are given, and what they answer.

export interface NodeFacts {
  name: string;
  /**
   * Left: its Node says that it is not covered. Unknown: it has no Node or no NodeAgent, which says nothing, or it
   * joined a `once` rollout late. Skipped: an admin left it out by name.
   */
  standing: "Covered" | "Left" | "Unknown" | "Retiring" | "Skipped";
  /** For Left. */
  whyLeft?: string;
  node?: Node;
  isConnected: boolean;
  /** By its NodeAgent. A hub that has just started has no session with anyone. */
  offlineSince?: number;
  /** The rollout's own. */
  work?: ManifestWork;
  request?: NodeMaintenance;
  /** Why no work can be made for it. */
  obstacle?: string;
  /** Whether the stored roll has it as finished. */
  isOnRollAsFinished: boolean;
  /** The digest of the template with which it finished, if the roll has that. */
  finishedWith?: string;
  /** Of the pinned claims, those that no Ready pod on the node is known to use. */
  claimsAway(pinned: readonly string[]): string[];
}

export interface Situation extends NodeFacts {
  settings: Settings;
  revisions?: readonly RolloutRevision[];
  now: number;
}

export type Action =
  | { type: "Give" }
  | { type: "Record"; change: Partial<WorkState>; suspendJobs?: boolean }
  | { type: "Preflight" }
  | { type: "PrepareDeletion"; change: WorkChange }
  | { type: "DeleteWork" }
  | { type: "StopKeeping"; change: WorkChange }
  | { type: "Unseal" }
  | { type: "Request" }
  | { type: "AmendRequest" }
  | { type: "NoteDraining" }
  | { type: "Flag"; failure: string | undefined }
  | { type: "KeepCordon" }
  | { type: "Release" };

export type Phase = RolloutNode["phase"] | "Waiting" | "Succeeded" | "Skipped" | "Out";

export interface Step {
  phase: Phase;
  message?: string;
  since?: number;
  action?: Action;
  /** The action puts a new work on the node, so it needs a rollout that is neither paused nor halted. */
  isAdvance?: boolean;
  /** It goes first. For Waiting, the node is unwell or out of service already. For Leaving, its agent can answer. */
  isUrgent?: boolean;
  /** For Leaving: whether it awaits its turn, or counts against maxConcurrency. */
  withdrawal?: "Queued" | "UnderWay";
  /** Under `once`, it has finished with another template. */
  isOutdated?: boolean;
  /** Its request has not been used, and can be taken back. */
  unused?: "Queued" | "Admitted";
  /** Pods that are pinned to it are still down. */
  awaitsPods?: boolean;
  /** The roll is to have it as finished. */
  hasFinished?: boolean;
  /** When time alone changes the answer. */
  dueAt?: number;
}

/** A wait that turns into a failure at the deadline. Whatever ends the wait later ends the failure too. */
export function untilDeadline({ settings, now }: Situation, waiting: Step & { since: number }): Step {
  const dueAt = waiting.since + settings.deadlineMs;
  if (now < dueAt) return { ...waiting, dueAt };
  const message = `past the deadline of ${formatDuration(settings.deadlineMs)}: ${waiting.message}`;
  return { ...waiting, phase: "Failed", message };
}
