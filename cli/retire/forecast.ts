import type { ManifestWork } from "../../api/kinds/manifest-work.ts";
import { annotations, nodeLabelFor } from "../../api/names.ts";
import { isDeleting, type KubeObject, objectKey } from "../../api/object.ts";
import { nodeConditions } from "../../api/reasons/nodes.ts";
import { someOf } from "../../api/wording.ts";
import { lossesOf, lossKey, planDestruction } from "../../diagnosis/forecast-retirement.ts";
import { claimsUsedBy, type NodeClaim } from "../../hub/inventory/node-claims.ts";
import { annotationsOnWithdrawal } from "../../hub/nodes/removal.ts";
import { isReady } from "../../kube/nodes.ts";
import { controllerOf, isFinished, type Pod } from "../../kube/workload-kinds.ts";
import { type Columns, formatTable } from "../table.ts";
import type { NodeContents } from "./node-contents.ts";
import type { WorkObjects } from "./work-objects.ts";

export interface RetireFlags {
  dryRun?: boolean;
  yes?: boolean;
  volumePolicy: "Retain" | "Delete";
  force?: boolean;
  releaseClaims?: boolean;
  drain: boolean;
  cancel?: boolean;
  wait?: boolean;
  /** In milliseconds. */
  timeout?: number;
}

interface Row {
  kind: string;
  name: string;
  size?: string | number;
  fate: string;
}

/** The flags, as they would count now. */
interface Scenario extends RetireFlags {
  isForced: boolean;
  destroys: boolean;
  losses: ReadonlyMap<string, string>;
}

const columns: Columns<Row> = {
  KIND: ({ kind }) => kind,
  NAME: ({ name }) => name,
  SIZE: ({ size = "" }) => size,
  "WHAT HAPPENS": ({ fate }) => fate,
};

export function isConnected({ agent }: Pick<NodeContents, "agent">): boolean {
  return nodeConditions.connected.isTrue(agent?.status?.conditions);
}

/** The pods that no kubelet will finish, and that keep a claim from going or a StatefulSet from making them anew. */
export function isStuck(pod: Pod, claims: readonly NodeClaim[]): boolean {
  return (
    isDeleting(pod) ||
    claimsUsedBy(pod).some((used) =>
      claims.some(({ volume }) => volume.spec.claimRef && objectKey(volume.spec.claimRef) === used),
    )
  );
}

function storageRows(found: NodeContents, scenario: Scenario): Row[] {
  const { agent, groups, volumes, snapshots, claims } = found;
  const orphans = agent?.status?.orphans ?? [];
  const doomed = planDestruction(
    scenario.destroys ? "Delete" : "Retain",
    { ...found, persistentVolumes: claims.map(({ volume }) => volume) },
    new Set(orphans.map(({ volumeGroup }) => volumeGroup)),
  );
  const destroyed = new Set<KubeObject>([...doomed.snapshots, ...doomed.volumes, ...doomed.groups]);
  const inUse = new Set<KubeObject>(doomed.volumesInUse);
  const rowOf = (kind: string, object: KubeObject, size?: string | number): Row => {
    const row = { kind, name: object.metadata.name, size };
    if (scenario.isForced) return { ...row, fate: "its object goes; the data stays on the node" };
    const loss = scenario.losses.get(lossKey(kind, row.name));
    if (loss || destroyed.has(object)) return { ...row, fate: loss ?? "DESTROYED" };
    return { ...row, fate: inUse.has(object) ? "DESTROYED, once its claim and PersistentVolume are gone" : "kept" };
  };
  return [
    ...groups.map((group) => rowOf("LVMVolumeGroup", group)),
    ...volumes.map((volume) => rowOf("LVMLogicalVolume", volume, volume.spec.size)),
    ...snapshots.map((snapshot) => rowOf("LVMLogicalVolumeSnapshot", snapshot)),
    ...orphans.map(({ volumeGroup, name, size }) => ({
      kind: "Orphan",
      name: `${volumeGroup}/${name}`,
      size,
      fate: "kept",
    })),
  ];
}

function workFate(work: ManifestWork, { isForced }: Scenario): string {
  if (isForced) return "deleted; its objects are left behind";
  const keepsData = annotations.keepData in annotationsOnWithdrawal(work);
  const when = work.metadata.annotations?.[annotations.paused] === "true" ? ", once it is no longer paused" : "";
  return keepsData
    ? `deleted, with the objects that hold no data and are not orphaned${when}`
    : `already being deleted, with its data${when}`;
}

/** The works' data that has no other row. */
function workDataRows({ objects }: WorkObjects, shown: readonly Row[], { isForced, losses }: Scenario): Row[] {
  const taken = new Set(shown.map(({ kind, name }) => lossKey(kind, name)));
  const rows = new Map<string, Row>();
  for (const object of objects.filter(({ holdsData }) => holdsData)) {
    const key = lossKey(object.kind, objectKey(object));
    const fate = losses.get(key) ?? (isForced ? "left behind" : "kept");
    if (!taken.has(key)) rows.set(key, { kind: object.kind, name: objectKey(object), fate });
  }
  return [...rows].sort(([left], [right]) => left.localeCompare(right)).map(([, row]) => row);
}

