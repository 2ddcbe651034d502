import { fieldAt, jsonEqual } from "../../api/json.ts";
import type { NodeMaintenance } from "../../api/kinds/node-maintenance.ts";
import { annotationOf, maintenanceAnnotations } from "../../api/maintenance.ts";
import { objectKey } from "../../api/object.ts";
import { nodeMaintenances } from "../../api/resources.ts";
import { type Node, nodes } from "../../kube/nodes.ts";
import type { HubContext } from "../context.ts";
import { copyOf, copyOn, type RequestCopy, unreleasedCopyOn } from "./request-copy.ts";
import { isWanted, wasAdmitted } from "./request-state.ts";

// What maintenance writes on a Node: its cordon, the mark of who made that, and the copy of its request.
// A cordon is changed only on a Node that was read live, and as it was read: the cache may not yet show an admin's cordon.

const fieldManager = "nodeward-maintenance";
const { cordonedBy, copy } = maintenanceAnnotations;

async function write({ client, informers }: HubContext, node: Node, annotations: object, spec?: object): Promise<void> {
  const patch = { metadata: { annotations }, spec };
  informers.of(nodes).wrote(await client.patchSeen(nodes, node, patch, { fieldManager }));
}

/** The Node's mark outlasts the request's annotations, which `kubectl replace` drops. */
export async function isCordonedByOthers({ client }: HubContext, request: NodeMaintenance): Promise<boolean> {
  const node = await client.get(nodes, { name: request.spec.nodeName });
  if (!node?.spec?.unschedulable) return false;
  return node.metadata.annotations?.[cordonedBy] !== objectKey(request.metadata) || isClaimedByOthers(node);
}

/** One write cordons the node and says on it who did. The node must have been read live. */
export async function cordon(context: HubContext, request: NodeMaintenance, node: Node): Promise<void> {
  const marks = { [cordonedBy]: objectKey(request.metadata), [copy]: JSON.stringify(copyOf(request)) };
  await write(context, node, marks, { unschedulable: true });
  context.scope.log.info({ node: node.metadata.name, request: objectKey(request.metadata) }, "node cordoned");
}

function isClaimedByOthers({ metadata }: Node): boolean {
  const owners = metadata.managedFields?.filter(({ fieldsV1 }) => fieldAt(fieldsV1, "f:spec", "f:unschedulable"));
  return owners?.some(({ manager }) => manager !== fieldManager) ?? false;
}

function isOwnCordon(request: NodeMaintenance, node: Node): boolean {
  if (annotationOf(request, "wasUnschedulable") !== "false") return false;
  const mark = node.metadata.annotations?.[cordonedBy];
  // A request that upstream's operator began has left no mark.
  return mark === undefined ? !wasAdmitted(request) : isMarkedBy(request, node) && !isClaimedByOthers(node);
}

export function isMarkedBy(request: NodeMaintenance, node: Node): boolean {
  return node.metadata.annotations?.[cordonedBy] === objectKey(request.metadata);
}

/** Takes off the request's own cordon and no other, and its copy if it is ending. The node must have been read live. */
export async function restoreCordon(context: HubContext, request: NodeMaintenance, node?: Node): Promise<void> {
  if (!node) return;
  const marks = {
    ...(annotationOf(request, "wasUnschedulable") && isMarkedBy(request, node) && { [cordonedBy]: null }),
    ...(!isWanted(request) && copyOn(node)?.request === objectKey(request.metadata) && { [copy]: null }),
  };
  if (isOwnCordon(request, node)) {
    await write(context, node, marks, { unschedulable: null });
    context.scope.log.info({ node: node.metadata.name, request: objectKey(request.metadata) }, "node uncordoned");
  } else if (Object.keys(marks).length > 0) {
    await write(context, node, marks);
  }
}

export async function keepCopy(context: HubContext, name: string, wanted: RequestCopy): Promise<void> {
  const { client, informers } = context;
  if (jsonEqual(copyOn(informers.of(nodes).get(name)), wanted)) return;
  const uid = wanted.annotations[maintenanceAnnotations.nodeUid];
  const metadata = { uid, annotations: { [copy]: JSON.stringify(wanted) } };
  informers.of(nodes).wrote(await client.patch(nodes, { name }, { metadata }, { fieldManager }));
}

/** Removes the copy of a request that went without its finalizer, once that no longer keeps a slot. */
export async function dropStaleCopy(context: HubContext, name: string): Promise<void> {
  const node = context.informers.of(nodes).get(name);
  const left = copyOn(node);
  if (!node || !left || unreleasedCopyOn(node)) return;
  if (context.informers.of(nodeMaintenances).get(left.request)?.metadata.uid === left.uid) return;
  await write(context, node, { [copy]: null, ...(!node.spec?.unschedulable && { [cordonedBy]: null }) });
}
