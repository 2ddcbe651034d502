import { formatDuration } from "../../api/duration.ts";
import { isJsonMap } from "../../api/json.ts";
import type { ManifestWork } from "../../api/kinds/manifest-work.ts";
import type { NodeMaintenance } from "../../api/kinds/node-maintenance.ts";
import type { RolloutNode, RolloutRevision } from "../../api/kinds/node-rollout.ts";
import { annotations } from "../../api/names.ts";
import { epochMsOf, type KubeObject } from "../../api/object.ts";
import { maintenanceConditions } from "../../api/reasons/nodes.ts";
import { rolloutAnnotations } from "../../api/rollout.ts";
import type { Node } from "../../kube/nodes.ts";
import type { Settings } from "./settings.ts";

// How far a node has come is an annotation, written together with the step that it describes. Unlike status and UIDs
// it survives a restore. Times are milliseconds since the epoch, since whole seconds would cut a soak short.

export interface WorkState {
  /** The `inputsDigest` that the work was made from. */
  inputs: string;
  /** The digest of the template in those. Works of earlier releases lack it. */
  template?: string;
  /** The work's generation after the rollout's last write. A higher one is someone's edit. */
  generation: number;
  startedAt: number;
  /** Present if the node was drained for this work. */
  maintenance?: {
    /** The bootID before the work, if a reboot is expected. */
    bootID?: string;
    /** Set if it is expected only where the work leaves this file on the node. */
    rebootFile?: string;
    /** The namespace/name of the claims whose pods can run only on this node. */
    pinned: string[];
    /** Whether the reboot may cut the work's Jobs short. */
    rebootEndsJobs: boolean;
  };
  /** Whether the work has a Job or a Pod that must not run again by itself. */
  runsOnce: boolean;
  /** When a work that runs once was seen Complete. From then on it is paused, and this stands in for its health. */
  completeAt?: number;
  /** When the node was found fit to be given back. */
  passedAt?: number;
  /** When it was back, with its pinned pods. */
  releasedAt?: number;
  healthyAt?: number;
  finishedAt?: number;
  /** Whether the work was Complete when the node finished. */
  isComplete?: boolean;
}

export interface RequestState {
  requestedAt: number;
  pinned: string[];
  /** A digest of the rules for the wait and the drain. */
  rules?: string;
  /** When the drain was first seen under way. */
  drainingAt?: number;
}

export function jsonOn(object: KubeObject | undefined, annotation: string): unknown {
  try {
    return JSON.parse(object?.metadata.annotations?.[annotation] ?? "null");
  } catch {
    return undefined;
  }
}

export function workStateOf(work: ManifestWork | undefined): WorkState | undefined {
  const state = jsonOn(work, rolloutAnnotations.state);
  return isJsonMap(state) && typeof state.startedAt === "number" ? (state as unknown as WorkState) : undefined;
}

export function requestStateOf(request: NodeMaintenance): RequestState {
  const requestedAt = epochMsOf(request.metadata.creationTimestamp) ?? 0;
  return { requestedAt, pinned: [], ...(jsonOn(request, rolloutAnnotations.state) as object | undefined) };
}

/** Whether the node was drained for the work, and has not been found fit to be given back. */
export function isUnderWay(state: WorkState | undefined): boolean {
  return state?.maintenance !== undefined && state.passedAt === undefined;
}

/** Whether the node must be spared a second run if this work goes. It may still have been soaking. */
export function hasRun(state: WorkState | undefined): boolean {
  return (state?.finishedAt ?? (state?.maintenance ? state.passedAt : state?.completeAt)) !== undefined;
}

/** A work that has run is paused. Then it makes no Job again, even in a cluster restored without that Job. */
export function mustStayPaused(state: WorkState | undefined): boolean {
  return state?.runsOnce === true && (state.completeAt ?? state.finishedAt) !== undefined;
}

export function isPausedAfterRun(work: ManifestWork): boolean {
  return work.metadata.annotations?.[annotations.paused] === "true" && mustStayPaused(workStateOf(work));
}

export function reportsFailure(request: NodeMaintenance): boolean {
  return maintenanceConditions.requestorFailed.isTrue(request.status?.conditions);
}

// What the planners of one node are given, and what they answer.

export interface NodeView {
  name: string;
  /**
   * Left: its Node says that it is not covered. Unknown: it has no Node or no NodeAgent, which says nothing, or it
   * joined a `once` rollout late. Skipped: an admin left it out by name.
   */
  coverage: "Covered" | "Left" | "Unknown" | "Retiring" | "Skipped";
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
  /** Why the last try to start the node failed. Another try may pass. */
  refusal?: string;
  /** Whether the stored checkpoint has it as finished. */
  isCheckpointed: boolean;
  /** The digest of the template with which it finished, if the checkpoint has that. */
  finishedWith?: string;
  /** Of the pinned claims, those that no Ready pod on the node is known to use. */
  claimsAway(pinned: readonly string[]): string[];
  settings: Settings;
  revisions?: readonly RolloutRevision[];
  now: number;
}

/** One write to a work. An annotation that is undefined comes off. */
export interface WorkChange {
  spec?: ManifestWork["spec"];
  annotations: Record<string, string | undefined>;
}

export type Action =
  | { type: "ApplyWork" }
  | { type: "RecordProgress"; change: Partial<WorkState>; suspendJobs?: boolean }
  | { type: "Preflight" }
  | { type: "PrepareDeletion"; change: WorkChange }
  | { type: "DeleteWork" }
  | { type: "StopKeeping"; change: WorkChange }
  | { type: "UnpauseWork" }
  | { type: "RequestMaintenance" }
  | { type: "AmendRequest" }
  | { type: "NoteDraining" }
  | { type: "AskForReboot"; question: string | null }
  | { type: "ReportFailure"; failure: string | undefined }
  | { type: "KeepCordon" }
  | { type: "EndMaintenance" };

export type Phase = RolloutNode["phase"] | "Waiting" | "Succeeded" | "Skipped" | "Out";

export interface NodePlan {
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
  /** It is Blocked by a `refusal` alone. */
  isRefused?: boolean;
  /** Pods that are pinned to it are still down. */
  awaitsPods?: boolean;
  /** The checkpoint is to have it as finished. */
  hasFinished?: boolean;
  /** When time alone changes the answer. */
  dueAt?: number;
}

/** A wait that turns into a failure at the deadline. Whatever ends the wait later ends the failure too. */
export function untilDeadline({ settings, now }: NodeView, waiting: NodePlan & { since: number }): NodePlan {
  const dueAt = waiting.since + settings.deadlineMs;
  if (now < dueAt) return { ...waiting, dueAt };
  const message = `past the deadline of ${formatDuration(settings.deadlineMs)}: ${waiting.message}`;
  return { ...waiting, phase: "Failed", message };
}
