/**
 * Points a bound claim, with its name and UID, at another volume. Neither the claim's `volumeName` nor a
 * PersistentVolume's source and affinity can be changed, so the PersistentVolume is deleted and made again.
 *
 * `commitSwap` writes the whole new PersistentVolume on the coming LVMLogicalVolume, and `hub/claims/` does the rest,
 * whatever is killed meanwhile. It is over when `hasSwapped` says so. The caller must first see to it that nothing can
 * mount the former volume, and must not delete the coming one afterwards.
 *
 * `planSwap` and `advanceSwap` know no driver, and also serve a swap whose record is kept elsewhere.
 */

import {
  boundAsAnnotation,
  persistentVolumeFinalizer,
  provisioningAnnotations,
  selectedNodeOf,
  swapAnnotations,
  swappedToAnnotation,
} from "../api/claim-names.ts";
import { csiDriverName, topologyKey, volumeAttributes } from "../api/csi-names.ts";
import { headerBytesOf, isEncrypted } from "../api/encryption.ts";
import { fieldAt } from "../api/json.ts";
import type { LvmLogicalVolume } from "../api/kinds/lvm-logical-volume.ts";
import { labelValueFor } from "../api/names.ts";
import { isDeleting, objectKey } from "../api/object.ts";
import { formatQuantity } from "../api/quantity.ts";
import { lvmLogicalVolumes } from "../api/resources.ts";
import { storageAnnotations } from "../api/storage-names.ts";
import { ignoring } from "../kube/api-error.ts";
import type { KubeClient } from "../kube/client.ts";
import { bytesOf, type Claim, claims, type PersistentVolume, persistentVolumes } from "../kube/volume-kinds.ts";

/** All that is needed to finish a swap. It is stored in clusters. */
export interface SwapRecord {
  /** Of the PersistentVolume that goes. */
  formerUid: string;
  /** Its LVMLogicalVolume, unless it is another driver's. */
  formerVolume?: string;
  /** The one that comes. It has the same name, the former's reclaim policy, and the claim's UID in `claimRef`. */
  pv: PersistentVolume;
  /** The node of the coming volume. */
  node: string;
}

export type SwapStep =
  | { do: "retain" | "delete" | "release" | "create"; pv: PersistentVolume }
  | { do: "rebind"; claim: Claim; annotations: Record<string, string> }
  /** For the controller manager to see the new PersistentVolume. */
  | { do: "wait" }
  | { do: "blocked"; why: string }
  | { do: "finish"; pv: PersistentVolume };

/** The affinity of a PersistentVolume of ours. */
export function affinityTo(node: string): PersistentVolume["spec"]["nodeAffinity"] {
  const matchExpressions = [{ key: topologyKey, operator: "In" as const, values: [labelValueFor(node)] }];
  return { required: { nodeSelectorTerms: [{ matchExpressions }] } };
}

/** The volume that a claim is to get. */
export interface SwapTarget {
  /** It has been read back from LVM, and its data is whole. */
  volume: LvmLogicalVolume;
  node: string;
  /** True for a copy of the former's bytes, which may still be formatted if the former could. Other data never is. */
  isCopy: boolean;
  /** For a volume that is known never to have been formatted: the filesystem that it is to get. */
  blankAs?: string;
}

type CsiSource = PersistentVolume["spec"]["csi"];

function metadataAfter({ metadata }: PersistentVolume): PersistentVolume["metadata"] {
  const { name, labels, ownerReferences } = metadata;
  const { [boundAsAnnotation]: _, ...annotations } = metadata.annotations ?? {};
  const { provisionedBy } = provisioningAnnotations;
  if (!(provisionedBy in annotations)) return { name, labels, ownerReferences, annotations };
  const provisioned = { ...annotations, [provisionedBy]: csiDriverName };
  return { name, labels, ownerReferences, annotations: provisioned, finalizers: [persistentVolumeFinalizer] };
}

