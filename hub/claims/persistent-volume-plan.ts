import { restoreSourceOn } from "../../api/backup-names.ts";
import {
  awaitedBy,
  handoverAnnotations,
  persistentVolumeFinalizer,
  provisioningAnnotations,
  wasBoundHere,
} from "../../api/claim-names.ts";
import { csiDriverName, volumeAttributes } from "../../api/csi-names.ts";
import type { SecretReference } from "../../api/encryption.ts";
import { ioLimitsMark } from "../../api/io-limits.ts";
import type { LvmLogicalVolume, LvmLogicalVolumeSpec } from "../../api/kinds/lvm-logical-volume.ts";
import type { LvmVolumeGroup } from "../../api/kinds/lvm-volume-group.ts";
import { mirrorMark, wantsMirror } from "../../api/mirrors.ts";
import { hasFinalizer, isDeleting } from "../../api/object.ts";
import { formatQuantity, percentOf } from "../../api/quantity.ts";
import type { ReasonOf } from "../../api/reasons/reasons.ts";
import { volumeConditions } from "../../api/reasons/storage.ts";
import { storageAnnotations } from "../../api/storage-names.ts";
import { bytesOf, type Claim, isReclaimable, type PersistentVolume, requestedBytes } from "../../kube/volume-kinds.ts";
import type { Observed, volumeKind } from "../../proto/stream.ts";
import { boundKeyOf, claimKeyOf, holdsDataOf, uuidOfVolume } from "../inventory/inventory.ts";
import { affinityTo } from "../volume-swap.ts";
import type { ClassOptions } from "./class-options.ts";
import { adoptionMismatch, encryptedWith, headerBytesFor, keySecretFor, wouldStayPlain } from "./key-secret.ts";
import { originOf } from "./origin.ts";
import { awaitsFill, endOfFill } from "./source-plans.ts";

/** The next write for a volume and its PersistentVolumes. Each leaves a state from which the next is found again. */
export type PvAction =
  | { do: "createPv" | "markBound" | "deletePv" | "releasePv" | "warnKept"; pv: PersistentVolume }
  | { do: "patchVolume"; volume: LvmLogicalVolume; patch: { metadata?: object; spec?: Partial<LvmLogicalVolumeSpec> } }
  /** Nobody has used the volume, and it is unwanted or cannot be made. With a `failure` its place is passed over. */
  | { do: "discard"; volume: LvmLogicalVolume; failure?: string }
  | { do: "reclaim"; volume: LvmLogicalVolume; pv: PersistentVolume };

/** A volume that a claim awaits. */
interface Awaited {
  volume: LvmLogicalVolume;
  /** Undefined if its group's object or the Node is gone. */
  node: string | undefined;
  /** The last that its node said of a volume of that name. */
  report: Observed<typeof volumeKind> | undefined;
  pvs: readonly PersistentVolume[];
  /** Undefined if that claim is gone, or has another volume. */
  claim: Claim | undefined;
  options: ClassOptions | undefined;
  isUnused: boolean;
  /** Whether it is to be a clone of a volume that a swap has since taken from its claim. */
  isSourceReplaced?: boolean;
}

type ReadyReason = ReasonOf<typeof volumeConditions.ready>;
const misplaced: ReadyReason[] = ["NotEnoughSpace", "GroupNotFound"];
const refusals: ReadyReason[] = ["ThinPoolNotReady", "ThinPoolNotFound", "GroupNotReady", "ValidationFailed"];

/** Whether it is certain that deleting the volume's object destroys nobody's data. */
export function isUnused(volume: LvmLogicalVolume, group: LvmVolumeGroup | undefined): boolean {
  const mark = volume.metadata.annotations?.[handoverAnnotations.unused];
  // Without its group no node is asked to delete, and without its UUID no node could prove whose it is.
  return mark !== undefined && (group ? mark === group.metadata.uid : !uuidOfVolume(volume));
}

/** A backup can be of a volume that was never formatted. */
function isMadeEmpty(volume: LvmLogicalVolume, claim: Claim): boolean {
  if (volume.metadata.annotations?.[handoverAnnotations.unused] === undefined || volume.spec.source) return false;
  return originOf(claim).kind === "blank" || restoreSourceOn(volume)?.content === "blank";
}

/** A restored claim may insist on the name that its PersistentVolume had. */
export function pvNameFor(claim: Claim, volumeName: string): string {
  return claim.spec.volumeName || volumeName;
}

interface MadeVolume {
  volume: LvmLogicalVolume;
  node: string;
  uuid: string;
  /** What its claim gets of it. */
  sizeBytes: bigint;
  secret: SecretReference | undefined;
}

