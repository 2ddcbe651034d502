import { holderOf } from "../api/claim-names.ts";
import { csiDriverName } from "../api/csi-names.ts";
import type { LvmLogicalVolume } from "../api/kinds/lvm-logical-volume.ts";
import type { LvmVolumeGroup } from "../api/kinds/lvm-volume-group.ts";
import type { VolumeMoveSpec } from "../api/kinds/volume-move.ts";
import { limits } from "../api/limits.ts";
import { isDeleting, objectKey } from "../api/object.ts";
import { formatQuantity, percentOf } from "../api/quantity.ts";
import { bytesOf, type Claim, handleOf, type PersistentVolume, type StorageClass } from "../kube/volume-kinds.ts";
import { controllerOf, isFinished } from "../kube/workload-kinds.ts";
import type { ScheduledPod } from "./pod-fit.ts";

// What moves with a claim, and what stands in the way. `forecast-move-target.ts` then finds it a place.

export interface MoveRequest extends VolumeMoveSpec {
  namespace: string;
}

/** A pod that uses claims, or one that a workload would make. */
export interface ClaimUser {
  /** Such as `pod db-0` or `StatefulSet db`. */
  name: string;
  pod: ScheduledPod;
  exists: boolean;
}

/** The objects that a claim's data is found by. */
export interface ClaimObjects {
  claim(key: string): Claim | undefined;
  pv(name: string): PersistentVolume | undefined;
  volume(name: string): LvmLogicalVolume | undefined;
  group(name: string): LvmVolumeGroup | undefined;
  storageClass(name: string): StorageClass | undefined;
  /** The names of the volume's snapshots. */
  snapshotsOf(volume: LvmLogicalVolume): string[];
  /** The other move that has taken the claim, as `namespace/name`. */
  moveOf(claim: Claim): string | undefined;
}

/** A bound claim of our driver. */
export interface LocalClaim {
  claim: Claim;
  pv: PersistentVolume;
  volume: LvmLogicalVolume;
  node: string;
  sizeBytes: bigint;
}

/** Claims that share pods, and so must be on one node. */
export interface Party {
  /** The one that was asked for comes first. */
  claims: [LocalClaim, ...LocalClaim[]];
  users: ClaimUser[];
  /** The users' volumes of other drivers, whose affinity holds for the target too. */
  foreign: PersistentVolume[];
}

export interface MoveRefusal {
  reason: "ClaimNotFound" | "NotMovable" | "TargetNotFound" | "ClaimBusy" | "NoTarget" | "AlreadyThere";
  message: string;
}

/** A growth that has been asked of the node counts, since it can end at any moment. */
export function sizeToMove({ spec, status }: LvmLogicalVolume): bigint {
  const wanted = percentOf(spec.size) === undefined ? bytesOf(spec.size) : 0n;
  return wanted > bytesOf(status?.actualSize) ? wanted : bytesOf(status?.actualSize);
}

export function claimNamesOf({ spec }: ScheduledPod): string[] {
  return spec.volumes?.flatMap((volume) => volume.persistentVolumeClaim?.claimName ?? []) ?? [];
}

/** The claim of a generic ephemeral volume. The eviction would delete it. */
export function goesWithPod({ metadata }: Claim): boolean {
  return metadata.ownerReferences?.some(({ kind, controller }) => kind === "Pod" && controller) ?? false;
}

function boundVolumeOf(objects: Pick<ClaimObjects, "pv">, claim: Claim): PersistentVolume | undefined {
  const pv = objects.pv(claim.spec.volumeName ?? "");
  return pv?.spec.claimRef?.uid === claim.metadata.uid ? pv : undefined;
}

function refusal(reason: MoveRefusal["reason"], { metadata }: Claim, why: string): MoveRefusal {
  return { reason, message: `claim ${objectKey(metadata)} ${why}` };
}

