/** Gathers what a move is planned from. The hub gives it its caches, and the command line fresh lists. */

import { csiDriverName } from "../api/csi-names.ts";
import type { LvmLogicalVolume } from "../api/kinds/lvm-logical-volume.ts";
import type { LvmLogicalVolumeSnapshot } from "../api/kinds/lvm-logical-volume-snapshot.ts";
import type { LvmVolumeGroup } from "../api/kinds/lvm-volume-group.ts";
import type { NodeAgent } from "../api/kinds/node-agent.ts";
import type { MovedVolume, VolumeMove } from "../api/kinds/volume-move.ts";
import { mirrorAnnotations, roomTaken, wantsMirror, whyNoMirrorIn } from "../api/mirrors.ts";
import { isRunning } from "../api/move-names.ts";
import { hasEnded, isDeleting, type KubeObject, type ObjectName, objectKey, resourceOf } from "../api/object.ts";
import { bytesOrZero } from "../api/quantity.ts";
import { nodeConditions } from "../api/reasons/nodes.ts";
import { groupConditions } from "../api/reasons/storage.ts";
import { volumeMoves } from "../api/resources.ts";
import { isRetiring } from "../api/retirement.ts";
import { type ClaimUser, claimNamesOf } from "../diagnosis/forecast-move.ts";
import { dataOf } from "../diagnosis/forecast-move-data.ts";
import type { MoveFleet, Place, Room } from "../diagnosis/forecast-move-target.ts";
import type { ScheduledPod } from "../diagnosis/pod-fit.ts";
import type { KubeClient, Selection } from "../kube/client.ts";
import { isNotReady, type Node, nodes } from "../kube/nodes.ts";
import { bytesOf, type Claim, handleOf, type PersistentVolume, type StorageClass } from "../kube/volume-kinds.ts";
import { isFinished, pods, podsOn } from "../kube/workload-kinds.ts";
import type { HubContext } from "./context.ts";

interface Objects<T> {
  get(key: string): T | undefined;
  values(): Iterable<T>;
}

export interface MoveObjects {
  nodes: Objects<Node>;
  agents: Objects<NodeAgent>;
  groups: Objects<LvmVolumeGroup>;
  volumes: Objects<LvmLogicalVolume>;
  snapshots: Objects<LvmLogicalVolumeSnapshot>;
  pvs: Objects<PersistentVolume>;
  claims: Objects<Claim>;
  classes: Objects<StorageClass>;
  moves: Objects<VolumeMove>;
}

export function cachedObjects({ inventory, informers }: HubContext): MoveObjects {
  const { nodes, agents, groups, volumes, snapshots, pvs, claims, classes } = inventory;
  return { nodes, agents, groups, volumes, snapshots, pvs, claims, classes, moves: informers.of(volumeMoves) };
}

interface Template {
  metadata?: { labels?: Record<string, string> };
  spec: ScheduledPod["spec"];
}

interface Workload extends KubeObject {
  spec: { template?: Template; jobTemplate?: { spec: { template: Template } }; volumeClaimTemplates?: KubeObject[] };
}

/** The kinds whose pods may be absent for a long time, and then come back to the same claims. */
const workloadKinds = [
  { apiVersion: "apps/v1", kind: "StatefulSet" },
  { apiVersion: "apps/v1", kind: "Deployment" },
  { apiVersion: "batch/v1", kind: "CronJob" },
].map((type) => resourceOf<Workload>(type));

/** A StatefulSet has one for each ordinal of which a claim is left. */
function usersFrom({ kind, metadata, spec }: Workload, claimNames: readonly string[]): ClaimUser[] {
  const template = spec.template ?? spec.jobTemplate?.spec.template;
  if (!template) return [];
  const prefixes = (spec.volumeClaimTemplates ?? []).map((each) => `${each.metadata.name}-${metadata.name}-`);
  const ordinals = prefixes
    .flatMap((prefix) => claimNames.filter((name) => name.startsWith(prefix)).map((name) => name.slice(prefix.length)))
    .filter((ordinal) => /^\d+$/.test(ordinal));
  return [...new Set(prefixes.length > 0 ? ordinals : [""])].map((ordinal) => {
    const own = prefixes.map((prefix) => ({ name: prefix, persistentVolumeClaim: { claimName: prefix + ordinal } }));
    const pod = {
      metadata: {
        name: `${metadata.name}-${ordinal}`,
        namespace: metadata.namespace,
        labels: template.metadata?.labels,
      },
      spec: { ...template.spec, volumes: [...own, ...(template.spec.volumes ?? [])] },
    };
    return { name: `${kind} ${metadata.name}`, pod, exists: false };
  });
}

/** A live read of those that have not finished. */
export async function readPods(client: KubeClient, selection: Selection): Promise<ScheduledPod[]> {
  const { items } = await client.list(pods, selection, (pod) => ({
    ...pod,
    metadata: { ...pod.metadata, managedFields: [] },
  }));
  return items.filter((pod) => !isFinished(pod));
}

