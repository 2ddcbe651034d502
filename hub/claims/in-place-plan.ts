import { holderOf, replacedFor } from "../../api/claim-names.ts";
import type { Finding } from "../../api/conditions.ts";
import { headerBytesOf, isEncrypted } from "../../api/encryption.ts";
import type { LvmLogicalVolume } from "../../api/kinds/lvm-logical-volume.ts";
import type { VolumeBackup } from "../../api/kinds/volume-backup.ts";
import { isDeleting, objectKey } from "../../api/object.ts";
import { formatQuantity } from "../../api/quantity.ts";
import type { ReasonOf } from "../../api/reasons/reasons.ts";
import { claimConditions, volumeConditions } from "../../api/reasons/storage.ts";
import {
  mostReplacedVolumes,
  type RequestedClaim,
  type RestoreRequest,
  restoreFor,
} from "../../api/restore-request.ts";
import { storageAnnotations } from "../../api/storage-names.ts";
import { bytesOf, type Claim, type PersistentVolume, requestedBytes } from "../../kube/volume-kinds.ts";
import { volumeNameIn } from "../inventory/inventory.ts";
import { restoreStateOf, volumeStateOf } from "./claim-status.ts";
import type { ClassOptions } from "./class-options.ts";
import { awaitsFill, type FillPlan, largest, type Objection, planFromBackup } from "./source-plans.ts";

/** One claim of a request, which still has the volume that it had. */
export interface Member {
  wanted: RequestedClaim;
  claim: Claim;
  pv: PersistentVolume;
  options: ClassOptions;
  backup: VolumeBackup | undefined;
  /** Its present volume. A retirement takes the object away. */
  former: LvmLogicalVolume | undefined;
  formerNode: string | undefined;
  /** How the retirement of that node has ended. */
  ending: "Forced" | "Acknowledged" | undefined;
  /** Its node has listed all that it holds, and has neither an object nor an orphan for the volume. */
  isGone: boolean;
  /** Those of the two volumes' nodes whose agents are not connected. What they last said may no longer hold. */
  away: string[];
  targetNode: string | undefined;
  targetName: string;
  target: LvmLogicalVolume | undefined;
  /** The names of the volumes that earlier restores have replaced. */
  replaced: string[];
}

export type InPlaceStep =
  /** By the claim's name. */
  | { do: "wait"; findings: Map<string, Finding> }
  /** The present volumes, against growth and moves. */
  | { do: "hold" | "fence"; members: Member[] }
  /** A replaced volume that is to come back. */
  | { do: "mark"; members: Member[] }
  | { do: "make"; members: (Member & { fill: FillPlan })[] }
  /** Stop the pods, and commit if none is left and nothing is `open`. */
  | { do: "switch"; open: Member[] };

type Reason = ReasonOf<typeof claimConditions.restoring>;

export function restoring(reason: Reason, message: string): Finding {
  return claimConditions.restoring.make(true, reason, message);
}

export function holderFor(claim: string): string {
  return `the restore of claim ${claim}`;
}

export function fenceOn(volume: LvmLogicalVolume | undefined): string | undefined {
  return volume?.metadata.annotations?.[storageAnnotations.fence];
}

/** The annotations that lift the volume's fence, if a restore has set one. */
export function unfenced(volume: LvmLogicalVolume): Record<string, string | null> {
  const fence = fenceOn(volume);
  return fence ? { [storageAnnotations.fence]: null, [storageAnnotations.unfence]: fence } : {};
}

/** Those of a claim's replaced volumes that a restore has left, and not a move. */
export function keptBy(replaced: readonly LvmLogicalVolume[]): LvmLogicalVolume[] {
  return replaced.filter((volume) => fenceOn(volume) !== undefined && !isDeleting(volume));
}

type Source = Pick<Member, "wanted" | "claim" | "pv" | "backup" | "former" | "target" | "replaced"> & {
  /** Undefined where it is not known. */
  fsType: string | undefined;
};