function sourceAfter(ours: CsiSource, { volume, isCopy, blankAs }: SwapTarget, uuid: string): CsiSource {
  const { fsType, volumeAttributes: had = {} } = (isCopy ? ours : undefined) ?? {};
  const mayFormat = blankAs !== undefined || had[volumeAttributes.mayFormat] === "true";
  const { nodeStageSecretRef, nodePublishSecretRef, nodeExpandSecretRef } = ours ?? {};
  const encrypted = isEncrypted({ spec: { csi: ours } });
  return {
    ...(encrypted && { nodeStageSecretRef, nodePublishSecretRef, nodeExpandSecretRef }),
    driver: csiDriverName,
    volumeHandle: volume.metadata.name,
    // Without one, the driver mounts whatever the volume holds.
    fsType: blankAs ?? fsType,
    volumeAttributes: {
      [volumeAttributes.uuid]: uuid,
      ...(mayFormat && { [volumeAttributes.mayFormat]: "true" }),
      ...(encrypted && { [volumeAttributes.encrypted]: "true" }),
    },
  };
}

/** Its UUID in LVM, and the size that its claim gets. Kubernetes lets no claim's volume shrink. */
function madeFor({ metadata, spec }: PersistentVolume, volume: LvmLogicalVolume): { uuid: string; sizeBytes: bigint } {
  const uuid = volume.metadata.annotations?.[storageAnnotations.uuid];
  const sizeBytes = bytesOf(volume.status?.actualSize) - headerBytesOf({ spec });
  const object = `LVMLogicalVolume ${volume.metadata.name}`;
  if (!uuid) throw new Error(`${object} has not been made yet`);
  if (sizeBytes < bytesOf(spec.capacity?.storage))
    throw new Error(`${object} is smaller than PersistentVolume ${metadata.name}`);
  return { uuid, sizeBytes };
}

/** The former PersistentVolume, which may be another driver's, with all that its users gave it and the new volume. */
export function swapRecordFor(former: PersistentVolume, target: SwapTarget): SwapRecord {
  const { claimRef, csi } = former.spec;
  if (!claimRef?.uid) throw new Error(`PersistentVolume ${former.metadata.name} has no claim`);
  const { namespace, name, uid } = claimRef;
  const { uuid, sizeBytes } = madeFor(former, target.volume);
  const ours = csi?.driver === csiDriverName ? csi : undefined;
  const spec = {
    ...former.spec,
    capacity: { storage: formatQuantity(sizeBytes) },
    claimRef: { apiVersion: "v1", kind: claims.kind, namespace, name, uid },
    csi: sourceAfter(ours, target, uuid),
    nodeAffinity: affinityTo(target.node),
  };
  const pv = { metadata: metadataAfter(former), spec };
  return { formerUid: former.metadata.uid ?? "", formerVolume: ours?.volumeHandle, pv, node: target.node };
}

/** The swap that is bringing this volume to a claim. One that was restored from a backup of the objects is void. */
export function swapOf(volume: LvmLogicalVolume | undefined): SwapRecord | undefined {
  const text = volume?.metadata.annotations?.[swapAnnotations.record];
  if (!volume || text === undefined) return undefined;
  try {
    const record: unknown = JSON.parse(text);
    const isOwn = fieldAt(record, "volumeUid") === volume.metadata.uid;
    return isOwn && fieldAt(record, "pv", "spec", "claimRef", "uid") ? (record as SwapRecord) : undefined;
  } catch {
    return undefined;
  }
}

/** Whether the PersistentVolume is this volume's, and nothing of the swap is left to do. */
export function hasSwapped(volume: LvmLogicalVolume, pv: PersistentVolume | undefined): boolean {
  const { driver, volumeHandle } = pv?.spec.csi ?? {};
  return driver === csiDriverName && volumeHandle === volume.metadata.name && !swapOf(volume);
}

/**
 * The one write after which there is no way back, and gives its answer. It fails with 409 unless the coming volume is
 * as it was seen, and throws if the PersistentVolume is no longer the one that was seen. `annotations` go on the coming
 * volume in the same write, and null removes one.
 */
