import { restoreAnnotations, restoreSourceOf, restoreSourceOn } from "../../api/backup-names.ts";
import { holderOf } from "../../api/claim-names.ts";
import { csiDriverName } from "../../api/csi-names.ts";
import { isEncrypted, isLuks, keySecretAnnotation, luksHeaderBytes } from "../../api/encryption.ts";
import type { LvmLogicalVolume, LvmLogicalVolumeSpec } from "../../api/kinds/lvm-logical-volume.ts";
import type { LvmLogicalVolumeSnapshot } from "../../api/kinds/lvm-logical-volume-snapshot.ts";
import type { VolumeBackup } from "../../api/kinds/volume-backup.ts";
import { hasFinalizer, isDeleting, objectKey } from "../../api/object.ts";
import { formatQuantity, roundUp } from "../../api/quantity.ts";
import { backupConditions, restoreConditions } from "../../api/reasons/backups.ts";
import { volumeConditions } from "../../api/reasons/storage.ts";
import { snapshotContentAnnotation } from "../../api/snapshot-names.ts";
import { groupOfSnapshot, storageAnnotations } from "../../api/storage-names.ts";
import { snapshotNames, type VolumeSnapshot, type VolumeSnapshotContent } from "../../kube/snapshot-kinds.ts";
import { bytesOf, type Claim, type PersistentVolume, requestedBytes } from "../../kube/volume-kinds.ts";
import { holdsDataOf, uuidOfPv } from "../inventory/inventory.ts";
import { type ClassOptions, neededBytes } from "./class-options.ts";
import { encryptionMismatch, headerBytesFor } from "./key-secret.ts";

// Whether a claim can be filled from the claim, the snapshot or the backup that it names, and with what volume.

/** SourceNotReady may pass by itself. */
export interface Objection {
  reason: "SourceNotReady" | "CannotClone" | "CannotRestore";
  why: string;
}

/** A volume that its node makes from another of the same group. */
export interface CopyPlan {
  source: NonNullable<LvmLogicalVolumeSpec["source"]>;
  group: string;
  sizeBytes: bigint;
}

/** The claim to be cloned, and what stands behind it. */
interface CloneSource {
  name: string;
  claim: Claim | undefined;
  pv: PersistentVolume | undefined;
  volume: LvmLogicalVolume | undefined;
}

type WholeSource = { [Part in keyof CloneSource]: NonNullable<CloneSource[Part]> };

/** A volume is its claim's request rounded up, and a claim that asks for the same again must not count as smaller. */
const usualExtentBytes = 4n * 2n ** 20n;

export function largest(...sizes: bigint[]): bigint {
  return sizes.reduce((most, each) => (each > most ? each : most));
}

/** A copy has the type of its source, and a thin one its pool too. */
function poolMismatch(pool: string | undefined, { thinPool }: ClassOptions): string | undefined {
  if (pool === thinPool) return undefined;
  return pool
    ? `is in thin pool ${pool}, which the StorageClass's parameter thinPool must name`
    : "is thick, so the StorageClass must not have the parameter thinPool";
}

function cloneRefusal(claim: Claim, options: ClassOptions, source: WholeSource): string | undefined {
  const mismatch =
    encryptionMismatch(isEncrypted(source.pv), options.keySecret !== undefined) ??
    poolMismatch(source.volume.spec.thin?.poolName, options);
  if (mismatch) return mismatch;
  if (claim.spec.volumeMode !== source.claim.spec.volumeMode)
    return `has volumeMode ${source.claim.spec.volumeMode}, and a clone must have the same`;
  const { fsType = options.fsType } = source.pv.spec.csi ?? {};
  if (fsType !== options.fsType) return `holds ${fsType}, and the StorageClass asks for ${options.fsType}`;
  const sourceBytes = requestedBytes(source.claim);
  return requestedBytes(claim) < sourceBytes
    ? `asks for ${formatQuantity(sourceBytes)}, and a clone cannot ask for less`
    : undefined;
}

function troubleOf(volume: LvmLogicalVolume, pv: PersistentVolume): string | undefined {
  const object = `LVMLogicalVolume ${volume.metadata.name}`;
  if (uuidOfPv(pv) && !holdsDataOf(volume, pv)) return `has its data in another volume than that of ${object}`;
  if (holderOf(volume)) return `is held by ${holderOf(volume)}, and is cloned once that has ended`;
  return volumeConditions.ready.isTrue(volume.status?.conditions) ? undefined : `has the ${object}, which is not Ready`;
}

