/**
 * NodeRollouts. Begin at `rolloutFeature`, at the end of this file, which the pool manager starts once for each pool.
 * Each version of a rollout's spec gets a reconciler (reconciler.ts). For every node that has changed, its
 * node-reconciler.ts reads the informers (node-reader.ts), plans (node-plan.ts), picks what maxConcurrency allows
 * (schedule.ts) and the canary step (steps.ts), and writes (actions.ts). forecast.ts plays that forward. withdrawal.ts takes a deleted rollout or pool off its nodes. All progress is
 * stored in annotations (node-state.ts, checkpoint.ts), so a hub may die between any two writes.
 */

import { jsonEqual } from "../../api/json.ts";
import type { NodeRollout } from "../../api/kinds/node-rollout.ts";
import { hasFinalizer, isDeleting } from "../../api/object.ts";
import { manifestWorks, nodeAgents, nodePools, nodeRollouts } from "../../api/resources.ts";
import { rolloutFinalizer, rolloutLabel, undoneTo } from "../../api/rollout.ts";
import { hasCode } from "../../kube/api-error.ts";
import { isSweptAway, namespaces } from "../../kube/built-in.ts";
import { Controller, type Outcome } from "../../kube/controller.ts";
import { messageOf } from "../../kube/log.ts";
import { nodes } from "../../kube/nodes.ts";
import type { HubContext } from "../context.ts";
import { gatheringMs, type PoolFeature } from "../pool-context.ts";
import { forgetRevisions, migrateHistory, storedTemplate } from "./history.ts";
import { isPoolPausedFor, type PoolDependencies } from "./node-reader.ts";
import { OwnedObjects } from "./owned-objects.ts";
import { RolloutReconciler, versionOf } from "./reconciler.ts";
import { stalled, withoutNodes } from "./rollout-status.ts";
import { rebootsIfNeeded } from "./settings.ts";
import { mayHaveRequests, noteFinished, withdraw } from "./withdrawal.ts";

const retryMs = 2000;
/** How long the first list of requests may take before status speaks of it. */
const listGraceMs = 5000;

/** The rollouts of one pool. The default pool has those that name none, and those whose pool does not exist. */
class PoolRollouts {
  readonly #deps: PoolDependencies;
  readonly #controller: Controller<NodeRollout>;
  readonly #reconcilers = new Map<string, RolloutReconciler>();
  /** The names of the rollouts that are this pool's. */
  readonly #own = new Set<string>();
  #pausedPools = "";
  #listingSince: number | undefined;

