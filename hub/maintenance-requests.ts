import { type Finding, mergeConditions } from "../api/conditions.ts";
import { mergePatch } from "../api/json.ts";
import type { NodeMaintenance, NodeMaintenanceSpec } from "../api/kinds/node-maintenance.ts";
import { maintenanceAnnotations } from "../api/maintenance.ts";
import { type ObjectMeta, timestamp } from "../api/object.ts";
import { nodeMaintenances } from "../api/resources.ts";
import { type Node, nodes } from "../kube/nodes.ts";
import type { HubContext } from "./context.ts";

// How a feature of the hub asks for a node. Another operator may serve the request, so this keeps to upstream's
// protocol. Each function is one write, and those that change a request fail with 409 unless it is still as it was seen.

const { neverExpire, wasUnschedulable, forceFinish, cordonedBy, readyGroups } = maintenanceAnnotations;

export type DrainFields = Pick<NodeMaintenanceSpec, "waitForPodCompletion" | "drainSpec">;

/** The request is in the hub's namespace, cordons its node, and never expires. Deleting it gives the node back. */
export async function requestMaintenance(
  { client, informers, namespace }: HubContext,
  { name, labels, annotations }: Pick<ObjectMeta, "name" | "labels" | "annotations">,
  spec: Pick<NodeMaintenanceSpec, "nodeName" | "requestorID"> & DrainFields,
): Promise<void> {
  const metadata = { name, namespace, labels, annotations: { ...annotations, [neverExpire]: "true" } };
  const created = await client.create(nodeMaintenances, { metadata, spec: { ...spec, cordon: true } });
  informers.of(nodeMaintenances).wrote(created);
}

async function patch({ client, informers }: HubContext, request: NodeMaintenance, change: object): Promise<void> {
  const options = "status" in change ? { subresource: "status" } : {};
  const written = await client.patchSeen(nodeMaintenances, request, change, options);
  informers.of(nodeMaintenances).wrote(written);
}

/** Adds the annotations, or with null removes one. `drain`, if given, takes the place of both of its fields. */
export function amendRequest(
  context: HubContext,
  request: NodeMaintenance,
  { annotations, drain }: { annotations?: Record<string, string | null>; drain?: DrainFields },
): Promise<void> {
  const { waitForPodCompletion, drainSpec } = request.spec;
  const spec = drain && mergePatch({ waitForPodCompletion, drainSpec }, drain);
  return patch(context, request, { metadata: { annotations }, spec });
}

/** Sets the requestor's own conditions. While RequestorFailed is True the node is not given back. */
export function reportOnRequest(context: HubContext, request: NodeMaintenance, ...findings: Finding[]): Promise<void> {
  const stamp = { now: timestamp(context.scope.clock.now()), generation: request.metadata.generation };
  const conditions = mergeConditions(request.status?.conditions ?? [], { findings }, stamp);
  return patch(context, request, { status: { conditions } });
}

/**
 * Has the request, once deleted, free its slot whatever the node's health, and leave the cordon on. Upstream has no
 * field for that, but no operator takes off a cordon that it has noted as being there before.
 */
export function keepCordon(context: HubContext, request: NodeMaintenance): Promise<void> {
  return amendRequest(context, request, { annotations: { [wasUnschedulable]: "true", [forceFinish]: "true" } });
}

export function keepsCordon({ metadata: { annotations = {} } }: NodeMaintenance): boolean {
  return annotations[wasUnschedulable] === "true" && annotations[forceFinish] === "true";
}

/** Another operator leaves no mark on the Node, only its note on the request that the node was schedulable. */
function isCordonedByAdmin({ metadata, spec }: Node, request: NodeMaintenance | undefined): boolean {
  if (!spec?.unschedulable || metadata.annotations?.[cordonedBy] !== undefined) return false;
  const notes = request?.metadata.annotations ?? {};
  return notes[wasUnschedulable] !== "false" || readyGroups in notes;
}

/** Notes on the Node whose cordon it is, for one that is to outlast its request. An admin's cordon stays theirs. */
export async function holdCordon(
  { client }: HubContext,
  node: Node,
  request: NodeMaintenance | undefined,
  holder: string,
): Promise<void> {
  if (isCordonedByAdmin(node, request)) return;
  await client.patchSeen(nodes, node, {
    metadata: { annotations: { [cordonedBy]: holder } },
    spec: { unschedulable: true },
  });
}

export async function releaseCordon({ client }: HubContext, node: Node, holder: string): Promise<void> {
  if (node.metadata.annotations?.[cordonedBy] !== holder) return;
  await client.patchSeen(nodes, node, {
    metadata: { annotations: { [cordonedBy]: null } },
    spec: { unschedulable: null },
  });
}
