import type { ManifestStatus, ManifestWork, ResourceMeta } from "../../api/kinds/manifest-work.ts";
import { type LabelSelector, matchesSelector } from "../../api/label-selector.ts";
import { workNamespaceFor } from "../../api/names.ts";
import { objectKey } from "../../api/object.ts";
import { nodeConditions } from "../../api/reasons/nodes.ts";
import { manifestConditions, workConditions } from "../../api/reasons/works.ts";
import { manifestWorks, nodeAgents } from "../../api/resources.ts";
import { objectTroubles } from "../../diagnosis/diagnosis.ts";
import { podTroubles } from "../../diagnosis/pods.ts";
import { dependenciesOf } from "../../hub/works/dependency-plan.ts";
import { fanOut, type Inspection, nodeRef, type Ref, refTo } from "./link.ts";
import { type Reader, wholePods } from "./reader.ts";
import { kindNamed } from "./target.ts";

const judged = [manifestConditions.applied, manifestConditions.available, workConditions.healthy].map(
  ({ type }) => type,
);
const podOwners = ["Deployment", "StatefulSet", "DaemonSet", "ReplicaSet", "Job"];

function complaintOf({ resourceMeta: { kind, name = "", namespace }, conditions = [] }: ManifestStatus): string[] {
  const unmet = conditions.find(({ type, status }) => judged.includes(type) && status !== "True");
  return unmet ? [`${kind} ${objectKey({ name, namespace })}: ${unmet.reason}: ${unmet.message}`] : [];
}

function explained({ group = "", kind: said = "", name = "", namespace }: ResourceMeta): Ref[] {
  const kind = ["", "storage.deckhouse.io"].includes(group) ? kindNamed(said) : undefined;
  return kind ? [{ kind, name, namespace: namespace || undefined }] : [];
}

/** The object itself if it is of a kind that we explain, or its pods that are in trouble. */
async function behind(reader: Reader, meta: ResourceMeta): Promise<Ref[]> {
  const { group = "", version = "", resource: plural = "", kind = "", name = "", namespace } = meta;
  if (!podOwners.includes(kind)) return explained(meta);
  const owner = await reader.ifAllowed(
    reader.get({ group, version, plural, kind, namespaced: true }, { name, namespace }),
  );
  const { selector } = (owner as { spec?: { selector?: LabelSelector } } | undefined)?.spec ?? {};
  const pods = await reader.lookFor(wholePods, { namespace });
  const failing = pods.filter((pod) => matchesSelector(selector, pod.metadata.labels) && podTroubles(pod).length > 0);
  return failing.slice(0, 1).map((pod) => refTo("pod", pod));
}

/** Most work namespaces are named as their node. */
async function nodeOf(reader: Reader, namespace = ""): Promise<string | undefined> {
  if (await reader.ifAllowed(reader.get(nodeAgents, { name: namespace }))) return namespace;
  const names = (await reader.lookFor(nodeAgents)).map(({ metadata }) => metadata.name);
  return names.find((name) => workNamespaceFor(name) === namespace);
}

function awaitedBy(work: ManifestWork): Ref[] {
  if (workConditions.delivered.find(work.status?.conditions)?.reason !== "WaitingForDependency") return [];
  return dependenciesOf(work).flatMap(({ kind: said, name }) => {
    const kind = kindNamed(said);
    return kind ? [{ kind, name, namespace: kind === "work" ? work.metadata.namespace : undefined }] : [];
  });
}

export async function explainWork(reader: Reader, ref: Ref): Promise<Inspection | undefined> {
  const work = await reader.get(manifestWorks, ref);
  if (!work) return undefined;
  const node = await nodeOf(reader, ref.namespace);
  const troubles = objectTroubles("work", work);
  if (!node && troubles.some(({ reason }) => reason === "NoStatus")) {
    const message = `namespace ${ref.namespace} is the work namespace of no node that is known to have enrolled`;
    const fix = "make the work in a namespace that kubectl get nodeagents lists";
    return { state: "", troubles: [{ grade: "error", reason: "NoNode", message, fix }] };
  }
  const unwell = (work.status?.resourceStatus?.manifests ?? []).filter((each) => complaintOf(each).length > 0);
  const objects = unwell
    .filter(({ conditions }) => manifestConditions.applied.isTrue(conditions))
    .slice(0, fanOut)
    .map(({ resourceMeta }) => behind(reader, resourceMeta));
  return {
    state: node ? `for ${node}` : "",
    troubles,
    details: unwell.slice(0, 10).flatMap(complaintOf),
    next: [
      ...nodeRef(node, nodeConditions.workNamespaceReady.type, nodeConditions.apiAccessible.type),
      ...awaitedBy(work),
      ...(await Promise.all(objects)).flat(),
    ],
  };
}
