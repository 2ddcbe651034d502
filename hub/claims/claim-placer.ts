import { handoverAnnotations, selectedNodeOf, volumeNameFor } from "../../api/claim-names.ts";
import type { LvmLogicalVolumeSpec } from "../../api/kinds/lvm-logical-volume.ts";
import { mirrorMark } from "../../api/mirrors.ts";
import { objectKey } from "../../api/object.ts";
import { lvmLogicalVolumes } from "../../api/resources.ts";
import { storageAnnotations } from "../../api/storage-names.ts";
import { bytesOf, type Claim } from "../../kube/volume-kinds.ts";
import type { HubContext } from "../context.ts";
import type { Inventory } from "../inventory/inventory.ts";
import type { Obstacle } from "../volume-placer.ts";
import { type ClaimOutcome, notWaiting, reschedule, waiting } from "./claim-status.ts";
import { type ClassOptions, zeroMark } from "./class-options.ts";
import type { Reach } from "./class-reach.ts";
import { headerBytesFor } from "./key-secret.ts";
import type { NodeChanges } from "./node-changes.ts";
import { isReadByVelero, originOf } from "./origin.ts";
import { type PodClone, PodClones } from "./pod-clones.ts";
import type { SnapshotSources } from "./snapshot-sources.ts";
import type { CopyPlan } from "./source-plans.ts";
import { type Candidate, chooseCandidate, isCandidate, type Offer, type Space, specIn, takesPods } from "./space.ts";

/** A volume that is to be made for a claim. */
interface NewVolume {
  claim: Claim;
  options: ClassOptions;
  sizeBytes: bigint;
  source?: LvmLogicalVolumeSpec["source"];
  annotations?: Record<string, string>;
}

interface Lookups {
  snapshots: SnapshotSources;
  reachOf: (options: ClassOptions) => Reach;
}

const uidLength = 36;

function withoutRoom({ why, unsure, recheckMs }: Obstacle): ClaimOutcome {
  return waiting("NoRoom", why, { followsNodes: true, isBrief: unsure, requeueAfterMs: recheckMs });
}

/** Finds room for a claim's volume, and makes its LVMLogicalVolume. `PersistentVolumeController` goes on from there. */
export class ClaimPlacer {
  readonly #context: HubContext;
  readonly #inventory: Inventory;
  readonly #space: Space;
  readonly #podClones: PodClones;
  readonly #reachOf: Lookups["reachOf"];
  /** By class and size, until a node changes. So claims that wait alike cost one look at the fleet, not one each. */
  readonly #refusals = new Map<string, Obstacle>();
  readonly #populatedWithUid: (uid: string) => Claim[];

  constructor(context: HubContext, space: Space, changes: NodeChanges, { snapshots, reachOf }: Lookups) {
    this.#context = context;
    this.#inventory = context.inventory;
    this.#space = space;
    this.#podClones = new PodClones(context, snapshots);
    this.#reachOf = reachOf;
    this.#populatedWithUid = context.inventory.claims.index((claim) =>
      originOf(claim).kind === "populator" && claim.metadata.uid ? [claim.metadata.uid] : [],
    );
    changes.atOnce.add(() => this.#refusals.clear());
  }

  /** For a volume that can be on any node. */
  async place(wanted: NewVolume): Promise<ClaimOutcome> {
    const { claim, options, sizeBytes } = wanted;
    const clone = await this.#podClones.beside(claim);
    if (clone) return this.#placeBeside(wanted, clone);
    const selected = selectedNodeOf(claim);
    const offer = selected
      ? chooseCandidate(this.#space.offersOn(selected, options), sizeBytes)
      : this.#bestAnywhere(options, sizeBytes);
    if (isCandidate(offer)) return this.#create(wanted, offer);
    if (!selected || offer.unsure || this.#isPrime(claim)) return withoutRoom(offer);
    // A create whose answer was lost may have gone through.
    const made = await this.#context.client.get(lvmLogicalVolumes, { name: volumeNameFor(claim.metadata.uid) });
    return made ? {} : reschedule(offer.why);
  }

  /** Whatever node the scheduler chose. It chooses again once it sees where the volumes are. */
  async #placeBeside(wanted: NewVolume, { name, node }: PodClone): Promise<ClaimOutcome> {
    const why = `its pod also uses the clone ${name}, and both must be on the node of that clone's source`;
    if (node === undefined)
      return waiting("WaitingForClone", `${why}, which has no volume yet`, { requeueAfterMs: 1000 });
    const offer = chooseCandidate(this.#space.offersOn(node, wanted.options), wanted.sizeBytes);
    if (isCandidate(offer)) return this.#create(wanted, offer);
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
    const { nodes, problem } = this.#reachOf(options);
    const { uid, resourceVersion } = options.storageClass.metadata;
    const key = `${uid} ${resourceVersion} ${sizeBytes}`;
    const known = problem ? { why: problem } : this.#refusals.get(key);
    if (known) return known;
    const offers = nodes.flatMap((node) => this.#space.offersOn(node, options));
    const offer = chooseCandidate(offers, sizeBytes, (node) => takesPods(this.#inventory.nodes.get(node)));
    if (!isCandidate(offer) && offer.recheckMs === undefined) this.#refusals.set(key, offer);
    return offer;
  }

  /** For a volume that must be in its source's group. */
  async placeCopy(claim: Claim, options: ClassOptions, { group, source, sizeBytes }: CopyPlan): Promise<ClaimOutcome> {
    const node = this.#inventory.nodeOfGroup(group);
    const offers = node === undefined ? [] : this.#space.offersOn(node, options, group);
    const isTemporary = source.kind === "LVMLogicalVolumeSnapshot" && isReadByVelero(claim);
    // Counted in full beside its volume and its snapshot, a thin one would keep any volume above half its pool from a backup.
    const offer = chooseCandidate(offers, isTemporary && options.thinPool ? 0n : sizeBytes);
    const annotations = isTemporary ? { [storageAnnotations.temporary]: "true" } : undefined;
    if (isCandidate(offer)) return this.#create({ claim, options, sizeBytes, source, annotations }, offer);
    return withoutRoom({ ...offer, why: `a clone must be in its source's LVMVolumeGroup ${group}: ${offer.why}` });
  }

  async #create(wanted: NewVolume, room: Candidate): Promise<ClaimOutcome> {
    const { claim, options, sizeBytes, source } = wanted;
    const { uid = "" } = claim.metadata;
    const spec = specIn(room, sizeBytes, options);
    const limit = claim.spec.resources?.limits?.storage;
    if (limit && bytesOf(limit) < bytesOf(spec.size) - headerBytesFor(options))
      return waiting(
        "Unsupported",
        `spec.resources.limits.storage is ${limit}, and the volume would have ${spec.size}`,
      );
    const annotations = {
      [storageAnnotations.claim]: objectKey(claim.metadata),
      [handoverAnnotations.awaitedBy]: uid,
      [handoverAnnotations.unused]: this.#inventory.groups.get(room.group)?.metadata.uid ?? "",
      ...mirrorMark(options.mirrored),
      ...zeroMark(claim, options, originOf(claim).kind === "blank"),
      ...wanted.annotations,
    };
    await this.#space.create({ name: volumeNameFor(uid), annotations }, { ...spec, source });
    return notWaiting;
  }
}
