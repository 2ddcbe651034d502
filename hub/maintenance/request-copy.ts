import { field } from "../../api/json.ts";
import type { NodeMaintenance } from "../../api/kinds/node-maintenance.ts";
import { listOf, maintenanceAnnotations } from "../../api/maintenance.ts";
import { objectKey } from "../../api/object.ts";
import { rolloutAnnotations, rolloutLabel } from "../../api/rollout.ts";
import type { Node } from "../../kube/nodes.ts";

// `kubectl replace` drops a request's annotations, labels and finalizer, and a borrowed kind's status has no field for
// them. So the Node has a copy, for as long as the request holds it.

type Texts = Record<string, string>;

export interface RequestCopy {
  /** Its namespace and name. */
  request: string;
  uid: string;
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
    uid: metadata.uid ?? "",
    labels: pick(metadata.labels, [rolloutLabel]),
    annotations: pick({ ...metadata.annotations, ...coming }, copied),
  };
}

/** One that cannot be read counts as none, and so does one that came along when the Node was made from a backup. */
export function copyOn(node: Node | undefined): RequestCopy | undefined {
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

export function listIn(copy: RequestCopy | undefined, name: "readyGroups" | "pinnedBudgets"): string[] {
  return listOf(copy?.annotations[maintenanceAnnotations[name]]);
}
