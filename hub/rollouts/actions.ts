import { finding, mergeConditions } from "../../api/conditions.ts";
import { jsonEqual, mergePatch } from "../../api/json.ts";
import type { ManifestWork } from "../../api/kinds/manifest-work.ts";
import type { NodeMaintenance } from "../../api/kinds/node-maintenance.ts";
import { maintenanceAnnotations, maintenanceConditions } from "../../api/maintenance.ts";
import { annotations, labelValueFor, workNamespaceFor } from "../../api/names.ts";
import { timestamp } from "../../api/object.ts";
import { manifestWorks, nodeMaintenances } from "../../api/resources.ts";
import { nameWithin, rolloutAnnotations, rolloutLabel, rolloutRequestor } from "../../api/rollout.ts";
import type { Node } from "../../kube/nodes.ts";
import type { HubContext } from "../context.ts";
import { isSealed, type RequestState, requestStateOf, type WorkState, wantsSeal, workStateOf } from "./node-state.ts";
import { pinnedClaimsOn } from "./pinned-claims.ts";
import { mapAt } from "./pod-pinning.ts";
import type { Action, Situation } from "./step.ts";
import { inputsDigest, isJob, renderWork } from "./template.ts";
import { keepCausesOf, keeping, unaskedDrop, type WorkChange } from "./withdrawal-plan.ts";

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

/** Empty for a Node that reports none, which any bootID then differs from. */
function bootIDOf(node: Node | undefined): string {
  return node?.status?.nodeInfo?.bootID ?? "";
}

function maintenanceState({ settings, node, request }: Situation): WorkState["maintenance"] {
  if (!request) return undefined;
  const { template, maintenance } = settings;
  const expectReboot = maintenance?.expectReboot === true;
  return {
    bootID: expectReboot ? bootIDOf(node) : undefined,
    pinned: requestStateOf(request).pinned,
    rebootEndsJobs: expectReboot && template.isJobsOnly && !template.asksForComplete,
  };
}

async function give(context: HubContext, situation: Situation, dryRun = false): Promise<ManifestWork> {
  const { name, settings, work, request, node: { metadata: values } = { metadata: { name } } } = situation;
  const { template } = settings;
  const spec = renderWork(template, values);
  const state = noted({
    inputs: inputsDigest(template, values),
    template: template.digest,
    generation: generationWith(work, spec),
    startedAt: situation.now,
    maintenance: maintenanceState(situation),
    runsOnce: template.runsToEnd && (settings.once || request !== undefined),
  });
  if (work) {
    const unsealed = isSealed(work) ? { [annotations.paused]: undefined } : {};
    const kept = keeping(work, { pruning: unaskedDrop(settings, work, spec) ?? keepCausesOf(work).pruning });
    return rewriteWork(context, work, { spec, annotations: { ...state, ...unsealed, ...kept } }, dryRun);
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
  action: Extract<Action, { type: "Record" }>,
): Promise<unknown> {
  const spec = action.suspendJobs ? withJobsSuspended(work.spec) : undefined;
  const state = { ...(workStateOf(work) as WorkState), ...action.change };
  // An edit by hand must still show as one afterwards.
  if (spec && !jsonEqual(work.spec, spec)) state.generation++;
  const seal = wantsSeal(state) ? { [annotations.paused]: "true" } : {};
  return rewriteWork(context, work, { spec, annotations: { ...noted(state), ...seal } });
}

async function ask(context: HubContext, situation: Situation): Promise<void> {
  const { client, informers, namespace } = context;
  const { name: nodeName, settings, now } = situation;
  const { rules = { drainSpec: {} }, digest = "" } = settings.maintenance ?? {};
  const pinned = await pinnedClaimsOn(context, nodeName);
  const request = {
    metadata: {
      name: nameWithin(settings.name, nodeName),
      namespace,
      labels: { [rolloutLabel]: labelValueFor(settings.name) },
      annotations: {
        [maintenanceAnnotations.neverExpire]: "true",
        ...noted({ requestedAt: now, pinned, rules: digest }),
      },
    },
    spec: { nodeName, requestorID: rolloutRequestor, cordon: true, ...rules },
  };
  informers.of(nodeMaintenances).wrote(await client.create(nodeMaintenances, request));
}

async function patchRequest(context: HubContext, request: NodeMaintenance, patch: object): Promise<void> {
  const options = "status" in patch ? { subresource: "status" } : {};
  context.informers
    .of(nodeMaintenances)
    .wrote(await context.client.patchSeen(nodeMaintenances, request, patch, options));
}

function flag(context: HubContext, request: NodeMaintenance, failure: string | undefined): Promise<void> {
  const { requestorFailed } = maintenanceConditions;
  const found = failure
    ? finding(requestorFailed, true, "RolloutFailed", failure)
    : finding(requestorFailed, false, "RolloutGoesOn", "the rollout no longer holds the node to have failed");
  const stamp = { now: timestamp(context.scope.clock.now()), generation: request.metadata.generation };
  const conditions = mergeConditions(request.status?.conditions ?? [], { findings: [found] }, stamp);
  return patchRequest(context, request, { status: { conditions } });
}

function amend(context: HubContext, { settings }: Situation, request: NodeMaintenance): Promise<void> {
  const { rules, digest = "" } = settings.maintenance ?? {};
  const { waitForPodCompletion, drainSpec } = request.spec;
  const state = noted({ ...requestStateOf(request), rules: digest, drainingAt: undefined });
  const spec = mergePatch({ waitForPodCompletion, drainSpec }, rules);
  return patchRequest(context, request, { metadata: { annotations: state }, spec });
}

export async function unseal(context: HubContext, work: ManifestWork): Promise<void> {
  await rewriteWork(context, work, { annotations: { [annotations.paused]: undefined } });
}

// The planners choose an action only where its object exists.

export function perform(context: HubContext, situation: Situation, action: Action): Promise<unknown> {
  const { work } = situation as Required<Situation>;
  switch (action.type) {
    case "Give":
      return give(context, situation);
    case "Record":
      return record(context, work, action);
    case "Preflight":
      return give(context, situation, true);
    case "PrepareDeletion":
    case "StopKeeping":
      return rewriteWork(context, work, action.change);
    case "DeleteWork":
      return context.client.delete(manifestWorks, work.metadata);
    case "Unseal":
      return unseal(context, work);
    default:
      return performOnRequest(context, situation, action);
  }
}

function performOnRequest(context: HubContext, situation: Situation, action: Action): Promise<void> {
  const { request } = situation as Required<Situation>;
  switch (action.type) {
    case "Request":
      return ask(context, situation);
    case "AmendRequest":
      return amend(context, situation, request);
    case "NoteDraining": {
      const state = noted({ ...requestStateOf(request), drainingAt: situation.now });
      return patchRequest(context, request, { metadata: { annotations: state } });
    }
    case "Flag":
      return flag(context, request, action.failure);
    case "KeepCordon": {
      // An operator takes off no cordon that it believes to have found.
      const { wasUnschedulable, forceFinish } = maintenanceAnnotations;
      const metadata = { annotations: { [wasUnschedulable]: "true", [forceFinish]: "true" } };
      return patchRequest(context, request, { metadata });
    }
    default:
      return context.client.delete(nodeMaintenances, request.metadata);
  }
}
