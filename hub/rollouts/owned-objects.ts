import type { ManifestWork } from "../../api/kinds/manifest-work.ts";
import type { NodeMaintenance } from "../../api/kinds/node-maintenance.ts";
import { labelValueFor, workNamespaceFor } from "../../api/names.ts";
import { hasFinalizer, isDeleting, type KubeObject, objectKey } from "../../api/object.ts";
import { manifestWorks, nodeMaintenances, nodeRollouts } from "../../api/resources.ts";
import { nameWithin, rolloutLabel } from "../../api/rollout.ts";
import { Listeners } from "../../kube/listeners.ts";
import { type Node, nodes } from "../../kube/nodes.ts";
import type { HubContext } from "../context.ts";

export function isMadeBy(rollout: string, object: KubeObject): boolean {
  return object.metadata.labels?.[rolloutLabel] === labelValueFor(rollout);
}

function labelOf({ metadata }: KubeObject): string[] {
  const label = metadata.labels?.[rolloutLabel];
  return label === undefined ? [] : [label];
}

/**
 * Finds each rollout's works and requests, by name and label. A restore keeps those, and no garbage collector follows
 * them. Indexes cannot be taken off an informer, so there is one of these for all pools.
 */
export class OwnedObjects {
  readonly requestChanges: Listeners<[request: NodeMaintenance]>;
  readonly #context: HubContext;
  readonly #worksLabelled: (label: string) => ManifestWork[];
  readonly #nodesOfNamespace: (namespace: string) => Node[];
  /** The UIDs of rollouts that were seen deleted with `--cascade=orphan`. */
  readonly #orphaning = new Set<string | undefined>();
  #requestsLabelled: ((label: string) => NodeMaintenance[]) | undefined;

  constructor(context: HubContext) {
    const { informers, scope } = context;
    this.#context = context;
    this.#worksLabelled = informers.of(manifestWorks).index(labelOf);
    this.#nodesOfNamespace = informers.of(nodes).index(({ metadata }) => [workNamespaceFor(metadata.name)]);
    this.requestChanges = new Listeners(scope.log);
    scope.defer(
      informers.of(nodeRollouts).onChange((_, after, before) => {
        if (!after) this.#orphaning.delete(before?.metadata.uid);
        else if (isDeleting(after) && hasFinalizer(after, "orphan")) this.#orphaning.add(after.metadata.uid);
      }),
    );
  }

  /** For a cluster without the policy that refuses such a delete. The garbage collector soon takes its finalizer off. */
  isOrphaning({ metadata }: KubeObject): boolean {
    return this.#orphaning.has(metadata.uid);
  }

  /** The node whose work namespace this is. */
  nodeOf(namespace: string | undefined): string | undefined {
    if (namespace === undefined) return undefined;
    return (this.#nodesOfNamespace(namespace)[0] ?? this.#context.inventory.agentsOfNamespace(namespace)[0])?.metadata
      .name;
  }

  worksOf(rollout: string): ManifestWork[] {
    return this.#worksLabelled(labelValueFor(rollout)).filter(({ metadata }) => metadata.name === rollout);
  }

  /** The work that has the rollout's name on this node. It may be someone else's. */
  workNamedLike(rollout: string, node: string): ManifestWork | undefined {
    return this.#context.informers
      .of(manifestWorks)
      .get(objectKey({ namespace: workNamespaceFor(node), name: rollout }));
  }

  /** Resolves once the requests are known. They are not read before, as a cluster may lack their CRD. */
  followRequests(): Promise<void> {
    const { informers, scope } = this.#context;
    const requests = informers.of(nodeMaintenances);
    if (!this.#requestsLabelled) {
      this.#requestsLabelled = requests.index(labelOf);
      scope.defer(
        requests.onChange((_, after, before) => this.requestChanges.emit((after ?? before) as NodeMaintenance)),
      );
    }
    return requests.whenSynced;
  }

  get knowsRequests(): boolean {
    return this.#requestsLabelled !== undefined && this.#context.informers.of(nodeMaintenances).synced;
  }

  requestsOf(rollout: string): NodeMaintenance[] {
    const labelled = this.#requestsLabelled?.(labelValueFor(rollout)) ?? [];
    return labelled.filter((request) => this.requestOn(rollout, request.spec.nodeName) === request);
  }

  requestOn(rollout: string, node: string): NodeMaintenance | undefined {
    const { informers, namespace } = this.#context;
    if (!this.#requestsLabelled) return undefined;
    const request = informers.of(nodeMaintenances).get(objectKey({ namespace, name: nameWithin(rollout, node) }));
    return request?.spec.nodeName === node ? request : undefined;
  }
}
