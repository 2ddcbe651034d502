import { topologyKey } from "../api/csi-names.ts";
import type { LvmVolumeGroup } from "../api/kinds/lvm-volume-group.ts";
import { matchesSelector, parseSelector } from "../api/label-selector.ts";
import { describePlace, roomTaken, type VolumePlace, wantsMirror } from "../api/mirrors.ts";
import { isDeleting, objectKey } from "../api/object.ts";
import { formatQuantity, roundUp } from "../api/quantity.ts";
import { someOf } from "../api/wording.ts";
import type { Node } from "../kube/nodes.ts";
import { fitsNode, selectsNode } from "../kube/scheduling.ts";
import type { Claim, StorageClass } from "../kube/volume-kinds.ts";
import {
  type ClaimObjects,
  type ClaimUser,
  goesWithPod,
  type LocalClaim,
  type MoveRefusal,
  type MoveRequest,
  type Party,
  partyOf,
  type RestartedPod,
  restartedAmong,
  whyHeldBack,
} from "./forecast-move.ts";
import { type Bounds, dataOf, dataRoomIn } from "./forecast-move-data.ts";
import { type ScheduledPod, whyCrowdedOut } from "./pod-fit.ts";

// Where claims move to. The hub follows this, and `volume move` and `retire` show it.

export type Place = VolumePlace;

export type Room = { freeBytes: bigint; extentBytes: bigint } | { why: string };

/** The cluster, as a move needs it. Pods are too many to hold, so they are read as they are needed. */
export interface MoveFleet extends ClaimObjects {
  nodes: ReadonlyMap<string, Node>;
  /** Why no pod or volume can go to the node, such as "is cordoned". */
  whyClosed(node: Node): string | undefined;
  groupsOn(node: string): LvmVolumeGroup[];
  roomIn(place: Place): Room;
  /** The most data that running moves bring there. */
  arrivingIn(place: Place): bigint;
  usersIn(namespace: string): Promise<ClaimUser[]>;
  /** With the pods that running moves will bring there. */
  loadOn(node: string): Promise<{ allocatable: Record<string, string>; pods: ScheduledPod[] }>;
}

export interface PlacedClaim extends LocalClaim {
  to: Place;
  /** The most that is sent. */
  copyBytes: bigint;
  /** Its data may be more than its new thin pool should take. */
  isTight: boolean;
}

export interface MovePlan {
  fromNode: string;
  toNode: string;
  claims: PlacedClaim[];
  pods: RestartedPod[];
  /** The LVMLogicalVolumeSnapshots that stay behind. */
  snapshots: string[];
}

export type MoveForecast = MovePlan | MoveRefusal;

/** What the claims that are planned for a place take of its room, and of its room for mirrors; and the bounds of their data. */
type Taken = Bounds & { sizeBytes: bigint; legBytes: bigint };

interface Fit {
  placed: PlacedClaim;
  taken: Taken;
  leftBytes: bigint;
}

interface Offer {
  node: Node;
  claims: PlacedClaim[];
  /** By `keyOf` each place, what is taken once these claims are there too. */
  taken: Map<string, Taken>;
  /** In the first claim's place. */
  leftBytes: bigint;
}

function keyOf({ group, pool = "" }: Place): string {
  return `${group}/${pool}`;
}

function classAllows(storageClass: StorageClass | undefined, group: LvmVolumeGroup, node: Node): boolean {
  const { parameters, allowedTopologies = [] } = storageClass ?? {};
  const isInTopology = allowedTopologies.some(({ matchLabelExpressions = [] }) =>
    matchLabelExpressions.every(({ key, values }) => values.some((value) => value === node.metadata.labels?.[key])),
  );
  if (allowedTopologies.length > 0 && !isInTopology) return false;
  try {
    return matchesSelector(parseSelector(parameters?.volumeGroupSelector ?? ""), group.metadata.labels);
  } catch {
    return false;
  }
}

function mostFirst(left: bigint, right: bigint): number {
  return Number(right > left) - Number(right < left);
}