export function planClone(claim: Claim, options: ClassOptions, source: CloneSource): CopyPlan | Objection {
  const { name, claim: original, pv, volume } = source;
  const waiting = (why: string): Objection => ({ reason: "SourceNotReady", why: `the source claim ${name} ${why}` });
  const refused = (why: string): Objection => ({ reason: "CannotClone", why: `the source claim ${name} ${why}` });
  if (!original || isDeleting(original)) return waiting("does not exist, or is being deleted");
  if (!pv) return waiting("is not bound yet");
  if (!volume) return refused("has no LVMLogicalVolume behind it");
  const refusal = cloneRefusal(claim, options, { name, claim: original, pv, volume });
  if (refusal) return refused(refusal);
  const trouble = troubleOf(volume, pv);
  if (trouble) return waiting(trouble);
  return {
    source: { kind: "LVMLogicalVolume", name: volume.metadata.name },
    group: volume.spec.lvmVolumeGroupName,
    sizeBytes: largest(requestedBytes(claim) + headerBytesFor(options), bytesOf(volume.status?.actualSize)),
  };
}

/** The VolumeSnapshot that a claim names, and what stands behind it. */
export interface SnapshotSource {
  name: string;
  snapshot: VolumeSnapshot | undefined;
  content: VolumeSnapshotContent | undefined;
  cut: LvmLogicalVolumeSnapshot | undefined;
  /** Of its group, where known. */
  extentBytes?: bigint;
}

/** Anyone can write a VolumeSnapshot that names any content. Only the content's word gives a namespace its data. */
function contentRefusal({ metadata }: VolumeSnapshot, content: VolumeSnapshotContent): string | undefined {
  const { driver, volumeSnapshotRef: ref } = content.spec;
  const object = `VolumeSnapshotContent ${content.metadata.name}`;
  if (ref.uid !== metadata.uid || objectKey(ref) !== objectKey(metadata))
    return `names the ${object}, which belongs to another VolumeSnapshot`;
  return driver === csiDriverName ? undefined : `is of the driver ${driver}, not of ${csiDriverName}`;
}

function modeRefusal(
  claim: Claim,
  { metadata, spec }: VolumeSnapshotContent,
  held: string | undefined,
): string | undefined {
  const { volumeMode = "Filesystem" } = claim.spec;
  const { allowVolumeModeChange } = snapshotNames;
  const cutMode = spec.sourceVolumeMode ?? (held && (held === "block" ? "Block" : "Filesystem"));
  if (!cutMode || cutMode === volumeMode || metadata.annotations?.[allowVolumeModeChange] === "true") return undefined;
  return `has volumeMode ${cutMode}; for ${volumeMode}, an admin must annotate VolumeSnapshotContent ${metadata.name} ${allowVolumeModeChange}=true`;
}

function cutRefusal(
  claim: Claim,
  options: ClassOptions,
  content: VolumeSnapshotContent,
  cut: LvmLogicalVolumeSnapshot,
): string | undefined {
  const { annotations = {}, name } = cut.metadata;
  const { [storageAnnotations.uuid]: uuid, [snapshotContentAnnotation]: held } = annotations;
  if ((content.metadata.annotations?.[storageAnnotations.uuid] ?? uuid) !== uuid)
    return `was cut as another snapshot than the present LVMLogicalVolumeSnapshot ${name}`;
  if (claim.spec.volumeMode !== "Block" && ![undefined, "block", options.fsType].includes(held))
    return `holds ${held}, and the StorageClass asks for ${options.fsType}`;
  return (
    modeRefusal(claim, content, held) ?? poolMismatch(annotations[storageAnnotations.thinPool] || undefined, options)
  );
}

function isUsable(cut: LvmLogicalVolumeSnapshot): boolean {
  const isTypeKnown = cut.metadata.annotations?.[storageAnnotations.thinPool] !== undefined;
  return !isDeleting(cut) && cut.status?.phase === "Created" && isTypeKnown;
}

function objectionsTo(source: string): Record<"waiting" | "refused", (why: string) => Objection> {
  return {
    waiting: (why) => ({ reason: "SourceNotReady", why: `${source} ${why}` }),
    refused: (why) => ({ reason: "CannotRestore", why: `${source} ${why}` }),
  };
}

function planFromCut(
  claim: Claim,
  options: ClassOptions,
  source: SnapshotSource,
  content: VolumeSnapshotContent,
): CopyPlan | Objection {
  const { name, cut, extentBytes = usualExtentBytes } = source;
  const { waiting, refused } = objectionsTo(`VolumeSnapshot ${name}`);
  if (!cut || !isUsable(cut))
    return waiting(`has the LVMLogicalVolumeSnapshot ${content.status?.snapshotHandle}, which is gone or not ready`);
  const isCutEncrypted = Boolean(cut.metadata.annotations?.[keySecretAnnotation]);
  const refusal =
    encryptionMismatch(isCutEncrypted, options.keySecret !== undefined) ?? cutRefusal(claim, options, content, cut);
  if (refusal) return refused(refusal);
  const [sizeBytes, cutBytes] = [roundUp(neededBytes(claim, options), extentBytes), bytesOf(cut.status?.size)];
  if (sizeBytes < cutBytes)
    return refused(`has ${formatQuantity(cutBytes - headerBytesFor(options))}, and the claim cannot ask for less`);
  return {
    source: { kind: "LVMLogicalVolumeSnapshot", name: cut.metadata.name },
    group: groupOfSnapshot(cut),
    sizeBytes,
  };
}

