import { holderOf } from "../../api/claim-names.ts";
import type { Finding } from "../../api/conditions.ts";
import { csiDriverName } from "../../api/csi-names.ts";
import { objectKey } from "../../api/object.ts";
import { formatQuantity } from "../../api/quantity.ts";
import { claimConditions } from "../../api/reasons/storage.ts";
import { restoreRequestOf } from "../../api/restore-request.ts";
import { isRetired } from "../../diagnosis/nodes.ts";
import { blockAmong, type Home, waitingSince, whyBypassed, whyUnschedulable } from "../../diagnosis/pending-pods.ts";
import type { WholePod } from "../../diagnosis/pods.ts";
import { fitsNode, selectsNode } from "../../kube/scheduling.ts";
import type { Claim, PersistentVolume } from "../../kube/volume-kinds.ts";
import type { HubContext } from "../context.ts";
import { type Inventory, volumeNameIn } from "../inventory/inventory.ts";
import { claimsUsedBy, nodeLabelOf } from "../inventory/node-claims.ts";
import { type ClaimOutcome, notWaiting, waiting } from "./claim-status.ts";
import { type ClassOptions, classNameOf, neededBytes } from "./class-options.ts";
import type { Reach } from "./class-reach.ts";
import type { NodeChanges } from "./node-changes.ts";
import { chooseCandidate, isCandidate, type Offer, type Space } from "./space.ts";

/** The scheduler refuses many a pod for a moment, as while its claim is being bound or a node's capacity published. */
const graceMs = 4000;

/** In a large fleet some node always changes, so a look at all of them is good for this long. */
const lookMs = 2000;

const { podBlocked } = claimConditions;

/** Whether it says why its pod waits, in words other than the scheduler's. */
function knowsCause(claim: Claim | undefined): boolean {
  return [claimConditions.waiting, podBlocked].some((type) => {
    const said = type.find(claim?.status?.conditions);
    return said?.status === "True" && said.reason !== "PodUnschedulable";
  });
}

function sooner(one: number | undefined, other: number | undefined): number | undefined {
  return one === undefined || other === undefined ? (one ?? other) : Math.min(one, other);
}

function blocked(outcome: ClaimOutcome, claim: Claim, found: Finding): ClaimOutcome {
  const { conditions = [], events = [], isBrief } = outcome;
  const { reason, message } = found;
  const said = podBlocked.find(claim.status?.conditions);
  return {
    ...outcome,
    followsNodes: true,
    isBrief: isBrief || (reason === "PodUnschedulable" && said?.reason !== reason),
    conditions: [...conditions, found],
    events: said?.message === message ? events : [...events, { type: "Warning", reason, message }],
  };
}

/** Tells a claim why the pods that need it cannot have it. */
export class WaitingPods {
  readonly #context: HubContext;
  readonly #inventory: Inventory;
  readonly #space: Space;
  /** By class, size and placement. So pods that wait alike cost one look at the fleet. */
  readonly #offers = new Map<string, Offer | undefined>();
  #areOffersStale = false;
  #offersSinceMs = Number.NEGATIVE_INFINITY;

  constructor(context: HubContext, space: Space, changes: NodeChanges) {
    this.#context = context;
    this.#inventory = context.inventory;
    this.#space = space;
    changes.atOnce.add(() => {
      this.#areOffersStale = true;
    });
  }

  /** The other claims of the pods that wait for this one. What they say depends on what it says. */
  besides(key: string): string[] {
    const all = this.#inventory.pendingPods.needing(key).flatMap(claimsUsedBy);
    return all.filter((other) => other !== key);
  }

