import { isDeleting, objectKey, timestamp } from "../../api/object.ts";
import { hasCode } from "../../kube/api-error.ts";
import { eachAtOnce } from "../../kube/each-at-once.ts";
import { evictPod } from "../../kube/eviction.ts";
import { messageOf } from "../../kube/log.ts";
import { controllerOf, type Pod } from "../../kube/workload-kinds.ts";
import type { HubContext } from "../context.ts";
import type { PodReader } from "./node-pods.ts";

const retryMs = 5000;
/** How often a controller may put its pods back on the node before they are no longer evicted. */
const maxReturns = 3;
const futile =
  "which keeps putting pods on this node, so it is not evicted (move or stop it, or leave it out with drainSpec.podSelector)";

interface EvictionAttempt {
  /** On the clock that only goes forward. Infinite once the eviction is accepted, or is given up. */
  dueAt: number;
  /** Why the pod is still there, and since when. */
  holdup?: { cause: string; since: string };
  /** The disruption budgets that may have refused it. */
  budgets?: string[];
}

/** Asks for the eviction of one node's pods, and paces the retries. It never falls back to deleting. */
export class Evictions {
  readonly #context: HubContext;
  readonly #podReader: PodReader;
  readonly #attempts = new Map<string | undefined, EvictionAttempt>();
  /** The UIDs of the pods that were there first. */
  #original: Set<string | undefined> | undefined;
  /** By the UID of a controller, or the name of a pod that has none: how many of its pods were there first, and how many have arrived since. */
  readonly #counts = new Map<string, { first: number; arrived: number }>();

  constructor(context: HubContext, podReader: PodReader) {
    this.#context = context;
    this.#podReader = podReader;
  }

  /** Takes note of all the pods now on the node. One that is new is given time, or a returning pod would spin. */
  notice(pods: readonly Pod[]): void {
    const present = new Set(pods.map(({ metadata }) => metadata.uid));
    if (!this.#original) for (const pod of pods) this.#countsOf(pod).first++;
    this.#original ??= present;
    for (const uid of this.#attempts.keys()) if (!present.has(uid)) this.#attempts.delete(uid);
    for (const pod of pods) {
      if (this.#original.has(pod.metadata.uid) || this.#attempts.has(pod.metadata.uid)) continue;
      this.#attempts.set(pod.metadata.uid, this.#arrive(pod));
    }
  }

  #countsOf(pod: Pod): { first: number; arrived: number } {
    const maker = controllerOf(pod)?.uid ?? objectKey(pod.metadata);
    const counts = this.#counts.get(maker) ?? { first: 0, arrived: 0 };
    this.#counts.set(maker, counts);
    return counts;
  }

  #arrive(pod: Pod): EvictionAttempt {
    const { clock } = this.#context.scope;
    const counts = this.#countsOf(pod);
    counts.arrived++;
    const isFutile = counts.arrived > maxReturns * Math.max(1, counts.first);
    const cause = isFutile ? `${arrivalOf(pod)}, ${futile}` : arrivalOf(pod);
    const dueAt = isFutile ? Number.POSITIVE_INFINITY : clock.elapsed() + retryMs;
    return { dueAt, holdup: { cause, since: timestamp(clock.now()) } };
  }

  /** Evicts those of the pods whose turn has come. */
  async evict(pods: readonly Pod[]): Promise<void> {
    const due = pods.filter((pod) => this.dueInMs(pod) <= 0);
    await eachAtOnce(due, async (pod) => void this.#attempts.set(pod.metadata.uid, await this.#try(pod)));
  }

  dueInMs(pod: Pod): number {
    if (isDeleting(pod)) return Number.POSITIVE_INFINITY;
    return (this.#attempts.get(pod.metadata.uid)?.dueAt ?? 0) - this.#context.scope.clock.elapsed();
  }

  holdupOf(pod: Pod): EvictionAttempt["holdup"] {
    return this.#attempts.get(pod.metadata.uid)?.holdup;
  }

  /** Has the pods that the budget refused tried again at once. Returns whether there are any. */
  retryUnder(budget: string): boolean {
    const refused = [...this.#attempts.values()].filter(({ budgets }) => budgets?.includes(budget));
    for (const each of refused) each.dueAt = 0;
    return refused.length > 0;
  }

  async #try(pod: Pod): Promise<EvictionAttempt> {
    const { scope, client } = this.#context;
    const { uid } = pod.metadata;
    try {
      await evictPod(client, pod);
      scope.log.info({ pod: objectKey(pod.metadata) }, "pod evicted");
      return { dueAt: Number.POSITIVE_INFINITY, holdup: this.#original?.has(uid) ? undefined : this.holdupOf(pod) };
    } catch (err) {
      scope.signal.throwIfAborted();
      scope.log.debug({ err, pod: objectKey(pod.metadata) }, "eviction refused");
      const budgets = this.#podReader.budgetsOf(pod).map(({ metadata }) => objectKey(metadata));
      const since = this.holdupOf(pod)?.since ?? timestamp(scope.clock.now());
      return { dueAt: scope.clock.elapsed() + retryMs, holdup: { cause: refusalOf(err, budgets), since }, budgets };
    }
  }
}

function arrivalOf(pod: Pod): string {
  const owner = controllerOf(pod);
  return `it arrived during the drain, made by ${owner ? `${owner.kind} ${owner.name}` : "something that is not its controller"}`;
}

function refusalOf(error: unknown, budgets: readonly string[]): string {
  const verdict = hasCode(error, 429) && error.causes.find(({ reason }) => reason === "DisruptionBudget");
  const names = budgets.join(", ");
  if (verdict) return `disruption budget ${names} refuses its eviction (${verdict.message})`;
  return `its eviction failed (${messageOf(error)})${budgets.length > 1 ? ` under disruption budgets ${names}` : ""}`;
}
