import type { LvmLogicalVolume } from "../../api/kinds/lvm-logical-volume.ts";
import type { MovedVolume, MovePhase, VolumeMoveStatus } from "../../api/kinds/volume-move.ts";
import { moveAnnotations } from "../../api/move-names.ts";
import { isDeleting } from "../../api/object.ts";
import type { MoveFailure, moveConditions } from "../../api/reasons/moves.ts";
import type { ReasonOf } from "../../api/reasons/reasons.ts";
import { volumeConditions } from "../../api/reasons/storage.ts";
import type { Claim, PersistentVolume } from "../../kube/volume-kinds.ts";
import type { MoveStatus } from "../../proto/generated/agent.ts";
import { holdsDataOf, uuidOfVolume, volumeNameIn } from "../inventory/inventory.ts";

/** What is known of one claim of a running move. */
export interface Leg {
  moved: MovedVolume;
  /** Undefined if it is gone, or a namesake has taken its place. */
  claim: Claim | undefined;
  pv: PersistentVolume | undefined;
  source: LvmLogicalVolume | undefined;
  target: LvmLogicalVolume | undefined;
  /** The two ends' answers to what they are asked now, on streams that are still open. */
  sender: MoveStatus | undefined;
  receiver: MoveStatus | undefined;
}

export interface Note<Reason = ReasonOf<typeof moveConditions.ready>> {
  reason: Reason;
  message: string;
}

export type Failure = Note<MoveFailure>;

/** Whether the write has been made that gives the target to the claim. */
export function isCommitted({ target }: Pick<Leg, "target">): boolean {
  return target !== undefined && target.metadata.annotations?.[moveAnnotations.target] === undefined;
}

export function isAbandoned(target: LvmLogicalVolume | undefined): boolean {
  return target?.metadata.annotations?.[moveAnnotations.abandoned] !== undefined;
}

function isUsable({ pv, source }: Leg): boolean {
  return source !== undefined && pv !== undefined && !isDeleting(source) && holdsDataOf(source, pv);
}

/** A target that is verified needs its source no more, and is the only copy left if that has been lost. */
function lossOfSource(leg: Leg, phase: MovePhase | undefined): Failure | undefined {
  const { moved, claim, pv } = leg;
  if (!claim || isDeleting(claim)) return { reason: "ClaimDeleted", message: `claim ${moved.claimName} was deleted` };
  if (volumeNameIn(pv) === moved.source && (phase === "Switching" || isUsable(leg))) return undefined;
  const message = `LVMLogicalVolume ${moved.source} was deleted, or is no longer that of claim ${moved.claimName}`;
  return { reason: "SourceChanged", message };
}

function lossOfTarget({ moved, target }: Leg, mustExist: boolean): Failure | undefined {
  const called = `LVMLogicalVolume ${moved.target}`;
  if (target ? isDeleting(target) || isAbandoned(target) : mustExist)
    return { reason: "TargetFailed", message: `the target, ${called}, was deleted` };
  const { phase, conditions } = target?.status ?? {};
  const ready = volumeConditions.ready.find(conditions);
  const message = `${called} in LVMVolumeGroup ${moved.toGroup}: ${ready?.message}`;
  if (ready?.reason === "NotEnoughSpace") return { reason: "TargetFull", message };
  return phase === "Failed" ? { reason: "TargetFailed", message } : undefined;
}

const fatalProblems = new Map<string, MoveFailure>([
  ["TargetFull", "TargetFull"],
  ["TargetTooSmall", "SourceChanged"],
  ["TooLarge", "NotMovable"],
]);

function problemsOf({ sender, receiver }: Leg): NonNullable<MoveStatus["problem"]>[] {
  return [receiver, sender].flatMap((end) => end?.problem ?? []);
}

/** Why a claim that has yet to be switched never will be. */
export function failureOf(leg: Leg, phase: MovePhase | undefined): Failure | undefined {
  const [fatal] = problemsOf(leg).flatMap(({ reason: said, message }) => {
    const reason = fatalProblems.get(said);
    return reason ? { reason, message } : [];
  });
  return lossOfSource(leg, phase) ?? lossOfTarget(leg, phase !== "Copying") ?? fatal;
}

export interface SwitchPlan {
  /** Those that have yet to get their targets, and still can. */
  pending: Leg[];
  failures: Failure[];
  mayTurnBack: boolean;
}

/**
 * Until one claim has its target the move can be undone, and from then on the others follow. A verified target whose
 * source is not seen to be whole may be the only copy, and goes only when it, or its own claim, is deleted.
 */
export function planSwitch(
  legs: readonly Leg[],
  isSourceAway: boolean,
  failureIn: (leg: Leg) => Failure | undefined,
): SwitchPlan {
  const mayBeOnlyCopy = ({ source }: Leg): boolean =>
    isSourceAway || !source || isDeleting(source) || !volumeConditions.ready.isTrue(source.status?.conditions);
  const lateFailureOf = (leg: Leg): Failure | undefined => {
    const failure = failureIn(leg);
    const isNamed = failure?.reason === "ClaimDeleted" || !leg.target || isDeleting(leg.target);
    return isNamed || !mayBeOnlyCopy(leg) ? failure : undefined;
  };
  const open = legs.filter((leg) => !isCommitted(leg));
  const pending = open.filter((leg) => !lateFailureOf(leg));
  const mayTurnBack = open.length === legs.length && !pending.some(mayBeOnlyCopy);
  return { pending, failures: open.flatMap((leg) => lateFailureOf(leg) ?? []), mayTurnBack };
}

