import { csiDriverName } from "../../api/csi-names.ts";
import { objectKey } from "../../api/object.ts";
import type { NodeClaim } from "../../hub/inventory/node-claims.ts";
import { handleOf } from "../../kube/volume-kinds.ts";
import type { Pod } from "../../kube/workload-kinds.ts";
import type { WorkObjects } from "./work-objects.ts";

export function lossKey(kind: string, name: string): string {
  return `${kind} ${name}`;
}

/**
 * What goes whatever the volume policy, by `lossKey`, with the cause: a work's disposable objects, those of a work that
 * a person has deleted, a pod's ephemeral claims, and all that Kubernetes then deletes with them.
 */
export function lossesOf(
  { objects, claimOwners }: WorkObjects,
  claims: readonly NodeClaim[],
  evicted: readonly Pod[],
): Map<string, string> {
  const losses = new Map<string, string>();
  const byUid = new Map(evicted.map(({ metadata }) => [metadata.uid, lossKey("Pod", objectKey(metadata))]));
  for (const object of objects.filter(({ fate }) => fate === "Deleted")) {
    const key = lossKey(object.kind, objectKey(object));
    losses.set(key, `DESTROYED with work ${object.work}${object.disposable ? ", as it is disposable" : ""}`);
    byUid.set(object.uid, key);
  }
  for (const each of claims) {
    const [owner] = [...(claimOwners.get(each.claim ?? "") ?? [])].flatMap((uid) => byUid.get(uid) ?? []);
    followClaim(losses, each, owner);
  }
  return losses;
}

/** A claim goes with its owner or its namespace, and its volume with it if the reclaim policy says so. */
function followClaim(losses: Map<string, string>, { claim, volume }: NodeClaim, lostOwner: string | undefined): void {
  const { claimRef, persistentVolumeReclaimPolicy } = volume.spec;
  if (!claim || !claimRef) return;
  const key = lossKey("PersistentVolumeClaim", claim);
  const cause = lostOwner ?? [lossKey("Namespace", String(claimRef.namespace))].find((each) => losses.has(each));
  if (cause && !losses.has(key)) losses.set(key, `DESTROYED with ${cause}`);
  if (losses.has(key) && persistentVolumeReclaimPolicy === "Delete") {
    losses.set(lossKey("LVMLogicalVolume", String(handleOf(volume, csiDriverName))), `DESTROYED with ${key}`);
  }
}