function whyNotBack({ wanted, claim, pv, target }: Source): string | undefined {
  const object = `LVMLogicalVolume ${wanted.volume}`;
  if (!target || isDeleting(target) || replacedFor(target) !== objectKey(claim.metadata) || !fenceOn(target))
    return `${object} is not a volume that a restore has replaced for this claim`;
  const [hasBytes, needsBytes] = [
    bytesOf(target.status?.actualSize),
    bytesOf(pv.spec.capacity?.storage) + headerBytesOf(pv),
  ];
  return hasBytes < needsBytes
    ? `the claim has grown; first set spec.size of ${object} to ${formatQuantity(needsBytes)}`
    : undefined;
}

/** What the claim would be given, or why it cannot. The command line asks the same before it asks the hub. */
export function planSource(source: Source, salvage: boolean): FillPlan | Objection | "replaced" {
  const { wanted, claim, pv, backup, former, fsType, replaced } = source;
  if (wanted.backup === undefined) {
    const why = whyNotBack(source);
    return why ? { reason: "CannotRestore", why } : "replaced";
  }
  if (replaced.length >= mostReplacedVolumes) {
    const why = `${replaced.length} replaced volumes are kept for it, which is the limit; first run: nodeward backup restore --discard ${objectKey(claim.metadata)}`;
    return { reason: "CannotRestore", why };
  }
  // Growth that had begun before the hold may still reach the PersistentVolume.
  const sizeBytes = largest(
    requestedBytes(claim) + headerBytesOf(pv),
    bytesOf(pv.spec.capacity?.storage) + headerBytesOf(pv),
    bytesOf(former?.status?.actualSize),
  );
  const { volumeMode } = claim.spec;
  return planFromBackup(wanted.backup, backup, {
    volumeMode,
    fsType: pv.spec.csi?.fsType ?? fsType,
    sizeBytes,
    isEncrypted: isEncrypted(pv),
    salvage,
  });
}

/** Of a class that is gone, or another driver's, nothing is known. */
function sourceOf(member: Member, { salvage = false }: RestoreRequest): ReturnType<typeof planSource> {
  const { storageClass, fsType } = member.options;
  return planSource({ ...member, fsType: storageClass.metadata.uid ? fsType : undefined }, salvage);
}

function objectionToSource(member: Member, request: RestoreRequest): Finding | undefined {
  const { wanted, target } = member;
  if (wanted.backup !== undefined && target)
    return isDeleting(target) ? restoring("WaitingForOthers", volumeStateOf(target).message) : undefined;
  const source = sourceOf(member, request);
  if (source === "replaced" || !("why" in source)) return undefined;
  return restoring(source.reason === "SourceNotReady" ? source.reason : "CannotRestore", source.why);
}

function objectionTo(member: Member, request: RestoreRequest): Finding | undefined {
  const { wanted, claim, pv, former } = member;
  if (pv.metadata.uid !== wanted.pv)
    return restoring("CannotRestore", "the claim has been given another volume since this restore was asked for");
  if (volumeNameIn(pv) === undefined) return restoring("CannotRestore", "its volume is another driver's");
  const holder = holderOf(former);
  if (holder && holder !== holderFor(objectKey(claim.metadata)))
    return restoring("WaitingForOthers", `its volume is held by ${holder}`);
  return objectionToSource(member, request);
}

function whyNotWhole({ claim, target }: Member): Finding | undefined {
  const conditions = target?.status?.conditions;
  const isReady = volumeConditions.ready.isTrue(conditions) && !volumeConditions.delivered.find(conditions);
  if (!target || (isReady && !awaitsFill(target))) return undefined;
  const state = restoreStateOf(target);
  if (state?.reason !== "RestoreFailed") return restoring("Restoring", (state ?? volumeStateOf(target)).message);
  const cancel = `nodeward backup restore --cancel ${objectKey(claim.metadata)}`;
  return restoring(state.reason, `${state.message}. The claim keeps its volume; restore again, or run: ${cancel}`);
}

function whyTargetAway({ targetNode = "", formerNode, away }: Member): Finding | undefined {
  if (!away.includes(targetNode) || targetNode === formerNode) return undefined;
  return restoring("WaitingForNode", `node ${targetNode}, which has the new volume, does not answer`);
}

