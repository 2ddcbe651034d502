import type { ManifestWork } from "../../api/kinds/manifest-work.ts";
import { annotations, nodeLabelFor } from "../../api/names.ts";
import { isDeleting, type KubeObject, objectKey } from "../../api/object.ts";
import { nodeConditions } from "../../api/reasons/nodes.ts";
import { someOf } from "../../api/wording.ts";
import type { Departure } from "../../diagnosis/forecast-move-target.ts";
import { lossesOf, lossKey, planDestruction } from "../../diagnosis/forecast-retirement.ts";
import { claimsUsedBy, type NodeClaim } from "../../hub/inventory/node-claims.ts";
import { annotationsOnWithdrawal } from "../../hub/nodes/removal.ts";
import { isReady } from "../../kube/nodes.ts";
import { controllerOf, isFinished, type Pod } from "../../kube/workload-kinds.ts";
import type { OutputFlags } from "../output.ts";
import { type Columns, formatTable } from "../table.ts";
import type { NodeContents } from "./node-contents.ts";
import { type PinnedClaim, strandingLine } from "./stranded.ts";
import type { WorkObjects } from "./work-objects.ts";

export interface RetireFlags extends OutputFlags {
  dryRun?: boolean;
  yes?: boolean;
  volumePolicy: "Retain" | "Move" | "Delete";
  force?: boolean;
  releaseClaims?: boolean;
  restoreClaims?: boolean;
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

export interface Forecast {
  node: string;
  objects: Row[];
  notes: string[];
  /** The claims that no pod could use afterwards, of any driver. */
  strandedClaims: string[];
  /** The same in words, with what would save them. */
  warning?: string;
}

/** The flags, as they would count now. */
interface Scenario extends RetireFlags {
  isForced: boolean;
  destroys: boolean;
  losses: ReadonlyMap<string, string>;
  /** By the names of claims, of their volumes and of their pods, the node that each moves to. */
  targets: ReadonlyMap<string, string>;
}

const claimKind = "PersistentVolumeClaim";

const columns: Columns<Row> = {
  KIND: ({ kind }) => kind,
  NAME: ({ name }) => name,
  SIZE: ({ size = "" }) => size,
  "WHAT HAPPENS": ({ fate }) => fate,
};

export function isConnected({ agent }: Pick<NodeContents, "agent">): boolean {
  return nodeConditions.connected.isTrue(agent?.status?.conditions);
}

export function countsAsForced(found: NodeContents, { force }: RetireFlags): boolean {
  return force === true && !isConnected(found);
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
    if (scenario.targets.has(lossKey(kind, row.name)))
      return { ...row, fate: "removed once its copy has been mounted" };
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

const stranded = "stays, and no pod can use it elsewhere";

function claimFate(key: string, { releaseClaims, restoreClaims, destroys, losses, targets }: Scenario): string {
  if (releaseClaims) return "DELETED; one made anew starts empty on another node";
  if (restoreClaims) return "restored on another node, if it has a backup";
  const staying = destroys ? "holds up the retirement until you delete it" : stranded;
  return losses.get(key) ?? (targets.has(key) ? `moved to ${targets.get(key)}` : staying);
}

function claimRow({ volume, claim, pods }: NodeClaim, scenario: Scenario): Row {
  const users = pods.length > 0 ? `; used by ${pods.join(", ")}` : "";
  const [kind, name] = claim ? [claimKind, claim] : ["PersistentVolume", volume.metadata.name];
  return { kind, name, size: volume.spec.capacity?.storage, fate: claimFate(lossKey(kind, name), scenario) + users };
}

function pinnedRow({ claim, volume: { spec } }: PinnedClaim): Row {
  const fate = `stays; it is of ${spec.csi?.driver ?? "another driver"}, and pinned to this node`;
  return { kind: claimKind, name: claim, size: spec.capacity?.storage, fate };
}

function targetsOf(departures: readonly Departure[]): Map<string, string> {
  const entries = departures.flatMap(({ request: { namespace, claimName }, forecast }): [string, string][] => {
    if ("reason" in forecast)
      return [[lossKey(claimKind, `${namespace}/${claimName}`), `another node; ${forecast.message}`]];
    return [
      ...forecast.claims.map(({ claim }) => lossKey(claimKind, objectKey(claim.metadata))),
      ...forecast.claims.map(({ volume }) => lossKey("LVMLogicalVolume", volume.metadata.name)),
      ...forecast.pods.filter(({ returns }) => returns).map(({ name }) => lossKey("Pod", `${namespace}/${name}`)),
    ].map((key) => [key, forecast.toNode]);
  });
  return new Map(entries);
}

function evictionFate(pod: Pod, { claims, pinned }: NodeContents, { targets }: Scenario): string {
  const target = targets.get(lossKey("Pod", objectKey(pod.metadata)));
  const staying = [...claims, ...pinned].filter(({ claim = "" }) => !targets.has(lossKey(claimKind, claim)));
  const losses = [
    target && `it starts again on ${target}`,
    staying.some(({ claim = "" }) => claimsUsedBy(pod).includes(claim)) && "it cannot run elsewhere",
    !controllerOf(pod) && "no controller makes it again",
    pod.spec.volumes?.some(({ emptyDir }) => emptyDir) && "its emptyDir is lost",
  ];
  return ["evicted", ...losses].filter(Boolean).join("; ");
}

/** A finished pod gets no row. It is evicted all the same, which the rows of its ephemeral claims say. */
function podFate(pod: Pod, found: NodeContents, scenario: Scenario): string | undefined {
  const { releaseClaims, targets } = scenario;
  if (targets.has(lossKey("Pod", objectKey(pod.metadata)))) return evictionFate(pod, found, scenario);
  if (releaseClaims && isStuck(pod, found.claims)) return "DELETED without waiting for its kubelet";
  return drainFate(pod, found, scenario);
}

function drainFate(pod: Pod, found: NodeContents, scenario: Scenario): string | undefined {
  const { isForced, drain } = scenario;
  const isOfWork = nodeLabelFor(found.name) in (pod.metadata.labels ?? {});
  if (isFinished(pod) || !(isOfWork || found.evicted.includes(pod))) return undefined;
  if (isForced) return "not touched";
  if (isOfWork) return "goes with its work";
  return drain ? evictionFate(pod, found, scenario) : "not touched";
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
  { force, isForced, releaseClaims, restoreClaims, volumePolicy }: Scenario,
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
    [isForced && volumePolicy === "Move", "Without the agent, no volume can be moved."],
    [releaseClaims || restoreClaims, "Make sure that the machine is off: a pod that still runs there would run twice."],
    [(releaseClaims || restoreClaims) && isReady(found.node), "WARNING: its Node is still Ready."],
  ];
  return applying.filter(([applies]) => applies).map(([, note]) => note);
}

/** What the retirement would do to each thing that the node holds. */
export function forecast(
  found: NodeContents,
  ofWorks: WorkObjects,
  flags: RetireFlags,
  departures: readonly Departure[],
): Forecast {
  const isForced = countsAsForced(found, flags);
  const evicted = flags.drain ? found.evicted : [];
  const deleted = ofWorks.objects.filter(({ fate }) => fate === "Deleted");
  const losses = isForced ? new Map<string, string>() : lossesOf(deleted, ofWorks.boundClaims, evicted);
  const destroys = !isForced && flags.volumePolicy === "Delete";
  const scenario = { ...flags, isForced, losses, destroys, targets: targetsOf(departures) };
  const claimRows = found.claims.map((each) => claimRow(each, scenario));
  const storage = [...storageRows(found, scenario), ...claimRows, ...found.pinned.map(pinnedRow)];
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
  const left = claimRows.filter(({ kind, fate }) => kind === claimKind && fate.startsWith(stranded));
  const fix = isForced
    ? `To restore them elsewhere from their backups, run: nodeward retire ${found.name} --force --restore-claims`
    : `To move ${found.pinned.length > 0 ? "the former" : "them"}, run: nodeward retire ${found.name} --volume-policy Move`;
  const own = left.map(({ name }) => name);
  return {
    node: found.name,
    objects: rows,
    notes: notes(found, ofWorks, scenario),
    strandedClaims: [...own, ...found.pinned.map(({ claim }) => claim)],
    warning: strandingLine(own, found.pinned, fix),
  };
}

export function describeForecast({ node, objects, notes }: Forecast): string {
  const table = objects.length > 0 ? formatTable(columns, objects) : `Node ${node} has no works, volumes or pods.`;
  return [table, notes.join("\n")].filter(Boolean).join("\n\n");
}
