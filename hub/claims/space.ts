import { topologyKey } from "../../api/csi-names.ts";
import type { LvmLogicalVolume } from "../../api/kinds/lvm-logical-volume.ts";
import type { LvmVolumeGroup } from "../../api/kinds/lvm-volume-group.ts";
import { matchesSelector } from "../../api/label-selector.ts";
import { limits } from "../../api/limits.ts";
import { describePlace, roomTaken, type VolumePlace, wantsMirror, whyNoMirror } from "../../api/mirrors.ts";
import { isDeleting, type ObjectMeta } from "../../api/object.ts";
import { formatQuantity, formatRoundedDown, percentOf, roundUp } from "../../api/quantity.ts";
import { nodeConditions } from "../../api/reasons/nodes.ts";
import { groupConditions, volumeConditions } from "../../api/reasons/storage.ts";
import { lvmLogicalVolumes } from "../../api/resources.ts";
import { isRetiring } from "../../api/retirement.ts";
import { storageAnnotations, storageFinalizer } from "../../api/storage-names.ts";
import { isNotReady, type Node } from "../../kube/nodes.ts";
import { bytesOf } from "../../kube/volume-kinds.ts";
import type { GroupStatus } from "../../proto/generated/agent.ts";
import { groupKind, volumeKind } from "../../proto/stream.ts";
import type { HubContext } from "../context.ts";
import type { Inventory } from "../inventory/inventory.ts";
import type { Obstacle, VolumeShape } from "../volume-placer.ts";
import { allowsNode, type ClassOptions } from "./class-options.ts";
import type { NodeChanges } from "./node-changes.ts";

type Location = VolumePlace;

export interface Candidate extends Location {
  node: string;
  /** Less what has been promised. */
  freeBytes: bigint;
  extentBytes: bigint;
}

export type Offer = Candidate | Obstacle;

export function isCandidate(offer: Offer): offer is Candidate {
  return "freeBytes" in offer;
}

export function soonestRecheckMs(offers: readonly Offer[]): number | undefined {
  const delays = offers.flatMap((offer) => (isCandidate(offer) ? [] : (offer.recheckMs ?? [])));
  return delays.length > 0 ? delays.reduce((least, each) => Math.min(least, each)) : undefined;
}

const reasonsShown = 3;

/** Of rooms that show the same figure it names the same one each time, since each new text is a write. */
function lackIn(rooms: readonly Candidate[], bytes: bigint): string[] {
  if (rooms.length === 0) return [];
  const most = formatRoundedDown(rooms.reduce((best, { freeBytes }) => (freeBytes > best ? freeBytes : best), 0n));
  const roomiest = rooms
    .filter(({ freeBytes }) => formatRoundedDown(freeBytes) === most)
    .reduce((first, room) => (room.group < first.group ? room : first));
  const place = `${describePlace(roomiest)} on node ${roomiest.node}`;
  return [`not enough space for ${formatQuantity(bytes)}: the most that is free is ${most}, in ${place}`];
}

/** The emptiest room that holds the bytes, on a preferred node where possible; or why there is none. */
export function chooseCandidate(offers: readonly Offer[], bytes: bigint, isPreferred = (_node: string) => true): Offer {
  const fitting = offers.filter(isCandidate).filter((room) => roundUp(bytes, room.extentBytes) <= room.freeBytes);
  const preferred = fitting.filter(({ node }) => isPreferred(node));
  const candidates = preferred.length > 0 ? preferred : fitting;
  if (candidates.length > 0) return candidates.reduce((best, room) => (room.freeBytes > best.freeBytes ? room : best));
  const obstacles = offers.filter((offer): offer is Obstacle => !isCandidate(offer));
  const reasons = [
    ...lackIn(offers.filter(isCandidate), bytes),
    ...[...new Set(obstacles.map(({ why }) => why))].sort(),
  ];
  const shown = reasons.slice(0, reasonsShown).join("; ") + (reasons.length > reasonsShown ? "; and more" : "");
  return {
    why: shown || "there is no such LVMVolumeGroup as the StorageClass's volumeGroupSelector asks for",
    unsure: obstacles.some(({ unsure }) => unsure),
    recheckMs: soonestRecheckMs(offers),
  };
}

/** What the class asks for, to follow the word "no". */
export function selectedGroup({ storageClass }: ClassOptions): string {
  const selector = storageClass.parameters?.volumeGroupSelector;
  return selector
    ? `LVMVolumeGroup that matches the volumeGroupSelector ${JSON.stringify(selector)}`
    : "LVMVolumeGroup";
}

export function takesPods(node: Node | undefined): boolean {
  return node?.metadata.labels?.[topologyKey] !== undefined && !node.spec?.unschedulable && !isNotReady(node);
}

/** An agent that restarts keeps its node's claims and capacity. One that is away for longer does not. */
const disconnectedForLongMs = 60_000;
/** How long a place that failed to make a volume is passed over. */
const backOffMs = 30_000;

function atLeastZero(bytes: bigint): bigint {
  return bytes > 0n ? bytes : 0n;
}