function unreadiness(volume: LvmLogicalVolume | undefined, name: string): Note {
  const { delivered, ready } = volumeConditions;
  const { conditions } = volume?.status ?? {};
  const { message = "it is being made" } = delivered.find(conditions) ?? ready.find(conditions) ?? {};
  return { reason: "VolumeNotReady", message: `waiting for LVMLogicalVolume ${name}: ${message}` };
}

export function sourceHoldup(source: LvmLogicalVolume | undefined, name: string): Note | undefined {
  return volumeConditions.ready.isTrue(source?.status?.conditions) ? undefined : unreadiness(source, name);
}

/** Why no data flows, while both agents are connected. */
export function holdupOf(leg: Leg, status: VolumeMoveStatus): Note | undefined {
  const { moved, source, target, sender, receiver } = leg;
  if (!target || !uuidOfVolume(target)) return unreadiness(target, moved.target);
  const [problem] = problemsOf(leg);
  if (problem) return transferFailure(problem);
  if (bothSay(leg, "Verified") && !isVerified(leg))
    return {
      reason: "TransferFailed",
      message: `the copies of claim ${moved.claimName} differ, so it is not switched`,
    };
  if (sender && receiver && sender.phase !== "Waiting") return undefined;
  return sourceHoldup(source, moved.source) ?? connecting(leg, status);
}

function connecting({ moved, receiver }: Leg, { fromNode, toNode }: VolumeMoveStatus): Note {
  const awaited = receiver && moved.address ? `${fromNode} to send to ${moved.address}` : `${toNode} to listen`;
  return { reason: "Connecting", message: `waiting for the agent of node ${awaited}` };
}

function bothSay({ sender, receiver }: Leg, phase: MoveStatus["phase"]): boolean {
  return sender?.phase === phase && receiver?.phase === phase;
}

function transferFailure({ reason, message }: NonNullable<MoveStatus["problem"]>): Note {
  return {
    reason: reason === "Unreachable" ? reason : "TransferFailed",
    message: `${message} (${reason}; the agents keep trying)`,
  };
}

/** After a lost connection the sender compares everything again, which is too long for a stopped pod to wait. */
export function setbackOf(legs: readonly Leg[]): Note | undefined {
  const leg = legs.find(({ sender }) => sender?.phase === "Copying" || sender?.phase === "Comparing");
  return (
    leg && {
      reason: "Copying",
      message: `the copy of claim ${leg.moved.claimName} was interrupted, and is compared again`,
    }
  );
}

/** Whether both ends have read the same from their own disks, while nothing could write to the source. */
export function isVerified({ sender, receiver }: Leg): boolean {
  if (sender?.phase !== "Verified" || receiver?.phase !== "Verified") return false;
  return sender.fenced === true && sender.digest !== "" && sender.digest === receiver.digest;
}

/** A first copy that was interrupted goes on in a later round, which is then no smaller than the first. */
function shareOf({ moved, sender }: Leg): { totalBytes: number | undefined; copiedBytes: number } {
  const { phase, round, totalBytes: said, doneBytes } = sender ?? {};
  const isFirst = round === 1 || (phase === "Copying" && Number(said) >= (moved.totalBytes ?? moved.sizeBytes));
  const totalBytes = isFirst ? Number(said) : moved.totalBytes;
  return { totalBytes, copiedBytes: isFirst && phase === "Copying" ? Number(doneBytes) : moved.sizeBytes };
}

/** An agent's figure, kept within what the status can hold. */
function bounded(bytes: number, most: number): number {
  return Math.min(Math.floor(bytes), most);
}

/** Nothing while a sender is silent or has no connection, so that the last figures stand. */
export function progressOf(legs: readonly Leg[]): VolumeMoveStatus {
  if (legs.some(({ sender }) => !sender || sender.phase === "Waiting")) return { bytesPerSecond: undefined };
  let [totalBytes, copiedBytes, rate] = [0, 0, 0];
  const volumes = legs.map((leg) => {
    const { moved, sender } = leg;
    const share = shareOf(leg);
    const total = bounded(share.totalBytes ?? moved.sizeBytes, moved.sizeBytes);
    totalBytes += total;
    copiedBytes += bounded(share.copiedBytes, total);
    if (share.copiedBytes < total) rate += bounded(Number(sender?.bytesPerSecond), 2 ** 40);
    return share.totalBytes === undefined ? moved : { ...moved, totalBytes: total };
  });
  const progress = `${totalBytes === 0 ? 100 : Math.floor((100 * copiedBytes) / totalBytes)}%`;
  return { volumes, totalBytes, copiedBytes, progress, bytesPerSecond: rate || undefined };
}

/** What the senders are at, while the pods run. */
export function activityOf(legs: readonly Leg[]): string {
  const busy = legs.find(({ sender }) => sender?.phase !== "CaughtUp");
  const { phase, round = 1, doneBytes = "0", totalBytes = "0" } = busy?.sender ?? {};
  const share = `${Math.floor((100 * Number(doneBytes)) / Math.max(1, Number(totalBytes)))}%`;
  const name = `claim ${busy?.moved.claimName}`;
  if (phase === "Comparing") return `comparing the copy of ${name}, ${share}`;
  return round > 1 ? `sending what has changed of ${name} in round ${round}, ${share}` : `copying ${name}`;
}