  /** For a claim that waits for the scheduler to choose its node. Undefined while no pod is held up. */
  ofUnplaced(claim: Claim, options: ClassOptions, reach: Reach): ClaimOutcome | undefined {
    const { overdue } = this.#podsOf(claim);
    const pod = overdue.find(whyUnschedulable) ?? overdue[0];
    if (!pod) return undefined;
    const [sizeBytes, { nodeName }] = [neededBytes(claim, options), pod.spec];
    const staleMs = this.#dropStaleOffers();
    const offer = nodeName
      ? chooseCandidate(this.#space.offersOn(nodeName, options), sizeBytes)
      : this.#bestFor(pod, sizeBytes, options, reach);
    if (offer && !isCandidate(offer)) {
      const message = `${offer.why}; pod ${pod.metadata.name} needs ${formatQuantity(sizeBytes)} on a node that it may run on`;
      const requeueAfterMs = sooner(offer.recheckMs, staleMs);
      return waiting("NoRoom", message, { followsNodes: true, isBrief: offer.unsure, requeueAfterMs });
    }
    const again = { followsNodes: true, requeueAfterMs: staleMs };
    const refusal = whyUnschedulable(pod);
    if (!refusal) return waiting("SchedulerBypassed", whyBypassed(claim, pod), again);
    if (this.#isExplainedBeside(claim, pod)) return { ...notWaiting, ...again };
    // The scheduler's verdict outlasts its cause by a moment.
    return waiting("PodUnschedulable", refusal, { ...again, isBrief: true });
  }

  /** Adds what keeps a pod from a bound claim, and another pass for when a pod's grace ends. */
  withBlock(outcome: ClaimOutcome, claim: Claim): ClaimOutcome {
    const { overdue, dueInMs } = this.#podsOf(claim);
    const block = overdue.length > 0 && claim.spec.volumeName ? this.#blockOf(claim, overdue) : undefined;
    const isEcho = block?.reason === "PodUnschedulable" && overdue.every((pod) => this.#isExplainedBeside(claim, pod));
    const found = isEcho ? undefined : block;
    const removeConditions = [...(outcome.removeConditions ?? []), podBlocked.type];
    const next = { ...outcome, removeConditions, requeueAfterMs: sooner(outcome.requeueAfterMs, dueInMs) };
    return found ? blocked(next, claim, found) : next;
  }

  /** A pod's one cause is one problem, and none if it is a restore of another of its claims. */
  #isExplainedBeside({ metadata }: Claim, pod: WholePod): boolean {
    return claimsUsedBy(pod).some((key) => key !== objectKey(metadata) && knowsCause(this.#inventory.claims.get(key)));
  }

  /** Gives how long it keeps offers that are stale, if it does. */
  #dropStaleOffers(): number | undefined {
    if (!this.#areOffersStale) return undefined;
    const nowMs = this.#context.scope.clock.elapsed();
    const leftMs = this.#offersSinceMs + lookMs - nowMs;
    if (leftMs > 0) return leftMs;
    this.#offers.clear();
    [this.#areOffersStale, this.#offersSinceMs] = [false, nowMs];
    return undefined;
  }

  #podsOf({ metadata }: Claim): { overdue: WholePod[]; dueInMs?: number } {
    const nowMs = this.#context.scope.clock.now();
    const leftMs = (pod: WholePod): number => Date.parse(waitingSince(pod)) + graceMs - nowMs;
    const pods = this.#inventory.pendingPods.needing(objectKey(metadata));
    const early = pods.map(leftMs).filter((ms) => ms > 0);
    return {
      overdue: pods.filter((pod) => !(leftMs(pod) > 0)),
      dueInMs: early.length > 0 ? Math.min(graceMs, ...early) : undefined,
    };
  }

  #blockOf(claim: Claim, pods: readonly WholePod[]): Finding | undefined {
    const inventory = this.#inventory;
    const { volumeName } = claim.spec;
    const pv = inventory.pvBoundTo(claim);
    const volume = inventory.volumeOf(pv);
    // Its pods are stopped on purpose, and the move or the restore says how that goes.
    if (inventory.swapOfPv(volumeName) || holderOf(volume) || restoreRequestOf(claim)) return undefined;
    const others = (pod: WholePod): [string, string][] =>
      this.#pvsOf(pod).flatMap((each): [string, string][] => {
        const node = this.#homeOf(each)?.name;
        return node && each.spec.claimRef ? [[each.spec.claimRef.name, node]] : [];
      });
    if (pv) {
      const name = volumeNameIn(pv);
      const lacks = volume ? undefined : `LVMLogicalVolume ${name}`;
      return name === undefined ? undefined : blockAmong(pods, { claim, home: this.#homeOf(pv), lacks, others });
    }
    if (!this.#hasLostItsPv(claim)) return undefined;
    return blockAmong(pods, { claim, home: undefined, lacks: `PersistentVolume ${volumeName}`, others });
  }

  /** Without a PersistentVolume, only its class says that it is ours. */
  #hasLostItsPv(claim: Claim): boolean {
    const isOurs = this.#inventory.classes.get(classNameOf(claim))?.provisioner === csiDriverName;
    return isOurs && claim.status?.phase === "Lost";
  }

  #homeOf(pv: PersistentVolume): Home | undefined {
    const { nodes, agents } = this.#inventory;
    const name = this.#inventory.nodeOf(this.#inventory.volumeOf(pv)) ?? nodeLabelOf(pv);
    return name === undefined
      ? undefined
      : { name, node: nodes.get(name), isRetired: isRetired(agents.get(name)?.status) };
  }

  #pvsOf(pod: WholePod): PersistentVolume[] {
    return claimsUsedBy(pod).flatMap((key) => this.#inventory.pvBoundTo(this.#inventory.claims.get(key)) ?? []);
  }

  /** What the nodes offer that the pod and its bound claims allow. Undefined if they allow none. */
  #bestFor(pod: WholePod, sizeBytes: bigint, options: ClassOptions, reach: Reach): Offer | undefined {
    const { nodeSelector, affinity, tolerations } = pod.spec;
    const pins = this.#pvsOf(pod).map(({ spec }) => spec.nodeAffinity?.required);
    const { uid, resourceVersion } = options.storageClass.metadata;
    const key = JSON.stringify([uid, resourceVersion, String(sizeBytes), nodeSelector, affinity, tolerations, pins]);
    if (this.#offers.has(key)) return this.#offers.get(key);
    const allowed = [...this.#inventory.nodes.values()]
      .filter((node) => fitsNode(pod.spec, node) && pins.every((pin) => selectsNode(pin, node)))
      .map(({ metadata }) => metadata.name);
    const inReach = new Set(reach.nodes);
    // A node without a group of the class is worth naming only if there is no other.
    const nodes = allowed.some((node) => inReach.has(node)) ? allowed.filter((node) => inReach.has(node)) : allowed;
    const offers = nodes.flatMap((node) => this.#space.offersOn(node, options));
    const best = nodes.length > 0 ? chooseCandidate(offers, sizeBytes) : undefined;
    if (best && !isCandidate(best) && best.recheckMs !== undefined) this.#areOffersStale = true;
    this.#offers.set(key, best);
    return best;
  }
}
