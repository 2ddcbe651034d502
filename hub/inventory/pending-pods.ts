import { csiDriverName } from "../../api/csi-names.ts";
import type { Resource } from "../../api/object.ts";
import { needsItsClaims } from "../../diagnosis/pending-pods.ts";
import type { WholePod } from "../../diagnosis/pods.ts";
import type { Informer } from "../../kube/informer.ts";
import type { SharedInformers } from "../../kube/shared-informers.ts";
import { handleOf, persistentVolumes, storageClasses } from "../../kube/volume-kinds.ts";
import { pods } from "../../kube/workload-kinds.ts";
import { claimsUsedBy } from "./node-claims.ts";

/** Few pods are Pending at a time, so the hub can afford to watch these. */
const pending = { fieldSelector: "status.phase=Pending" };

/** Keeps only what says which claims a pod needs, and where it may run. */
const pendingPods: Resource<WholePod> = {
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

/** The pods that wait for claims. They are watched only once the cluster has a class or a volume of our driver. */
export class PendingPods {
  /** Resolves once they have been listed, or need not be. */
  readonly whenSynced: Promise<unknown>;
  readonly #listeners: ((claim: string) => void)[] = [];
  #watch: { informer: Informer<WholePod>; needing: (claim: string) => WholePod[] } | undefined;

  constructor(informers: SharedInformers) {
    const [classes, pvs] = [informers.of(storageClasses), informers.of(persistentVolumes)];
    classes.onChange((_, now) => now?.provisioner === csiDriverName && this.#start(informers));
    pvs.onChange((_, now) => now && handleOf(now, csiDriverName) && this.#start(informers));
    this.whenSynced = Promise.all([classes.whenSynced, pvs.whenSynced]).then(() => this.#watch?.informer.whenSynced);
  }

  /** By a claim's namespace and name: those that have a node or were refused one, in the order of their names. */
  needing(claim: string): WholePod[] {
    return this.#watch?.needing(claim).sort((one, other) => one.metadata.name.localeCompare(other.metadata.name)) ?? [];
  }

  /** Calls back with each claim that such a pod names, now and as the pod changes, for as long as the informers last. */
  onChange(listener: (claim: string) => void): void {
    this.#listeners.push(listener);
    for (const pod of this.#watch?.informer.values() ?? []) for (const claim of claimsUsedBy(pod)) listener(claim);
  }

  #start(informers: SharedInformers): void {
    if (this.#watch) return;
    const informer = informers.of(pendingPods, pending);
    this.#watch = { informer, needing: informer.index((pod) => (needsItsClaims(pod) ? claimsUsedBy(pod) : [])) };
    informer.onChange((_, now, before) => {
      for (const claim of claimsUsedBy((now ?? before) as WholePod))
        for (const listener of this.#listeners) listener(claim);
    });
  }
}
