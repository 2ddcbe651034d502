import { objectKey } from "../api/object.ts";
import type { KubeClient } from "./client.ts";
import type { Node } from "./nodes.ts";
import { selectsNode } from "./scheduling.ts";
import { claims, type PersistentVolume, persistentVolumes } from "./volume-kinds.ts";
import type { Pod } from "./workload-kinds.ts";

/** The names of those of a pod's volumes that have a node affinity, if together they leave it no other node. */
export function pinningVolumes(volumes: readonly PersistentVolume[], otherNodes: readonly Node[]): string[] {
  const bound = volumes.filter(({ spec }) => spec.nodeAffinity?.required);
  const canMove = otherNodes.some((node) => bound.every(({ spec }) => selectsNode(spec.nodeAffinity?.required, node)));
  return canMove ? [] : bound.map(({ metadata }) => objectKey(metadata));
}

/** The names of a pod's claims. That of a generic ephemeral volume is not among them: it goes with its pod. */
export function lastingClaimsOf({ spec }: Pod): string[] {
  return spec.volumes?.flatMap((volume) => volume.persistentVolumeClaim?.claimName ?? []) ?? [];
}

/** A live read of the volumes behind the pod's lasting claims. */
export async function volumesOf(client: KubeClient, pod: Pod): Promise<PersistentVolume[]> {
  const { namespace } = pod.metadata;
  // A pod may name a claim that no object could be called.
  const possible = lastingClaimsOf(pod).filter((name) => /^[a-z0-9][a-z0-9.-]*$/.test(name));
  const volumes = await Promise.all(
    possible.map(async (claimName) => {
      const name = (await client.get(claims, { namespace, name: claimName }))?.spec?.volumeName;
      return name ? client.get(persistentVolumes, { name }) : undefined;
    }),
  );
  return volumes.filter((volume) => volume !== undefined);
}
