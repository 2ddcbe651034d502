/**
 * MaintenancePolicies. They admit nothing themselves, and only add limits to those of `../admitter.ts`.
 *
 * `policy-index.ts` knows which policies bind a node, and `policy-plan.ts` what they allow in one decision. `holds.ts`
 * asks Prometheus. This file keeps them current, and `policy-status.ts` says how each policy stands.
 */

import { jsonEqual } from "../../../api/json.ts";
import { maintenancePolicies } from "../../../api/resources.ts";
import { Listeners } from "../../../kube/listeners.ts";
import { nodes } from "../../../kube/nodes.ts";
import type { HubContext } from "../../context.ts";
import { Holds } from "./holds.ts";
import { type Policy, PolicyIndex } from "./policy-index.ts";
import type { PolicyInput } from "./policy-plan.ts";

/** The wall clock can jump, so no wait for a window is longer than this. */
const longestWaitMs = 60_000;

export class Policies {
  readonly holds: Holds;
  readonly #context: HubContext;
  readonly #changes: Listeners;
  readonly #bindings: Listeners<[node: string | undefined]>;
  #index: PolicyIndex | undefined;
  #cancelTimer = (): void => {};

  constructor(context: HubContext) {
    const { scope, informers } = context;
    const policies = informers.of(maintenancePolicies);
    this.#context = context;
    this.#changes = new Listeners(scope.log);
    this.#bindings = new Listeners(scope.log);
    this.holds = new Holds(context, () => this.#changes.emit());
    const subscriptions = [
      policies.onChange((name, after, before) => {
        if (jsonEqual(after?.spec, before?.spec)) return;
        this.holds.forget(name);
        this.#index = undefined;
        this.#bindings.emit(undefined);
        this.#changes.emit();
      }),
      informers.of(nodes).onChange((name, after, before) => {
        if (policies.size === 0 || (after && before && jsonEqual(after.metadata.labels, before.metadata.labels)))
          return;
        this.#index?.setNode(name, after);
        this.#bindings.emit(name);
        this.#changes.emit();
      }),
      () => this.#cancelTimer(),
    ];
    for (const unsubscribe of subscriptions) scope.defer(unsubscribe);
    void policies.whenSynced.then(() => this.#changes.emit());
  }

  /** Until then, the absence of a policy means nothing. */
  get synced(): boolean {
    return this.#context.informers.of(maintenancePolicies).synced;
  }

  get index(): PolicyIndex {
    if (this.#index) return this.#index;
    const { informers } = this.#context;
    this.#index = new PolicyIndex(informers.of(maintenancePolicies).values(), informers.of(nodes).values());
    this.#awaitNextWindow(this.#index);
    return this.#index;
  }

  /** For a decision that is made now. Undefined where there is no policy. */
  input(holdOn = (policy: Policy) => this.holds.recentOn(policy)): PolicyInput | undefined {
    const { index } = this;
    return index.policies.length > 0 ? { index, now: this.#context.scope.clock.now(), holdOn } : undefined;
  }

  /** Called when anything changes that a decision reads here, the opening and closing of windows included. */
  onChange(listener: () => void): () => void {
    return this.#changes.add(listener);
  }

  /** Called when a node's policies may have changed. Without a node, that is so for any. */
  onBinding(listener: (node: string | undefined) => void): () => void {
    return this.#bindings.add(listener);
  }

  #awaitNextWindow(index: PolicyIndex): void {
    const { clock, signal } = this.#context.scope;
    const from = clock.now();
    const until = index.nextChange(from);
    this.#cancelTimer();
    if (!Number.isFinite(until) || signal.aborted) return;
    this.#cancelTimer = clock.after(Math.min(until - from, longestWaitMs), () => {
      const now = clock.now();
      this.#awaitNextWindow(index);
      if (now < from || now >= until) this.#changes.emit();
    });
  }
}