function whyUnmovable(claim: Claim, pv: PersistentVolume | undefined): string | undefined {
  if (isDeleting(claim)) return "is being deleted";
  if (!claim.spec.volumeName) return "has no volume yet, so there is nothing to move";
  if (pv && pv.spec.csi?.driver !== csiDriverName) return `is not of the driver ${csiDriverName}`;
  return goesWithPod(claim) ? "is an ephemeral volume, which is deleted with its pod" : undefined;
}

function localClaimOf(objects: ClaimObjects, claim: Claim): LocalClaim | MoveRefusal {
  const pv = boundVolumeOf(objects, claim);
  const why = whyUnmovable(claim, pv);
  if (why) return refusal("NotMovable", claim, why);
  if (!pv) return refusal("ClaimBusy", claim, `is not bound to PersistentVolume ${claim.spec.volumeName} just now`);
  const name = String(handleOf(pv, csiDriverName));
  const volume = objects.volume(name);
  const node = volume && objects.group(volume.spec.lvmVolumeGroupName)?.spec.local?.nodeName;
  if (!volume || !node || isDeleting(volume))
    return refusal("NotMovable", claim, `has lost its LVMLogicalVolume ${name} or that one's group, or is losing it`);
  return { claim, pv, volume, node, sizeBytes: sizeToMove(volume) };
}

/** The names of all claims that are tied to this one through pods, and those pods. */
function tiedTo(claimName: string, all: readonly ClaimUser[]): { names: string[]; users: ClaimUser[] } {
  const names = new Set([claimName]);
  const users = new Set<ClaimUser>();
  for (const name of names) {
    for (const user of all.filter(({ pod }) => !isFinished(pod) && claimNamesOf(pod).includes(name))) {
      users.add(user);
      for (const other of claimNamesOf(user.pod)) names.add(other);
    }
  }
  return { names: [...names], users: [...users] };
}

/** A pod's claim that has no volume yet is left out: it will be made where the pod goes. */
export function partyOf(objects: ClaimObjects, request: MoveRequest, all: readonly ClaimUser[]): Party | MoveRefusal {
  const { namespace, claimName } = request;
  const asked = objects.claim(objectKey({ namespace, name: claimName }));
  if (!asked) return { reason: "ClaimNotFound", message: `there is no claim ${claimName} in namespace ${namespace}` };
  const first = localClaimOf(objects, asked);
  if ("reason" in first) return first;
  const { names, users } = tiedTo(claimName, all);
  const party: Party = { claims: [first], users, foreign: [] };
  const others = names.slice(1).flatMap((name) => objects.claim(objectKey({ namespace, name })) ?? []);
  for (const claim of others.filter((each) => each.spec.volumeName && !isDeleting(each))) {
    const pv = boundVolumeOf(objects, claim);
    const other = pv && pv.spec.csi?.driver !== csiDriverName ? pv : localClaimOf(objects, claim);
    if ("reason" in other) return { ...other, message: `${other.message}, and shares a pod with claim ${claimName}` };
    if ("claim" in other) party.claims.push(other);
    else party.foreign.push(other);
  }
  return party;
}

export function whyHeldBack(objects: ClaimObjects, { claim, volume, sizeBytes }: LocalClaim): MoveRefusal | undefined {
  if (sizeBytes > limits.copiedVolumeBytes)
    return refusal("NotMovable", claim, `is past the limit of ${formatQuantity(limits.copiedVolumeBytes)} for a move`);
  const move = objects.moveOf(claim);
  const holder = move ? `VolumeMove ${move}` : holderOf(volume);
  return holder === undefined ? undefined : refusal("ClaimBusy", claim, `is busy until ${holder} has ended`);
}

export interface RestartedPod {
  name: string;
  /** False if no controller makes it again. */
  returns: boolean;
}

export function restartedAmong(users: readonly ClaimUser[]): RestartedPod[] {
  return users
    .filter(({ exists, pod }) => exists && !isDeleting(pod))
    .map(({ pod }) => ({ name: pod.metadata.name, returns: controllerOf(pod) !== undefined }));
}
