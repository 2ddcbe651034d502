import { provisioningAnnotations, volumeNameFor } from "../../api/claim-names.ts";
import { csiDriverName } from "../../api/csi-names.ts";
import { isDeleting, objectKey } from "../../api/object.ts";
import { claimConditions } from "../../api/reasons/storage.ts";
import { lvmLogicalVolumes, lvmVolumeGroups, volumeBackups } from "../../api/resources.ts";
import { aspects, deletionOf, type Trouble, troublesOf } from "../../diagnosis/diagnosis.ts";
import { whyUnschedulable } from "../../diagnosis/pending-pods.ts";
import { podTroubles, type WholePod } from "../../diagnosis/pods.ts";
import { classNameOf, waitsForConsumer } from "../../hub/claims/class-options.ts";
import { claimsUsedBy, nodeLabelOf } from "../../hub/inventory/node-claims.ts";
import { type Claim, claims, handleOf, persistentVolumes, storageClasses } from "../../kube/volume-kinds.ts";
import { covers, disruptionBudgets, isFinished } from "../../kube/workload-kinds.ts";
import { fanOut, type Inspection, nodeRef, type Ref, refAt, refTo, troubledGroupsOn } from "./link.ts";
import { type Reader, wholePods } from "./reader.ts";

/** The node that has the claim's volume, if that is one of ours. */
async function homeOf(reader: Reader, claim: Ref): Promise<string | undefined> {
  const bound = await reader.get(persistentVolumes, { name: (await reader.get(claims, claim))?.spec.volumeName });
  const volume = await reader.get(lvmLogicalVolumes, { name: bound && handleOf(bound, csiDriverName) });
  return (await reader.get(lvmVolumeGroups, { name: volume?.spec.lvmVolumeGroupName }))?.spec.local.nodeName;
}

/** The node that it is on or, until it has one, those that its volumes pin it to. */
async function nodesOf(reader: Reader, { spec }: WholePod, used: readonly Ref[]): Promise<Ref[]> {
  if (spec.nodeName) return [{ kind: "node", name: spec.nodeName, only: [aspects.kubelet] }];
  const homes = await Promise.all(used.map((claim) => reader.ifAllowed(homeOf(reader, claim))));
  return [...new Set(homes)].flatMap((name) =>
    name ? [{ kind: "node", name, only: [aspects.kubelet, aspects.schedulable] }] : [],
  );
}

async function budgetsAgainst(reader: Reader, pod: WholePod): Promise<Trouble[]> {
  const budgets = await reader.lookFor(disruptionBudgets, { namespace: pod.metadata.namespace });
  return budgets
    .filter((budget) => covers(budget, pod) && budget.status?.disruptionsAllowed === 0)
    .map(({ metadata, status }) => ({
      grade: "warning",
      reason: "DisruptionBudget",
      message: `budget ${metadata.name} allows no eviction: ${status?.currentHealthy} pods are healthy, and it needs ${status?.desiredHealthy}`,
      fix: "add a replica or mend the others, or relax the PodDisruptionBudget",
    }));
}

export async function explainPod(reader: Reader, ref: Ref): Promise<Inspection | undefined> {
  const pod = await reader.get(wholePods, ref);
  // A drain's list lags behind the pods that go.
  const isEvicted = ref.from === "maintenance" || ref.from === "move";
  if (!pod) return isEvicted ? { state: "gone", troubles: [] } : undefined;
  const { nodeName } = pod.spec;
  const state = `${pod.status?.phase}${nodeName ? ` on ${nodeName}` : ""}`;
  const ending = deletionOf(pod).map((each) => ({ ...each, type: undefined }));
  if (ending.length > 0) return { state, troubles: ending, next: await nodesOf(reader, pod, []) };
  if (isEvicted) return { state, troubles: await budgetsAgainst(reader, pod) };
  const troubles = podTroubles(pod);
  const used = claimsUsedBy(pod).map((key) => refAt("claim", key));
  const details = troubles.length > 0 ? [...(await reader.lastWords(pod)), ...(await reader.lastWarning(pod))] : [];
  return { state, troubles, details, next: [...used, ...(await nodesOf(reader, pod, used))] };
}

type Part = Pick<Inspection, "troubles" | "next">;

async function usersOf(reader: Reader, { metadata }: Claim): Promise<WholePod[]> {
  const pods = await reader.lookFor(wholePods, { namespace: metadata.namespace });
  return pods.filter((pod) => !isFinished(pod) && claimsUsedBy(pod).includes(objectKey(metadata))).slice(0, fanOut);
}

/** A claim that only quotes the scheduler, or tells of its pod's node, leaves that for the pod to say. */
function quotesPod({ reason }: Trouble): boolean {
  return reason === "PodUnschedulable" || reason === "NodeUnavailable";
}

async function troublesOfClaim(reader: Reader, { metadata, spec, status }: Claim, { from }: Ref): Promise<Trouble[]> {
  const pv = await reader.ifAllowed(reader.get(persistentVolumes, { name: spec.volumeName }));
  const subject = { name: metadata.name, claim: objectKey(metadata), node: pv && nodeLabelOf(pv) };
  return troublesOf("claim", status?.conditions, subject).filter((each) => from !== "pod" || !quotesPod(each));
}

/** The pods that lead to the cause: the scheduler's verdict, or the node that they wait for. */
async function heldUp(reader: Reader, claim: Claim, troubles: readonly Trouble[], { from }: Ref): Promise<Ref[]> {
  if (from === "pod" || !troubles.some(quotesPod)) return [];
  return (await usersOf(reader, claim))
    .filter(whyUnschedulable)
    .slice(0, 1)
    .map((pod) => refTo("pod", pod));
}

