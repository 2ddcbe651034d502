import { csiDriverName, topologyKey } from "../../api/csi-names.ts";
import { labelValueFor } from "../../api/names.ts";
import { objectKey } from "../../api/object.ts";
import type { KubeClient } from "../../kube/client.ts";
import { handleOf, type PersistentVolume, persistentVolumes } from "../../kube/volume-kinds.ts";
import type { Pod } from "../../kube/workload-kinds.ts";

/** A PersistentVolume of our driver that lies on one node, and who uses it. */
export interface NodeClaim {
  volume: PersistentVolume;
  /** Namespace and name, as are the pods. Absent unless the volume is bound. */
  claim?: string;
  pods: string[];
}

/** The label value of its one node. By its affinity, which still tells when the volume's other objects are gone. */
export function nodeLabelOf(volume: PersistentVolume): string | undefined {
  const terms = volume.spec.nodeAffinity?.required?.nodeSelectorTerms ?? [];
  const named = terms
    .flatMap(({ matchExpressions = [] }) => matchExpressions)
    .flatMap(({ key, operator, values = [] }) => (key === topologyKey && operator === "In" ? values : []));
  return new Set(named).size === 1 ? named[0] : undefined;
}

/** The keys of the claims that a pod mounts. That of an ephemeral volume is named after the pod and the volume. */
export function claimsUsedBy({ metadata: { name: pod, namespace }, spec }: Pod): string[] {
  return (spec.volumes ?? [])
    .flatMap(({ name, ephemeral, persistentVolumeClaim }) =>
      ephemeral ? `${pod}-${name}` : (persistentVolumeClaim?.claimName ?? []),
    )
    .map((name) => objectKey({ namespace, name }));
}

/** A live read. `pods` are those of the node. */
export async function claimsOn(client: KubeClient, node: string, pods: readonly Pod[]): Promise<NodeClaim[]> {
  const isHere = (pv: PersistentVolume): boolean =>
    Boolean(handleOf(pv, csiDriverName)) && nodeLabelOf(pv) === labelValueFor(node);
  const { items } = await client.list(persistentVolumes, {}, (each) => (isHere(each) ? [each] : []));
  return items.flat().map((volume) => {
    const { claimRef } = volume.spec;
    const claim = claimRef && volume.status?.phase !== "Released" ? objectKey(claimRef) : undefined;
    const users = claim === undefined ? [] : pods.filter((pod) => claimsUsedBy(pod).includes(claim));
    return { volume, claim, pods: users.map(({ metadata }) => objectKey(metadata)) };
  });
}
