import { isDataKind } from "../../api/holds-data.ts";
import { field, fieldAt } from "../../api/json.ts";
import type { AppliedManifestWork } from "../../api/kinds/applied-manifest-work.ts";
import type { ManifestWork } from "../../api/kinds/manifest-work.ts";
import type { Leftover, NodeAgent } from "../../api/kinds/node-agent.ts";
import { annotations, finalizers, labels, labelValueFor } from "../../api/names.ts";
import {
  hasFinalizer,
  isDeleting,
  type KubeObject,
  objectKey,
  qualifiedResource,
  type Resource,
} from "../../api/object.ts";
import { workConditions } from "../../api/reasons/works.ts";
import {
  appliedManifestWorks,
  blockDevices,
  lvmLogicalVolumeSnapshots,
  lvmLogicalVolumes,
  lvmVolumeGroups,
  manifestWorks,
} from "../../api/resources.ts";
import { storageFinalizer } from "../../api/storage-names.ts";
import { ignoring } from "../../kube/api-error.ts";
import { type Candidate, ClaimOwners } from "../../kube/claim-owners.ts";
import { Discovery } from "../../kube/discovery.ts";
import { tryEach } from "../../kube/each-at-once.ts";
import type { HubContext } from "../context.ts";
import { gracePeriodMs } from "./deleted-node-plan.ts";
import type { NodeObjects } from "./node-objects.ts";

// How a leaving node's objects are deleted, so that their data stays.

const keptBecause = "its node was retired";

/** A work's annotations as a retirement deletes it. One that a person has deleted already goes on their word. */
export function annotationsOnWithdrawal(work: KubeObject): Record<string, string> {
  return { ...(!isDeleting(work) && { [annotations.keepData]: keptBecause }), ...work.metadata.annotations };
}

/** The delete is tied to the version that has the annotation, so no edit can come between the two. */
export function withdrawWorks({ client }: HubContext, works: readonly KubeObject[]): Promise<void> {
  return tryEach(works, async (work) => {
    const metadata = { annotations: { [annotations.keepData]: annotationsOnWithdrawal(work)[annotations.keepData] } };
    const marked = await ignoring([404], client.patchSeen(manifestWorks, work, { metadata }));
    if (marked) await client.delete(manifestWorks, marked.metadata);
  });
}

/** For a retirement that was cancelled between the two writes. */
export function unmarkWorks({ client }: HubContext, works: readonly ManifestWork[]): Promise<void> {
  const marked = works.filter(
    (work) => !isDeleting(work) && work.metadata.annotations?.[annotations.keepData] === keptBecause,
  );
  const metadata = { annotations: { [annotations.keepData]: null } };
  return tryEach(marked, (work) => ignoring([404], client.patchSeen(manifestWorks, work, { metadata })));
}

// With no agent to answer, the hub lets go of the node's objects by itself. Nothing below reaches the node.

async function unguard(
  { client }: HubContext,
  resource: Resource<KubeObject>,
  object: KubeObject | undefined,
  finalizer: string,
): Promise<KubeObject | undefined> {
  if (!object || !hasFinalizer(object, finalizer)) return object;
  const metadata = { finalizers: object.metadata.finalizers?.filter((name) => name !== finalizer) };
  return ignoring([404], client.patchSeen(resource, object, { metadata }));
}

/** The finalizer comes off first: an object deleted with it would be sent as Delete if the node were enrolled again. */
function drop(
  context: HubContext,
  resource: Resource<KubeObject>,
  objects: KubeObject[],
  finalizer: string,
): Promise<void> {
  return tryEach(objects, async (object) => {
    const bare = await unguard(context, resource, object, finalizer);
    if (bare && !isDeleting(bare)) await context.client.delete(resource, bare.metadata);
  });
}

/** Groups go late, as they are what ties a volume to its node. */
export async function dropObjects(context: HubContext, onNode: NodeObjects): Promise<void> {
  await drop(context, manifestWorks, onNode.works, finalizers.work);
  await drop(context, lvmLogicalVolumeSnapshots, onNode.snapshots, storageFinalizer);
  await drop(context, lvmLogicalVolumes, onNode.volumes, storageFinalizer);
  await drop(context, lvmVolumeGroups, onNode.groups, storageFinalizer);
  await dropDevices(context, onNode);
}

export function dropDevices({ client }: HubContext, { devices }: NodeObjects): Promise<void> {
  return tryEach(devices, ({ metadata: { name, uid } }) => client.delete(blockDevices, { name, uid }));
}

