import { fieldAt, isJsonMap, jsonEqual } from "../../api/json.ts";
import type { ManifestWork } from "../../api/kinds/manifest-work.ts";
import type { NodeMaintenance } from "../../api/kinds/node-maintenance.ts";
import { maintenanceAnnotations } from "../../api/maintenance.ts";
import { rebootAnnotations } from "../../api/maintenance-reboots.ts";
import { annotations, labelValueFor, workNamespaceFor } from "../../api/names.ts";
import { maintenanceConditions } from "../../api/reasons/nodes.ts";
import { manifestWorks, nodeMaintenances } from "../../api/resources.ts";
import { nameWithin, rolloutAnnotations, rolloutLabel, rolloutRequestor } from "../../api/rollout.ts";
import type { HubContext } from "../context.ts";
import { amendRequest, keepCordon, reportOnRequest, requestMaintenance } from "../maintenance-requests.ts";
import { pinnedClaimsOn } from "../pinned-claims.ts";
import type { Action, NodeView, WorkChange } from "./node-state.ts";
import {
  isPausedAfterRun,
  mustStayPaused,
  type RequestState,
  requestStateOf,
  type WorkState,
  workStateOf,
} from "./node-state.ts";
import { isUndo } from "./settings.ts";
import { holdsData, inputsDigest, isJob, mapAt, renderWork } from "./template.ts";
import { keepCausesOf, keeping, unaskedDrop } from "./withdrawal-plan.ts";

// Each action is one write, and fails unless its object is still as the planner saw it.

type Spec = ManifestWork["spec"];

function noted(state: WorkState | RequestState): Record<string, string> {
  return { [rolloutAnnotations.state]: JSON.stringify(state) };
}

function generationWith(work: ManifestWork | undefined, spec: Spec): number {
  return (work?.metadata.generation ?? 0) + (jsonEqual(work?.spec, spec) ? 0 : 1);
}

/** A merge patch would drop the nulls in manifests. */
export async function rewriteWork(
  { client, informers }: HubContext,
  { metadata }: ManifestWork,
  change: WorkChange,
  dryRun = false,
): Promise<ManifestWork> {
  const patch = [
    { op: "replace", path: "/metadata/resourceVersion", value: metadata.resourceVersion },
    { op: "add", path: "/metadata/annotations", value: { ...metadata.annotations, ...change.annotations } },
    ...(change.spec ? [{ op: "add", path: "/spec", value: change.spec }] : []),
  ];
  const written = await client.patch(manifestWorks, metadata, patch, { dryRun });
  if (!dryRun) informers.of(manifestWorks).wrote(written);
  return written;
}

function maintenanceState({ settings, node, request }: NodeView): WorkState["maintenance"] {
  if (!request) return undefined;
  const { template, maintenance } = settings;
  const { expectReboot, rebootFile } = maintenance ?? { expectReboot: false };
  // Empty for a Node that reports none, which any bootID then differs from.
  const bootID = node?.status?.nodeInfo?.bootID ?? "";
  return {
    bootID: expectReboot ? bootID : undefined,
    rebootFile,
    pinned: requestStateOf(request).pinned,
    rebootEndsJobs: expectReboot && template.isJobsOnly && !template.asksForComplete,
  };
}

/** Nobody has asked for an undo, so it replaces nothing that holds data. The node then reports the immutable field. */
function forbidRecreation(spec: Spec): void {
  for (const manifest of spec.workload?.manifests?.filter(holdsData) ?? []) {
    const noted = fieldAt(manifest, "metadata", "annotations");
    if (isJsonMap(noted)) delete noted[annotations.recreate];
  }
}

async function give(context: HubContext, view: NodeView, dryRun = false): Promise<ManifestWork> {
  const { name, settings, work, request, node: { metadata: values } = { metadata: { name } } } = view;
  const { template } = settings;
  const spec = renderWork(template, values);
  if (isUndo(settings)) forbidRecreation(spec);
  const state = noted({
    inputs: inputsDigest(template, values),
    template: template.digest,
    generation: generationWith(work, spec),
    startedAt: view.now,
    maintenance: maintenanceState(view),
    runsOnce: template.runsToEnd && (settings.once || request !== undefined),
  });
  if (work) {
    const unpaused = isPausedAfterRun(work) ? { [annotations.paused]: undefined } : {};
    const kept = keeping(work, { pruning: unaskedDrop(settings, work, spec) ?? keepCausesOf(work).pruning });
    return rewriteWork(context, work, { spec, annotations: { ...state, ...unpaused, ...kept } }, dryRun);
  }
  const labels = { [rolloutLabel]: labelValueFor(settings.name) };
  const metadata = { name: settings.name, namespace: workNamespaceFor(name), labels, annotations: state };
  const created = await context.client.create(manifestWorks, { metadata, spec }, { dryRun });
  if (!dryRun) context.informers.of(manifestWorks).wrote(created);
  return created;
}

