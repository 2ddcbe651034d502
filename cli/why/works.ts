import type { Finding } from "../../api/conditions.ts";
import type { ManifestStatus, ManifestWork, ResourceMeta } from "../../api/kinds/manifest-work.ts";
import { workNamespaceFor } from "../../api/names.ts";
import { objectKey } from "../../api/object.ts";
import { nodeConditions } from "../../api/reasons/nodes.ts";
import { manifestConditions, workConditions } from "../../api/reasons/works.ts";
import { manifestWorks, nodeAgents } from "../../api/resources.ts";
import { objectTroubles, type Trouble } from "../../diagnosis/diagnosis.ts";
import { dependenciesOf } from "../../hub/works/dependency-plan.ts";
import { type Inspection, nodeRef, type Ref } from "./link.ts";
import type { Reader } from "./reader.ts";
import { kindNamed } from "./target.ts";

const { applied, available } = manifestConditions;
const judged = [applied.type, available.type];
const maxObjects = 20;

function unmetOf({ conditions = [] }: ManifestStatus): Finding | undefined {
  return conditions.find(({ type, status }) => judged.includes(type) && status !== "True");
}

/** Nothing if the work's own conditions quote it. */
function complaintOf(manifest: ManifestStatus, troubles: readonly Trouble[]): string[] {
  const { kind, name = "", namespace } = manifest.resourceMeta;
  const unmet = unmetOf(manifest);
  return unmet && !troubles.some(({ message }) => message.includes(unmet.message))
    ? [`${kind} ${objectKey({ name, namespace })}: ${unmet.reason}: ${unmet.message}`]
    : [];
}

/** The object itself, if it is of a kind that we explain. */
function explained({ group = "", kind: said = "", name = "", namespace }: ResourceMeta): Ref[] {
  const kind = ["", "apps", "batch", "storage.deckhouse.io"].includes(group) ? kindNamed(said) : undefined;
  return kind ? [{ kind, name, namespace: namespace || undefined }] : [];
}

/** Health is reported for a work as a whole, so each of its objects is looked at. Those that are well drop out. */
function objectsOf(manifests: readonly ManifestStatus[]): Ref[] {
  return manifests
    .filter(({ conditions }) => applied.isTrue(conditions) && available.find(conditions)?.status !== "False")
    .flatMap(({ resourceMeta }) => explained(resourceMeta))
    .slice(0, maxObjects);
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
  const manifests = work.status?.resourceStatus?.manifests ?? [];
  return {
    state: node ? `for ${node}` : "",
    troubles,
    details: manifests.flatMap((each) => complaintOf(each, troubles)).slice(0, 10),
    next: [
      ...nodeRef(node, nodeConditions.workNamespaceReady.type, nodeConditions.apiAccessible.type),
      ...awaitedBy(work),
      ...(troubles.some(({ type }) => type === workConditions.healthy.type) ? objectsOf(manifests) : []),
    ],
  };
}