/** A live read: the hub does not watch the fleet's records. */
export async function recordsOf({ client, switches }: HubContext, node: string): Promise<AppliedManifestWork[]> {
  if (!switches.works) return [];
  return (await client.list(appliedManifestWorks, { labelSelector: `${labels.node}=${labelValueFor(node)}` })).items;
}

function claimOwnersFor({ client, scope }: HubContext): ClaimOwners {
  return new ClaimOwners(client, new Discovery(client), scope.clock);
}

/** The records' objects that hold data. With no agent to label them as kept, the NodeAgent lists them. */
export async function dataOf(context: HubContext, records: readonly AppliedManifestWork[]): Promise<Leftover[]> {
  const owners = claimOwnersFor(context);
  const data: Leftover[] = [];
  for (const { spec, status } of records) {
    for (const object of status?.appliedResources ?? []) {
      const listed = { resource: qualifiedResource(object), name: objectKey(object), madeFor: spec.manifestWorkName };
      if (await owners.holdsData(object)) data.push({ kind: "Object", ...listed });
    }
  }
  return data;
}

/** No release has given the data of these API groups an owner reference to its record. */
const neverReferenced = [undefined, "", "apiextensions.k8s.io", lvmLogicalVolumes.group];

/**
 * What may have a reference to the record. An agent that died in an apply has not listed all that it made. Such an
 * object's UID is not known, so the record's, which is next in the line of owners, stands in.
 */
function dependentsOf({ metadata, status }: AppliedManifestWork, work: ManifestWork | undefined): Candidate[] {
  const manifests = work && !isApplied(work) ? (work.spec.workload?.manifests ?? []) : [];
  const unlisted = manifests.map((manifest): Candidate => {
    const [, group] = String(field(manifest, "apiVersion")).split("/").reverse();
    const namespace = fieldAt(manifest, "metadata", "namespace");
    const resource = `${String(field(manifest, "kind")).toLowerCase()}s`;
    return { group, resource, namespace: typeof namespace === "string" ? namespace : undefined, uid: metadata.uid };
  });
  return [...(status?.appliedResources ?? []), ...unlisted];
}

async function reachesData(owners: ClaimOwners, dependents: readonly Candidate[]): Promise<boolean> {
  for (const object of dependents) {
    if (isDataKind(object) ? !neverReferenced.includes(object.group) : await owners.ownsClaim(object)) return true;
  }
  return false;
}

/** Whether the garbage collector, following the record's references, could take objects that were meant to stay. */
function mustOrphan(record: AppliedManifestWork, work: ManifestWork | undefined, { status }: NodeAgent): boolean {
  const own = record.metadata.annotations?.[annotations.evictionGracePeriod];
  if (own !== undefined && gracePeriodMs(own) > gracePeriodMs(status?.gracePeriod)) return true;
  return work !== undefined && (work.metadata.annotations?.[annotations.paused] === "true" || awaitsOrphaning(work));
}

/** The agent takes the references off the objects that a work keeps when it applies that spec. */
function awaitsOrphaning(work: ManifestWork): boolean {
  return (work.spec.deleteOption?.propagationPolicy ?? "Foreground") !== "Foreground" && !isApplied(work);
}

function isApplied({ metadata, status }: ManifestWork): boolean {
  const applied = workConditions.applied.find(status?.conditions);
  return applied?.status === "True" && applied.observedGeneration === metadata.generation;
}

/**
 * Takes the finalizer off each of the node's records, and with `remove` deletes them, which takes their objects along.
 * It must run while the works still exist, as they say which objects stay. Such records go at once and leave those.
 */
export async function releaseRecords(
  context: HubContext,
  agent: NodeAgent,
  { works, remove }: { works: readonly ManifestWork[]; remove: boolean },
): Promise<void> {
  const { client } = context;
  const byName = new Map(works.map((work) => [work.metadata.name, work]));
  const owners = claimOwnersFor(context);
  await tryEach(await recordsOf(context, agent.metadata.name), async (record) => {
    const { name, uid } = record.metadata;
    const work = byName.get(record.spec.manifestWorkName);
    const orphans = mustOrphan(record, work, agent) || (await reachesData(owners, dependentsOf(record, work)));
    if (orphans || (remove && !isDeleting(record))) {
      await client.delete(
        appliedManifestWorks,
        { name, uid },
        { propagationPolicy: orphans ? "Orphan" : "Background" },
      );
    }
    await unguard(context, appliedManifestWorks, await client.get(appliedManifestWorks, { name }), finalizers.record);
  });
}
