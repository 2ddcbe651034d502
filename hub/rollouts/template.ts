import { isDataKind, isDisposable } from "../../api/holds-data.ts";
import { field, fieldAt, isJsonMap, type JsonMap, nestsDeeperThan, stringifyJson } from "../../api/json.ts";
import type { ManifestConfig, ManifestWork } from "../../api/kinds/manifest-work.ts";
import type { RolloutTemplate } from "../../api/kinds/node-rollout.ts";
import { limits } from "../../api/limits.ts";
import { annotations, nodeLabelFor, sha256 } from "../../api/names.ts";
import { resourceOf } from "../../api/object.ts";
import { rolloutAnnotations, templateDigest } from "../../api/rollout.ts";
import {
  fill,
  fillText,
  type NodeValues,
  type Placeholder,
  placeholdersIn,
  placeholdersUnder,
  valueFor,
} from "./placeholders.ts";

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

function makesPods(manifest: JsonMap): boolean {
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
function pinPods(manifest: JsonMap, node: string): void {
  const path = podPaths.get(groupKindOf(manifest));
  const spec = path && fieldAt(manifest, ...path, "spec");
  if (!path || !isJsonMap(spec)) return;
  requireNode(spec, node);
  tolerateNodeTrouble(spec);
  // A drain leaves pods with this label. Evicted, they would only come back, and the drain would never end.
  if (path.length > 0) mapAt(manifest, ...path, "metadata", "labels")[nodeLabelFor(node)] = "true";
}

/** A template that has been checked, and what follows from it for every node. */
export interface Template {
  source: RolloutTemplate;
  digest: string;
  placeholders: Placeholder[];
  /** The objects whose names only a label or an annotation keeps apart. */
  labelledIdentities: string[];
  /** It has a Job or a Pod: something that runs anew whenever it is made anew. */
  runsToEnd: boolean;
  /** All its pods are those of Jobs. */
  isJobsOnly: boolean;
  /** Its author wrote a rule for Complete. */
  asksForComplete: boolean;
}

const manifestsPath = "spec.template.workload.manifests";

const jobsComplete: ManifestConfig = {
  resourceIdentifier: { group: "batch", resource: "jobs", namespace: "*", name: "*" },
  conditionRules: [{ type: "WellKnownConditions", condition: "Complete" }],
};

export const isJob = (manifest: JsonMap): boolean => groupKindOf(manifest) === "Job.batch";
const isJobOrPod = (manifest: JsonMap): boolean => isJob(manifest) || groupKindOf(manifest) === "Pod";

export function identityOf(manifest: JsonMap): string {
  const [namespace, name] = ["namespace", "name"].map((key) => fieldAt(manifest, "metadata", key));
  return `${groupKindOf(manifest)} ${typeof namespace === "string" ? `${namespace}/` : ""}${String(name)}`;
}

export function holdsData(manifest: JsonMap): boolean {
  const { group, plural: resource } = resourceOf(manifest);
  const ownsClaims = fieldAt(manifest, "spec", "persistentVolumeClaimRetentionPolicy", "whenDeleted") === "Delete";
  return !isDisposable(manifest) && (ownsClaims || isDataKind({ group, resource }));
}

export function dependsOnLabels(text: string): boolean {
  return placeholdersIn(text).some(({ source }) => source !== "name");
}

/** Admission checks most of this too, but may not be installed. */
function checkManifest(manifest: JsonMap, at: number): void {
  const path = `${manifestsPath}[${at}]`;
  const { apiVersion, kind } = manifest;
  if (![apiVersion, kind, fieldAt(manifest, "metadata", "name")].every((each) => each && typeof each === "string")) {
    throw new RangeError(`${path} needs apiVersion, kind and metadata.name`);
  }
  if (placeholdersIn(`${String(apiVersion)} ${String(kind)}`).length > 0) {
    throw new RangeError(`${path}: apiVersion and kind cannot hold a placeholder`);
  }
  if (placeholdersIn(identityOf(manifest)).length === 0) {
    const fix = "put ${{ node.name }} in its name or its namespace";
    throw new RangeError(`${path}: ${identityOf(manifest)} would collide between nodes; ${fix}`);
  }
}

/** Throws a RangeError that names the field. */
export function checkTemplate(source: RolloutTemplate): Template {
  const { manifests } = source.workload;
  if (manifests.length === 0) throw new RangeError(`${manifestsPath} must not be empty`);
  const tooDeep = manifests.findIndex((manifest) => nestsDeeperThan(manifest, limits.nestingLevels));
  if (tooDeep >= 0) {
    throw new RangeError(`${manifestsPath}[${tooDeep}] is nested past the limit of ${limits.nestingLevels} levels`);
  }
  const found = placeholdersUnder(source, "spec.template");
  manifests.forEach(checkManifest);
  const rules = source.manifestConfigs?.flatMap((config) => config.conditionRules ?? []) ?? [];
  return {
    source,
    digest: templateDigest(source),
    placeholders: [...new Map(found.map((each) => [JSON.stringify(each), each])).values()],
    labelledIdentities: manifests
      .map(identityOf)
      .filter((identity) => placeholdersIn(identity).every((each) => each.source !== "name")),
    runsToEnd: manifests.some(isJobOrPod),
    isJobsOnly: manifests.some(isJob) && manifests.filter(makesPods).every(isJob),
    asksForComplete: rules.some(({ condition }) => condition === "Complete"),
  };
}

/** What the template needs and the node lacks, in words. */
export function missingValue({ placeholders }: Template, node: NodeValues): string | undefined {
  const missing = placeholders.find((each) => valueFor(each, node) === undefined);
  if (!missing || missing.source === "name") return undefined;
  return `the template needs the ${missing.source.slice(0, -1)} ${missing.key}, which the Node lacks`;
}

/**
 * Stands for the node's work. It covers what goes into rendering and not what comes out, so that a release of the hub
 * that renders differently does not drain every node again.
 */
export function inputsDigest({ digest, placeholders }: Template, node: NodeValues): string {
  return sha256(JSON.stringify([digest, placeholders.map((each) => valueFor(each, node))])).slice(0, 16);
}

export function labelledNamesOn({ labelledIdentities }: Template, node: NodeValues): string[] {
  return labelledIdentities.map((identity) => fillText(identity, node));
}

/**
 * The API server changes a Pod's image in place. One that has finished would not run again, and one that runs would
 * still read Ready. A variable cannot be changed, so with this the Pod is replaced whenever its spec changes. One that
 * runs to an end is also replaced by each revision, as a Job is.
 */
function stampPod(pod: JsonMap, { digest }: Template): void {
  const { containers, restartPolicy = "Always" } = mapAt(pod, "spec");
  const [first]: unknown[] = Array.isArray(containers) ? containers : [];
  if (!isJsonMap(first) || fieldAt(pod, "metadata", "annotations", annotations.recreate) !== "true") return;
  const value = sha256(stringifyJson([pod.spec, restartPolicy === "Always" ? null : digest])).slice(0, 16);
  first.env ??= [];
  if (Array.isArray(first.env)) first.env.push({ name: "NODEWARD_ROLLOUT_REVISION", value });
}

export function renderWork(template: Template, node: NodeValues): ManifestWork["spec"] {
  const spec = fill(template.source, node);
  for (const manifest of spec.workload.manifests) {
    pinPods(manifest, node.name);
    // Their pods cannot be changed, so a new revision has to replace them.
    if (isJobOrPod(manifest)) mapAt(manifest, "metadata", "annotations")[annotations.recreate] ??= "true";
    if (groupKindOf(manifest) === "Pod") stampPod(manifest, template);
    if (isJob(manifest)) {
      mapAt(manifest, "spec", "template", "metadata", "annotations")[rolloutAnnotations.revision] = template.digest;
    }
  }
  // Then a finished Job that is cleared away does not run again. Beside other workloads it would end their repair.
  if (template.isJobsOnly) spec.manifestConfigs = [...(spec.manifestConfigs ?? []), jobsComplete];
  // The rollout deletes the work itself, once it has noted that the node is done.
  delete spec.deleteOption?.ttlSecondsAfterFinished;
  return spec;
}
