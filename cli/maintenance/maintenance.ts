/**
 * `nodeward maintenance`. `start` and `finish` are here: they make and delete a NodeMaintenance, and need only the API
 * server, as does `calendar.ts`. `plan` and `list` ask the hub, in `overview.ts`, and so does `reboot.ts` before it makes
 * its request. `command.ts` declares the flags.
 */

import type { Finding } from "../../api/conditions.ts";
import { mergePatch } from "../../api/json.ts";
import type { NodeMaintenance, NodeMaintenanceSpec } from "../../api/kinds/node-maintenance.ts";
import { commandRequestor, maintenanceAnnotations, maintenanceFinalizer } from "../../api/maintenance.ts";
import { labelValueFor } from "../../api/names.ts";
import { hasFinalizer, isDeleting, objectKey } from "../../api/object.ts";
import { maintenanceConditions } from "../../api/reasons/nodes.ts";
import type { ReasonOf } from "../../api/reasons/reasons.ts";
import { nodeMaintenances } from "../../api/resources.ts";
import { ignoring } from "../../kube/api-error.ts";
import type { KubeClient } from "../../kube/client.ts";
import { nodes } from "../../kube/nodes.ts";
import { withClient } from "../client.ts";
import type { Connection } from "../connection.ts";
import { type Following, follow } from "../follow.ts";
import { type OutputFlags, printNote, printResult } from "../output.ts";

export interface SpecFlags {
  requestor: string;
  drain: boolean;
  force?: boolean;
  deleteEmptydirData?: boolean;
  podSelector?: string;
  resource?: string[];
  waitForPods?: string;
  urgent?: boolean;
}

interface WaitFlags extends OutputFlags {
  wait?: boolean;
  /** In milliseconds. */
  timeout?: number;
}

export interface RequestFlags extends SpecFlags, WaitFlags {
  reason?: string;
  dryRun?: boolean;
}

export interface StartFlags extends RequestFlags {
  namespace: string;
  expireAfter?: string;
}

export interface FinishFlags extends WaitFlags {
  requestor?: string;
  namespace?: string;
  force?: boolean;
  dryRun?: boolean;
}

export function specOf(nodeName: string, flags: SpecFlags): NodeMaintenanceSpec {
  const { force, deleteEmptydirData: deleteEmptyDir, podSelector, resource, waitForPods } = flags;
  const podEvictionFilters = resource?.map((byResourceNameRegex) => ({ byResourceNameRegex }));
  const drainSpec = { force, deleteEmptyDir, podSelector, podEvictionFilters };
  if (!flags.drain && Object.values(drainSpec).some((value) => value !== undefined)) {
    throw new Error("--no-drain does not go with --force, --delete-emptydir-data, --pod-selector or --resource");
  }
  return {
    nodeName,
    requestorID: flags.requestor,
    drainSpec: flags.drain ? drainSpec : undefined,
    waitForPodCompletion: waitForPods === undefined ? undefined : { podSelector: waitForPods },
  };
}

const { ready, pinnedPods, degradedMirrors } = maintenanceConditions;

export function preparationLines({ status: { conditions, drain } = {} }: NodeMaintenance): string[] {
  const phase = ready.find(conditions);
  const percent = phase?.reason === "Draining" && drain ? ` ${drain.drainProgress}%` : "";
  return [
    ...(pinnedPods.isTrue(conditions) ? [`Pinned: ${pinnedPods.find(conditions)?.message}`] : []),
    ...(degradedMirrors.isTrue(conditions) ? [`Warning: ${degradedMirrors.find(conditions)?.message}`] : []),
    ...(phase ? [`${phase.reason}${percent}: ${phase.message}`] : []),
  ];
}

/** A namesake of the request counts as its being gone. */
export async function followRequest(
  client: KubeClient,
  { metadata }: NodeMaintenance,
  { linesOf, resultOf, ...rest }: Omit<Following<NodeMaintenance, true>, "afterTimeout">,
): Promise<void> {
  const isSame = (now: NodeMaintenance | undefined): boolean => now?.metadata.uid === metadata.uid;
  await follow(client, nodeMaintenances, metadata, {
    ...rest,
    afterTimeout: `${objectKey(metadata)} stays`,
    linesOf: (now) => (isSame(now) ? linesOf(now) : []),
    resultOf: (now) => resultOf(isSame(now) ? now : undefined),
  });
}

const { neverExpire, expireAfter, urgent, reason } = maintenanceAnnotations;

export function notesOf(flags: RequestFlags): Record<string, string> {
  return { ...(flags.urgent && { [urgent]: "true" }), ...(flags.reason !== undefined && { [reason]: flags.reason }) };
}

/** Running the command again changes the request, which is how a blocked drain is given `--force`. */
export async function createOrUpdate(
  client: KubeClient,
  wanted: NodeMaintenance,
  dropped: readonly string[] = [],
): Promise<NodeMaintenance> {
  const existing = await client.get(nodeMaintenances, wanted.metadata);
  if (!existing) return client.create(nodeMaintenances, wanted);
  if (isDeleting(existing)) {
    throw new Error(`${objectKey(existing.metadata)} is still being finished: see nodeward maintenance list`);
  }
  const { additionalRequestors: _, ...before } = existing.spec;
  const unset = [neverExpire, expireAfter, urgent, ...dropped].map((name) => [name, null]);
  const annotations = { ...Object.fromEntries(unset), ...wanted.metadata.annotations };
  const metadata = { uid: existing.metadata.uid, annotations };
  return client.patch(nodeMaintenances, wanted.metadata, { metadata, spec: mergePatch(before, wanted.spec) });
}