/** For a volume that has been read back from LVM. The controller manager binds the claim that it names. */
function persistentVolumeFor(
  { volume, node, uuid, sizeBytes, secret }: MadeVolume,
  claim: Claim,
  { storageClass, fsType }: ClassOptions,
): PersistentVolume {
  const { name, namespace, uid } = claim.metadata;
  const { accessModes, volumeMode } = claim.spec;
  const { annotations: marks = {} } = volume.metadata;
  const isBlank = isMadeEmpty(volume, claim);
  const retains = marks[handoverAnnotations.retain] === "true";
  return {
    metadata: {
      name: pvNameFor(claim, volume.metadata.name),
      annotations: { [provisioningAnnotations.provisionedBy]: csiDriverName, ...ioLimitsMark(storageClass.parameters) },
      finalizers: [persistentVolumeFinalizer],
    },
    spec: {
      accessModes,
      volumeMode,
      capacity: { storage: formatQuantity(sizeBytes) },
      claimRef: { apiVersion: "v1", kind: "PersistentVolumeClaim", namespace, name, uid },
      storageClassName: storageClass.metadata.name,
      volumeAttributesClassName: claim.spec.volumeAttributesClassName || undefined,
      persistentVolumeReclaimPolicy: retains ? "Retain" : storageClass.reclaimPolicy,
      mountOptions: storageClass.mountOptions,
      csi: encryptedWith(secret, {
        driver: csiDriverName,
        volumeHandle: volume.metadata.name,
        // Without one, the driver mounts whatever a clone or an adopted volume holds.
        fsType: isBlank && volumeMode !== "Block" ? fsType : undefined,
        volumeAttributes: {
          [volumeAttributes.uuid]: uuid,
          ...(isBlank && { [volumeAttributes.mayFormat]: "true" }),
        },
      }),
      nodeAffinity: affinityTo(node),
    },
  };
}

function endHandover(volume: LvmLogicalVolume): PvAction {
  const annotations = Object.fromEntries(Object.values(handoverAnnotations).map((name) => [name, null]));
  return { do: "patchVolume", volume, patch: { metadata: { annotations: { ...annotations, ...endOfFill } } } };
}

/** The object goes only with its agent's word that there is no volume, and only then is the claim placed again. */
function planGivingUp({ volume, node, isSourceReplaced }: Awaited): PvAction | undefined {
  if (uuidOfVolume(volume)) return undefined;
  if (node === undefined || isSourceReplaced) return { do: "discard", volume };
  // It can go nowhere else, and only its node knows how much room it needs beside its own while it is copied.
  const isThickCopy = volume.spec.type === "Thick" && volume.spec.source !== undefined;
  return isThickCopy ? undefined : planAfterRefusal(volume);
}

function planAfterRefusal(volume: LvmLogicalVolume): PvAction | undefined {
  const { phase, conditions } = volume.status ?? {};
  const { reason = "Creating", message } = volumeConditions.ready.find(conditions) ?? {};
  if (misplaced.includes(reason)) return { do: "discard", volume };
  const hasFailed = refusals.includes(reason) || (reason === "CreationFailed" && phase === "Failed");
  return hasFailed ? { do: "discard", volume, failure: message } : undefined;
}

/** An adopted volume gets what a new one would have had. Kubernetes binds none that is smaller than the request. */
function planFitting(volume: LvmLogicalVolume, claim: Claim, options: ClassOptions): PvAction | undefined {
  const { cleanup } = options;
  const wanted = requestedBytes(claim) + headerBytesFor(options);
  const { size, volumeCleanup, type } = volume.spec;
  const takesCleanup = cleanup && !volumeCleanup && (type === "Thick" || cleanup !== "Discard");
  const spec = {
    ...(percentOf(size) === undefined && bytesOf(size) < wanted && { size: formatQuantity(wanted) }),
    ...(takesCleanup && { volumeCleanup: cleanup }),
  };
  if (Object.keys(spec).length > 0) return { do: "patchVolume", volume, patch: { spec } };
  // The mark makes no mirror of a volume that exists. It has the node say that this is none.
  const metadata = { annotations: mirrorMark(true) };
  return options.mirrored && !wantsMirror(volume) ? { do: "patchVolume", volume, patch: { metadata } } : undefined;
}

/** The size that was read back from LVM, or zero. With the report at hand, the status is not waited for. */
function madeBytes({ volume, report }: Awaited, uuid: string): bigint {
  const { conditions, actualSize } = volume.status ?? {};
  if (!report?.status || report.uid !== volume.metadata.uid)
    return volumeConditions.ready.isTrue(conditions) ? bytesOf(actualSize) : 0n;
  return report.status.uuid === uuid && volumeConditions.ready.isTrue(report.conditions)
    ? BigInt(report.status.sizeBytes)
    : 0n;
}

function planFirstPv(awaited: Awaited, claim: Claim): PvAction | undefined {
  const { node, options } = awaited;
  const givingUp = awaited.isUnused ? planGivingUp(awaited) : undefined;
  if (givingUp || !options || node === undefined) return givingUp;
  return suits(awaited, options) ? planMade({ ...awaited, node, options }, claim) : undefined;
}

