import { setImmediate as nextTurn } from "node:timers/promises";
import { crdNameOf, type KubeObject, type Resource } from "../api/object.ts";
import { blockDevices, lvmLogicalVolumes, lvmVolumeGroups, manifestWorks, nodeAgents } from "../api/resources.ts";
import { namespaces } from "../kube/built-in.ts";
import type { KubeClient, Listing } from "../kube/client.ts";
import { Informer } from "../kube/informer.ts";
import { nodes } from "../kube/nodes.ts";
import type { Scope } from "../kube/scope.ts";
import { compacting } from "../kube/shared-informers.ts";
import { claims, persistentVolumes } from "../kube/volume-kinds.ts";
import type { Switches } from "./switches.ts";

/** The kinds that grow with the fleet. */
function largeKinds({ works, storage }: Switches): Resource<KubeObject>[] {
  return [
    nodes,
    namespaces,
    nodeAgents,
    ...(storage ? [blockDevices, lvmVolumeGroups, lvmLogicalVolumes, persistentVolumes, claims] : []),
    ...(works ? [manifestWorks] : []),
  ];
}

/**
 * The caches that a replica fills while it waits out a silent leader's Lease. If it then leads, each stands in for the
 * first list of its kind. They are watched until that moment, and the term's watch goes on from where theirs was.
 */
export class StandbyCaches {
  readonly #takers = new Map<string, () => Promise<Listing<KubeObject> | undefined>>();
  readonly #scope: Scope;
  readonly #handovers: Promise<unknown>[] = [];
  #turn: Promise<unknown> = Promise.resolve();

  constructor(scope: Scope, client: KubeClient, switches: Switches) {
    this.#scope = scope;
    for (const resource of largeKinds(switches)) this.#fill(scope.child(), client, resource);
    scope.defer(() => this.#takers.clear());
  }

  get isOpen(): boolean {
    return !this.#scope.signal.aborted;
  }

  /** Resolves when each kind that has been asked for is in its taker's hands, or has failed. */
  async whenTaken(): Promise<void> {
    await Promise.all(this.#handovers);
    await nextTurn();
  }

  /** Gives each kind once. Undefined if its list or watch has failed, or the scope has ended. */
  async take<T extends KubeObject>(resource: Resource<T>): Promise<Listing<T> | undefined> {
    const taker = this.#takers.get(crdNameOf(resource));
    this.#takers.delete(crdNameOf(resource));
    if (!taker) return undefined;
    const listing = taker() as Promise<Listing<T> | undefined>;
    this.#handovers.push(listing.then(() => {}));
    return listing;
  }

  #fill(scope: Scope, client: KubeClient, resource: Resource<KubeObject>): void {
    const informer = new Informer(scope, client, resource, {
      trim: compacting(resource),
      onError: () => scope.abort(),
    });
    this.#takers.set(crdNameOf(resource), async () => {
      await scope.until(informer.whenSynced).catch(() => {});
      // Every feature is told of every object. All kinds in one go would keep the Lease from being renewed.
      this.#turn = this.#turn.then(() => nextTurn());
      await this.#turn;
      const listing = scope.signal.aborted ? undefined : informer.listing();
      void scope.close();
      return listing;
    });
  }
}