function usesClaimOf({ metadata, status }: VolumeMove, pod: ScheduledPod): boolean {
  const names = pod.metadata.namespace === metadata.namespace ? claimNamesOf(pod) : [];
  return status?.volumes?.some(({ claimName }) => names.includes(claimName)) ?? false;
}

/** A live read of the unfinished pods that name one of the move's claims. */
export async function podsOf(client: KubeClient, move: VolumeMove): Promise<ScheduledPod[]> {
  const all = await readPods(client, { namespace: move.metadata.namespace });
  return all.filter((pod) => usesClaimOf(move, pod));
}

function thickRoomIn({ metadata, status }: LvmVolumeGroup, { mirrored }: Place): bigint {
  return bytesOrZero(mirrored ? metadata.annotations?.[mirrorAnnotations.room] : status?.vgFree);
}

/** By the group's status, which lags a moment behind the hub's own account. */
function reportedRoom(group: LvmVolumeGroup | undefined, place: Place): Room {
  const { group: name, pool } = place;
  const { extentSize, thinPools = [], conditions } = group?.status ?? {};
  const extentBytes = bytesOrZero(extentSize);
  if (!group || isDeleting(group) || extentBytes === 0n || !groupConditions.vgReady.isTrue(conditions))
    return { why: `LVMVolumeGroup ${name} is not ready` };
  const why = whyNoMirrorIn(group.metadata, place);
  if (why) return { why };
  if (pool === undefined) return { freeBytes: thickRoomIn(group, place), extentBytes };
  return roomInPool(
    thinPools.find((each) => each.name === pool),
    `thin pool ${pool} of LVMVolumeGroup ${name}`,
    extentBytes,
  );
}

function roomInPool(
  pool: { ready?: boolean; message?: string; availableSpace?: string | number } | undefined,
  called: string,
  extentBytes: bigint,
): Room {
  if (!pool) return { why: `there is no ${called}` };
  return pool.ready
    ? { freeBytes: bytesOrZero(pool.availableSpace), extentBytes }
    : { why: `${called}: ${pool.message}` };
}

function whyClosed(node: Node, agent: NodeAgent | undefined): string | undefined {
  if (isRetiring(agent)) return "is being retired, or has been";
  if (!nodeConditions.connected.isTrue(agent?.status?.conditions)) return "has no agent that is connected";
  if (isNotReady(node)) return "is not Ready";
  return node.spec?.unschedulable ? "is cordoned" : undefined;
}

function remembered<T>(read: (key: string) => T): (key: string) => T {
  const known = new Map<string, T>();
  return (key) => {
    if (!known.has(key)) known.set(key, read(key));
    return known.get(key) as T;
  };
}

function indexOf<T>(objects: Objects<T>, keyOf: (object: T) => string | undefined): (key: string) => T[] {
  const index = new Map<string | undefined, T[]>();
  for (const object of objects.values()) {
    const list = index.get(keyOf(object)) ?? [];
    index.set(keyOf(object), list);
    list.push(object);
  }
  return (key) => index.get(key) ?? [];
}