function pendingFor(
  { metadata }: Claim,
  grade: Trouble["grade"],
  reason: Trouble["reason"],
  message: string,
): Trouble[] {
  return [{ grade, reason, message, since: metadata.creationTimestamp }];
}

async function firstConsumer(reader: Reader, claim: Claim, { from }: Ref): Promise<Part> {
  // Then it is the claim that waits for the pod, and not the other way round.
  if (from === "pod") return { troubles: [] };
  const users = await usersOf(reader, claim);
  // A work is healthy with such a claim, so its trouble lies elsewhere.
  if (from === "work" && users.length === 0) return { troubles: [] };
  const message = `it gets a volume once a pod that uses it is scheduled${users.length > 0 ? "" : ", and no pod uses it"}`;
  return {
    troubles: pendingFor(claim, "intended", "WaitForFirstConsumer", message),
    next: users.map((pod) => refTo("pod", pod)),
  };
}

/** What could keep the hub from making its volume, or has kept the volume from being made. */
async function provisioning(reader: Reader, claim: Claim, node: string | undefined): Promise<Ref[]> {
  const volume = await reader.ifAllowed(reader.get(lvmLogicalVolumes, { name: volumeNameFor(claim.metadata.uid) }));
  if (volume) return [refTo("volume", volume)];
  const { dataSourceRef: source } = claim.spec;
  if (source?.kind === volumeBackups.kind && source.apiGroup === volumeBackups.group)
    return [{ kind: "backup", namespace: claim.metadata.namespace, name: source.name }];
  if (source?.kind === claims.kind && !source.apiGroup)
    return [{ kind: "claim", namespace: claim.metadata.namespace, name: source.name }];
  if (!node) return [];
  return [...(await troubledGroupsOn(reader, node)), ...nodeRef(node)];
}

async function unbound(reader: Reader, claim: Claim, ref: Ref): Promise<Part> {
  const name = classNameOf(claim);
  const storageClass = await reader.get(storageClasses, { name });
  if (!storageClass) {
    const message = name ? `StorageClass ${name} does not exist` : "it names no StorageClass, and no volume fits it";
    return { troubles: pendingFor(claim, "error", "ClassNotFound", message) };
  }
  const node = claim.metadata.annotations?.[provisioningAnnotations.selectedNode];
  const said = await troublesOfClaim(reader, claim, ref);
  if (waitsForConsumer(storageClass) && !node && said.length === 0) return firstConsumer(reader, claim, ref);
  const waiting = pendingFor(claim, "wait", "Pending", `it waits for a volume from ${storageClass.provisioner}`);
  if (storageClass.provisioner !== csiDriverName) return { troubles: waiting };
  const troubles = said.length > 0 ? said : waiting.map((each) => ({ ...each, type: aspects.hub }));
  return {
    troubles,
    next: [...(await heldUp(reader, claim, said, ref)), ...(await provisioning(reader, claim, node))],
  };
}

async function deleted(reader: Reader, claim: Claim): Promise<Part> {
  const users = (await usersOf(reader, claim)).map(({ metadata }) => metadata.name);
  const used = users.length > 0 ? `; it is used by pod ${users.join(", ")}` : "";
  return { troubles: deletionOf(claim).map((each) => ({ ...each, type: undefined, message: each.message + used })) };
}

async function withVolume(reader: Reader, claim: Claim, name: string, ref: Ref): Promise<Part> {
  const { phase = "Pending" } = claim.status ?? {};
  const binding = pendingFor(
    claim,
    phase === "Lost" ? "error" : "wait",
    phase,
    `it is not bound to its volume ${name}`,
  );
  const troubles = phase === "Bound" ? await troublesOfClaim(reader, claim, ref) : binding;
  return { troubles, next: [{ kind: "pv", name }, ...(await heldUp(reader, claim, troubles, ref))] };
}

export async function explainClaim(reader: Reader, ref: Ref): Promise<Inspection | undefined> {
  const claim = await reader.get(claims, ref);
  if (!claim) return undefined;
  const { phase: state = "Pending" } = claim.status ?? {};
  const { volumeName: name } = claim.spec;
  if (isDeleting(claim)) return { state, ...(await deleted(reader, claim)) };
  // The Events of a claim that says why it waits are earlier forms of the same.
  const isSilent = state !== "Bound" && !claimConditions.waiting.isTrue(claim.status?.conditions);
  const details = isSilent ? await reader.lastWarning(claim) : [];
  if (!name) return { state, details, ...(await unbound(reader, claim, ref)) };
  return { state, details, ...(await withVolume(reader, claim, name, ref)) };
}

export async function explainPersistentVolume(reader: Reader, ref: Ref): Promise<Inspection | undefined> {
  const volume = await reader.get(persistentVolumes, ref);
  if (!volume) return undefined;
  const { phase = "Pending" } = volume.status ?? {};
  const name = handleOf(volume, csiDriverName);
  const policy = volume.spec.persistentVolumeReclaimPolicy;
  const troubles = deletionOf(volume);
  if (phase === "Failed") troubles.push({ grade: "error", reason: phase, message: "it could not be reclaimed" });
  if (phase === "Released") {
    const message = `its claim is gone, and its reclaim policy is ${policy}`;
    troubles.push({ type: aspects.hub, grade: policy === "Delete" ? "wait" : "intended", reason: phase, message });
  }
  const details = troubles.length > 0 ? await reader.lastWarning(volume) : [];
  if (name) return { state: phase, troubles, details, next: [{ kind: "volume", name }] };
  return {
    state: `${phase}, not Nodeward's`,
    troubles: troubles.map((each) => ({ ...each, type: undefined })),
    details,
  };
}
