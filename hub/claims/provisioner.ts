import {
  handoverAnnotations,
  newVolumeAnnotation,
  noVolumesLabel,
  provisioningAnnotations,
  volumeNameFor,
} from "../../api/claim-names.ts";
import { findCondition } from "../../api/conditions.ts";
import { csiDriverName, topologyKey } from "../../api/csi-names.ts";
import type { LvmLogicalVolume } from "../../api/kinds/lvm-logical-volume.ts";
import { conditionTypes } from "../../api/names.ts";
import { objectKey } from "../../api/object.ts";
import { formatQuantity, roundUp } from "../../api/quantity.ts";
import { lvmLogicalVolumes } from "../../api/resources.ts";
import { storageAnnotations, storageFinalizer } from "../../api/storage-names.ts";
import { isNotReady } from "../../kube/nodes.ts";
import type { Claim } from "../../kube/volume-kinds.ts";
import type { HubContext } from "../context.ts";
import type { Census } from "./census.ts";
import {
  awaitingOthers,
  awaitingPopulator,
  type ClaimOutcome,
  handBack,
  notWaiting,
  waiting,
  zeroing,
} from "./claim-outcomes.ts";
import {
  type ClassOptions,
  classNameOf,
  clonedClaimOf,
  isPopulated,
  neededBytes,
  optionsOf,
  unsupportedIn,
  waitsForConsumer,
} from "./class-options.ts";
import type { Reach } from "./class-reach.ts";
import { type CloneSource, planClone } from "./clone-plan.ts";
import type { Namesakes } from "./namesakes.ts";
import type { NodeChanges } from "./node-changes.ts";
import { choose } from "./placement.ts";
import type { PodClone, PodClones } from "./pod-clones.ts";
import { annotationOf, awaitedBy, type Records, volumeNameIn } from "./records.ts";
import { bytesOf } from "./sizes.ts";
import { isRoom, type Obstacle, type Offer, type Room, type Space } from "./space.ts";

export interface ProvisionerParts {
  records: Records;
  space: Space;
  changes: NodeChanges;
  census: Census;
  namesakes: Namesakes;
  podClones: PodClones;
  reachOf: (options: ClassOptions) => Reach;
}

interface Order {
  claim: Claim;
  options: ClassOptions;
  sizeBytes: bigint;
  source?: string;
}

const anyway = `for an empty volume, annotate this claim ${newVolumeAnnotation}=true`;
const uidLength = 36;
const routine = ["Creating", "Created", "Tagging", "Resizing", "Deleting"];

function progressOf(claim: Claim, { metadata, status }: LvmLogicalVolume): ClaimOutcome {
  const { reason = "Creating", message } =
    findCondition(status?.conditions, conditionTypes.delivered) ?? findCondition(status?.conditions, "Ready") ?? {};
  if (routine.includes(reason)) return notWaiting;
  const told = `LVMLogicalVolume ${metadata.name}: ${message}`;
  if (reason === "Zeroing") return zeroing(claim, told);
  return waiting(reason, told, { isBrief: reason === "AgentDisconnected" });
}

function withoutRoom({ why, unsure, recheckMs }: Obstacle): ClaimOutcome {
  return waiting("NoRoom", why, { followsNodes: true, isBrief: unsure, requeueAfterMs: recheckMs });
}

/** A filesystem never shows a pod what the extents held before. A raw device would. */
function zeroMark({ claim, options, source }: Order): Record<string, string> {
  const needsZeros = options.zeroNewVolumes && claim.spec.volumeMode === "Block" && source === undefined;
  return needsZeros ? { [storageAnnotations.zero]: "true" } : {};
}

function isAsked(claim: Claim): boolean {
  return annotationOf(claim, provisioningAnnotations.provisioner) === csiDriverName;
}

/** A clone has only one place to go, so it does not wait for the scheduler, which would not know that place. */
function isDue(claim: Claim, { storageClass }: ClassOptions): boolean {
  if (claim.spec.volumeName) return false;
  if (!waitsForConsumer(storageClass)) return isAsked(claim);
  return Boolean(clonedClaimOf(claim) ?? annotationOf(claim, provisioningAnnotations.selectedNode));
}

/** Gives a claim that has no PersistentVolume its LVMLogicalVolume. `Handover` goes on from there. */
export class Provisioner {
  readonly #context: HubContext;
  readonly #parts: ProvisionerParts;
  /** By class and size, until a node changes. So claims that wait alike cost one look at the fleet, not one each. */
  readonly #refusals = new Map<string, Obstacle>();
  readonly #populatedWithUid: (uid: string) => Claim[];

