import { objectKey } from "../../api/object.ts";
import { isReady, type Node, nodes } from "../../kube/nodes.ts";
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
import type { PinnedPod } from "./pinned-pods.ts";
import { type Surroundings, whyResident } from "./pod-verdicts.ts";

export interface OwnPods {
  /** The name of the pod that the hub runs in. */
  podName: string;
  agentServiceAccount: string;
}

/** Reads a node's pods and their volumes live, so that the hub need not hold those of the whole cluster. */
export class Surveyor {
  readonly #context: HubContext;
  readonly #own: OwnPods;
  readonly #budgetsIn: (namespace: string) => DisruptionBudget[];

  constructor(context: HubContext, own: OwnPods) {
    this.#context = context;
    this.#own = own;
    this.#budgetsIn = context.informers.of(disruptionBudgets).index(({ metadata }) => [metadata.namespace ?? ""]);
  }

  async podsOn(node: string): Promise<Pod[]> {
    return (await this.#context.client.list(pods, podsOn(node), trimPod)).items;
  }

  budgetsOf(pod: Pod): DisruptionBudget[] {
    return this.#budgetsIn(pod.metadata.namespace ?? "").filter((budget) => covers(budget, pod));
  }

  surroundings(node: string, goneDaemonSets: ReadonlySet<string> = new Set()): Surroundings {
    return {
      node,
      hubNamespace: this.#context.namespace,
      hubPodName: this.#own.podName,
      agentServiceAccount: this.#own.agentServiceAccount,
      fitsElsewhere: (pod) => this.#fitsElsewhere(pod, node),
      goneDaemonSets,
    };
  }

  async goneDaemonSets(found: readonly Pod[]): Promise<Set<string>> {
    const owners = new Map(found.flatMap((pod) => daemonSetOf(pod) ?? []).map((owner) => [objectKey(owner), owner]));
    const gone = await Promise.all(
      [...owners].map(async ([key, owner]) => ((await this.#context.client.get(daemonSets, owner)) ? [] : [key])),
    );
    return new Set(gone.flat());
  }

  async pinnedAmong(found: readonly Pod[], node: string): Promise<PinnedPod[]> {
    const [around, others] = [this.surroundings(node), this.#nodesBut(node)];
    const running = found.filter((pod) => !isFinished(pod) && !whyResident(pod, around));
    const described = await Promise.all(
      running.map(async (pod) => ({
        key: objectKey(pod.metadata),
        volumes: pinningVolumes(await volumesOf(this.#context.client, pod), others),
        budgets: this.budgetsOf(pod).map(({ metadata }) => objectKey(metadata)),
      })),
    );
    return described.filter(({ volumes }) => volumes.length > 0);
  }

  /** Asked at each change of a pod in a drain, so it stops at the first. */
  #fitsElsewhere(pod: Pod, node: string): boolean {
    for (const other of this.#context.informers.of(nodes).values()) {
      if (other.metadata.name !== node && isReady(other) && !other.spec?.unschedulable && fitsNode(pod.spec, other))
        return true;
    }
    return false;
  }

  #nodesBut(node: string): Node[] {
    return [...this.#context.informers.of(nodes).values()].filter(({ metadata }) => metadata.name !== node);
  }
}
