import { field, fieldAt, isJsonMap, type JsonMap } from "../../api/json.ts";
import { nodeLabelFor } from "../../api/names.ts";

/** Where each built-in kind keeps the metadata and spec of its pods. */
const podPaths = new Map([
  ["Pod", []],
  ["ReplicationController", ["spec", "template"]],
  ["Deployment.apps", ["spec", "template"]],
  ["StatefulSet.apps", ["spec", "template"]],
  ["DaemonSet.apps", ["spec", "template"]],
  ["ReplicaSet.apps", ["spec", "template"]],
  ["Job.batch", ["spec", "template"]],
  ["CronJob.batch", ["spec", "jobTemplate", "spec", "template"]],
]);

/** As a DaemonSet's pods have them. `unschedulable` lets the pod start on a node that is cordoned for it. */
const tolerated = [
  ["not-ready", "NoExecute"],
  ["unreachable", "NoExecute"],
  ["disk-pressure", "NoSchedule"],
  ["memory-pressure", "NoSchedule"],
  ["pid-pressure", "NoSchedule"],
  ["unschedulable", "NoSchedule"],
];

export function groupKindOf(manifest: JsonMap): string {
  const [, group] = String(manifest.apiVersion).split("/").reverse();
  return group ? `${String(manifest.kind)}.${group}` : String(manifest.kind);
}

export function makesPods(manifest: JsonMap): boolean {
  return podPaths.has(groupKindOf(manifest));
}

/** What has the metadata and the spec of the manifest's pods. For a Pod, that is the manifest itself. */
export function podTemplateOf(manifest: JsonMap): unknown {
  const path = podPaths.get(groupKindOf(manifest));
  return path && fieldAt(manifest, ...path);
}

/** The map at a path, made where it is absent. A value of another type is left for the API server to refuse. */
export function mapAt(root: JsonMap, ...path: string[]): JsonMap {
  return path.reduce((parent, key) => {
    parent[key] ??= {};
    return isJsonMap(parent[key]) ? parent[key] : {};
  }, root);
}

export function listAt(parent: unknown, key: string): unknown[] {
  const found = field(parent, key);
  return Array.isArray(found) ? found : [];
}

/** Terms are alternatives, so each must name the node. */
function requireNode(spec: JsonMap, node: string): void {
  const required = mapAt(spec, "affinity", "nodeAffinity", "requiredDuringSchedulingIgnoredDuringExecution");
  const terms = listAt(required, "nodeSelectorTerms").filter(isJsonMap);
  required.nodeSelectorTerms = (terms.length > 0 ? terms : [{}]).map((term) => ({
    ...term,
    matchFields: [...listAt(term, "matchFields"), { key: "metadata.name", operator: "In", values: [node] }],
  }));
}

function tolerateNodeTrouble(spec: JsonMap): void {
  const added = [...tolerated, ...(spec.hostNetwork === true ? [["network-unavailable", "NoSchedule"]] : [])].map(
    ([name, effect]) => ({ key: `node.kubernetes.io/${name}`, operator: "Exists", effect }),
  );
  const isReplaced = (own: unknown): boolean =>
    added.some(({ key, effect }) => field(own, "key") === key && field(own, "effect") === effect);
  spec.tolerations = [...listAt(spec, "tolerations").filter((own) => !isReplaced(own)), ...added];
}

/** Changes the manifest so that the pods it makes run on this node alone. */
export function pinPods(manifest: JsonMap, node: string): void {
  const path = podPaths.get(groupKindOf(manifest));
  const spec = path && fieldAt(manifest, ...path, "spec");
  if (!path || !isJsonMap(spec)) return;
  requireNode(spec, node);
  tolerateNodeTrouble(spec);
  // A drain leaves pods with this label. Evicted, they would only come back, and the drain would never end.
  if (path.length > 0) mapAt(manifest, ...path, "metadata", "labels")[nodeLabelFor(node)] = "true";
}
