import type { Resource } from "../../api/object.ts";
import type { WholePod } from "../../diagnosis/pods.ts";
import { pods } from "../../kube/workload-kinds.ts";

/** Few pods are Pending at a time, so the hub can afford to watch these. */
export const pending = { fieldSelector: "status.phase=Pending" };

/** Keeps only what says which claims a pod needs, and where it may run. */
export const pendingPods: Resource<WholePod> = {
  ...pods,
  objectType: undefined,
  trim({ metadata: { name, namespace, uid, resourceVersion, creationTimestamp, deletionTimestamp }, spec, status }) {
    const metadata = { name, namespace, uid, resourceVersion, creationTimestamp, deletionTimestamp };
    const volumes = spec.volumes?.filter((volume) => volume.ephemeral ?? volume.persistentVolumeClaim) ?? [];
    if (volumes.length === 0) return { metadata, spec: { containers: [] } };
    const { nodeName, nodeSelector, tolerations } = spec;
    const affinity = { nodeAffinity: spec.affinity?.nodeAffinity };
    return {
      metadata,
      spec: { containers: [], volumes, nodeName, nodeSelector, affinity, tolerations },
      status: { conditions: status?.conditions?.filter(({ type }) => type === "PodScheduled") },
    };
  },
};