export function summaryOf({ metadata: { namespace, name }, spec }: NodeMaintenance): object {
  return { node: spec.nodeName, namespace, name, requestor: spec.requestorID };
}

function isReady(request: NodeMaintenance | undefined): boolean {
  if (!request || isDeleting(request)) throw new Error("the request was deleted before the node was Ready");
  const phase = ready.find(request.status?.conditions);
  if (phase?.reason === "RequestorFailed") throw new Error("the node's maintenance is marked as failed");
  return phase?.status === "True" && phase.observedGeneration === request.metadata.generation;
}

export async function requestMaintenance(
  client: KubeClient,
  node: string,
  flags: StartFlags,
): Promise<NodeMaintenance> {
  const wanted: NodeMaintenance = {
    metadata: {
      name: `${labelValueFor(node)}.${flags.requestor.toLowerCase()}`,
      namespace: flags.namespace,
      annotations: {
        ...notesOf(flags),
        ...(flags.expireAfter ? { [expireAfter]: flags.expireAfter } : { [neverExpire]: "true" }),
      },
    },
    spec: specOf(node, flags),
  };
  // A requestor need not be allowed to read Nodes.
  const exists = await ignoring([403], client.get(nodes, { name: node }).then(Boolean));
  if (exists === false) throw new Error(`node ${node} does not exist`);
  return createOrUpdate(client, wanted);
}

export function startMaintenance(connection: Connection, node: string, flags: StartFlags): Promise<void> {
  const { timeout: timeoutMs, output } = flags;
  return withClient(connection.cluster(), async (client) => {
    const request = await requestMaintenance(client, node, flags);
    printResult(flags, summaryOf(request), () => `Requested maintenance of ${node} as ${objectKey(request.metadata)}.`);
    if (!flags.wait && timeoutMs === undefined) return;
    await followRequest(client, request, { timeoutMs, output, linesOf: preparationLines, resultOf: isReady });
    printNote(flags, `When the work is done, run: nodeward maintenance finish ${node}`);
  });
}

/** How long the hub is given to answer, without `--wait`. */
const answerTimeoutMs = 30_000;

/** Of several requests: one that is being finished already, or else the command's own. It never guesses. */
function chosen(all: readonly NodeMaintenance[], node: string, requestor: string | undefined): NodeMaintenance {
  const named = all.filter(
    ({ spec }) => spec.nodeName === node && (requestor ?? spec.requestorID) === spec.requestorID,
  );
  if (named.length === 0)
    throw new Error(`node ${node} has no maintenance request${requestor ? ` by ${requestor}` : ""}`);
  const finishing = named.filter((request) => isDeleting(request) && hasFinalizer(request, maintenanceFinalizer));
  const own = named.filter(({ spec }) => spec.requestorID === commandRequestor);
  const [request] = [named, finishing, own].find((some) => some.length === 1) ?? [];
  if (request) return request;
  const listed = named.map(({ metadata, spec }) => `${objectKey(metadata)} by ${spec.requestorID}`).join(", ");
  throw new Error(`node ${node} has several requests, so give --requestor or delete one with kubectl: ${listed}`);
}

/** A hold that `--force` lifts is still in the status until the hub has seen the annotation. */
function holdOf(
  request: NodeMaintenance,
  force: boolean | undefined,
): Finding<ReasonOf<typeof maintenanceConditions.released>> | undefined {
  const released = maintenanceConditions.released.find(request.status?.conditions);
  return released?.status === "False" && (!force || released.reason === "Shared") ? released : undefined;
}

export async function requestToFinish(
  client: KubeClient,
  node: string,
  { namespace, requestor }: FinishFlags,
): Promise<NodeMaintenance> {
  return chosen((await client.list(nodeMaintenances, { namespace })).items, node, requestor);
}

/** The hub then gives the node back. */
export async function endRequest(client: KubeClient, request: NodeMaintenance, force?: boolean): Promise<void> {
  const { name, namespace, uid } = request.metadata;
  if (force) {
    const metadata = { uid, annotations: { [maintenanceAnnotations.forceFinish]: "true" } };
    await ignoring([404], client.patch(nodeMaintenances, request.metadata, { metadata }));
  }
  await client.delete(nodeMaintenances, { name, namespace, uid });
}

export function finishMaintenance(connection: Connection, node: string, flags: FinishFlags): Promise<void> {
  const waits = flags.wait === true || flags.timeout !== undefined;
  return withClient(connection.cluster(), async (client) => {
    const request = await requestToFinish(client, node, flags);
    const what = `${objectKey(request.metadata)} on ${node}`;
    if (flags.dryRun) return printResult(flags, summaryOf(request), () => `Would finish ${what}.`);
    await endRequest(client, request, flags.force);
    await followRequest(client, request, {
      output: flags.output,
      timeoutMs: waits ? flags.timeout : answerTimeoutMs,
      linesOf: (now) => [holdOf(now, flags.force)?.message ?? []].flat(),
      resultOf(now) {
        if (!now || !hasFinalizer(now, maintenanceFinalizer)) return true;
        // An agent that is merely slow has until the timeout.
        if (waits || (holdOf(now, flags.force)?.reason ?? "AwaitingAgent") === "AwaitingAgent") return false;
        throw new Error(`node ${node} is not back yet; the hub gives it back by itself when that wait ends`);
      },
    });
    printResult(flags, summaryOf(request), () => `Finished ${what}.`);
  });
}