function tightLast(left: readonly PlacedClaim[], right: readonly PlacedClaim[]): number {
  return Number(left.some(({ isTight }) => isTight)) - Number(right.some(({ isTight }) => isTight));
}

function on(node: Node, pod: ScheduledPod): ScheduledPod {
  return { ...pod, spec: { ...pod.spec, nodeName: node.metadata.name } };
}

/** What can be told without a look at other pods. */
function whyBarred({ claims: [first], users, foreign }: Party, node: Node): string | undefined {
  const { name, labels = {} } = node.metadata;
  if (users.length > 0 && name !== first.node && !(topologyKey in labels)) return "has not registered the CSI driver";
  const isNamedElsewhere = ({ exists, pod }: ClaimUser): boolean => !exists && (pod.spec.nodeName ?? name) !== name;
  const misfit = users.find((user) => !fitsNode(user.pod.spec, node) || isNamedElsewhere(user));
  if (misfit) return `does not suit the node name, selector, affinity or tolerations of ${misfit.name}`;
  const pinned = foreign.find(({ spec }) => !selectsNode(spec.nodeAffinity?.required, node));
  return pinned && `cannot reach claim ${pinned.spec.claimRef?.name}, which is another driver's and shares the pod`;
}

/** Plans moves one after another. Each takes its room and its pods' places from those that follow. */
export class MovePlanner {
  readonly #fleet: MoveFleet;
  #taken = new Map<string, Taken>();
  /** By key, the pods of the moves planned so far, on their new nodes. */
  readonly #moved = new Map<string, ScheduledPod>();

  constructor(fleet: MoveFleet) {
    this.#fleet = fleet;
  }

