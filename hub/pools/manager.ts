import { type Finding, truncate } from "../../api/conditions.ts";
import { jsonEqual } from "../../api/json.ts";
import type { NodePool } from "../../api/kinds/node-pool.ts";
import { epochMsOf, hasFinalizer, isDeleting } from "../../api/object.ts";
import { poolFinalizer } from "../../api/pool-names.ts";
import { poolConditions } from "../../api/reasons/nodes.ts";
import type { ReasonOf } from "../../api/reasons/reasons.ts";
import { nodePools } from "../../api/resources.ts";
import { isSweptAway } from "../../kube/built-in.ts";
import { messageOf } from "../../kube/log.ts";
import type { HubContext } from "../context.ts";
import type { PoolFeature } from "../pool-context.ts";
import { PoolControllers } from "./controllers.ts";
import type { Membership } from "./membership.ts";
import { isInForce } from "./membership-plan.ts";

type RunningReason = ReasonOf<typeof poolConditions.running>;

interface PoolOutcome {
  running: Finding<RunningReason>;
  finalizer?: "add" | "remove";
  requeueAfterMs?: number;
}

interface ManagerOptions {
  membership: Membership;
  features: readonly PoolFeature[];
  /** Asks for another `reconcile` of the pool. */
  notify(pool: string): void;
}

function notRunning(reason: RunningReason, message: string): Finding<RunningReason> {
  return poolConditions.running.make(false, reason, message);
}

function runningCondition({ status }: NodePool): Finding<RunningReason> | undefined {
  return poolConditions.running.find(status?.conditions);
}

function runningOf({ spec }: NodePool, { state, failure }: PoolControllers): Finding<RunningReason> {
  if (failure) return notRunning(failure.reason, `${failure.message}; the hub tries again, less and less often`);
  if (state === "Stopping") return notRunning("Restarting", "waiting for the earlier controllers to finish");
  if (state !== "Running") return notRunning("Starting", "waiting for the pool's controllers to start");
  return spec.paused
    ? poolConditions.running.make(true, "Paused", "the pool reports, and changes nothing until spec.paused is off")
    : poolConditions.running.make(true, "Running", "the pool's controllers run");
}

/** Starts, tracks and stops the controllers of each pool, and says what that means for the pool's finalizer. */
export class PoolManager {
  readonly #context: HubContext;
  readonly #options: ManagerOptions;
  readonly #controllers = new Map<string, PoolControllers>();
  /** The finalizers that were put on for the present attempt to start. One that is to come off allows no other. */
  readonly #newFinalizers = new Map<string, "add" | "remove">();
  /** The deleted pools that have nothing left to withdraw. */
  readonly #withdrawn = new Set<string>();
  /** For each deleted pool, when it last came to await something else. */
  readonly #awaitingSince = new Map<string, number>();

