import { restoreAnnotations, restoreSourceOn } from "../../api/backup-names.ts";
import {
  awaitedBy,
  newVolumeAnnotation,
  noVolumesLabel,
  provisioningAnnotations,
  selectedNodeOf,
  volumeNameFor,
} from "../../api/claim-names.ts";
import { csiDriverName } from "../../api/csi-names.ts";
import { attributesProblemOf } from "../../api/io-limits.ts";
import type { LvmLogicalVolume } from "../../api/kinds/lvm-logical-volume.ts";
import type { VolumeBackup } from "../../api/kinds/volume-backup.ts";
import { type KubeObject, type ObjectName, objectKey } from "../../api/object.ts";
import { lvmLogicalVolumes, volumeBackups } from "../../api/resources.ts";
import type { Informer } from "../../kube/informer.ts";
import { type Claim, volumeAttributesClasses } from "../../kube/volume-kinds.ts";
import { volumeKind } from "../../proto/stream.ts";
import type { HubContext } from "../context.ts";
import type { Inventory } from "../inventory/inventory.ts";
import { ClaimPlacer } from "./claim-placer.ts";
import { awaitingOthers, type ClaimOutcome, notWaiting, progressOf, waiting } from "./claim-status.ts";
import {
  type ClassOptions,
  classNameOf,
  neededBytes,
  optionsOf,
  unsupportedIn,
  waitsForConsumer,
} from "./class-options.ts";
import { classReach, type Reach } from "./class-reach.ts";
import { adoptionMismatch, keySecretFor, wouldStayPlain } from "./key-secret.ts";
import type { NodeChanges } from "./node-changes.ts";
import { OldDataFinder } from "./old-data.ts";
import { awaitsVelero, hasLostSource, originOf, type VolumeOrigin } from "./origin.ts";
import { pvNameFor } from "./persistent-volume-plan.ts";
import type { SnapshotSources } from "./snapshot-sources.ts";
import { type Objection, planClone, planFromBackup, planFromSnapshot } from "./source-plans.ts";
import type { Space } from "./space.ts";
import { UnreportedNodes } from "./unreported-nodes.ts";
import type { WaitingPods } from "./waiting-pods.ts";

interface Sources {
  snapshots: SnapshotSources;
  pods: WaitingPods;
}

const anyway = `for an empty volume, annotate this claim ${newVolumeAnnotation}=true`;
const ownNamespaceOnly =
  "a source must be in the claim's own namespace, into which an admin can share backups with a BackupStore's spec.sharing";
const lostSource = `the API server has dropped this claim's data source, so its volume would be empty. Create it again with the source in spec.dataSourceRef, not spec.dataSource, and with no namespace there: ${ownNamespaceOnly}. Or, ${anyway}`;
const adoptAgain = "delete this claim, which keeps the data, create it with such a class, and adopt the data again";

function objected({ reason, why }: Objection): ClaimOutcome {
  return waiting(reason, why, { followsNodes: true });
}

function awaitingPopulator(
  claim: Claim,
  { apiGroup, sourceKind, name }: VolumeOrigin & { kind: "populator" },
): ClaimOutcome {
  const message = `a volume populator is to fill it from ${sourceKind} ${name}; one for ${sourceKind}.${apiGroup} must be installed`;
  return claim.spec.volumeName ? notWaiting : waiting("WaitingForPopulator", message);
}

function isAsked({ metadata }: Claim): boolean {
  return metadata.annotations?.[provisioningAnnotations.provisioner] === csiDriverName;
}

function wantsSalvage({ metadata }: KubeObject): boolean {
  return metadata.annotations?.[restoreAnnotations.salvage] === "true";
}

function wantsNewVolume({ metadata }: Claim): boolean {
  return metadata.annotations?.[newVolumeAnnotation] === "true";
}

/** Decides whether a claim that has no PersistentVolume may have a volume yet, and from what. `ClaimPlacer` makes it. */
export class Provisioner {
  readonly #context: HubContext;
  readonly #inventory: Inventory;
  readonly #oldData: OldDataFinder;
  readonly #unreported: UnreportedNodes;
  readonly #snapshots: SnapshotSources;
  readonly #backups: Informer<VolumeBackup>;
  readonly #backupsIn: (namespace: string | undefined) => VolumeBackup[];
  readonly #pods: WaitingPods;
  readonly #reachOf: (options: ClassOptions) => Reach;
  readonly #placer: ClaimPlacer;