/**
 * Only its node knows whether old data is encrypted. Once it is bound, its claim can get another class only by being
 * deleted, which may take the data along.
 */
function suits({ isUnused, report }: Awaited, options: ClassOptions): boolean {
  if (wouldStayPlain(report?.status, options)) return false;
  return isUnused || (report?.status !== undefined && !adoptionMismatch(report.status.content, options));
}

function planMade(awaited: Awaited & { node: string; options: ClassOptions }, claim: Claim): PvAction | undefined {
  const { volume, node, options } = awaited;
  const fitting = planFitting(volume, claim, options);
  // The UUID must be on record first, so that the volume is never made again.
  const uuid = uuidOfVolume(volume);
  if (fitting || uuid === undefined) return fitting;
  const sizeBytes = madeBytes(awaited, uuid) - headerBytesFor(options);
  const secret = options.keySecret && keySecretFor(options.keySecret, claim, pvNameFor(claim, volume.metadata.name));
  if (sizeBytes < requestedBytes(claim) || awaitsFill(volume) || typeof secret === "string") return undefined;
  return { do: "createPv", pv: persistentVolumeFor({ volume, node, uuid, sizeBytes, secret }, claim, options) };
}

/** An adopted volume's old PersistentVolume is replaced: it may allow formatting, and that cannot be changed. */
function planReplacing(volume: LvmLogicalVolume, pv: PersistentVolume): PvAction {
  if (pv.status?.phase === "Bound") return endHandover(volume);
  return { do: isDeleting(pv) ? "releasePv" : "deletePv", pv };
}

/** For a volume that a claim awaits. */
export function planHandover(awaited: Awaited): PvAction | undefined {
  const { volume, pvs, claim, isUnused } = awaited;
  // A new volume has no old PersistentVolume. One that names another claim was passed on, as a populator does.
  const own = pvs.find((pv) => pv.spec.claimRef?.uid === awaitedBy(volume) || (isUnused && holdsDataOf(volume, pv)));
  // The mark lets the policy Delete act. A volume that may hold data gets it only once it is seen Bound.
  if (own) return !wasBoundHere(own) && isUnused ? { do: "markBound", pv: own } : endHandover(volume);
  const [old] = pvs;
  if (!claim) return isUnused && !old ? { do: "discard", volume } : endHandover(volume);
  return old ? planReplacing(volume, old) : planFirstPv(awaited, claim);
}

function isProvisioned(pv: PersistentVolume): boolean {
  return pv.metadata.annotations?.[provisioningAnnotations.provisionedBy] === csiDriverName;
}

/** Whether a claim of this cluster was deleted, and the policy says that its data goes too. */
export function isDueForDeletion(pv: PersistentVolume): boolean {
  return isReclaimable(pv) && isProvisioned(pv) && wasBoundHere(pv);
}

function planBound(pv: PersistentVolume, volume: LvmLogicalVolume | undefined): PvAction | undefined {
  if (isProvisioned(pv) && !wasBoundHere(pv)) return { do: "markBound", pv };
  const claim = boundKeyOf(pv);
  if (!volume || !holdsDataOf(volume, pv) || claimKeyOf(volume) === claim) return undefined;
  // It becomes the tag by which the data finds its claim after a disaster.
  return { do: "patchVolume", volume, patch: { metadata: { annotations: { [storageAnnotations.claim]: claim } } } };
}

function planRemoval(pv: PersistentVolume): PvAction | undefined {
  if (!isDeleting(pv)) return { do: "deletePv", pv };
  return hasFinalizer(pv, persistentVolumeFinalizer) ? { do: "releasePv", pv } : undefined;
}

function planDeletion(
  pv: PersistentVolume,
  volume: LvmLogicalVolume | undefined,
  isShared: boolean,
): PvAction | undefined {
  if (!volume || isShared || !holdsDataOf(volume, pv)) return planRemoval(pv);
  return isDeleting(volume) ? undefined : { do: "reclaim", volume, pv };
}

/** For a volume that no claim awaits, and all the PersistentVolumes that name it. */
export function planReclaim(volume: LvmLogicalVolume | undefined, pvs: readonly PersistentVolume[]): PvAction[] {
  return pvs.flatMap((pv): PvAction | never[] => {
    if (pv.status?.phase === "Bound") return planBound(pv, pvs.length === 1 ? volume : undefined) ?? [];
    if (isDueForDeletion(pv)) return planDeletion(pv, volume, !pvs.every(isDueForDeletion)) ?? [];
    if (isDeleting(pv)) return planRemoval(pv) ?? [];
    return isReclaimable(pv) ? { do: "warnKept", pv } : [];
  });
}
