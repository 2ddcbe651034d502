import { fieldAt } from "./json.ts";
import type { LvmLogicalVolume } from "./kinds/lvm-logical-volume.ts";
import { sha256 } from "./names.ts";
import type { KubeObject } from "./object.ts";

/** How `nodeward backup restore` asks the hub to replace the data of claims that exist. It is stored in clusters. */

/** On each claim of a request: that `RestoreRequest`, as JSON. The hub removes it when done, and a person to cancel. */
export const restoreRequestAnnotation = "nodeward.dev/restore";

/** On an LVMLogicalVolume that is to take the place of a claim's, until it does: that claim's namespace and name. */
export const restoreForAnnotation = "nodeward.dev/restore-for";

/** Replaced volumes count against no quota, so a claim may leave only so many. */
export const mostReplacedVolumes = 3;

export interface RequestedClaim {
  name: string;
  /** The UID of its PersistentVolume. The restore gives it another, so a request that is applied again does nothing. */
  pv: string;
  /** Either a VolumeBackup of its namespace, or an LVMLogicalVolume that an earlier restore replaced. */
  backup?: string;
  volume?: string;
}

/** Its claims are of one namespace. They come to lie on one node, and none changes before all can. */
export interface RestoreRequest {
  /** A UUID. */
  id: string;
  claims: RequestedClaim[];
  node?: string;
  salvage?: boolean;
  /** Only for a node that is retired by force. If its agent answers after all, the hub withdraws the request. */
  ifNodeLost?: boolean;
}

function isRequestedClaim(value: unknown): boolean {
  const has = (key: string): boolean => typeof fieldAt(value, key) === "string";
  const lacks = (key: string): boolean => fieldAt(value, key) === undefined;
  return has("name") && has("pv") && ((has("backup") && lacks("volume")) || (has("volume") && lacks("backup")));
}

function isRequestFor({ id, node = "", claims }: RestoreRequest, claim = ""): boolean {
  const names = claims.map(({ name }) => name);
  const hasId = typeof id === "string" && /^[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}$/.test(id);
  const isEachOnce = new Set(names).size === names.length;
  return hasId && typeof node === "string" && claims.every(isRequestedClaim) && isEachOnce && names.includes(claim);
}

/** "invalid" for an annotation that is no request, or one that does not name this claim. */
export function restoreRequestOf(claim: KubeObject | undefined): RestoreRequest | "invalid" | undefined {
  const text = claim?.metadata.annotations?.[restoreRequestAnnotation];
  if (text === undefined) return undefined;
  try {
    const request = JSON.parse(text) as RestoreRequest;
    return isRequestFor(request, claim?.metadata.name) ? request : "invalid";
  } catch {
    return "invalid";
  }
}

/** The LVMLogicalVolume that the request gives a claim. */
export function restoredVolumeName(
  { id }: RestoreRequest,
  wanted: RequestedClaim,
  claimUid: string | undefined,
): string {
  return wanted.volume ?? `pvc-${claimUid}-${sha256(`${id}/${wanted.pv}/${wanted.backup}`).slice(0, 8)}`;
}

export function restoreFor(volume: LvmLogicalVolume | undefined): string | undefined {
  return volume?.metadata.annotations?.[restoreForAnnotation];
}