  constructor(context: HubContext, parts: ProvisionerParts) {
    this.#context = context;
    this.#parts = parts;
    this.#populatedWithUid = parts.records.claims.index((claim) =>
      isPopulated(claim) ? [claim.metadata.uid ?? ""] : [],
    );
    parts.changes.onEach(() => this.#refusals.clear());
  }

  provide(claim: Claim): ClaimOutcome | Promise<ClaimOutcome> {
    const { records } = this.#parts;
    const { uid } = claim.metadata;
    const key = objectKey(claim.metadata);
    if (records.pvsFor(key).some(({ spec }) => spec.claimRef?.uid === uid)) return notWaiting;
    const options = this.#optionsFor(claim);
    if (!("storageClass" in options)) return options;
    const volume = records.volumesFor(key).find((each) => awaitedBy(each) === uid);
    if (volume) return progressOf(claim, volume);
    return this.#obstacleTo(claim, options) ?? this.#provideNew(claim, options);
  }

  /** Mistakes are told at once: with a wrong class no node has capacity, so the scheduler would never choose one. */
  #optionsFor(claim: Claim): ClassOptions | ClaimOutcome {
    const name = classNameOf(claim);
    const storageClass = this.#parts.records.classes.get(name);
    if (!storageClass && isAsked(claim)) return waiting("ClassNotFound", `waiting for StorageClass ${name} to exist`);
    if (storageClass?.provisioner !== csiDriverName) return notWaiting;
    const options = optionsOf(storageClass);
    return typeof options === "string" ? waiting("InvalidParameter", options) : options;
  }

  /** After etcd is set back, the data may be of this very claim, and then has the name that its new volume would get. */
  #oldDataOf(claim: Claim, wantsNew: boolean): string | undefined {
    const { namesakes } = this.#parts;
    const key = objectKey(claim.metadata);
    const { holder, whyNotAdoptable } = namesakes.of(key) ?? {};
    if (!holder) return undefined;
    const adopt = whyNotAdoptable
      ? `It cannot be adopted while ${whyNotAdoptable}. Mend that`
      : `To get it back, run: nodeward orphans adopt ${key}`;
    if (namesakes.hasName(key, volumeNameFor(claim.metadata.uid)))
      return `${holder} holds data of this claim. ${adopt}; or, for an empty volume, delete this claim and create it again with the annotation ${newVolumeAnnotation}=true`;
    const otherwise = isPopulated(claim)
      ? "if its volume populator fills a new volume first, the old data stays"
      : anyway;
    return wantsNew
      ? undefined
      : `${holder} holds the data of an earlier claim of this name. ${adopt}; or, ${otherwise}`;
  }

  #obstacleTo(claim: Claim, options: ClassOptions): ClaimOutcome | undefined {
    const { census, reachOf } = this.#parts;
    const wantsNew = annotationOf(claim, newVolumeAnnotation) === "true";
    const oldData = this.#oldDataOf(claim, wantsNew);
    if (oldData) return waiting("OldDataFound", oldData, { followsNodes: true });
    const unsupported = unsupportedIn(claim);
    if (unsupported) return waiting("Unsupported", unsupported);
    if (isPopulated(claim) && !claim.spec.volumeName) return awaitingPopulator(claim);
    if (!isDue(claim, options)) return awaitingOthers(claim, reachOf(options));
    const unheard = !wantsNew && census.unheard();
    if (!unheard) return undefined;
    const message = `${unheard.why}, and may hold the data of an earlier claim of this name. If it holds none, label it ${noVolumesLabel}=true; or, ${anyway}`;
    return waiting("OrphansUnknown", message, { followsNodes: true, isBrief: true, requeueAfterMs: unheard.recheckMs });
  }

  async #provideNew(claim: Claim, options: ClassOptions): Promise<ClaimOutcome> {
    const cloned = clonedClaimOf(claim);
    if (cloned) return this.#clone(claim, options, this.#sourceOf(claim, cloned));
    const clone = await this.#parts.podClones.beside(claim);
    if (clone) return this.#provideBeside(claim, options, clone);
    const selected = annotationOf(claim, provisioningAnnotations.selectedNode);
    const sizeBytes = neededBytes(claim, options);
    const offer = selected
      ? choose(this.#parts.space.offersOn(selected, options), sizeBytes)
      : this.#bestAnywhere(options, sizeBytes);
    if (isRoom(offer)) return this.#create({ claim, options, sizeBytes }, offer);
    if (!selected || offer.unsure || this.#isPrime(claim)) return withoutRoom(offer);
    // A create whose answer was lost may have gone through.
    const made = await this.#context.client.get(lvmLogicalVolumes, { name: volumeNameFor(claim.metadata.uid) });
    return made ? {} : handBack(offer.why);
  }

  /** Whatever node the scheduler chose. It chooses again once it sees where the volumes are. */
  async #provideBeside(claim: Claim, options: ClassOptions, { name, node }: PodClone): Promise<ClaimOutcome> {
    const why = `its pod also uses the clone ${name}, and both must be on the node of that clone's source`;
    if (node === undefined)
      return waiting("WaitingForClone", `${why}, which has no volume yet`, { requeueAfterMs: 1000 });
    const sizeBytes = neededBytes(claim, options);
    const offer = choose(this.#parts.space.offersOn(node, options), sizeBytes);
    if (isRoom(offer)) return this.#create({ claim, options, sizeBytes }, offer);
    return withoutRoom({ ...offer, why: `${why}: ${offer.why}` });
  }

  /**
   * A populator names its own claim after the UID of the one that it fills, and copies that one's node once. No
   * scheduler would give it another.
   */
  #isPrime({ metadata: { name } }: Claim): boolean {
    return this.#populatedWithUid(name.slice(-uidLength)).length > 0;
  }

  #bestAnywhere(options: ClassOptions, sizeBytes: bigint): Offer {
    const { space, reachOf } = this.#parts;
    const { nodes, problem } = reachOf(options);
    const { uid, resourceVersion } = options.storageClass.metadata;
    const key = `${uid} ${resourceVersion} ${sizeBytes}`;
    const known = problem ? { why: problem } : this.#refusals.get(key);
    if (known) return known;
    const offers = nodes.flatMap((node) => space.offersOn(node, options));
    const offer = choose(offers, sizeBytes, (node) => this.#takesPods(node));
    if (!isRoom(offer) && offer.recheckMs === undefined) this.#refusals.set(key, offer);
    return offer;
  }

  #takesPods(name: string): boolean {
    const node = this.#parts.records.nodes.get(name);
    return node?.metadata.labels?.[topologyKey] !== undefined && !node.spec?.unschedulable && !isNotReady(node);
  }

  #sourceOf({ metadata: { namespace } }: Claim, name: string): CloneSource {
    const { records } = this.#parts;
    const key = objectKey({ namespace, name });
    const claim = records.claims.get(key);
    // A claim can name any volume, so only the binding shows that the data is its own.
    const pv = records
      .pvsFor(key)
      .find(
        ({ metadata, spec }) => spec.claimRef?.uid === claim?.metadata.uid && metadata.name === claim?.spec.volumeName,
      );
    return { name, claim, pv, volume: records.volumes.get(volumeNameIn(pv) ?? "") };
  }

  async #clone(claim: Claim, options: ClassOptions, source: CloneSource): Promise<ClaimOutcome> {
    const { records, space } = this.#parts;
    const plan = planClone(claim, options, source);
    if ("why" in plan) return waiting(plan.reason, plan.why, { followsNodes: true });
    const { volume, sizeBytes } = plan;
    const group = volume.spec.lvmVolumeGroupName;
    const offer = choose(space.offersOn(records.nodeOf(volume) ?? "", options, group), sizeBytes);
    if (isRoom(offer)) return this.#create({ claim, options, sizeBytes, source: volume.metadata.name }, offer);
    return withoutRoom({ ...offer, why: `a clone must be in its source's LVMVolumeGroup ${group}: ${offer.why}` });
  }

  async #create(order: Order, room: Room): Promise<ClaimOutcome> {
    const { claim, options, sizeBytes: asked, source } = order;
    const { client } = this.#context;
    const { uid = "" } = claim.metadata;
    const name = volumeNameFor(uid);
    const sizeBytes = roundUp(asked, room.extentBytes);
    const size = formatQuantity(sizeBytes);
    const limit = claim.spec.resources?.limits?.storage;
    if (limit && bytesOf(limit) < sizeBytes)
      return waiting("Unsupported", `spec.resources.limits.storage is ${limit}, and the volume would have ${size}`);
    const annotations = {
      [storageAnnotations.claim]: objectKey(claim.metadata),
      [handoverAnnotations.awaitedBy]: uid,
      [handoverAnnotations.unused]: this.#parts.records.groups.get(room.group)?.metadata.uid ?? "",
      ...zeroMark(order),
    };
    const volume: LvmLogicalVolume = {
      // With the finalizer from the start, no delete can overtake it and leave an orphan.
      metadata: { name, annotations, finalizers: [storageFinalizer] },
      spec: {
        lvmVolumeGroupName: room.group,
        actualLVNameOnTheNode: name,
        size,
        volumeCleanup: options.cleanup,
        ...(room.pool ? { type: "Thin", thin: { poolName: room.pool } } : { type: "Thick" }),
        ...(source && { source: { kind: "LVMLogicalVolume", name: source } }),
      },
    };
    await this.#parts.space.reserve(name, room, sizeBytes, () => client.create(lvmLogicalVolumes, volume));
    return notWaiting;
  }
}
