import type { Finding } from "../../api/conditions.ts";
import { nodeLabelFor } from "../../api/names.ts";
import { objectKey } from "../../api/object.ts";
import { maintenanceConditions } from "../../api/reasons/nodes.ts";
import { someOf } from "../../api/wording.ts";
import { type NodeFacts, whyNodeBound } from "../../diagnosis/forecast-drain.ts";
import type { KubeClient } from "../../kube/client.ts";
import { Informer } from "../../kube/informer.ts";
import { isReady, type Node } from "../../kube/nodes.ts";
import { pinningVolumes, volumesOf } from "../../kube/pinning.ts";
import { fitsNode } from "../../kube/scheduling.ts";
import {
  covers,
  type DisruptionBudget,
  daemonSetOf,
  daemonSets,
  disruptionBudgets,
  isFinished,
  type Pod,
  pods,
  podsOn,
  trimPod,
} from "../../kube/workload-kinds.ts";
import type { HubContext } from "../context.ts";

export interface PinnedPod {
  /** Namespace and name, as are the budgets. */
  key: string;
  volumes: string[];
  budgets: string[];
}

export function budgetsOfPinned(pinned: readonly PinnedPod[]): string[] {
  return [...new Set(pinned.flatMap(({ budgets }) => budgets))].sort();
}

export function pinnedFinding(pinned: readonly PinnedPod[]): Finding {
  const { pinnedPods } = maintenanceConditions;
  if (pinned.length === 0) return pinnedPods.make(false, "NonePinned", "no volume pins a pod to this node");
  const named = pinned.map(({ key, volumes }) => `${key} (volume ${volumes.join(", ")})`);
  const message = `these pods cannot run elsewhere, and once stopped stay down until the node returns: ${someOf(named, 8)}`;
  return pinnedPods.make(true, "PinnedByVolumes", message);
}

export interface OwnPods {
  /** The name of the pod that the hub runs in. */
  podName: string;
  agentServiceAccount: string;
}

/** The keys of the DaemonSets that the pods name and that do not exist. */
export async function goneDaemonSetsOf(client: KubeClient, found: readonly Pod[]): Promise<Set<string>> {
  const owners = new Map(found.flatMap((pod) => daemonSetOf(pod) ?? []).map((owner) => [objectKey(owner), owner]));
  const gone = await Promise.all(
    [...owners].map(async ([key, owner]) => ((await client.get(daemonSets, owner)) ? [] : [key])),
  );
  return new Set(gone.flat());
}

/** Reads a node's pods and their volumes live, so that the hub need not hold those of the whole cluster. */
export class PodReader {
  readonly #context: HubContext;
  readonly #own: OwnPods;
  readonly #budgetsIn: (namespace: string) => DisruptionBudget[];

  constructor(context: HubContext, own: OwnPods) {
    this.#context = context;
    this.#own = own;
    this.#budgetsIn = context.informers
      .of(disruptionBudgets)
      .index(({ metadata }) => (metadata.namespace ? [metadata.namespace] : []));
  }

  async podsOn(node: string): Promise<Pod[]> {
    return (await this.#context.client.list(pods, podsOn(node), trimPod)).items;
  }

  budgetsOf(pod: Pod): DisruptionBudget[] {
    const { namespace } = pod.metadata;
    return namespace ? this.#budgetsIn(namespace).filter((budget) => covers(budget, pod)) : [];
  }

  factsOf(node: string, goneDaemonSets: ReadonlySet<string> = new Set()): NodeFacts {
    return {
      workLabel: nodeLabelFor(node),
      hubNamespace: this.#context.namespace,
      hubPodName: this.#own.podName,
      agentServiceAccount: this.#own.agentServiceAccount,
      fitsElsewhere: (pod) =>
        this.#nodesBut(node).some((other) => isReady(other) && !other.spec?.unschedulable && fitsNode(pod.spec, other)),
      goneDaemonSets,
    };
  }

  async pinnedAmong(found: readonly Pod[], node: string): Promise<PinnedPod[]> {
    const [facts, others] = [this.factsOf(node), this.#nodesBut(node)];
    const running = found.filter((pod) => !isFinished(pod) && !whyNodeBound(pod, facts));
    const described = await Promise.all(
      running.map(async (pod) => ({
        key: objectKey(pod.metadata),
        volumes: pinningVolumes(await volumesOf(this.#context.client, pod), others),
        budgets: this.budgetsOf(pod).map(({ metadata }) => objectKey(metadata)),
      })),
    );
    return described.filter(({ volumes }) => volumes.length > 0);
  }

  #nodesBut(node: string): Node[] {
    return [...this.#context.inventory.nodes.values()].filter(({ metadata }) => metadata.name !== node);
  }
}

export interface PodView {
  pods: Pod[];
  facts: NodeFacts;
}

/** The pods of one node, watched only once a request has had to wait for some of them. */
export class PodWatch {
  readonly #context: HubContext;
  readonly #podReader: PodReader;
  readonly #node: string;
  readonly #onChange: () => void;
  #informer: Informer<Pod> | undefined;
  #goneDaemonSets = { of: "", names: new Set<string>() };

  constructor(context: HubContext, podReader: PodReader, node: string, onChange: () => void) {
    this.#context = context;
    this.#podReader = podReader;
    this.#node = node;
    this.#onChange = onChange;
  }

  /** A view that `isClear` accepts ends a wait for good, so it always comes from a live list, never from the cache. */
  async view(isClear: (view: PodView) => boolean): Promise<PodView> {
    const cached = this.#informer?.synced && (await this.#viewOf([...this.#informer.values()]));
    if (cached && !isClear(cached)) return cached;
    this.#goneDaemonSets = { of: "", names: new Set() };
    const listed = await this.#viewOf(await this.#podReader.podsOn(this.#node));
    if (!isClear(listed)) this.#informer ??= this.#watch();
    return listed;
  }

  #watch(): Informer<Pod> {
    const { scope, client } = this.#context;
    const informer = new Informer(scope, client, pods, {
      selection: podsOn(this.#node),
      onError: (err) => {
        scope.log.warn({ err, node: this.#node }, "watch of a node's pods interrupted");
        this.#onChange();
      },
    });
    informer.onChange(this.#onChange);
    scope.spawn("node pods", () => scope.until(informer.whenSynced).then(this.#onChange));
    return informer;
  }

  async #viewOf(found: Pod[]): Promise<PodView> {
    found.sort((left, right) => (objectKey(left.metadata) < objectKey(right.metadata) ? -1 : 1));
    const of = found.flatMap((pod) => (daemonSetOf(pod) ? [pod.metadata.uid] : [])).join();
    if (of !== this.#goneDaemonSets.of)
      this.#goneDaemonSets = { of, names: await goneDaemonSetsOf(this.#context.client, found) };
    return { pods: found, facts: this.#podReader.factsOf(this.#node, this.#goneDaemonSets.names) };
  }
}
