import { provisioningAnnotations } from "../../api/claim-names.ts";
import { csiDriverName } from "../../api/csi-names.ts";
import { isDeleting, objectKey } from "../../api/object.ts";
import { Informer } from "../../kube/informer.ts";
import type { Claim } from "../../kube/volume-kinds.ts";
import { type Pod, pods, podsOn } from "../../kube/workload-kinds.ts";
import type { HubContext } from "../context.ts";
import { claimsUsedBy } from "../inventory/node-claims.ts";
import { classNameOf, clonedClaimOf } from "./class-options.ts";
import { annotationOf, type Records, volumeNameIn } from "./records.ts";

/** A clone that a pod uses, and its node. That is unknown while its source has no volume. */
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
  readonly #records: Records;
  readonly #clonesIn: (namespace: string) => Claim[];
  /** Pods are watched only once there is a clone. */
  #watch: { informer: Informer<Pod>; using: (claim: string) => Pod[] } | undefined;

  constructor(context: HubContext, records: Records) {
    this.#context = context;
    this.#records = records;
    this.#clonesIn = records.claims.index((claim) => (clonedClaimOf(claim) ? [claim.metadata.namespace ?? ""] : []));
  }

  async beside(claim: Claim): Promise<PodClone | undefined> {
    if (!this.#clonesIn(claim.metadata.namespace ?? "").some((each) => this.#isOurs(each))) return undefined;
    const clones = (await this.#podsUsing(claim))
      .filter((pod) => !isDeleting(pod))
      .flatMap(claimsUsedBy)
      .flatMap((key) => this.#records.claims.get(key) ?? [])
      .filter((each) => clonedClaimOf(each) && this.#isOurs(each));
    for (const clone of clones) {
      const origin = this.#originOf(clone);
      // A clone of this very claim follows it.
      if (origin?.metadata.uid !== claim.metadata.uid) return { name: clone.metadata.name, node: this.#nodeOf(origin) };
    }
    return undefined;
  }

  #isOurs(claim: Claim): boolean {
    return this.#records.classes.get(classNameOf(claim))?.provisioner === csiDriverName;
  }

  /** The first claim in the line of sources that has a volume, or is no clone. */
  #originOf(clone: Claim): Claim | undefined {
    const seen = new Set<Claim>();
    let claim: Claim | undefined = clone;
    while (claim && !seen.has(claim)) {
      const name = clonedClaimOf(claim);
      if (!name || claim.spec.volumeName) break;
      seen.add(claim);
      claim = this.#records.claims.get(objectKey({ namespace: clone.metadata.namespace, name }));
    }
    return claim;
  }

  #nodeOf(claim: Claim | undefined): string | undefined {
    const { pvs, volumes } = this.#records;
    return this.#records.nodeOf(volumes.get(volumeNameIn(pvs.get(claim?.spec.volumeName ?? "")) ?? ""));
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
    if (cached.length > 0 || !annotationOf(claim, provisioningAnnotations.selectedNode)) return cached;
    // The scheduler has seen a pod that this watch has yet to show.
    const { items } = await client.list(pods, { ...unscheduled, namespace: claim.metadata.namespace });
    return items.filter((pod) => claimsUsedBy(pod).includes(key));
  }
}
