import { isTrue } from "../../api/conditions.ts";
import { isJsonMap } from "../../api/json.ts";
import type { ManifestWork } from "../../api/kinds/manifest-work.ts";
import type { NodeMaintenance } from "../../api/kinds/node-maintenance.ts";
import { maintenanceConditions } from "../../api/maintenance.ts";
import { annotations } from "../../api/names.ts";
import type { KubeObject } from "../../api/object.ts";
import { rolloutAnnotations } from "../../api/rollout.ts";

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
    /** The namespace/name of the claims whose pods can run only on this node. */
    pinned: string[];
    /** Whether the reboot may cut the work's Jobs short. */
    rebootEndsJobs: boolean;
  };
  /** Whether the work has a Job or a Pod that must not run again by itself. */
  runsOnce: boolean;
  /** When a work that runs once was seen Complete. From then on it is sealed, and this stands in for its health. */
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
  rules: string;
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
  const requestedAt = Date.parse(request.metadata.creationTimestamp ?? "");
  return { requestedAt, pinned: [], rules: "", ...(jsonOn(request, rolloutAnnotations.state) as object | undefined) };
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
export function wantsSeal(state: WorkState | undefined): boolean {
  return state?.runsOnce === true && (state.completeAt ?? state.finishedAt) !== undefined;
}

export function isSealed(work: ManifestWork): boolean {
  return work.metadata.annotations?.[annotations.paused] === "true" && wantsSeal(workStateOf(work));
}

export function isFlagged(request: NodeMaintenance): boolean {
  return isTrue(request.status?.conditions, maintenanceConditions.requestorFailed);
}