function keyOf({ group, pool = "" }: Location): string {
  return `${group}/${pool}`;
}

/** Of a volume of at least that size in that room. */
export function specIn(room: Candidate, sizeBytes: bigint, { cleanup }: ClassOptions): VolumeShape {
  return {
    lvmVolumeGroupName: room.group,
    size: formatQuantity(roundUp(sizeBytes, room.extentBytes)),
    volumeCleanup: cleanup,
    ...(room.pool ? { type: "Thin", thin: { poolName: room.pool } } : { type: "Thick" }),
  };
}

/** One that asks for a mirror and is none grows as a plain one. */
export function locationOf(volume: Pick<LvmLogicalVolume, "metadata" | "status"> & { spec: VolumeShape }): Location {
  const { lvmVolumeGroupName: group, thin } = volume.spec;
  const isPlain = volumeConditions.redundant.find(volume.status?.conditions)?.reason === "NotMirrored";
  return { group, pool: thin?.poolName, mirrored: wantsMirror(volume) && !isPlain };
}

/** A pool's allocation limit leaves these out. */
function isTemporary({ metadata, spec }: LvmLogicalVolume): boolean {
  return spec.thin !== undefined && metadata.annotations?.[storageAnnotations.temporary] === "true";
}

/** Whether its agent may be about to give it space. A percentage has no size to hold, and the agent decides on it. */
function isOwedSpace({ metadata, spec, status = {} }: LvmLogicalVolume): boolean {
  if (percentOf(spec.size) !== undefined || bytesOf(spec.size) <= bytesOf(status.actualSize)) return false;
  const ready = volumeConditions.ready.find(status.conditions);
  if (ready?.observedGeneration !== metadata.generation) return true;
  return status.phase !== "Failed" && ready?.reason !== "NotEnoughSpace";
}

/**
 * The one account of free space. Nothing here waits, so a look at a room and `reserve` in the same tick are one step.
 *
 * What is free comes from the agent's reports, where a group and its volumes are of the same read: their statuses are
 * written one by one. What is promised comes from the volumes' objects, and so it outlasts the hub.
 */
export class Space {
  readonly #context: HubContext;
  readonly #inventory: Inventory;
  readonly #changes: NodeChanges;
  readonly #owedIn: (place: string) => LvmLogicalVolume[];
  /** By volume, the sizes that are on their way into its object. */
  readonly #reserved = new Map<string, { place: Location; sizeBytes: bigint }>();
  readonly #backOffs = new Map<string, { why: string; untilMs: number }>();