  constructor(context: HubContext, space: Space, changes: NodeChanges, { snapshots, pods }: Sources) {
    this.#pods = pods;
    this.#context = context;
    this.#inventory = context.inventory;
    this.#unreported = new UnreportedNodes(context, changes);
    this.#oldData = new OldDataFinder(context);
    this.#snapshots = snapshots;
    this.#backups = context.informers.of(volumeBackups);
    this.#backupsIn = this.#backups.index(({ metadata }) => [metadata.namespace]);
    this.#reachOf = classReach(context);
    this.#placer = new ClaimPlacer(context, space, changes, { snapshots, reachOf: this.#reachOf });
  }

  provide(claim: Claim): ClaimOutcome | Promise<ClaimOutcome> {
    const { uid } = claim.metadata;
    const key = objectKey(claim.metadata);
    if (this.#inventory.pvsFor(key).some(({ spec }) => spec.claimRef?.uid === uid)) return notWaiting;
    const options = this.#optionsFor(claim);
    if (!("storageClass" in options)) return options;
    const volume = this.#inventory.volumesFor(key).find((each) => awaitedBy(each) === uid);
    if (volume) return this.#follow(claim, volume, options);
    const oldData = this.#oldDataOf(claim);
    if (oldData) return waiting("OldDataFound", oldData, { followsNodes: true });
    if (awaitsVelero(claim)) return waiting("WaitingForPopulator", "Velero's data mover is to give it a volume");
    const unsupported = unsupportedIn(claim);
    if (unsupported) return waiting("Unsupported", unsupported);
    return this.#awaitingAttributes(claim) ?? this.#provideFrom(originOf(claim), claim, options);
  }

  #awaitingAttributes({ spec: { volumeAttributesClassName: name } }: Claim): ClaimOutcome | undefined {
    const classes = this.#context.informers.of(volumeAttributesClasses);
    const problem = name ? attributesProblemOf(name, classes.get(name)) : undefined;
    if (!problem) return undefined;
    return classes.synced ? waiting(problem.reason, problem.message) : { requeueAfterMs: 500 };
  }

