import { objectKey } from "../../api/object.ts";
import type { NodeClaim } from "../../hub/inventory/node-claims.ts";
import { ignoring } from "../../kube/api-error.ts";
import type { KubeClient } from "../../kube/client.ts";
import { claims, persistentVolumes } from "../../kube/volume-kinds.ts";
import { pods, podsOn } from "../../kube/workload-kinds.ts";
import { waitFor } from "../poll.ts";
import { isStuck } from "./forecast.ts";

/** Undefined once the claim that the volume was bound to is gone. A namesake is another claim. */
async function boundClaim(
  client: KubeClient,
  { volume }: NodeClaim,
): Promise<{ name: string; namespace?: string; uid?: string } | undefined> {
  const { name, namespace, uid } = volume.spec.claimRef ?? {};
  if (name === undefined || uid === undefined) return undefined;
  return (await client.get(claims, { name, namespace }))?.metadata.uid === uid ? { name, namespace, uid } : undefined;
}

/**
 * Frees the claims that the admin was shown. Claims go before their pods, or a StatefulSet would give the next pod the
 * old claim. The volumes go last, as a second run finds what is left to do by them.
 */
export async function releaseClaims(
  client: KubeClient,
  node: string,
  shown: readonly NodeClaim[],
  timeoutMs?: number,
): Promise<void> {
  for (const each of shown) {
    const { name, uid } = each.volume.metadata;
    // With the policy Delete, the claim's end would be an order to destroy the data if the node ever came back.
    const retain = { metadata: { uid }, spec: { persistentVolumeReclaimPolicy: "Retain" } };
    await ignoring([404], client.patch(persistentVolumes, { name }, retain));
    const claim = await boundClaim(client, each);
    if (claim) await client.delete(claims, claim);
  }
  for (const { metadata } of (await client.list(pods, podsOn(node))).items.filter((pod) => isStuck(pod, shown))) {
    const { name, namespace, uid } = metadata;
    await ignoring([409], client.delete(pods, { name, namespace, uid }, { gracePeriodSeconds: 0 }));
    console.log(`Pod ${objectKey(metadata)} is deleted.`);
  }
  for (const each of shown) {
    const { name, uid } = each.volume.metadata;
    const isGone = async (): Promise<boolean> => (await boundClaim(client, each)) === undefined;
    await waitFor(`claim ${each.claim} to go; look at its finalizers, and run this again`, isGone, { timeoutMs });
    await client.delete(persistentVolumes, { name, uid });
    console.log(each.claim ? `Claim ${each.claim} is released.` : `PersistentVolume ${name} is deleted.`);
  }
}