  constructor(deps: PoolDependencies) {
    const { scope, client, informers } = deps.context;
    const read = [informers.of(manifestWorks), informers.of(nodes), informers.of(nodeAgents), informers.of(namespaces)];
    this.#deps = deps;
    this.#controller = new Controller(scope, client, {
      informer: informers.of(nodeRollouts),
      finalizer: rolloutFinalizer,
      after: Promise.all([deps.directory, ...read].map((cache) => cache.whenSynced)),
      reconcile: (rollout) => this.#reconcile(rollout),
    });
  }

  /** Whether a pass may still make a work or a request. A reconciler of a deleted pool ends between two passes. */
  get isReconciling(): boolean {
    return this.#reconcilers.size > 0;
  }

  /** Follows all that a rollout depends on, until the pool's scope ends. */
  listen(): void {
    const { context, owned, pool } = this.#deps;
    const { scope, informers, fleet } = context;
    const nodeChanged = (node: string | undefined): void => {
      if (node !== undefined) for (const reconciler of this.#reconcilers.values()) reconciler.nodes.touch(node);
    };
    pool.onMember(nodeChanged);
    const subscriptions = [
      informers.of(nodeRollouts).onChange((name, rollout) => this.#rolloutChanged(name, rollout)),
      informers.of(nodes).onChange(nodeChanged),
      informers.of(nodeAgents).onChange(nodeChanged),
      informers.of(namespaces).onChange((name, after, before) => {
        const node = owned.nodeOf(name);
        nodeChanged(node);
        // It may be the namespace that a pod lacked, or its Pod Security level.
        if (node === undefined && after && !jsonEqual(after.metadata.labels, before?.metadata.labels))
          for (const reconciler of this.#reconcilers.values()) reconciler.nodes.retryRefused();
      }),
      fleet.onSession(nodeChanged),
      informers.of(manifestWorks).onChange((_, after, before) => {
        const work = (after ?? before)?.metadata;
        if (work && this.#own.has(work.name)) this.#touch(work.name, owned.nodeOf(work.namespace));
      }),
      owned.requestChanges.add(({ metadata, spec }) => {
        if (metadata.labels?.[rolloutLabel] !== undefined)
          for (const name of this.#own) this.#touch(name, spec.nodeName);
      }),
      context.maintenanceLimits.adviceChanges.add(() => {
        for (const [
          name,
          {
            nodes: { plans },
          },
        ] of this.#reconcilers)
          if (plans.count("Unused") > 0) this.#controller.enqueue(name);
      }),
      this.#deps.directory.onChange(() => this.#poolsChanged()),
    ];
    for (const unsubscribe of subscriptions) scope.defer(unsubscribe);
  }

  #touch(rollout: string, node: string | undefined): void {
    if (node !== undefined) this.#reconcilers.get(rollout)?.nodes.touch(node);
    this.#controller.enqueue(rollout);
  }

  #isOwn({ spec: { poolName } }: NodeRollout): boolean {
    return (
      this.#deps.pool.name === (poolName !== undefined && this.#deps.directory.exists(poolName) ? poolName : undefined)
    );
  }

  /** A reconciler ends at once, and not on the next pass: nothing more may be done by a spec that is out of date. */
  #rolloutChanged(name: string, rollout: NodeRollout | undefined): void {
    const isOwn = rollout !== undefined && this.#isOwn(rollout);
    this.#own[isOwn ? "add" : "delete"](name);
    const reconciler = this.#reconcilers.get(name);
    if (!reconciler || (isOwn && !isDeleting(rollout) && jsonEqual(reconciler.version, versionOf(rollout)))) return;
    this.#stop(name);
  }

  #stop(name: string): void {
    this.#reconcilers.get(name)?.stop();
    this.#reconcilers.delete(name);
  }

  #poolsChanged(): void {
    const { informers } = this.#deps.context;
    for (const rollout of informers.of(nodeRollouts).values()) {
      this.#rolloutChanged(rollout.metadata.name, rollout);
      if (this.#own.has(rollout.metadata.name)) this.#controller.enqueue(rollout.metadata.name);
    }
    // A change of any pool's selector can move nodes into or out of a paused one.
    const pools = [...informers.of(nodePools).values()];
    const versions = pools.map(({ metadata }) => `${metadata.uid}/${metadata.generation}`);
    const paused = pools.some(({ spec }) => spec.paused) ? versions.join() : "";
    if (paused !== this.#pausedPools) for (const reconciler of this.#reconcilers.values()) reconciler.nodes.touchAll();
    this.#pausedPools = paused;
  }

  /** A failure is a wait like any other, and so goes in the status. */
  async #reconcile(rollout: NodeRollout): Promise<Outcome<NodeRollout>> {
    const { scope, informers } = this.#deps.context;
    const { name } = rollout.metadata;
    if (!this.#isOwn(rollout)) return {};
    try {
      return await this.#step(rollout);
    } catch (err) {
      if (informers.of(nodeRollouts).get(name) !== rollout || !this.#isOwn(rollout)) return {};
      if (hasCode(err, 409) || scope.signal.aborted) throw err;
      scope.log.warn({ err, rollout: name }, "rollout pass failed");
      const message = `the hub keeps trying after an error: ${messageOf(err)}`;
      return { ...stalled(rollout, "Retrying", message), requeueAfterMs: retryMs };
    }
  }

  async #step(rollout: NodeRollout): Promise<Outcome<NodeRollout>> {
    if (isDeleting(rollout)) return hasFinalizer(rollout, rolloutFinalizer) ? this.#takeDown(rollout) : {};
    const obstacle = this.#obstacleTo(rollout) ?? this.#waitForRequests(rollout);
    if (obstacle) {
      this.#stop(rollout.metadata.name);
      return obstacle;
    }
    if (!hasFinalizer(rollout, rolloutFinalizer)) return { finalizer: "add" };
    return this.#pass(rollout);
  }

  async #pass(rollout: NodeRollout): Promise<Outcome<NodeRollout>> {
    const { name } = rollout.metadata;
    const options = { ...this.#deps, notify: () => this.#controller.enqueue(name) };
    const { context } = this.#deps;
    const good = this.#reconcilers.has(name) ? undefined : undoneTo(rollout);
    const undoTo = good === undefined ? undefined : await storedTemplate(context, name, good);
    if (context.informers.of(nodeRollouts).get(name) !== rollout) return {};
    if (good !== undefined && !undoTo) {
      const message = `it cannot be undone, as the NodeRolloutRevision of its last good template is gone; change the template, or run: nodeward rollout resume ${name}`;
      return stalled(rollout, "Halted", message);
    }
    return this.#run(rollout, () => new RolloutReconciler(options, rollout, undoTo));
  }

  async #run(rollout: NodeRollout, create: () => RolloutReconciler): Promise<Outcome<NodeRollout>> {
    const { name } = rollout.metadata;
    try {
      if (!this.#reconcilers.has(name)) this.#reconcilers.set(name, create());
    } catch (error) {
      if (!(error instanceof RangeError)) throw error;
      return stalled(rollout, "InvalidTemplate", `${error.message}; the nodes keep what they have`);
    }
    return this.#reconcilers.get(name)?.pass(rollout) ?? {};
  }

  #obstacleTo(rollout: NodeRollout): Outcome<NodeRollout> | undefined {
    const { switches } = this.#deps.context;
    const { poolName } = rollout.spec;
    if (!switches.works) return stalled(rollout, "WorksOff", "the hub runs with --works off, and so makes no works");
    if (!switches.maintenance && rebootsIfNeeded(rollout)) {
      return stalled(
        rollout,
        "MaintenanceUnavailable",
        "expectReboot: IfNeeded needs the hub's own maintenance, and it runs with --maintenance off",
      );
    }
    return poolName === undefined ? undefined : this.#poolObstacleTo(rollout, poolName);
  }

  #poolObstacleTo(rollout: NodeRollout, poolName: string): Outcome<NodeRollout> | undefined {
    const { informers } = this.#deps.context;
    const pool = informers.of(nodePools).get(poolName);
    const isBare = this.#deps.owned.worksOf(rollout.metadata.name).length === 0;
    const status = isBare ? withoutNodes(rollout) : undefined;
    if (!pool || !this.#deps.directory.exists(poolName)) {
      const message = `there is no NodePool ${poolName}; nothing is made or withdrawn until there is`;
      return { ...stalled(rollout, "PoolNotFound", message), status };
    }
    if (!isDeleting(pool)) return undefined;
    const message = `NodePool ${poolName} is being deleted, which withdraws the works; what holds data stays`;
    return { ...stalled(rollout, "PoolDeleting", message), status };
  }

  #waitForRequests(rollout: NodeRollout): Outcome<NodeRollout> | undefined {
    const { context, owned } = this.#deps;
    const { scope } = context;
    if (owned.knowsRequests || !mayHaveRequests(rollout)) return undefined;
    if (this.#listingSince === undefined) {
      this.#listingSince = scope.clock.elapsed();
      scope.spawn("rollout requests", async () => {
        await scope.until(owned.followRequests());
        for (const name of this.#own) this.#controller.enqueue(name);
      });
    }
    const graceLeftMs = this.#listingSince + listGraceMs - scope.clock.elapsed();
    if (graceLeftMs > 0) return { requeueAfterMs: graceLeftMs };
    return stalled(rollout, "MaintenanceUnavailable", "NodeMaintenances cannot be listed; is their CRD installed?");
  }

  /** The deletion of the CRD is no Delete of a rollout: its works, requests and revisions all stay. */
  async #takeDown(rollout: NodeRollout): Promise<Outcome<NodeRollout>> {
    const { context } = this.#deps;
    const { name } = rollout.metadata;
    if (await isSweptAway(context.client, nodeRollouts, undefined)) return { finalizer: "remove" };
    if (!context.switches.works) return this.#obstacleTo(rollout) ?? {};
    const waiting = this.#waitForRequests(rollout);
    if (waiting) return waiting;
    const awaited = await withdraw(this.#deps, rollout, { isPoolPaused: (node) => isPoolPausedFor(this.#deps, node) });
    if (awaited) {
      // Each work that goes brings a pass, and each pass looks at all that are left.
      await context.scope.sleep(gatheringMs(this.#deps.owned.worksOf(name).length));
      return stalled(rollout, "Deleting", awaited);
    }
    await forgetRevisions(context, name);
    return { finalizer: "remove" };
  }
}

/** NodeRollouts, as the pool manager runs them: once for each pool. */
export function rolloutFeature(hub: HubContext): PoolFeature {
  const { informers } = hub;
  const [rollouts, works] = [informers.of(nodeRollouts), informers.of(manifestWorks)];
  const rolloutsOf = rollouts.index(({ spec }) => (spec.poolName === undefined ? [] : [spec.poolName]));
  const owned = new OwnedObjects(hub);
  const running = new Map<string | undefined, PoolRollouts>();
  hub.scope.spawn("rollout history", () => migrateHistory(hub));

  async function withdrawOne(rollout: NodeRollout): Promise<string | undefined> {
    if (mayHaveRequests(rollout) && !owned.knowsRequests) {
      void owned.followRequests();
      return "waiting for NodeMaintenances to be listed";
    }
    await noteFinished({ context: hub, owned }, rollout);
    const isNamed = isDeleting(rollout) && !(await isSweptAway(hub.client, nodeRollouts, undefined));
    const cause = isNamed ? undefined : `pool ${rollout.spec.poolName} was deleted`;
    return withdraw({ context: hub, owned }, rollout, { cause, isPoolPaused: () => false });
  }

  return {
    name: "rollouts",
    start(pool, directory) {
      const context = { ...hub, scope: pool.scope, client: hub.client.within(pool.scope) };
      const set = new PoolRollouts({ context, owned, pool, directory });
      running.set(pool.name, set);
      pool.scope.defer(() => running.delete(pool.name));
      set.listen();
    },
    owns(pool) {
      const holdsAny = ({ metadata: { name } }: NodeRollout): boolean =>
        owned.worksOf(name).length + owned.requestsOf(name).length > 0;
      return !rollouts.synced || !works.synced || rolloutsOf(pool).some(holdsAny);
    },
    async withdraw(pool) {
      if (!rollouts.synced || !works.synced) return "waiting for NodeRollouts and ManifestWorks to be listed";
      if (running.get(pool)?.isReconciling) return "waiting for the pool's rollouts to stop";
      return (await Promise.all(rolloutsOf(pool).map(withdrawOne))).find(Boolean);
    },
  };
}
