import { restoreSourceOn } from "../../api/backup-names.ts";
import { handoverAnnotations } from "../../api/claim-names.ts";
import type { Finding } from "../../api/conditions.ts";
import { isEncrypted } from "../../api/encryption.ts";
import { isDeleting, objectKey } from "../../api/object.ts";
import { type RestoreRequest, restoreForAnnotation, restoreRequestAnnotation } from "../../api/restore-request.ts";
import { someOf } from "../../api/wording.ts";
import type { ScheduledPod } from "../../diagnosis/pod-fit.ts";
import { type EventNote, recordEvent } from "../../kube/events.ts";
import { type Claim, claims } from "../../kube/volume-kinds.ts";
import { evict, isPlaced, whyNotEvictable } from "../claim-pods.ts";
import type { HubContext } from "../context.ts";
import { claimsUsedBy } from "../inventory/node-claims.ts";
import { readPods } from "../move-survey.ts";
import { commitSwap } from "../volume-swap.ts";
import { fenceOn, type Member, restoring, unfenced } from "./in-place-plan.ts";
import { endOfFill } from "./source-plans.ts";

// The last steps of a restore in place: from the pods' eviction to the end of the request.

/** Those that have a node. */
async function podsUsing({ client }: HubContext, used: readonly Claim[]): Promise<ScheduledPod[]> {
  const keys = used.map(({ metadata }) => objectKey(metadata));
  const all = await readPods(client, { namespace: used[0]?.metadata.namespace });
  return all.filter((pod) => pod.spec.nodeName && claimsUsedBy(pod).some((key) => keys.includes(key)));
}

/** Says what is awaited. No kubelet will confirm the end of a pod on a node that is lost. */
async function stop(context: HubContext, pod: ScheduledPod, isLost = false): Promise<string> {
  const refusal = isLost || !isDeleting(pod) ? await evict(context, [pod], { atOnce: isLost }) : undefined;
  return refusal ? `an eviction: ${refusal}` : `pod ${pod.metadata.name} to stop`;
}

export async function whyNotStoppable(context: HubContext, members: readonly Member[]): Promise<string | undefined> {
  const pods = await podsUsing(
    context,
    members.map(({ claim }) => claim),
  );
  return whyNotEvictable(context, pods.filter(isPlaced));
}

/** Gives what is awaited, or undefined once nothing can write to the old volumes. Those of `open` are not closed yet. */
export async function stopWriters(
  context: HubContext,
  members: readonly Member[],
  open: readonly Member[],
): Promise<string | undefined> {
  const endingAt = ({ spec }: ScheduledPod): Member["ending"] =>
    members.find(({ formerNode }) => formerNode === spec.nodeName)?.ending;
  // Once the volumes are closed, a pod that has yet to start cannot write. Its controller would only make another.
  const writers = (
    await podsUsing(
      context,
      members.map(({ claim }) => claim),
    )
  ).filter((pod) => open.length > 0 || pod.status?.phase !== "Pending" || endingAt(pod));
  const stopping = await Promise.all(writers.map((pod) => stop(context, pod, endingAt(pod) === "Forced")));
  const closing = new Set(open.map(({ formerNode }) => `node ${formerNode} to close the old volume`));
  return someOf(stopping.length > 0 ? stopping : [...closing], 3, "; ") || undefined;
}

/** The filesystem that a volume is to get whose backup was taken before it had one. */
function blankAs({ claim, pv, options, target }: Member): string | undefined {
  // A raw volume is formatted only to be encrypted.
  const needsFormat = claim.spec.volumeMode !== "Block" || isEncrypted(pv);
  const isBlank = target && restoreSourceOn(target)?.content === "blank" && needsFormat;
  return isBlank ? (pv.spec.csi?.fsType ?? options.fsType) : undefined;
}

export async function commitSwaps({ client, inventory }: HubContext, members: readonly Member[]): Promise<void> {
  for (const member of members) {
    const { pv, target: volume } = member;
    const node = inventory.nodeOf(volume);
    if (!volume || node === undefined) return;
    const marks = {
      ...endOfFill,
      ...unfenced(volume),
      [restoreForAnnotation]: null,
      [handoverAnnotations.unused]: null,
    };
    inventory.volumes.wrote(
      await commitSwap(client, pv, { volume, node, isCopy: false, blankAs: blankAs(member) }, marks),
    );
  }
}

export async function endRequest(context: HubContext, claim: Claim, note: EventNote): Promise<void> {
  const metadata = { annotations: { [restoreRequestAnnotation]: null } };
  context.inventory.claims.wrote(await context.client.patchSeen(claims, claim, { metadata }));
  await recordEvent(context, claims, claim, note);
}

/** A pod that was placed before the swap is on the wrong node, or its kubelet still asks for the old volume. */
export async function finishSwitch(context: HubContext, claim: Claim, { id }: RestoreRequest): Promise<Finding> {
  const { inventory } = context;
  const switching = restoring("Switching", "the claim is being given its new volume");
  const pv = inventory.pvBoundTo(claim);
  if (!pv || inventory.swapOfPv(pv.metadata.name) || claim.status?.phase !== "Bound") return switching;
  const key = objectKey(claim.metadata);
  const node = inventory.nodeOf(inventory.volumeOf(pv));
  const former = inventory.replacedVolumesFor(key).find((each) => fenceOn(each) === id);
  const isEarly = ({ metadata }: ScheduledPod): boolean =>
    inventory.nodeOf(former) === node && String(metadata.creationTimestamp) <= String(pv.metadata.creationTimestamp);
  const stale = (await podsUsing(context, [claim])).filter(
    (pod) => pod.status?.phase === "Pending" && (pod.spec.nodeName !== node || isEarly(pod)),
  );
  const awaited = await Promise.all(stale.map((pod) => stop(context, pod)));
  if (awaited.length > 0) return restoring("Switching", `waiting for ${someOf(awaited, 3, "; ")}`);
  const kept = former
    ? `; LVMLogicalVolume ${former.metadata.name} is kept until you run: nodeward backup restore --discard ${key}`
    : "";
  await endRequest(context, claim, {
    type: "Normal",
    reason: "Restored",
    message: `the claim has its restored data on node ${node}${kept}`,
  });
  return switching;
}
