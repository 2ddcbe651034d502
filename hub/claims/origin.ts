import type { LvmLogicalVolume } from "../../api/kinds/lvm-logical-volume.ts";
import { isDeleting, objectKey } from "../../api/object.ts";
import { formatQuantity } from "../../api/quantity.ts";
import { volumeConditions } from "../../api/reasons/storage.ts";
import { bytesOf, type Claim, type PersistentVolume, requestedBytes } from "../../kube/volume-kinds.ts";
import { holdsDataOf, uuidOfPv } from "../inventory/inventory.ts";
import type { ClassOptions } from "./class-options.ts";

/** Where a new volume's first data comes from. Only a blank one is ever zeroed or formatted. */
export type VolumeOrigin =
  | { kind: "blank" }
  | { kind: "claim"; namespace: string | undefined; name: string }
  | { kind: "snapshot"; name: string }
  /** A volume populator has a blank claim of its own provisioned, fills it, and passes its PersistentVolume on. */
  | { kind: "populator"; apiGroup: string; sourceKind: string; name: string };

/** The only reader of a claim's data source. The API server allows no kind but a claim without a group. */
export function originOf({ metadata, spec: { dataSourceRef: source } }: Claim): VolumeOrigin {
  if (!source) return { kind: "blank" };
  const { apiGroup, kind, name, namespace = metadata.namespace } = source;
  if (!apiGroup) return { kind: "claim", namespace, name };
  if (apiGroup === "snapshot.storage.k8s.io" && kind === "VolumeSnapshot") return { kind: "snapshot", name };
  return { kind: "populator", apiGroup, sourceKind: kind, name };
}

/** The namespace and name of the claim that this one is a clone of. */
export function clonedKeyOf(claim: Claim): string | undefined {
  const origin = originOf(claim);
  return origin.kind === "claim" ? objectKey(origin) : undefined;
}

/** The claim to be cloned, and what stands behind it. */
interface CloneSource {
  name: string;
  claim: Claim | undefined;
  pv: PersistentVolume | undefined;
  volume: LvmLogicalVolume | undefined;
}

type ClonePlan =
  { volume: LvmLogicalVolume; sizeBytes: bigint } | { reason: "SourceNotReady" | "CannotClone"; why: string };

type WholeSource = { [Part in keyof CloneSource]: NonNullable<CloneSource[Part]> };

function refusalOf(claim: Claim, options: ClassOptions, source: WholeSource): string | undefined {
  const pool = source.volume.spec.thin?.poolName;
  if (!pool) return "is a thick volume, and only those of a StorageClass with the parameter thinPool can be cloned";
  if (pool !== options.thinPool)
    return `is in thin pool ${pool}, which the StorageClass's parameter thinPool must name`;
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
  return volumeConditions.ready.isTrue(volume.status?.conditions) ? undefined : `has the ${object}, which is not Ready`;
}

/** A clone is a thin snapshot, so it can only be made beside its source. */
export function planClone(claim: Claim, options: ClassOptions, source: CloneSource): ClonePlan {
  const { name, claim: original, pv, volume } = source;
  const waiting = (why: string): ClonePlan => ({ reason: "SourceNotReady", why: `the source claim ${name} ${why}` });
  const refused = (why: string): ClonePlan => ({ reason: "CannotClone", why: `the source claim ${name} ${why}` });
  if (!original || isDeleting(original)) return waiting("does not exist, or is being deleted");
  if (!pv) return waiting("is not bound yet");
  if (!volume) return refused("has no LVMLogicalVolume behind it");
  const refusal = refusalOf(claim, options, { name, claim: original, pv, volume });
  if (refusal) return refused(refusal);
  const trouble = troubleOf(volume, pv);
  if (trouble) return waiting(trouble);
  const [wanted, actual] = [requestedBytes(claim), bytesOf(volume.status?.actualSize)];
  return { volume, sizeBytes: wanted > actual ? wanted : actual };
}