  constructor(context: HubContext, changes: NodeChanges) {
    this.#context = context;
    this.#inventory = context.inventory;
    this.#changes = changes;
    this.#owedIn = context.inventory.volumes.index((volume) =>
      isOwedSpace(volume) && !isTemporary(volume) ? [keyOf(locationOf(volume))] : [],
    );
  }

  /** Holds the space, as the volume's whole size, while `write` records it. */
  async reserve(
    name: string,
    place: Location,
    sizeBytes: bigint,
    write: () => Promise<LvmLogicalVolume>,
  ): Promise<void> {
    this.#reserved.set(name, { place, sizeBytes });
    try {
      this.#inventory.volumes.wrote(await write());
    } finally {
      this.#reserved.delete(name);
      // If the write failed, nothing else says that the space is free again.
      this.#changes.add(this.#inventory.nodeOfGroup(place.group));
    }
  }

  /** Makes the volume's object. With the finalizer from the start, no delete can overtake it and leave an orphan. */
  create(metadata: ObjectMeta, spec: VolumeShape): Promise<void> {
    const { name } = metadata;
    const volume = {
      metadata: { ...metadata, finalizers: [storageFinalizer] },
      spec: { ...spec, actualLVNameOnTheNode: name },
    };
    const write = (): Promise<LvmLogicalVolume> => this.#context.client.create(lvmLogicalVolumes, volume);
    return this.reserve(name, locationOf(volume), bytesOf(spec.size), write);
  }

  backOff(place: Location, why: string): void {
    this.#backOffs.set(keyOf(place), { why, untilMs: this.#context.scope.clock.elapsed() + backOffMs });
  }

  /** What the node has for a new volume of the class: an offer for each group, or `only` that one; or an obstacle. */
  offersOn(node: string, options: ClassOptions, only?: string): Offer[] {
    const { groupSelector, thinPool, mirrored } = options;
    const why = this.#whyClosed(node, options);
    if (why) return [{ why: `node ${node} ${why}` }];
    const atLimit = this.#limitOf(node);
    if (atLimit) return [atLimit];
    const groups = this.#inventory
      .groupsOn(node)
      .filter(({ metadata: { name, labels } }) => name === (only ?? name) && matchesSelector(groupSelector, labels));
    if (groups.length === 0) return [{ why: `node ${node} has no ${selectedGroup(options)}` }];
    return groups.map(({ metadata }) => this.offerForNew({ group: metadata.name, pool: thinPool, mirrored }));
  }

  offerForNew(place: Location): Offer {
    return (
      this.#limitOf(this.#inventory.nodeOfGroup(place.group) ?? "") ?? this.#backOffOf(place) ?? this.offerIn(place)
    );
  }

  offerIn(place: Location): Offer {
    const group = this.#inventory.groups.get(place.group);
    if (!group || isDeleting(group)) return { why: `LVMVolumeGroup ${place.group} is being deleted, or is gone` };
    const node = group.spec.local.nodeName;
    const seen = this.#silence(node) ?? this.#figuresOf(group);
    if ("why" in seen) return seen;
    const free = freeIn(seen, place);
    if (typeof free === "string") return { why: free };
    const extentBytes = BigInt(seen.extentBytes);
    return { ...place, node, extentBytes, freeBytes: atLeastZero(free - this.#promised(place, node, extentBytes)) };
  }

  #whyClosed(name: string, { storageClass }: ClassOptions): string | undefined {
    const node = this.#inventory.nodes.get(name);
    if (!node) return "does not exist";
    if (isRetiring(this.#inventory.agents.get(name))) return "is being retired";
    return allowsNode(storageClass, node.metadata.labels)
      ? undefined
      : "is outside the StorageClass's allowedTopologies";
  }

  #limitOf(node: string): Obstacle | undefined {
    const isAtLimit = this.#context.fleet.reports(volumeKind).of(node).size >= limits.itemsPerNode;
    return isAtLimit ? { why: `node ${node} is at its limit of ${limits.itemsPerNode} volumes` } : undefined;
  }

  #backOffOf(place: Location): Obstacle | undefined {
    const { why = "", untilMs = 0 } = this.#backOffs.get(keyOf(place)) ?? {};
    const recheckMs = untilMs - this.#context.scope.clock.elapsed();
    if (why && recheckMs > 0)
      return { why: `LVMVolumeGroup ${place.group} failed to make a volume: ${why}`, recheckMs };
    this.#backOffs.delete(keyOf(place));
    return undefined;
  }

  #silence(node: string): Obstacle | undefined {
    const { fleet, scope } = this.#context;
    if ([groupKind, volumeKind].every((kind) => fleet.reports(kind).isComplete(node))) return undefined;
    if (fleet.sessions.has(node)) return { why: `the agent of node ${node} has not yet read its disks`, unsure: true };
    const why = `the agent of node ${node} is not connected`;
    const agent = this.#inventory.agents.get(node);
    if (!agent) return { why };
    const connected = nodeConditions.connected.find(agent.status?.conditions);
    if (connected?.status !== "False") return { why, unsure: true };
    const recheckMs = Date.parse(connected.lastTransitionTime) + disconnectedForLongMs - scope.clock.now();
    return recheckMs > 0 ? { why, unsure: true, recheckMs } : { why };
  }

  #figuresOf({ metadata: { name, uid }, spec }: LvmVolumeGroup): GroupStatus | Obstacle {
    const report = this.#context.fleet.reports(groupKind).of(spec.local.nodeName).get(name);
    if (!report || report.uid !== uid || groupConditions.applied.find(report.conditions)?.reason === "Updating")
      return { why: `LVMVolumeGroup ${name} is being set up`, unsure: true };
    const { status, message = "it was not read" } = groupConditions.vgReady.find(report.conditions) ?? {};
    return report.status && status === "True"
      ? report.status
      : { why: `LVMVolumeGroup ${name} is not ready: ${message}` };
  }

  #promised(place: Location, node: string, extentBytes: bigint): bigint {
    const key = keyOf(place);
    const owed = new Map(
      this.#owedIn(key).map((each) => [
        each.metadata.name,
        { place: locationOf(each), sizeBytes: bytesOf(each.spec.size) },
      ]),
    );
    for (const [name, each] of this.#reserved) if (keyOf(each.place) === key) owed.set(name, each);
    const reports = this.#context.fleet.reports(volumeKind).of(node);
    return [...owed].reduce((sum, [name, { place: taker, sizeBytes }]) => {
      const hasBytes = BigInt(reports.get(name)?.status?.sizeBytes ?? 0);
      return sum + roomTaken(atLeastZero(roundUp(sizeBytes, extentBytes) - hasBytes), taker, place, extentBytes);
    }, 0n);
  }
}

function freeIn(seen: GroupStatus, place: Location): bigint | string {
  const { group, pool, mirrored } = place;
  const found = seen.thinPools.find(({ name }) => name === pool);
  if (pool !== undefined && !found)
    return `LVMVolumeGroup ${group} has no thin pool ${pool}, which the parameter thinPool names`;
  const { mirrorRoomBytes } = seen;
  const why = whyNoMirror(place, { hasTwoDisks: Boolean(mirrorRoomBytes), pools: found?.mirrored ? [found.name] : [] });
  if (why) return why;
  if (!found) return BigInt((mirrored && mirrorRoomBytes) || seen.freeBytes);
  return found.ready ? BigInt(found.availableBytes) : `thin pool ${pool} of LVMVolumeGroup ${group}: ${found.message}`;
}
