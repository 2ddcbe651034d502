import { handoverAnnotations, wasBoundHere } from "../../api/claim-names.ts";
import { findCondition, isTrue } from "../../api/conditions.ts";
import type { LvmLogicalVolume, LvmLogicalVolumeSpec } from "../../api/kinds/lvm-logical-volume.ts";
import { isDeleting } from "../../api/object.ts";
import { formatQuantity, percentOf } from "../../api/quantity.ts";
import { storageAnnotations } from "../../api/storage-names.ts";
import type { Claim, PersistentVolume } from "../../kube/volume-kinds.ts";
import type { Observed } from "../../proto/messages.ts";
import type { ClassOptions } from "./class-options.ts";
import { persistentVolumeFor } from "./persistent-volume.ts";
import { holdsDataOf } from "./reclaim-plan.ts";
import { annotationOf, awaitedBy } from "./records.ts";
import { bytesOf, requestedBytes } from "./sizes.ts";

/** The next write for a volume and its PersistentVolumes. Each leaves a state from which the next is found again. */
export type Step =
  | { do: "createPv" | "markBound" | "deletePv" | "releasePv" | "warnKept"; pv: PersistentVolume }
  | { do: "patchVolume"; volume: LvmLogicalVolume; patch: { metadata?: object; spec?: Partial<LvmLogicalVolumeSpec> } }
  /** Nobody has used the volume, and it is unwanted or cannot be made. With a `failure` its place is passed over. */
  | { do: "discard"; volume: LvmLogicalVolume; failure?: string }
  | { do: "reclaim"; volume: LvmLogicalVolume; pv: PersistentVolume };

/** A volume that a claim awaits. */
export interface Awaited {
  volume: LvmLogicalVolume;
  /** Undefined if its group's object or the Node is gone. */
  node: string | undefined;
  /** The last that its node said of a volume of that name. */
  report: Observed | undefined;
  pvs: readonly PersistentVolume[];
  /** Undefined if that claim is gone, or has another volume. */
  claim: Claim | undefined;
  options: ClassOptions | undefined;
  isUnused: boolean;
}

const refusals = ["ThinPoolNotReady", "ThinPoolNotFound", "GroupNotReady", "ValidationFailed"];

function endHandover(volume: LvmLogicalVolume): Step {
  const annotations = Object.fromEntries(Object.values(handoverAnnotations).map((name) => [name, null]));
  return { do: "patchVolume", volume, patch: { metadata: { annotations } } };
}

/** The object goes only with its agent's word that there is no volume, and only then is the claim placed again. */
function planGivingUp({ volume, node }: Awaited): Step | undefined {
  if (annotationOf(volume, storageAnnotations.uuid)) return undefined;
  const { phase, conditions } = volume.status ?? {};
  const { reason = "", message } = findCondition(conditions, "Ready") ?? {};
  if (["NotEnoughSpace", "GroupNotFound"].includes(reason) || node === undefined) return { do: "discard", volume };
  const hasFailed = refusals.includes(reason) || (reason === "CreationFailed" && phase === "Failed");
  return hasFailed ? { do: "discard", volume, failure: message } : undefined;
}

/** An adopted volume gets what a new one would have had. Kubernetes binds none that is smaller than the request. */
function planFitting(volume: LvmLogicalVolume, claim: Claim, { cleanup }: ClassOptions): Step | undefined {
  const wanted = requestedBytes(claim);
  const { size, volumeCleanup, type } = volume.spec;
  const takesCleanup = cleanup && !volumeCleanup && (type === "Thick" || cleanup !== "Discard");
  const spec = {
    ...(percentOf(size) === undefined && bytesOf(size) < wanted && { size: formatQuantity(wanted) }),
    ...(takesCleanup && { volumeCleanup: cleanup }),
  };
  return Object.keys(spec).length > 0 ? { do: "patchVolume", volume, patch: { spec } } : undefined;
}

/**
 * The size that was read back from LVM, or zero. The UUID must be on record first, so that the volume is never made
 * again. The status need not be, so with the report at hand that write is not waited for.
 */
function madeBytes({ volume, report }: Awaited): bigint {
  const uuid = annotationOf(volume, storageAnnotations.uuid);
  if (uuid === undefined) return 0n;
  const { conditions, actualSize } = volume.status ?? {};
  if (!report?.volume || report.uid !== volume.metadata.uid)
    return isTrue(conditions, "Ready") ? bytesOf(actualSize) : 0n;
  return report.volume.uuid === uuid && isTrue(report.conditions, "Ready") ? BigInt(report.volume.sizeBytes) : 0n;
}

function planFirstPv(awaited: Awaited, claim: Claim): Step | undefined {
  const { volume, node, options } = awaited;
  const givingUp = awaited.isUnused ? planGivingUp(awaited) : undefined;
  if (givingUp || !options || node === undefined) return givingUp;
  const fitting = planFitting(volume, claim, options);
  const sizeBytes = madeBytes(awaited);
  if (fitting || sizeBytes < requestedBytes(claim)) return fitting;
  return { do: "createPv", pv: persistentVolumeFor({ volume, node, sizeBytes }, claim, options) };
}

/** An adopted volume's old PersistentVolume is replaced: it may allow formatting, and that cannot be changed. */
function planReplacing(volume: LvmLogicalVolume, pv: PersistentVolume): Step {
  if (pv.status?.phase === "Bound") return endHandover(volume);
  return { do: isDeleting(pv) ? "releasePv" : "deletePv", pv };
}

export function planHandover(awaited: Awaited): Step | undefined {
  const { volume, pvs, claim, isUnused } = awaited;
  // A new volume has no old PersistentVolume. One that names another claim was passed on, as a populator does.
  const own = pvs.find((pv) => pv.spec.claimRef?.uid === awaitedBy(volume) || (isUnused && holdsDataOf(volume, pv)));
  // The mark lets the policy Delete act. A volume that may hold data gets it only once it is seen Bound.
  if (own) return !wasBoundHere(own) && isUnused ? { do: "markBound", pv: own } : endHandover(volume);
  const [old] = pvs;
  if (!claim) return isUnused && !old ? { do: "discard", volume } : endHandover(volume);
  return old ? planReplacing(volume, old) : planFirstPv(awaited, claim);
}