export function planFromSnapshot(claim: Claim, options: ClassOptions, source: SnapshotSource): CopyPlan | Objection {
  const { name, snapshot, content } = source;
  const { waiting, refused } = objectionsTo(`VolumeSnapshot ${name}`);
  if (!snapshot) return waiting("does not exist");
  if (isDeleting(snapshot) && !hasFinalizer(snapshot, snapshotNames.sourceFinalizer))
    return refused("is being deleted");
  const { readyToUse, error } = snapshot.status ?? {};
  if (!readyToUse || !content) return waiting(["is not ready to use", error?.message].filter(Boolean).join(": "));
  const foreign = contentRefusal(snapshot, content);
  return foreign ? refused(foreign) : planFromCut(claim, options, source, content);
}

/** What a backup is to be restored into. */
export interface BackupTarget {
  volumeMode: Claim["spec"]["volumeMode"];
  /** Undefined where any will do. */
  fsType: string | undefined;
  /** With the header, if it is encrypted. */
  sizeBytes: bigint;
  isEncrypted: boolean;
  salvage: boolean;
}

/** A volume that its node fills from a store. */
export interface FillPlan {
  sizeBytes: bigint;
  annotations: Record<string, string>;
}

function contentMismatch(
  { status = {} }: VolumeBackup,
  { volumeMode = "Filesystem", fsType }: BackupTarget,
): string | undefined {
  const { content, claim } = status;
  const hadMode = claim?.volumeMode ?? (content === "block" ? "Block" : "Filesystem");
  if (hadMode !== volumeMode) return `has volumeMode ${hadMode}, and the claim must have the same`;
  if (!fsType || ["block", "luks", "blank", fsType].includes(String(content))) return undefined;
  return `holds ${content}, and the claim is to have ${fsType}; take a StorageClass whose csi.storage.k8s.io/fstype is ${content}`;
}

/** A backup of a volume that was never used holds nothing, and suits any class. */
function kindRefusal(backup: VolumeBackup, target: BackupTarget): string | undefined {
  const content = backup.status?.content;
  const mismatch = content === "blank" ? undefined : encryptionMismatch(isLuks(content), target.isEncrypted);
  return mismatch ?? contentMismatch(backup, target);
}

function backupRefusal(backup: VolumeBackup, target: BackupTarget): string | undefined {
  const { claim, volumeBytes, missing } = backup.status ?? {};
  if (missing) return "is no longer in its store";
  const headerBytes = target.isEncrypted ? luksHeaderBytes : 0n;
  const leastBytes = bytesOf(claim?.size ?? volumeBytes);
  const isSmaller = roundUp(target.sizeBytes - headerBytes, usualExtentBytes) < leastBytes;
  const smaller = `is of a claim of ${formatQuantity(leastBytes)}, and the claim cannot ask for less`;
  return kindRefusal(backup, target) ?? (isSmaller ? smaller : undefined);
}

export function planFromBackup(
  name: string,
  backup: VolumeBackup | undefined,
  target: BackupTarget,
): FillPlan | Objection {
  const { waiting, refused } = objectionsTo(`VolumeBackup ${name}`);
  if (!backup) return waiting("does not exist in this namespace");
  if (isDeleting(backup)) return refused("is being deleted");
  const { phase = "Pending", conditions } = backup.status ?? {};
  if (phase === "Failed") return refused(`has Failed: ${backupConditions.ready.find(conditions)?.message}`);
  const source = restoreSourceOf(backup);
  if (!source) return waiting(`has not Succeeded yet, and is ${phase}`);
  const refusal = backupRefusal(backup, target);
  if (refusal) return refused(refusal);
  return {
    sizeBytes: largest(target.sizeBytes, BigInt(source.volumeBytes)),
    annotations: {
      [storageAnnotations.filledBy]: `VolumeBackup ${objectKey(backup.metadata)}`,
      [restoreAnnotations.source]: JSON.stringify(source),
      ...(target.salvage && { [restoreAnnotations.salvage]: "true" }),
    },
  };
}

/** Its node says Ready a moment before the hub has recorded whether the restore was whole or salvaged. */
export function awaitsFill(volume: LvmLogicalVolume): boolean {
  return restoreSourceOn(volume) !== undefined && !restoreConditions.restored.isTrue(volume.status?.conditions);
}

/** As a merge patch, what goes from a restored volume once its claim has it. */
export const endOfFill = { [restoreAnnotations.source]: null, [restoreAnnotations.progress]: null };