/** Whether its node says that the volume cannot be read, so that no fence can be written, and none is needed. */
function isLost({ former, isGone }: Member): boolean {
  const reason = volumeConditions.ready.find(former?.status?.conditions)?.reason;
  return isGone || reason === "Lost" || reason === "ThinPoolFailed";
}

/** An annotation would be written apart from the reason, and could pair a new fence with an old one's Fenced. */
function fenceStateOf({ former }: Member): string | undefined {
  const found = volumeConditions.stageable.find(former?.status?.conditions);
  return found?.message.includes(fenceOn(former) ?? "?") ? found.reason : undefined;
}

/** A node that does not answer may still write to the volume. Only an admin's word lets the claim go on without it. */
function whyNotReached(member: Member, { ifNodeLost }: RestoreRequest): Finding | undefined {
  const { former, formerNode = "", ending, isGone, away } = member;
  const answers = (former !== undefined || isGone) && !away.includes(formerNode);
  if (ending === "Forced" || (!ifNodeLost && (ending || answers))) return undefined;
  const what = former ? "does not answer" : "is away, or has the claim's volume as an orphan";
  const advice = `if it is gone for good, run: nodeward retire ${formerNode} --force`;
  return restoring(
    "WaitingForNode",
    `the new volume is whole, but node ${formerNode} ${what}, and may still write to the old one; ${advice}`,
  );
}

/** Those that have nothing to say wait for one that has. */
function waitOn(members: readonly Member[], find: (member: Member) => Finding | undefined): InPlaceStep | undefined {
  const found = members.map((member) => [member.wanted.name, find(member)] as const);
  const [name] = found.find(([, finding]) => finding) ?? [];
  if (name === undefined) return undefined;
  const other = restoring(
    "WaitingForOthers",
    `it is restored together with claim ${name}, which is not ready for that`,
  );
  return { do: "wait", findings: new Map(found.map(([each, finding]) => [each, finding ?? other])) };
}

function planTargets(members: readonly Member[], request: RestoreRequest): InPlaceStep | undefined {
  const unheld = members.filter(({ former }) => former && !holderOf(former));
  if (unheld.length > 0) return { do: "hold", members: unheld };
  const unmarked = members.filter(({ wanted, target }) => wanted.volume !== undefined && !restoreFor(target));
  if (unmarked.length > 0) return { do: "mark", members: unmarked };
  const unmade = members.flatMap((member) => {
    const fill = member.target ? "replaced" : sourceOf(member, request);
    return fill === "replaced" || "why" in fill ? [] : [{ ...member, fill }];
  });
  return unmade.length > 0 ? { do: "make", members: unmade } : undefined;
}

function planSwitch(members: readonly Member[], { id }: RestoreRequest): InPlaceStep {
  const onLiveNodes = members.filter(({ ending }) => !ending);
  const toFence = onLiveNodes.filter(({ former }) => former && fenceOn(former) !== id);
  if (toFence.length > 0) return { do: "fence", members: toFence };
  const usable = onLiveNodes.filter((member) => !isLost(member));
  // A pod that was evicted sooner would come back and mount the old volume again.
  const unanswered = waitOn(members, (member) =>
    usable.includes(member) && !fenceStateOf(member)
      ? restoring("StoppingPods", `waiting for node ${member.formerNode} to fence the old volume`)
      : undefined,
  );
  return unanswered ?? { do: "switch", open: usable.filter((member) => fenceStateOf(member) !== "Fenced") };
}

/** The next step for the claims of a request. Their pods run on until every new volume is whole. */
export function planInPlace(members: readonly Member[], request: RestoreRequest): InPlaceStep {
  return (
    waitOn(members, (member) => objectionTo(member, request)) ??
    planTargets(members, request) ??
    waitOn(members, whyNotWhole) ??
    waitOn(members, whyTargetAway) ??
    waitOn(members, (member) => whyNotReached(member, request)) ??
    planSwitch(members, request)
  );
}