export async function commitSwap(
  client: KubeClient,
  former: PersistentVolume,
  target: SwapTarget,
  annotations: Record<string, string | null> = {},
): Promise<LvmLogicalVolume> {
  const { volume } = target;
  if (swapOf(volume)) return volume;
  if (isDeleting(volume)) throw new Error(`LVMLogicalVolume ${volume.metadata.name} is being deleted`);
  const live = await client.get(persistentVolumes, former.metadata);
  if (!live?.spec.claimRef || live.metadata.uid !== former.metadata.uid || live.status?.phase !== "Bound")
    throw new Error(`PersistentVolume ${former.metadata.name} has been replaced, or has lost its claim`);
  const marks = {
    ...annotations,
    [swapAnnotations.record]: JSON.stringify({ ...swapRecordFor(live, target), volumeUid: volume.metadata.uid }),
    [swapAnnotations.replaced]: null,
    [swapAnnotations.heldBy]: null,
    [storageAnnotations.claim]: objectKey(live.spec.claimRef),
  };
  return client.patchSeen(lvmLogicalVolumes, volume, { metadata: { annotations: marks } });
}

function planRemoval(pv: PersistentVolume): SwapStep {
  // Its provisioner would take the data of a PersistentVolume that is deleted under the policy Delete.
  if (pv.spec.persistentVolumeReclaimPolicy !== "Retain") return { do: "retain", pv };
  return { do: isDeleting(pv) ? "release" : "delete", pv };
}

function planRebinding({ node }: SwapRecord, pv: PersistentVolume, claim: Claim): SwapStep {
  const { uid = "" } = pv.metadata;
  if (claim.metadata.annotations?.[swappedToAnnotation] === uid) return { do: "finish", pv };
  if ((pv.status?.phase ?? "Pending") === "Pending") return { do: "wait" };
  const selected = selectedNodeOf(claim) !== undefined && { [provisioningAnnotations.selectedNode]: node };
  return { do: "rebind", claim, annotations: { [swappedToAnnotation]: uid, ...selected } };
}

function sourceOf({ spec: { csi } }: PersistentVolume): string | undefined {
  return csi && `${csi.driver} ${csi.volumeHandle}`;
}

/** The next step, from live reads of the PersistentVolume and the claim of the record's names. */
export function planSwap(record: SwapRecord, pv: PersistentVolume | undefined, claim: Claim | undefined): SwapStep {
  // Also if the claim is gone. It is then Released at once, and its policy decides.
  if (!pv) return { do: "create", pv: record.pv };
  const { name, uid } = pv.metadata;
  if (uid === record.formerUid) return planRemoval(pv);
  if (sourceOf(pv) !== sourceOf(record.pv))
    return { do: "blocked", why: `another PersistentVolume has taken the name ${name}, and must be deleted` };
  const isOwn = claim !== undefined && claim.metadata.uid === record.pv.spec.claimRef?.uid;
  return isOwn ? planRebinding(record, pv, claim) : { do: "finish", pv };
}

/** Takes steps for as long as they are writes, and gives the first that is none. */
export async function advanceSwap(
  client: KubeClient,
  record: SwapRecord,
): Promise<Extract<SwapStep, { do: "wait" | "blocked" | "finish" }>> {
  const { metadata, spec } = record.pv;
  for (;;) {
    const [pv, claim] = await Promise.all([
      client.get(persistentVolumes, metadata),
      spec.claimRef && client.get(claims, spec.claimRef),
    ]);
    const step = planSwap(record, pv, claim);
    if (step.do === "wait" || step.do === "blocked" || step.do === "finish") return step;
    await takeSwapStep(client, step);
  }
}

function takeSwapStep(client: KubeClient, step: Exclude<SwapStep, { do: "wait" | "blocked" | "finish" }>) {
  if (step.do === "rebind") {
    const { claim, annotations } = step;
    return ignoring(
      [404],
      client.patch(claims, claim.metadata, { metadata: { uid: claim.metadata.uid, annotations } }),
    );
  }
  const { name, uid, resourceVersion } = step.pv.metadata;
  const patch = (change: { metadata?: object; spec?: object }): Promise<unknown> =>
    ignoring([404], client.patch(persistentVolumes, { name }, { ...change, metadata: { ...change.metadata, uid } }));
  switch (step.do) {
    case "retain":
      return patch({ spec: { persistentVolumeReclaimPolicy: "Retain" } });
    case "delete":
      // With the version that was seen to be Retain. If it has changed since, the next round looks again.
      return ignoring([409], client.delete(persistentVolumes, { name, uid, resourceVersion }));
    case "release":
      return patch({ metadata: { finalizers: null } });
    case "create":
      return client.create(persistentVolumes, step.pv);
  }
}