  async partyOf(request: MoveRequest): Promise<Party | MoveRefusal> {
    return partyOf(this.#fleet, request, await this.#fleet.usersIn(request.namespace));
  }

  async plan(request: MoveRequest): Promise<MoveForecast> {
    const party = await this.partyOf(request);
    if ("reason" in party) return party;
    const [held] = party.claims.flatMap((each) => whyHeldBack(this.#fleet, each) ?? []);
    const nodes = held ?? this.#nodesFor(request, party);
    return Array.isArray(nodes) ? this.#choose(request, party, nodes) : nodes;
  }

  /** Why the party's pods could not start on the node. */
  async whyUnfit(party: Party, node: Node): Promise<string | undefined> {
    const why = this.#fleet.whyClosed(node) ?? whyBarred(party, node) ?? (await this.#whyCrowded(party, node));
    return why && `node ${node.metadata.name} ${why}`;
  }

  #nodesFor({ toNode, toGroup }: MoveRequest, { claims: [first] }: Party): Node[] | MoveRefusal {
    const { nodes } = this.#fleet;
    const missing = (message: string): MoveRefusal => ({ reason: "TargetNotFound", message });
    const name = toGroup === undefined ? toNode : this.#fleet.group(toGroup)?.spec.local?.nodeName;
    if (name === undefined) {
      if (toGroup !== undefined) return missing(`there is no LVMVolumeGroup ${toGroup}`);
      return [...nodes.values()].filter(({ metadata }) => metadata.name !== first.node);
    }
    if ((toNode ?? name) !== name) return missing(`LVMVolumeGroup ${toGroup} is on node ${name}, not on ${toNode}`);
    const node = nodes.get(name);
    return node ? [node] : missing(`there is no node ${name}`);
  }

  async #choose(request: MoveRequest, party: Party, nodes: readonly Node[]): Promise<MoveForecast> {
    const answers = nodes.map((node) => this.#offerOf(request, party, node));
    const reasons = answers.filter((answer) => typeof answer === "string");
    const offers = answers.filter((answer) => typeof answer !== "string");
    offers.sort(
      (a, b) =>
        tightLast(a.claims, b.claims) ||
        mostFirst(a.leftBytes, b.leftBytes) ||
        a.node.metadata.name.localeCompare(b.node.metadata.name),
    );
    for (const offer of offers) {
      if (offer.claims.length === 0) return alreadyThere(request, offer.node.metadata.name);
      const why = await this.whyUnfit(party, offer.node);
      if (!why) return this.#accept(party, offer);
      reasons.unshift(why);
    }
    return { reason: "NoTarget", message: someOf(reasons, 3, "; ") || "there is no other node" };
  }

  #offerOf({ toGroup }: MoveRequest, party: Party, node: Node): Offer | string {
    const { name } = node.metadata;
    const [first] = party.claims;
    const groupOf = (each: LocalClaim): string | undefined => (each === first ? toGroup : undefined);
    const leaving = party.claims.filter(
      (each) => each.node !== name || ![undefined, each.volume.spec.lvmVolumeGroupName].includes(groupOf(each)),
    );
    const why = leaving.length > 0 && (this.#fleet.whyClosed(node) ?? whyBarred(party, node));
    if (why) return `node ${name} ${why}`;
    const offer: Offer = { node, claims: [], taken: new Map(this.#taken), leftBytes: 0n };
    for (const each of leaving) {
      const lack = this.#place(offer, each, groupOf(each));
      if (lack) return lack;
    }
    return offer;
  }

  /** Adds the claim to the offer, in the emptiest place that holds it, or says why there is none. */
  #place(offer: Offer, local: LocalClaim, only: string | undefined): string | undefined {
    const { claim, pv } = local;
    const { node, taken } = offer;
    const storageClass = this.#fleet.storageClass(pv.spec.storageClassName ?? "");
    const groups = this.#fleet
      .groupsOn(node.metadata.name)
      .filter((group) => (only === undefined ? classAllows(storageClass, group, node) : group.metadata.name === only));
    const answers = groups.map((group) => this.#fit(local, group, taken));
    const [best] = answers
      .filter((answer) => typeof answer !== "string")
      .sort(
        (a, b) =>
          tightLast([a.placed], [b.placed]) ||
          mostFirst(a.leftBytes, b.leftBytes) ||
          a.placed.to.group.localeCompare(b.placed.to.group),
      );
    const noGroup = `node ${node.metadata.name} has no LVMVolumeGroup that the class of claim ${claim.metadata.name} allows`;
    if (!best) return answers.find((answer) => typeof answer === "string") ?? noGroup;
    if (offer.claims.length === 0) offer.leftBytes = best.leftBytes;
    offer.claims.push(best.placed);
    taken.set(keyOf(best.placed.to), best.taken);
    return undefined;
  }

  /** Only data that cannot fit is refused, since the bounds of a volume in a large pool are far apart. */
  #fit(local: LocalClaim, group: LvmVolumeGroup, all: Offer["taken"]): Fit | string {
    const { spec } = local.volume;
    const to = {
      group: group.metadata.name,
      pool: spec.thin?.poolName,
      ...(wantsMirror(local.volume) && { mirrored: true }),
    };
    const room = this.#fleet.roomIn(to);
    if ("why" in room) return room.why;
    const data = dataOf(local.sizeBytes, this.#fleet.group(spec.lvmVolumeGroupName), to.pool);
    const before = all.get(keyOf(to)) ?? { sizeBytes: 0n, legBytes: 0n, leastBytes: 0n, mostBytes: 0n };
    const sizeBytes = roundUp(local.sizeBytes, room.extentBytes);
    const leftBytes = room.freeBytes - (to.mirrored ? before.legBytes : before.sizeBytes) - sizeBytes;
    const takenAs = (mirrored: boolean): bigint => roomTaken(sizeBytes, to, { ...to, mirrored }, room.extentBytes);
    const taken = {
      sizeBytes: before.sizeBytes + takenAs(false),
      legBytes: before.legBytes + takenAs(true),
      leastBytes: before.leastBytes + data.leastBytes,
      mostBytes: before.mostBytes + data.mostBytes,
    };
    if (leftBytes < 0n) return lackIn(to, local, `has no room for the ${formatQuantity(local.sizeBytes)}`);
    const dataRoom = dataRoomIn(group, to.pool);
    if (dataRoom && taken.leastBytes > dataRoom.mostBytes) return lackIn(to, local, "is too full for the data");
    const isTight = dataRoom !== undefined && taken.mostBytes + this.#fleet.arrivingIn(to) > dataRoom.leastBytes;
    const placed = { ...local, to, copyBytes: data.mostBytes, isTight };
    return { placed, taken, leftBytes };
  }

  async #whyCrowded({ claims: [first], users }: Party, node: Node): Promise<string | undefined> {
    const coming = comingOf(users);
    if (coming.length === 0 || node.metadata.name === first.node) return undefined;
    const { allocatable, pods } = await this.#fleet.loadOn(node.metadata.name);
    const peers = (await this.#fleet.usersIn(String(first.claim.metadata.namespace))).filter(({ exists }) => exists);
    const all = [...peers.map(({ pod }) => pod), ...pods, ...this.#moved.values()];
    const others = new Map(all.map((pod) => [objectKey(pod.metadata), pod]));
    for (const { pod } of users) others.delete(objectKey(pod.metadata));
    for (const { name, pod } of coming) {
      const placed = [...others.values()].filter(({ spec }) => spec.nodeName);
      const why = whyCrowdedOut(pod, { node, allocatable, others: placed, nodes: this.#fleet.nodes });
      if (why) return `cannot run ${name}: ${why}`;
      others.set(objectKey(pod.metadata), on(node, pod));
    }
    return undefined;
  }

  #accept({ claims: [first], users }: Party, { node, claims, taken }: Offer): MovePlan {
    this.#taken = taken;
    for (const { pod } of comingOf(users)) this.#moved.set(objectKey(pod.metadata), on(node, pod));
    const snapshots = claims.flatMap(({ volume }) => this.#fleet.snapshotsOf(volume)).sort();
    return { fromNode: first.node, toNode: node.metadata.name, claims, pods: restartedAmong(users), snapshots };
  }
}

/** The pods that will want a place: those that exist, or else those that their workloads would make. */
function comingOf(users: readonly ClaimUser[]): ClaimUser[] {
  const present = users.filter(({ exists, pod }) => exists && !isDeleting(pod));
  return present.length > 0 ? present : users.filter(({ exists }) => !exists);
}

/** Without what is free, which would rewrite the status of a waiting move at each change. */
function lackIn(place: Place, { claim }: LocalClaim, lack: string): string {
  return `${describePlace(place)} ${lack} of claim ${claim.metadata.name}`;
}

export function alreadyThere({ namespace, claimName, toGroup }: MoveRequest, node: string): MoveRefusal {
  const place = toGroup ? `in LVMVolumeGroup ${toGroup}` : `on node ${node}`;
  return { reason: "AlreadyThere", message: `claim ${namespace}/${claimName} is ${place} already` };
}

export interface Departure {
  request: MoveRequest;
  forecast: MoveForecast;
}

/**
 * One move for each party among a node's claims, in the order given: the largest should come first, while there is
 * the most room. Claims that go away by themselves need none.
 */
export async function planEvacuation(
  fleet: MoveFleet,
  claims: readonly Claim[],
  toNode?: string,
): Promise<Departure[]> {
  const planner = new MovePlanner(fleet);
  const covered = new Set<Claim>();
  const departures: Departure[] = [];
  for (const claim of claims.filter(mustMove)) {
    if (covered.has(claim)) continue;
    const request = { namespace: String(claim.metadata.namespace), claimName: claim.metadata.name, toNode };
    const party = await planner.partyOf(request);
    for (const each of "reason" in party ? [] : party.claims) covered.add(each.claim);
    departures.push({ request, forecast: await planner.plan(request) });
  }
  return departures;
}

export function mustMove(claim: Claim): boolean {
  return !isDeleting(claim) && !goesWithPod(claim);
}

/** Why the node cannot be emptied. Empty if it can. */
export function obstaclesIn(departures: readonly Departure[]): string[] {
  return departures.flatMap(({ request: { namespace, claimName }, forecast }) => {
    if (!("reason" in forecast) || forecast.reason === "ClaimBusy") return [];
    const { reason, message } = forecast;
    return reason === "NoTarget" ? `no node can take claim ${namespace}/${claimName} (${message})` : message;
  });
}