function withJobsSuspended(spec: Spec): Spec {
  const copy = structuredClone(spec);
  for (const job of copy.workload?.manifests?.filter(isJob) ?? []) mapAt(job, "spec").suspend = true;
  return copy;
}

function record(
  context: HubContext,
  work: ManifestWork,
  action: Extract<Action, { type: "RecordProgress" }>,
): Promise<unknown> {
  const spec = action.suspendJobs ? withJobsSuspended(work.spec) : undefined;
  const state = { ...(workStateOf(work) as WorkState), ...action.change };
  // An edit by hand must still show as one afterwards.
  if (spec && !jsonEqual(work.spec, spec)) state.generation++;
  const pause = mustStayPaused(state) ? { [annotations.paused]: "true" } : {};
  return rewriteWork(context, work, { spec, annotations: { ...noted(state), ...pause } });
}

async function ask(context: HubContext, { name: nodeName, settings, now }: NodeView): Promise<void> {
  const { rules = { drainSpec: {} }, digest, notes } = settings.maintenance ?? {};
  const metadata = {
    name: nameWithin(settings.name, nodeName),
    labels: { [rolloutLabel]: labelValueFor(settings.name) },
    annotations: {
      ...notes,
      ...noted({ requestedAt: now, pinned: await pinnedClaimsOn(context, nodeName), rules: digest }),
    },
  };
  await requestMaintenance(context, metadata, { nodeName, requestorID: rolloutRequestor, ...rules });
}

function reportFailure(context: HubContext, request: NodeMaintenance, failure: string | undefined): Promise<void> {
  const { requestorFailed } = maintenanceConditions;
  const found = failure
    ? requestorFailed.make(true, "RolloutFailed", failure)
    : requestorFailed.make(false, "RolloutGoesOn", "the rollout no longer holds the node to have failed");
  return reportOnRequest(context, request, found);
}

export async function unpause(context: HubContext, work: ManifestWork): Promise<void> {
  await rewriteWork(context, work, { annotations: { [annotations.paused]: undefined } });
}

// The planners choose an action only where its object exists.

export function perform(context: HubContext, view: NodeView, action: Action): Promise<unknown> {
  const { work } = view as Required<NodeView>;
  switch (action.type) {
    case "ApplyWork":
      return give(context, view);
    case "RecordProgress":
      return record(context, work, action);
    case "Preflight":
      return give(context, view, true);
    case "PrepareDeletion":
    case "StopKeeping":
      return rewriteWork(context, work, action.change);
    case "DeleteWork":
      return context.client.delete(manifestWorks, work.metadata);
    case "UnpauseWork":
      return unpause(context, work);
    default:
      return performOnRequest(context, view, action);
  }
}

function performOnRequest(context: HubContext, view: NodeView, action: Action): Promise<void> {
  const { request } = view as Required<NodeView>;
  switch (action.type) {
    case "RequestMaintenance":
      return ask(context, view);
    case "AmendRequest": {
      const { rules: drain, digest, notes } = view.settings.maintenance ?? {};
      const state = noted({ ...requestStateOf(request), rules: digest, drainingAt: undefined });
      const dropped = { [maintenanceAnnotations.urgent]: null, [maintenanceAnnotations.reason]: null };
      return amendRequest(context, request, { annotations: { ...dropped, ...notes, ...state }, drain });
    }
    case "AskForReboot":
      return amendRequest(context, request, { annotations: { [rebootAnnotations.ifExists]: action.question } });
    case "NoteDraining":
      return amendRequest(context, request, {
        annotations: noted({ ...requestStateOf(request), drainingAt: view.now }),
      });
    case "ReportFailure":
      return reportFailure(context, request, action.failure);
    case "KeepCordon":
      return keepCordon(context, request);
    default:
      return context.client.delete(nodeMaintenances, request.metadata);
  }
}
