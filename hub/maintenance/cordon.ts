import { field, fieldAt, jsonEqual } from "../../api/json.ts";
import type { NodeMaintenance } from "../../api/kinds/node-maintenance.ts";
import { annotationOf, maintenanceAnnotations } from "../../api/maintenance.ts";
import { objectKey } from "../../api/object.ts";
import { nodeMaintenances } from "../../api/resources.ts";
import { rolloutAnnotations, rolloutLabel } from "../../api/rollout.ts";
import { type Node, nodes } from "../../kube/nodes.ts";
import type { HubContext } from "../context.ts";
import { isWanted, wasAdmitted } from "./request-state.ts";

// What maintenance writes on a Node: its cordon, the mark of who made that, and a copy of the request's notes.
// `kubectl replace` drops a request's annotations, labels and finalizer, and a borrowed kind's status has no field for
// them. So the Node has a copy, for as long as the request holds it.

type Texts = Record<string, string>;

interface RequestCopy {
  /** Its namespace and name. */
  request: string;
  uid?: string;
  labels: Texts;
  annotations: Texts;
}

const { nodeUid, readyGroups, pinnedBudgets, drainedWith, readyTime, wasUnschedulable, neverExpire, expireAfter } =
  maintenanceAnnotations;

/** What the hub found. The copy overrules the request. */
const found: string[] = [nodeUid, readyGroups, pinnedBudgets, drainedWith];
/** These may be removed on purpose, so they come back only if they went together with the Node's UID. */
const removable: string[] = [wasUnschedulable, neverExpire, expireAfter, rolloutAnnotations.state];
const copied = [...found, readyTime, ...removable];

function pick(texts: unknown, names: readonly string[]): Texts {
  const entries = names.map((name) => [name, field(texts, name)]);
  return Object.fromEntries(entries.filter(([, value]) => typeof value === "string"));
}

/** `coming` are annotations that the request is about to get. */
export function copyOf({ metadata }: NodeMaintenance, coming: Texts = {}): RequestCopy {
  return {
    request: objectKey(metadata),
    uid: metadata.uid,
    labels: pick(metadata.labels, [rolloutLabel]),
    annotations: pick({ ...metadata.annotations, ...coming }, copied),
  };
}

/** One that cannot be read counts as none, and so does one that came along when the Node was made from a backup. */
function copyOn(node: Node | undefined): RequestCopy | undefined {
  const text = node?.metadata.annotations?.[maintenanceAnnotations.copy];
  if (text === undefined) return undefined;
  try {
    const copy: unknown = JSON.parse(text);
    const [labels, annotations] = [
      pick(field(copy, "labels"), [rolloutLabel]),
      pick(field(copy, "annotations"), copied),
    ];
    if (annotations[nodeUid] !== node?.metadata.uid) return undefined;
    return { request: String(field(copy, "request")), uid: String(field(copy, "uid")), labels, annotations };
  } catch {
    return undefined;
  }
}

/** The request with what it has lost put back. */
export function withCopy(request: NodeMaintenance, node: Node | undefined): NodeMaintenance {
  const copy = copyOn(node);
  const { metadata } = request;
  if (!copy || copy.uid !== metadata.uid) return request;
  const wasReplaced = metadata.annotations?.[nodeUid] === undefined;
  // The copy learns of a finished drain first. The time of an earlier one would have the request expire too soon.
  const isBehind = metadata.annotations?.[drainedWith] !== copy.annotations[drainedWith];
  const annotations = {
    ...pick(copy.annotations, wasReplaced ? [readyTime, ...removable] : [readyTime]),
    ...metadata.annotations,
    ...pick(copy.annotations, isBehind ? [...found, readyTime] : found),
  };
  const labels = wasReplaced ? { ...copy.labels, ...metadata.labels } : metadata.labels;
  return { ...request, metadata: { ...metadata, annotations, labels } };
}

/**
 * The copy on a node that was handed over for maintenance and has not been given back. It outlasts a request that was
 * deleted without its finalizer, and so without the checks, until someone uncordons the node.
 */
export function unreleasedCopyOn(node: Node | undefined): RequestCopy | undefined {
  const copy = node?.spec?.unschedulable ? copyOn(node) : undefined;
  return copy?.annotations[readyTime] === undefined ? undefined : copy;
}

// A cordon is changed only on a Node that was read live, and as it was read: the cache may not yet show an admin's cordon.

const fieldManager = "nodeward-maintenance";
const { cordonedBy, copy: copyKey } = maintenanceAnnotations;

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
  const marks = { [cordonedBy]: objectKey(request.metadata), [copyKey]: JSON.stringify(copyOf(request)) };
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
    ...(!isWanted(request) && copyOn(node)?.request === objectKey(request.metadata) && { [copyKey]: null }),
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
  const metadata = { uid, annotations: { [copyKey]: JSON.stringify(wanted) } };
  informers.of(nodes).wrote(await client.patch(nodes, { name }, { metadata }, { fieldManager }));
}

/** Removes the copy of a request that went without its finalizer, once that no longer keeps a slot. */
export async function dropStaleCopy(context: HubContext, name: string): Promise<void> {
  const node = context.informers.of(nodes).get(name);
  const left = copyOn(node);
  if (!node || !left || unreleasedCopyOn(node)) return;
  if (context.informers.of(nodeMaintenances).get(left.request)?.metadata.uid === left.uid) return;
  await write(context, node, { [copyKey]: null, ...(!node.spec?.unschedulable && { [cordonedBy]: null }) });
}