  async #follow(claim: Claim, volume: LvmLogicalVolume, options: ClassOptions): Promise<ClaimOutcome> {
    const { name } = volume.metadata;
    const node = this.#inventory.nodeOf(volume) ?? "";
    const reports = this.#context.fleet.reports(volumeKind).of(node);
    const status = reports.get(name)?.status;
    if (status && wouldStayPlain(status, options)) {
      const message = `the agent of node ${node} is of an earlier release, and cannot encrypt; upgrade it`;
      return waiting("Unsupported", message, { followsNodes: true });
    }
    const mismatch = adoptionMismatch(status?.content, options);
    if (mismatch) return waiting("Unsupported", `its old data in LVMLogicalVolume ${name} ${mismatch}; ${adoptAgain}`);
    if (restoreSourceOn(volume) && wantsSalvage(claim) && !wantsSalvage(volume)) {
      const metadata = { annotations: { [restoreAnnotations.salvage]: "true" } };
      this.#inventory.volumes.wrote(await this.#context.client.patchSeen(lvmLogicalVolumes, volume, { metadata }));
    }
    return { ...progressOf(claim, volume), followsNodes: !reports.has(name) };
  }

  #provideFrom(origin: VolumeOrigin, claim: Claim, options: ClassOptions): ClaimOutcome | Promise<ClaimOutcome> {
    if ("namespace" in origin && origin.namespace !== claim.metadata.namespace)
      return waiting("Unsupported", `spec.dataSourceRef.namespace: ${ownNamespaceOnly}`);
    switch (origin.kind) {
      case "blank":
        return this.#provideBlank(claim, options);
      case "claim":
        // A copy has only one place to go, so it does not wait for the scheduler, which would not know that place.
        return this.#notYet(claim, options, true) ?? this.#provideClone(claim, options, origin);
      case "snapshot":
        return this.#notYet(claim, options, true) ?? this.#provideFromSnapshot(claim, options);
      case "backup":
        return this.#provideFromBackup(claim, options, origin);
      case "populator":
        return awaitingPopulator(claim, origin);
    }
  }

  /** Mistakes are told at once: with a wrong class no node has capacity, so the scheduler would never choose one. */
  #optionsFor(claim: Claim): ClassOptions | ClaimOutcome {
    const name = classNameOf(claim);
    const storageClass = this.#inventory.classes.get(name);
    if (!storageClass && isAsked(claim)) return waiting("ClassNotFound", `waiting for StorageClass ${name} to exist`);
    if (storageClass?.provisioner !== csiDriverName) return notWaiting;
    const options = optionsOf(storageClass);
    if (typeof options === "string") return waiting("InvalidParameter", options);
    const pvName = pvNameFor(claim, volumeNameFor(claim.metadata.uid));
    const secret = options.keySecret && keySecretFor(options.keySecret, claim, pvName);
    return typeof secret === "string" ? waiting("InvalidParameter", secret) : options;
  }

  /** After etcd is set back, the data may be of this very claim, and then has the name that its new volume would get. */
  #oldDataOf(claim: Claim): string | undefined {
    const key = objectKey(claim.metadata);
    const { holder, whyNotAdoptable } = this.#oldData.of(key) ?? {};
    if (!holder) return undefined;
    const adopt = whyNotAdoptable
      ? `It cannot be adopted while ${whyNotAdoptable}. Mend that`
      : `To get it back, run: nodeward orphans adopt ${key}`;
    if (this.#oldData.hasName(key, volumeNameFor(claim.metadata.uid)))
      return `${holder} holds data of this claim. ${adopt}; or, for an empty volume, delete this claim and create it again with the annotation ${newVolumeAnnotation}=true`;
    const { kind } = originOf(claim);
    const filled = `to fill a new volume from its source, annotate this claim ${newVolumeAnnotation}=true`;
    const populated = "if its volume populator fills a new volume first, the old data stays";
    const otherwise = { blank: anyway, claim: filled, snapshot: filled, backup: filled, populator: populated }[kind];
    return wantsNewVolume(claim)
      ? undefined
      : `${holder} holds the data of an earlier claim of this name. ${adopt}; or, ${otherwise}`;
  }

  /** Undefined once a volume may be made. */
  #notYet(claim: Claim, options: ClassOptions, hasPlace: boolean): ClaimOutcome | undefined {
    const isDue = !claim.spec.volumeName && (waitsForConsumer(options.storageClass) ? hasPlace : isAsked(claim));
    if (!isDue) {
      const reach = this.#reachOf(options);
      const awaitsScheduler = !claim.spec.volumeName && waitsForConsumer(options.storageClass);
      return awaitingOthers(claim, reach, awaitsScheduler ? this.#pods.ofUnplaced(claim, options, reach) : undefined);
    }
    const node = !wantsNewVolume(claim) && this.#unreported.first();
    if (!node) return undefined;
    const message = `${node.why}, and may hold the data of an earlier claim of this name. If it holds none, label it ${noVolumesLabel}=true; or, ${anyway}`;
    return waiting("OrphansUnknown", message, { followsNodes: true, isBrief: true, requeueAfterMs: node.recheckMs });
  }

  #provideBlank(claim: Claim, options: ClassOptions): ClaimOutcome | Promise<ClaimOutcome> {
    const doubt = claim.droppedSource && !claim.spec.volumeName && this.#doubtAboutSource(claim);
    if (doubt) return doubt;
    const sizeBytes = neededBytes(claim, options);
    return (
      this.#notYet(claim, options, selectedNodeOf(claim) !== undefined) ??
      this.#placer.place({ claim, options, sizeBytes })
    );
  }

  #doubtAboutSource(claim: Claim): ClaimOutcome | undefined {
    if (wantsNewVolume(claim)) return undefined;
    if (!this.#backups.synced) return { requeueAfterMs: 500 };
    const hasBackups = this.#backupsIn(claim.metadata.namespace).length > 0;
    return hasLostSource(claim, hasBackups) ? waiting("Unsupported", lostSource) : undefined;
  }

  /** A backup that does not suit is told before any pod asks for the claim. */
  #provideFromBackup(claim: Claim, options: ClassOptions, from: ObjectName): ClaimOutcome | Promise<ClaimOutcome> {
    if (claim.spec.volumeName) return notWaiting;
    const plan = planFromBackup(from.name, this.#backups.get(objectKey(from)), {
      volumeMode: claim.spec.volumeMode,
      fsType: options.fsType,
      sizeBytes: neededBytes(claim, options),
      isEncrypted: options.keySecret !== undefined,
      salvage: wantsSalvage(claim),
    });
    if ("why" in plan) return objected(plan);
    return (
      this.#notYet(claim, options, selectedNodeOf(claim) !== undefined) ??
      this.#placer.place({ claim, options, ...plan })
    );
  }

  async #provideClone(claim: Claim, options: ClassOptions, from: ObjectName): Promise<ClaimOutcome> {
    const original = this.#inventory.claims.get(objectKey(from));
    const pv = this.#inventory.pvBoundTo(original);
    const plan = planClone(claim, options, {
      name: from.name,
      claim: original,
      pv,
      volume: this.#inventory.volumeOf(pv),
    });
    return "why" in plan ? objected(plan) : this.#placer.placeCopy(claim, options, plan);
  }

  async #provideFromSnapshot(claim: Claim, options: ClassOptions): Promise<ClaimOutcome> {
    const source = this.#snapshots.of(claim);
    const plan = planFromSnapshot(claim, options, source);
    if ("why" in plan) return objected(plan);
    if (source.snapshot) await this.#snapshots.protect(source.snapshot);
    return this.#placer.placeCopy(claim, options, plan);
  }
}
