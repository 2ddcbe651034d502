import { holderOf } from "../../api/claim-names.ts";
import { headerBytesOf, isEncrypted } from "../../api/encryption.ts";
import type { LvmLogicalVolume } from "../../api/kinds/lvm-logical-volume.ts";
import { isDeleting } from "../../api/object.ts";
import { formatQuantity, percentOf } from "../../api/quantity.ts";
import type { ReasonOf } from "../../api/reasons/reasons.ts";
import { claimConditions, volumeConditions } from "../../api/reasons/storage.ts";
import { bytesOf, type Claim, type PersistentVolume, requestedBytes } from "../../kube/volume-kinds.ts";
import type { ClaimOutcome } from "./claim-status.ts";
import { chooseCandidate, isCandidate, type Offer } from "./space.ts";

/** The volume grows first, then the PersistentVolume, and then the claim's status hands over to the kubelet. */
interface ExpansionPlan {
  volumeBytes?: bigint;
  pvBytes?: bigint;
  outcome: ClaimOutcome;
}

const { resizing, controllerResizeError: failed, fileSystemResizePending: fsPending } = claimConditions;
const removeConditions = [resizing.type, failed.type, fsPending.type];
const whileGrowing: ReasonOf<typeof volumeConditions.ready>[] = ["Created", "Resizing", "Zeroing"];

/** The kubelet grows a filesystem only in the states NodeResizePending and NodeResizeInProgress. */
function inState(claim: Claim, state: string): ClaimOutcome["status"] {
  const allocatedResources = { storage: claim.spec.resources?.requests?.storage };
  return { allocatedResources, allocatedResourceStatuses: { storage: state } };
}

function growing(claim: Claim): ClaimOutcome {
  const message = `the volume is growing to ${formatQuantity(requestedBytes(claim))}`;
  return {
    status: inState(claim, "ControllerResizeInProgress"),
    conditions: [resizing.make(true, "Resizing", message)],
    removeConditions,
    events: [{ type: "Normal", reason: "Resizing", message }],
  };
}

/** It sets no allocatedResources, so that a request that was a mistake can be lowered and takes no quota. */
function stuck(why: string, more: ClaimOutcome = {}): ClaimOutcome {
  const message = `the volume cannot grow yet: ${why}`;
  return {
    conditions: [failed.make(true, "VolumeResizeFailed", message)],
    removeConditions: [resizing.type],
    events: [{ type: "Warning", reason: "VolumeResizeFailed", message }],
    ...more,
  };
}

function grown(claim: Claim, pv: PersistentVolume, capacityBytes: bigint): ClaimOutcome {
  const storage = formatQuantity(capacityBytes);
  const isRaw = claim.spec.volumeMode === "Block";
  if (isRaw && !isEncrypted(pv)) {
    return {
      status: { ...inState(claim, ""), capacity: { storage }, allocatedResourceStatuses: undefined },
      removeConditions,
      events: [{ type: "Normal", reason: "VolumeResizeSuccessful", message: `the volume has ${storage}` }],
    };
  }
  const message = `the volume has ${storage}; its ${isRaw ? "encrypted device" : "filesystem"} grows on the node, while a pod has it mounted`;
  return {
    status: inState(claim, "NodeResizePending"),
    conditions: [fsPending.make(true, "FileSystemResizeRequired", message)],
    removeConditions,
    events: [{ type: "Normal", reason: "FileSystemResizeRequired", message }],
  };
}

/** What keeps a new size from the node. Ready says nothing of that: it stays as the node last reported it. */
function withheld(volume: LvmLogicalVolume): ClaimOutcome | undefined {
  const object = `LVMLogicalVolume ${volume.metadata.name}`;
  if (isDeleting(volume)) return stuck(`${object} is being deleted`);
  if (percentOf(volume.spec.size) !== undefined) return stuck(`the size of ${object} is a percentage`);
  const delivered = volumeConditions.delivered.find(volume.status?.conditions);
  return delivered && stuck(`${object}: ${delivered.message}`, { isBrief: delivered.reason === "AgentDisconnected" });
}

function planVolume(
  claim: Claim,
  wanted: bigint,
  { spec, status }: LvmLogicalVolume,
  offer: () => Offer,
): ExpansionPlan {
  const asked = bytesOf(spec.size);
  if (asked < wanted) {
    const room = chooseCandidate([offer()], wanted - asked);
    if (isCandidate(room)) return { volumeBytes: wanted, outcome: growing(claim) };
    const why = `it is to go from ${formatQuantity(asked)} to ${formatQuantity(wanted)}: ${room.why}`;
    return { outcome: stuck(why, { followsNodes: true, isBrief: room.unsure }) };
  }
  const ready = volumeConditions.ready.find(status?.conditions);
  if (!ready || whileGrowing.includes(ready.reason)) return { outcome: growing(claim) };
  // The request was lowered after the node had refused a larger one.
  return { outcome: stuck(ready.message), volumeBytes: asked > wanted ? wanted : undefined };
}

/** Not so in NodeResizeInfeasible: the kubelet then waits to be handed the claim again, and backs off by itself. */
function isWithKubelet({ status }: Claim): boolean {
  const state = status?.allocatedResourceStatuses?.storage;
  return state === "NodeResizePending" || state === "NodeResizeInProgress";
}

export function wantsExpansion(claim: Claim): boolean {
  return claim.status?.phase === "Bound" && requestedBytes(claim) > bytesOf(claim.status.capacity?.storage);
}

/** For a claim that asks for more than its status shows. `offer` is what the volume's place has left. */
export function planExpansion(
  claim: Claim,
  pv: PersistentVolume,
  volume: LvmLogicalVolume | undefined,
  offer: (volume: LvmLogicalVolume) => Offer,
): ExpansionPlan {
  const [wanted, capacity] = [requestedBytes(claim), bytesOf(pv.spec.capacity?.storage)];
  if (capacity >= wanted)
    return { outcome: isWithKubelet(claim) ? { removeConditions: [failed.type] } : grown(claim, pv, capacity) };
  if (!volume) return { outcome: stuck(`PersistentVolume ${pv.metadata.name} has no LVMLogicalVolume behind it`) };
  // The volume that is to take its place has been given its size, and the PersistentVolume must not outgrow that.
  if (holderOf(volume)) return { outcome: stuck(`it is held by ${holderOf(volume)}, and grows once that has ended`) };
  const actual = bytesOf(volume.status?.actualSize) - headerBytesOf(pv);
  if (actual >= wanted) return { pvBytes: actual, outcome: grown(claim, pv, actual) };
  const outcome = withheld(volume);
  return outcome ? { outcome } : planVolume(claim, wanted + headerBytesOf(pv), volume, () => offer(volume));
}
