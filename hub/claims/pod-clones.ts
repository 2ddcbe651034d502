import { selectedNodeOf } from "../../api/claim-names.ts";
import { csiDriverName } from "../../api/csi-names.ts";
import { isDeleting, objectKey } from "../../api/object.ts";
import { Informer } from "../../kube/informer.ts";
import type { Claim } from "../../kube/volume-kinds.ts";
import { type Pod, pods, podsOn } from "../../kube/workload-kinds.ts";
import type { HubContext } from "../context.ts";
import { claimsUsedBy } from "../inventory/node-claims.ts";
import { classNameOf } from "./class-options.ts";
import { isCopy, originOf, sourceKeyOf } from "./origin.ts";
import type { SnapshotSources } from "./snapshot-sources.ts";

/** A clone of a claim or a snapshot that a pod uses, and its node. That is unknown while its source has no volume. */
export interface PodClone {
  name: string;
  node: string | undefined;
}

const unscheduled = podsOn("");

/**
 * Finds the clone that decides where a pod's other claims must go. The scheduler takes a clone that is not bound yet
 * for a claim that can go anywhere, so its choice for the others may be a node on which the pod can never start.
 */
export class PodClones {
  readonly #context: HubContext;
  readonly #snapshots: SnapshotSources;
  readonly #clonesIn: (namespace: string) => Claim[];
  /** Pods are watched only once there is a clone. */
  #watch: { informer: Informer<Pod>; using: (claim: string) => Pod[] } | undefined;

  constructor(context: HubContext, snapshots: SnapshotSources) {
    this.#context = context;
    this.#snapshots = snapshots;
    this.#clonesIn = context.inventory.claims.index((claim) =>
      isCopy(claim) ? [String(claim.metadata.namespace)] : [],
    );
  }

  async beside(claim: Claim): Promise<PodClone | undefined> {
    const { inventory } = this.#context;
    const isOurs = (each: Claim): boolean => inventory.classes.get(classNameOf(each))?.provisioner === csiDriverName;
    if (!this.#clonesIn(String(claim.metadata.namespace)).some(isOurs)) return undefined;
    const used = (await this.#podsUsing(claim))
      .filter((pod) => !isDeleting(pod))
      .flatMap(claimsUsedBy)
      .flatMap((key) => inventory.claims.get(key) ?? []);
    for (const clone of used.filter((each) => isCopy(each) && isOurs(each))) {
      const source = this.#firstSourceOf(clone);
      const awaitsSnapshot = source && !source.spec.volumeName && originOf(source).kind === "snapshot";
      if (awaitsSnapshot) return { name: clone.metadata.name, node: this.#snapshots.of(source).node };
      const node = inventory.nodeOf(inventory.volumeOf(inventory.pvBoundTo(source)));
      // A source that is itself to be made for this pod goes where the pod does, and its clone follows it.
      if (node !== undefined || !source || !used.includes(source)) return { name: clone.metadata.name, node };
    }
    return undefined;
  }

  /** The first claim in the line of sources that has a volume, or is no clone. */
  #firstSourceOf(clone: Claim): Claim | undefined {
    const seen = new Set<Claim>();
    let claim: Claim | undefined = clone;
    while (claim && !seen.has(claim)) {
      const key = sourceKeyOf(claim, "claim");
      if (!key || claim.spec.volumeName) break;
      seen.add(claim);
      claim = this.#context.inventory.claims.get(key);
    }
    return claim;
  }

  async #podsUsing(claim: Claim): Promise<Pod[]> {
    const { scope, client } = this.#context;
    if (!this.#watch) {
      const informer = new Informer(scope, client, pods, { selection: unscheduled });
      this.#watch = { informer, using: informer.index(claimsUsedBy) };
    }
    await scope.until(this.#watch.informer.whenSynced);
    const key = objectKey(claim.metadata);
    const cached = this.#watch.using(key);
    if (cached.length > 0 || !selectedNodeOf(claim)) return cached;
    // The scheduler has seen a pod that this watch has yet to show.
    const { items } = await client.list(pods, { ...unscheduled, namespace: claim.metadata.namespace });
    return items.filter((pod) => claimsUsedBy(pod).includes(key));
  }
}