/** The records of missing works, which a retirement does not keep for their grace period or the brake. */
function recordRows({ agent }: NodeContents, { isForced }: Scenario): Row[] {
  return (agent?.status?.evictions ?? [])
    .filter(({ deletesObjects }) => deletesObjects)
    .map(({ work }) => ({
      kind: "AppliedManifestWork",
      name: work,
      fate: isForced
        ? "left behind, with its objects"
        : "its work is missing; deleted now, with the objects that hold no data",
    }));
}

function claimRow({ volume, claim, pods }: NodeClaim, { releaseClaims, destroys, losses }: Scenario): Row {
  const users = pods.length > 0 ? `; used by ${pods.join(", ")}` : "";
  const staying = destroys ? "holds up the retirement until you delete it" : "stays, and no pod can use it elsewhere";
  const [kind, name] = claim ? ["PersistentVolumeClaim", claim] : ["PersistentVolume", volume.metadata.name];
  return {
    kind,
    name,
    size: volume.spec.capacity?.storage,
    fate:
      (releaseClaims
        ? "DELETED; one made anew starts empty on another node"
        : (losses.get(lossKey(kind, name)) ?? staying)) + users,
  };
}

function evictionFate(pod: Pod, { claims }: NodeContents): string {
  const losses = [
    claims.some(({ pods }) => pods.includes(objectKey(pod.metadata))) && "it cannot run elsewhere",
    !controllerOf(pod) && "no controller makes it again",
    pod.spec.volumes?.some(({ emptyDir }) => emptyDir) && "its emptyDir is lost",
  ];
  return ["evicted", ...losses].filter(Boolean).join("; ");
}

/** A finished pod gets no row. It is evicted all the same, which the rows of its ephemeral claims say. */
function podFate(pod: Pod, found: NodeContents, { releaseClaims, isForced, drain }: Scenario): string | undefined {
  if (releaseClaims && isStuck(pod, found.claims)) return "DELETED without waiting for its kubelet";
  const isOfWork = nodeLabelFor(found.name) in (pod.metadata.labels ?? {});
  if (isFinished(pod) || !(isOfWork || found.evicted.includes(pod))) return undefined;
  if (isForced) return "not touched";
  if (isOfWork) return "goes with its work";
  return drain ? evictionFate(pod, found) : "not touched";
}

/** A NodeAgent's status lists only so many. */
function unlisted({ agent }: NodeContents): [boolean, string][] {
  const { orphanCount = 0, orphans = [], evictions = [], evictionCounts } = agent?.status ?? {};
  const pending = evictionCounts?.pending ?? 0;
  return [
    [pending > evictions.length, `${pending - evictions.length} more records of missing works go the same way.`],
    [orphanCount > orphans.length, `${orphanCount - orphans.length} more orphans are kept.`],
  ];
}

function notes(
  found: NodeContents,
  { unread }: WorkObjects,
  { force, isForced, releaseClaims, volumePolicy }: Scenario,
): string[] {
  const applying: [boolean | undefined, string][] = [
    ...unlisted(found),
    [unread.length > 0, `You may not read all objects of ${someOf(unread)}, so the table lacks what goes with them.`],
    [force && !isForced, "The agent is connected, so --force counts only if it disconnects."],
    [!force && !isConnected(found), "The agent is not connected. The retirement waits for it, unless you add --force."],
    [
      isForced && volumePolicy === "Delete",
      "Without the agent, no volume can be destroyed. If it connects before --force counts, they are DESTROYED.",
    ],
    [releaseClaims, "Make sure that the machine is off: a pod that still runs there would run twice."],
    [releaseClaims && isReady(found.node), "WARNING: its Node is still Ready."],
  ];
  return applying.filter(([applies]) => applies).map(([, note]) => note);
}

/** What the retirement would do to each thing that the node holds. */
export function forecast(found: NodeContents, ofWorks: WorkObjects, flags: RetireFlags): string {
  const isForced = flags.force === true && !isConnected(found);
  const evicted = flags.drain ? found.evicted : [];
  const deleted = ofWorks.objects.filter(({ fate }) => fate === "Deleted");
  const losses = isForced ? new Map<string, string>() : lossesOf(deleted, ofWorks.boundClaims, evicted);
  const scenario = { ...flags, isForced, losses, destroys: !isForced && flags.volumePolicy === "Delete" };
  const storage = [...storageRows(found, scenario), ...found.claims.map((each) => claimRow(each, scenario))];
  const works = found.works.map((work) => ({
    kind: "ManifestWork",
    name: objectKey(work.metadata),
    fate: workFate(work, scenario),
  }));
  const rows: Row[] = [
    ...works,
    ...recordRows(found, scenario),
    ...workDataRows(ofWorks, [...works, ...storage], scenario),
    ...storage,
    ...found.pods.flatMap((pod) => {
      const fate = podFate(pod, found, scenario);
      return fate ? [{ kind: "Pod", name: objectKey(pod.metadata), fate }] : [];
    }),
  ];
  const table = rows.length > 0 ? formatTable(columns, rows) : `Node ${found.name} has no works, volumes or pods.`;
  return [table, notes(found, ofWorks, scenario).join("\n")].filter(Boolean).join("\n\n");
}
