/** Who mounts a claim, and how full it is. Only the kubelet knows that. */

import { type KubeObject, objectKey, type Resource } from "../../api/object.ts";
import { type KubeClient, pathSegment } from "../../kube/client.ts";
import { isFinished, type Pod, pods } from "../../kube/workload-kinds.ts";
import type { ClaimRow, Use } from "../../proto/page.ts";
import type { Sources, Watched } from "./sources.ts";

export interface MountingPod extends KubeObject {
  /** As NAMESPACE/NAME. */
  claims: string[];
  isRunning: boolean;
}

function mountsOf(pod: MountingPod | undefined): string {
  return pod?.claims.length ? [pod.isRunning, ...pod.claims].join(" ") : "";
}

/** Next to nothing is kept of each, since these are all the pods of the cluster. */
export const mountingPods: Watched<MountingPod> = {
  ...(pods as Resource<KubeObject> as Resource<MountingPod>),
  trim(whole) {
    const pod = whole as KubeObject as Pod;
    const { name, namespace, uid, resourceVersion } = pod.metadata;
    const names = (isFinished(pod) ? [] : (pod.spec.volumes ?? [])).flatMap((volume) =>
      volume.ephemeral ? `${name}-${volume.name}` : (volume.persistentVolumeClaim?.claimName ?? []),
    );
    const claims = [...new Set(names)].map((claim) => `${namespace}/${claim}`);
    return { metadata: { name, namespace, uid, resourceVersion }, claims, isRunning: pod.status?.phase === "Running" };
  },
  // In a large cluster some pod changes all the time.
  isNews: (after, before) => mountsOf(after) !== mountsOf(before),
};

/** Of the kubelet's /stats/summary. */
interface Summary {
  pods?: { volume?: { pvcRef?: { namespace: string; name: string }; usedBytes?: number; capacityBytes?: number }[] }[];
}

async function usesOn(client: KubeClient, node: string): Promise<Map<string, Use>> {
  const summary = await client.request<Summary>({
    method: "GET",
    path: `/api/v1/nodes/${pathSegment(node)}/proxy/stats/summary`,
  });
  const volumes = (summary.pods ?? []).flatMap(({ volume = [] }) => volume);
  return new Map(
    volumes.flatMap(({ pvcRef, usedBytes, capacityBytes: sizeBytes }) =>
      pvcRef && usedBytes !== undefined && sizeBytes ? [[objectKey(pvcRef), { usedBytes, sizeBytes }]] : [],
    ),
  );
}

/** It costs a request to the node, so it is only for rows that are shown. */
export function withUse(sources: Sources, row: ClaimRow): ClaimRow {
  const { key, node } = row;
  const all = sources.objects(mountingPods);
  const isMounted = row.pods?.some((name) => all.value?.get(`${key.split("/")[0]}/${name}`)?.isRunning);
  if (!node || !isMounted) return { ...row, use: { unknown: all.unknown ?? "no running pod has it mounted" } };
  const { value, unknown = "the kubelet has not measured it" } = sources.lookUp(`use ${node}`, "", () =>
    usesOn(sources.client, node),
  );
  return { ...row, use: value?.has(key) ? { value: value.get(key) } : { unknown } };
}