/** It keeps what it reads, so each plan needs a new one. `own` is the move that is being planned. */
export function surveyFleet(
  client: KubeClient,
  objects: MoveObjects,
  { own, roomIn }: { own?: VolumeMove; roomIn?: (place: Place) => Room } = {},
): MoveFleet {
  const running = [...objects.moves.values()].filter(
    (move) => isRunning(move) && move.metadata.uid !== own?.metadata.uid,
  );
  const podsAt = remembered((node) => readPods(client, podsOn(node)));
  const snapshotsOf = indexOf(objects.snapshots, ({ spec }) => spec.lvmLogicalVolumeName);
  const claimsIn = indexOf(objects.claims, ({ metadata }) => metadata.namespace);
  const moving = running.flatMap(({ status }) => status?.volumes ?? []);
  const movingTo = (place: Place): MovedVolume[] =>
    moving.filter(
      ({ toGroup, source }) =>
        toGroup === place.group && objects.volumes.get(source)?.spec.thin?.poolName === place.pool,
    );

  /** Where the pod will be once the running moves have ended. */
  function settled(pod: ScheduledPod): ScheduledPod {
    const nodeName = running.find((move) => usesClaimOf(move, pod))?.status?.toNode;
    return nodeName ? { ...pod, spec: { ...pod.spec, nodeName } } : pod;
  }

  async function usersIn(namespace: string): Promise<ClaimUser[]> {
    const [present, ...workloads] = await Promise.all([
      readPods(client, { namespace }),
      ...workloadKinds.map((kind) => client.list(kind, { namespace })),
    ]);
    const names = claimsIn(namespace).map(({ metadata }) => metadata.name);
    return [
      ...present.map((pod) => ({ name: `pod ${pod.metadata.name}`, pod: settled(pod), exists: true })),
      ...workloads.flatMap(({ items }) => items).flatMap((workload) => usersFrom(workload, names)),
    ];
  }

  async function loadOn(name: string): ReturnType<MoveFleet["loadOn"]> {
    const feeding = running.flatMap(({ status }) => (status?.toNode === name && status.fromNode) || []);
    const [node, ...lists] = await Promise.all([client.get(nodes, { name }), ...[name, ...feeding].map(podsAt)]);
    const { allocatable = {} } = (node?.status ?? {}) as { allocatable?: Record<string, string> };
    const arriving = lists
      .slice(1)
      .flat()
      .map(settled)
      .filter(({ spec }) => spec.nodeName === name);
    return { allocatable, pods: [...(lists[0] ?? []), ...arriving] };
  }

  function roomLeftIn(place: Place): Room {
    const room = roomIn?.(place) ?? reportedRoom(objects.groups.get(place.group), place);
    if ("why" in room) return room;
    const promised = movingTo(place)
      .filter(({ target }) => !objects.volumes.get(target))
      .reduce((sum, { source, sizeBytes }) => {
        const taker = { ...place, mirrored: wantsMirror(objects.volumes.get(source)) };
        return sum + roomTaken(BigInt(sizeBytes), taker, place, room.extentBytes);
      }, 0n);
    return { ...room, freeBytes: room.freeBytes - promised };
  }

  function arrivingIn(place: Place): bigint {
    return movingTo(place).reduce((sum, { source, sizeBytes }) => {
      const group = objects.groups.get(objects.volumes.get(source)?.spec.lvmVolumeGroupName ?? "");
      return sum + dataOf(BigInt(sizeBytes), group, place.pool).mostBytes;
    }, 0n);
  }

  return {
    nodes: new Map([...objects.nodes.values()].map((node) => [node.metadata.name, node])),
    claim: (key) => objects.claims.get(key),
    pv: (name) => objects.pvs.get(name),
    volume: (name) => objects.volumes.get(name),
    group: (name) => objects.groups.get(name),
    storageClass(name) {
      const found = objects.classes.get(name);
      return found?.provisioner === csiDriverName ? found : undefined;
    },
    snapshotsOf: ({ metadata }) => snapshotsOf(metadata.name).map((snapshot) => snapshot.metadata.name),
    moveOf({ metadata: { uid } }) {
      const move = running.find(({ status }) => status?.volumes?.some(({ claimUID }) => claimUID === uid));
      return move && objectKey(move.metadata);
    },
    whyClosed: (node) => whyClosed(node, objects.agents.get(node.metadata.name)),
    groupsOn: indexOf(objects.groups, ({ spec }) => spec.local?.nodeName),
    roomIn: roomLeftIn,
    arrivingIn,
    usersIn: remembered(usersIn),
    loadOn: remembered(loadOn),
  };
}

function capacityOf(claim: Claim | undefined): bigint {
  return bytesOf(claim?.status?.capacity?.storage);
}

/** The order in which claims are planned, and in which waiting moves get their turn. */
export function largestFirst(left: Claim | undefined, right: Claim | undefined): number {
  const [leftKey = "", rightKey = ""] = [left, right].map((claim) => claim && objectKey(claim.metadata));
  return Number(capacityOf(right) - capacityOf(left)) || leftKey.localeCompare(rightKey);
}

/** The claims that are bound to the node's volumes, the largest first. */
export function claimsLyingOn({ pvs, claims, volumes, groups }: MoveObjects, node: string): Claim[] {
  const found = [...pvs.values()].flatMap((pv) => {
    const group = volumes.get(handleOf(pv, csiDriverName) ?? "")?.spec.lvmVolumeGroupName ?? "";
    const { claimRef } = pv.spec;
    const claim = claimRef && groups.get(group)?.spec.local?.nodeName === node && claims.get(objectKey(claimRef));
    return claim && claim.metadata.uid === claimRef.uid ? [claim] : [];
  });
  return found.sort(largestFirst);
}

export function isMoveOf({ metadata, spec, status }: VolumeMove, { namespace, name }: ObjectName): boolean {
  const isNamed = spec.claimName === name || status?.volumes?.some(({ claimName }) => claimName === name) === true;
  return isNamed && metadata.namespace === namespace;
}

/** Also those that the hub has yet to look at. */
export function unendedMovesOff(objects: MoveObjects, node: string): VolumeMove[] {
  const here = new Set(claimsLyingOn(objects, node).map(({ metadata }) => objectKey(metadata)));
  return [...objects.moves.values()].filter((move) => {
    const key = objectKey({ namespace: move.metadata.namespace, name: move.spec.claimName });
    return !hasEnded(move) && (move.status?.fromNode === node || here.has(key));
  });
}
