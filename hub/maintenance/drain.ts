import { jsonEqual } from "../../api/json.ts";
import type { DrainSpec, DrainStatus, NodeMaintenance } from "../../api/kinds/node-maintenance.ts";
import { objectKey, timestamp } from "../../api/object.ts";
import { nodeMaintenances } from "../../api/resources.ts";
import { someOf } from "../../api/wording.ts";
import type { DrainRules } from "../../diagnosis/forecast-drain.ts";
import type { EventNote } from "../../kube/events.ts";
import type { Scope } from "../../kube/scope.ts";
import { disruptionBudgets, type Pod } from "../../kube/workload-kinds.ts";
import type { HubContext } from "../context.ts";
import { type DrainPlan, drainStatus, planDrain, terminationOf, toleratingToRecord } from "./drain-plan.ts";
import { Evictions } from "./evictions.ts";
import { type PodReader, type PodView, PodWatch } from "./node-pods.ts";

/** After the last pod has gone, how long its controller is given to put another on the node. */
const settleMs = 1000;

interface Attempt {
  number: number;
  spec: DrainSpec | undefined;
  startedAt: number;
  totalPods: number;
  evictionPods: number;
}

interface DrainProgress {
  status: DrainStatus;
  /** Undefined once the node is drained. */
  waitingFor?: string;
  /** Once it is drained: the pods that came back and stay. */
  returned?: Pod[];
  /** Nothing has been evicted, since these UIDs must first be recorded on the request. */
  tolerating?: string[];
  events?: EventNote[];
  againInMs?: number;
}

/** One request's drain. All of it can be worked out again, so a hub that starts simply begins a new attempt. */
class Drain {
  readonly scope: Scope;
  readonly pods: PodWatch;
  readonly evictions: Evictions;
  #attempt: Attempt | undefined;
  #since: string | undefined;
  #hadPods = false;
  #emptyAt: number | undefined;

  constructor(hub: HubContext, podReader: PodReader, node: string, onChange: () => void) {
    this.scope = hub.scope.child();
    const context = { ...hub, scope: this.scope, client: hub.client.within(this.scope) };
    this.pods = new PodWatch(context, podReader, node, onChange);
    this.evictions = new Evictions(context, podReader);
  }

  async advance(request: NodeMaintenance, rules: DrainRules): Promise<DrainProgress> {
    this.#since ??= timestamp(this.scope.clock.now());
    const view = await this.pods.view((each) => planDrain(each, rules, this.scope.clock.now()).remaining.length === 0);
    return this.#evictBy(view, request, rules);
  }

  async #evictBy(view: PodView, request: NodeMaintenance, rules: DrainRules): Promise<DrainProgress> {
    const plan = planDrain(view, rules, this.scope.clock.now());
    const timedOut = this.#attempt && this.#timeLeftMs(this.#attempt, rules) <= 0 && plan.remaining.length > 0;
    const attempt = this.#attemptFor(request, timedOut === true, view, plan);
    this.evictions.notice(view.pods);
    const status = drainStatus(attempt, [...plan.remaining, ...plan.skipped]);
    const tolerating = toleratingToRecord(view, rules, plan);
    if (tolerating) return { status, tolerating };
    await this.evictions.evict(plan.evict);
    if (plan.remaining.length === 0) return { status, returned: plan.returned, ...this.#settling() };
    this.#hadPods = true;
    this.#emptyAt = undefined;
    const holdups = this.#holdups(plan);
    const retries = plan.evict.map((pod) => this.evictions.dueInMs(pod));
    return {
      status,
      waitingFor: `draining since ${this.#since} (attempt ${attempt.number}), ${holdups}`,
      events: timedOut ? [{ type: "Warning", reason: "DrainTimedOut", message: `trying again, ${holdups}` }] : [],
      againInMs: Math.min(plan.changesInMs, this.#timeLeftMs(attempt, rules), ...retries),
    };
  }

  #timeLeftMs({ startedAt }: Attempt, { timeoutMs }: DrainRules): number {
    return startedAt + timeoutMs - this.scope.clock.elapsed();
  }

  #attemptFor({ spec }: NodeMaintenance, timedOut: boolean, view: PodView, plan: DrainPlan): Attempt {
    if (this.#attempt && !timedOut && jsonEqual(this.#attempt.spec, spec.drainSpec)) return this.#attempt;
    this.#attempt = {
      number: (this.#attempt?.number ?? 0) + 1,
      spec: spec.drainSpec,
      startedAt: this.scope.clock.elapsed(),
      totalPods: view.pods.length,
      evictionPods: plan.remaining.length + plan.skipped.length,
    };
    return this.#attempt;
  }

  #settling(): Omit<DrainProgress, "status"> {
    this.#emptyAt ??= this.scope.clock.elapsed();
    const againInMs = this.#emptyAt + settleMs - this.scope.clock.elapsed();
    if (!this.#hadPods || againInMs <= 0) return {};
    return { waitingFor: "the pods have gone; checking that none returns", againInMs };
  }

  /** Pods that need attention come before those that are merely on their way. */
  #holdups({ blockers, remaining, evict }: DrainPlan): string {
    if (blockers.length > 0) return `no pod is evicted because of ${someOf(blockers, 3, "; ")}`;
    const described = remaining.map((pod) => {
      const holdup = this.evictions.holdupOf(pod);
      const parts = [holdup && `since ${holdup.since}, ${holdup.cause}`, terminationOf(pod, this.scope.clock.now())];
      const state = parts.filter(Boolean).join(", ") || (evict.includes(pod) ? "evicted" : "the hub goes last");
      return { text: `${objectKey(pod.metadata)}: ${state}`, urgency: holdup ? 1 : 0 };
    });
    described.sort((left, right) => right.urgency - left.urgency);
    const texts = described.map(({ text }) => text);
    return `waiting for ${someOf(texts, 3, "; ")}`;
  }
}

/** What the hub holds in memory for the requests that are waiting for pods or evicting them. */
export class Drains {
  readonly #context: HubContext;
  readonly #podReader: PodReader;
  readonly #notify: (key: string) => void;
  readonly #byKey = new Map<string, Drain>();

  constructor(context: HubContext, podReader: PodReader, notify: (key: string) => void) {
    this.#context = context;
    this.#podReader = podReader;
    this.#notify = notify;
    context.scope.defer(
      context.informers.of(disruptionBudgets).onChange((name, budget) => {
        if (budget && !budget.status?.disruptionsAllowed) return;
        for (const [key, { evictions }] of this.#byKey) if (evictions.retryUnder(name)) notify(key);
      }),
    );
  }

  /** Starts it on first use. */
  of(request: NodeMaintenance): Drain {
    const key = objectKey(request.metadata);
    // A pass can outlast its request's deletion, and must then start nothing that nobody would stop.
    if (this.#context.informers.of(nodeMaintenances).get(key) !== request) throw new Error("the request has changed");
    const drain =
      this.#byKey.get(key) ?? new Drain(this.#context, this.#podReader, request.spec.nodeName, () => this.#notify(key));
    this.#byKey.set(key, drain);
    return drain;
  }

  /** Ends the watch, and any eviction not yet sent. */
  stop(key: string): void {
    void this.#byKey.get(key)?.scope.close();
    this.#byKey.delete(key);
  }
}
