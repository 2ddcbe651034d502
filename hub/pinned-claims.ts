import { isDeleting, objectKey } from "../api/object.ts";
import { Informer } from "../kube/informer.ts";
import { nodes } from "../kube/nodes.ts";
import { lastingClaimsOf, pinningVolumes, volumesOf } from "../kube/pinning.ts";
import type { Scope } from "../kube/scope.ts";
import { controllerOf, type Pod, pods, podsOn, trimPod } from "../kube/workload-kinds.ts";
import type { HubContext } from "./context.ts";

// A pod that comes back has another UID, and maybe another name. Its claims are the same.

function isServing(pod: Pod): boolean {
  const isReady = pod.status?.conditions?.some(({ type, status }) => type === "Ready" && status === "True");
  return isReady === true && !isDeleting(pod);
}

function claimsOf(pod: Pod): string[] {
  return lastingClaimsOf(pod).map((name) => objectKey({ namespace: pod.metadata.namespace, name }));
}

/** The claims of the node's pinned pods. Pods that are down already, or that nothing will make again, are not awaited. */
export async function pinnedClaimsOn({ client, informers }: HubContext, node: string): Promise<string[]> {
  const { items } = await client.list(pods, podsOn(node), trimPod);
  const lasting = items.filter((pod) => isServing(pod) && (controllerOf(pod)?.kind ?? "Job") !== "Job");
  const candidates = lasting.filter((pod) => claimsOf(pod).length > 0);
  if (candidates.length === 0) return [];
  const others = [...informers.of(nodes).values()].filter(({ metadata }) => metadata.name !== node);
  const pinned = await Promise.all(
    candidates.map(async (pod) =>
      pinningVolumes(await volumesOf(client, pod), others).length > 0 ? claimsOf(pod) : [],
    ),
  );
  return [...new Set(pinned.flat())].sort();
}

/** Watches the pods of a node for as long as its pinned ones are awaited. */
export class ReturningPods {
  readonly #context: HubContext;
  readonly #onChange: (node: string) => void;
  readonly #watches = new Map<string, { scope: Scope; informer: Informer<Pod> }>();

  constructor(context: HubContext, onChange: (node: string) => void) {
    this.#context = context;
    this.#onChange = onChange;
  }

  claimsAway(node: string, pinned: readonly string[]): string[] {
    if (pinned.length === 0) return [];
    const { informer } = this.#watches.get(node) ?? this.#watch(node);
    const inUse = new Set([...informer.values()].filter(isServing).flatMap(claimsOf));
    return pinned.filter((claim) => !inUse.has(claim));
  }

  stop(node: string): void {
    void this.#watches.get(node)?.scope.close();
    this.#watches.delete(node);
  }

  #watch(node: string): { informer: Informer<Pod> } {
    const scope = this.#context.scope.child();
    const informer = new Informer(scope, this.#context.client, pods, { selection: podsOn(node) });
    informer.onChange(() => this.#onChange(node));
    this.#watches.set(node, { scope, informer });
    return { informer };
  }
}