  constructor(context: HubContext, options: ManagerOptions) {
    const { scope, informers } = context;
    this.#context = context;
    this.#options = options;
    scope.defer(
      informers.of(nodePools).onChange((name, after, before) => {
        // At once, and not on the pool's next step: nothing more may be done by a spec that is out of date.
        if (!isInForce(after) || !jsonEqual(after.spec, before?.spec)) this.#controllers.get(name)?.reset();
        if (!after) this.#forget(name);
      }),
    );
    scope.defer(() => {
      for (const controllers of this.#controllers.values()) controllers.reset();
    });
    this.#runDefaultPool();
  }

  /** Moves the pool's controllers one step on. */
  async reconcile(pool: NodePool): Promise<PoolOutcome> {
    return isDeleting(pool) ? this.#takeDown(pool) : this.#keepRunning(pool);
  }

  graceLeftMs(pool: string): number {
    return this.#controllers.get(pool)?.graceLeftMs ?? 0;
  }

  #runDefaultPool(): void {
    const { scope } = this.#context;
    const notify = (): void => {
      if (controllers.state === "Idle" && !scope.signal.aborted) controllers.start(false);
    };
    const controllers = new PoolControllers({ ...this.#options, parent: scope, name: undefined, notify });
    scope.defer(() => controllers.reset());
    void this.#options.membership.whenSynced.then(notify);
  }

  #controllersOf(name: string): PoolControllers {
    const { scope, informers } = this.#context;
    const notify = (): void => (informers.of(nodePools).get(name) ? this.#options.notify(name) : this.#forget(name));
    const controllers =
      this.#controllers.get(name) ?? new PoolControllers({ ...this.#options, parent: scope, name, notify });
    this.#controllers.set(name, controllers);
    return controllers;
  }

  /** A set that is still stopping is remembered, so that a new pool of the same name waits for it. */
  #forget(name: string): void {
    this.#newFinalizers.delete(name);
    this.#withdrawn.delete(name);
    this.#awaitingSince.delete(name);
    const controllers = this.#controllers.get(name);
    controllers?.reset();
    if (controllers?.state === "Idle") this.#controllers.delete(name);
  }

  #keepRunning(pool: NodePool): PoolOutcome {
    const { name } = pool.metadata;
    const controllers = this.#controllersOf(name);
    if (controllers.state === "Idle") {
      if (!hasFinalizer(pool, poolFinalizer)) this.#newFinalizers.set(name, "add");
      else if (this.#newFinalizers.get(name) !== "remove") controllers.start(pool.spec.paused ?? false);
    }
    return { running: runningOf(pool, controllers), finalizer: this.#finalizerFor(name, controllers) };
  }

  /** A finalizer that an earlier attempt or hub put on stays, as does one that guards anything. */
  #finalizerFor(name: string, { state, failure }: PoolControllers): "add" | "remove" {
    if (state === "Running" || failure?.reason === "Crashed") this.#newFinalizers.delete(name);
    if (state === "BackingOff" && this.#newFinalizers.get(name) === "add") {
      if (this.#options.features.some((feature) => feature.owns?.(name))) this.#newFinalizers.delete(name);
      else this.#newFinalizers.set(name, "remove");
    }
    return this.#newFinalizers.get(name) ?? "add";
  }

  async #takeDown(pool: NodePool): Promise<PoolOutcome> {
    const { name, resourceVersion } = pool.metadata;
    const stopped = notRunning("Stopped", "the pool's controllers have stopped; its groups and their data are kept");
    if (!isInForce(pool)) return { running: stopped };
    const finishing = { running: notRunning("Deleting", "waiting for the pool's controllers to finish") };
    // Said first, as a withdrawal may be slow to answer. The write brings the next step.
    if (runningCondition(pool)?.reason !== "Deleting" && !this.#withdrawn.has(name)) return finishing;
    const awaited = this.#withdrawn.has(name) ? undefined : await this.#withdraw(name);
    if (this.#context.informers.of(nodePools).get(name)?.metadata.resourceVersion !== resourceVersion) return finishing;
    if (awaited) return this.#await(pool, awaited);
    this.#withdrawn.add(name);
    const controllers = this.#controllersOf(name);
    controllers.reset();
    return controllers.state === "Idle" ? { running: stopped, finalizer: "remove" } : finishing;
  }

  /** Gives what is still awaited. The deletion of the CRD is no Delete of a pool, so then nothing is withdrawn. */
  async #withdraw(name: string): Promise<string | undefined> {
    const { scope, client } = this.#context;
    if (await isSweptAway(client, nodePools, undefined)) return undefined;
    const awaited = this.#options.features.map(async (feature) => {
      try {
        return await feature.withdraw?.(name);
      } catch (err) {
        scope.signal.throwIfAborted();
        scope.log.warn({ err, pool: name, part: feature.name }, "withdrawal failed");
        return `${feature.name}: ${messageOf(err)}; the hub tries again`;
      }
    });
    return (await scope.until(Promise.all(awaited))).filter(Boolean).join("; ") || undefined;
  }

  /** Looks again soon while there is progress, and ever more rarely while it waits for one thing, like a dead node. */
  #await(pool: NodePool, awaited: string): PoolOutcome {
    const { metadata, spec } = pool;
    const controllers = this.#controllersOf(metadata.name);
    // After a restart of the hub. What is being withdrawn is still to be reported on.
    if (controllers.state === "Idle") controllers.start(spec.paused ?? false);
    const now = this.#context.scope.clock.now();
    if (runningCondition(pool)?.message !== truncate(awaited)) this.#awaitingSince.set(metadata.name, now);
    const waitedMs = now - (this.#awaitingSince.get(metadata.name) ?? epochMsOf(metadata.deletionTimestamp) ?? now);
    return { running: notRunning("Deleting", awaited), requeueAfterMs: Math.min(10_000, Math.max(100, waitedMs / 10)) };
  }
}
