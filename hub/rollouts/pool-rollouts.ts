import { jsonEqual } from "../../api/json.ts";
import type { NodeRollout } from "../../api/kinds/node-rollout.ts";
import { hasFinalizer, isDeleting } from "../../api/object.ts";
import { manifestWorks, nodeAgents, nodePools, nodeRollouts } from "../../api/resources.ts";
import { rolloutFinalizer, rolloutLabel } from "../../api/rollout.ts";
import { hasCode } from "../../kube/api-error.ts";
import { isSweptAway, namespaces } from "../../kube/built-in.ts";
import { Controller, type Outcome } from "../../kube/controller.ts";
import { messageOf } from "../../kube/log.ts";
import { nodes } from "../../kube/nodes.ts";
import { gatheringMs } from "../pool-context.ts";
import { forgetRevisions } from "./history.ts";
import { stalled, withoutNodes } from "./rollout-status.ts";
import { Run, versionOf } from "./run.ts";
import type { Surroundings } from "./survey.ts";
import { mayHaveRequests, withdraw } from "./withdrawal.ts";

const retryMs = 2000;
/** How long the first list of requests may take before status speaks of it. */
const listGraceMs = 5000;

/** The rollouts of one pool. The default pool has those that name none, and those whose pool does not exist. */
export class PoolRollouts {
  readonly #around: Surroundings;
  readonly #controller: Controller<NodeRollout>;
  readonly #runs = new Map<string, Run>();
  /** The names of the rollouts that are this pool's. */
  readonly #own = new Set<string>();
  #pausedPools = "";
  #listingSince: number | undefined;

  constructor(around: Surroundings) {
    const { scope, client, informers } = around.context;
    const read = [informers.of(manifestWorks), informers.of(nodes), informers.of(nodeAgents), informers.of(namespaces)];
    this.#around = around;
    this.#controller = new Controller(scope, client, {
      informer: informers.of(nodeRollouts),
      finalizer: rolloutFinalizer,
      after: Promise.all([around.directory, ...read].map((cache) => cache.whenSynced)),
      reconcile: (rollout) => this.#reconcile(rollout),
    });
  }

  /** Whether a pass may still make a work or a request. A run of a deleted pool ends between two passes. */
  get isMoving(): boolean {
    return this.#runs.size > 0;
  }

  /** Follows all that a rollout depends on, until the pool's scope ends. */
  listen(): void {
    const { context, holdings, pool } = this.#around;
    const { scope, informers, fleet } = context;
    const nodeChanged = (node: string | undefined): void => {
      if (node !== undefined) for (const run of this.#runs.values()) run.progress.touch(node);
    };
    pool.onMember(nodeChanged);
    const subscriptions = [
      informers.of(nodeRollouts).onChange((name, rollout) => this.#rolloutChanged(name, rollout)),
      informers.of(nodes).onChange(nodeChanged),
      informers.of(nodeAgents).onChange(nodeChanged),
      informers.of(namespaces).onChange((name, after, before) => {
        const node = holdings.nodeOf(name);
        nodeChanged(node);
        // It may be the namespace that a pod lacked, or its Pod Security level.
        if (node === undefined && after && !jsonEqual(after.metadata.labels, before?.metadata.labels))
          for (const run of this.#runs.values()) run.progress.retryRefused();
      }),
      fleet.onSession(nodeChanged),
      informers.of(manifestWorks).onChange((_, after, before) => {
        const { name = "", namespace } = (after ?? before)?.metadata ?? {};
        if (this.#own.has(name)) this.#touch(name, holdings.nodeOf(namespace));
      }),
      holdings.onRequest(({ metadata, spec }) => {
        if (metadata.labels?.[rolloutLabel] !== undefined)
          for (const name of this.#own) this.#touch(name, spec.nodeName);
      }),
      this.#around.directory.onChange(() => this.#poolsChanged()),
    ];
    for (const unsubscribe of subscriptions) scope.defer(unsubscribe);
  }

  #touch(rollout: string, node: string | undefined): void {
    if (node !== undefined) this.#runs.get(rollout)?.progress.touch(node);
    this.#controller.enqueue(rollout);
  }

  #isOwn({ spec: { poolName } }: NodeRollout): boolean {
    return (
      this.#around.pool.name ===
      (poolName !== undefined && this.#around.directory.exists(poolName) ? poolName : undefined)
    );
  }

  /** A run ends at once, and not on the next pass: nothing more may be done by a spec that is out of date. */
  #rolloutChanged(name: string, rollout: NodeRollout | undefined): void {
    const isOwn = rollout !== undefined && this.#isOwn(rollout);
    this.#own[isOwn ? "add" : "delete"](name);
    const run = this.#runs.get(name);
    if (!run || (isOwn && !isDeleting(rollout) && jsonEqual(run.version, versionOf(rollout)))) return;
    this.#stop(name);
  }

  #stop(name: string): void {
    this.#runs.get(name)?.stop();
    this.#runs.delete(name);
  }

  #poolsChanged(): void {
    const { informers } = this.#around.context;
    for (const rollout of informers.of(nodeRollouts).values()) {
      this.#rolloutChanged(rollout.metadata.name, rollout);
      if (this.#own.has(rollout.metadata.name)) this.#controller.enqueue(rollout.metadata.name);
    }
    // A change of any pool's selector can move nodes into or out of a paused one.
    const pools = [...informers.of(nodePools).values()];
    const versions = pools.map(({ metadata }) => `${metadata.uid}/${metadata.generation}`);
    const paused = pools.some(({ spec }) => spec.paused) ? versions.join() : "";
    if (paused !== this.#pausedPools) for (const run of this.#runs.values()) run.progress.touchAll();
    this.#pausedPools = paused;
  }

  /** A failure is a wait like any other, and so goes in the status. */
  async #reconcile(rollout: NodeRollout): Promise<Outcome<NodeRollout>> {
    const { scope, informers } = this.#around.context;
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
    try {
      this.#ensureRun(rollout);
    } catch (error) {
      if (!(error instanceof RangeError)) throw error;
      return stalled(rollout, "InvalidTemplate", `${error.message}; the nodes keep what they have`);
    }
    return this.#runs.get(rollout.metadata.name)?.pass(rollout) ?? {};
  }

  #ensureRun(rollout: NodeRollout): void {
    const { name } = rollout.metadata;
    if (this.#runs.has(name)) return;
    const notify = (): void => this.#controller.enqueue(name);
    this.#runs.set(name, new Run({ ...this.#around, notify }, rollout));
  }

  #obstacleTo(rollout: NodeRollout): Outcome<NodeRollout> | undefined {
    const { informers, switches } = this.#around.context;
    const { poolName } = rollout.spec;
    if (!switches.works) return stalled(rollout, "WorksOff", "the hub runs with --works off, and so makes no works");
    if (poolName === undefined) return undefined;
    const pool = informers.of(nodePools).get(poolName);
    const isBare = this.#around.holdings.worksOf(rollout.metadata.name).length === 0;
    const status = isBare ? withoutNodes(rollout) : undefined;
    if (!pool || !this.#around.directory.exists(poolName)) {
      const message = `there is no NodePool ${poolName}; nothing is made or withdrawn until there is`;
      return { ...stalled(rollout, "PoolNotFound", message), status };
    }
    if (!isDeleting(pool)) return undefined;
    const message = `NodePool ${poolName} is being deleted, which withdraws the works; what holds data stays`;
    return { ...stalled(rollout, "PoolDeleting", message), status };
  }

  #waitForRequests(rollout: NodeRollout): Outcome<NodeRollout> | undefined {
    const { context, holdings } = this.#around;
    const { scope } = context;
    if (holdings.knowsRequests || !mayHaveRequests(rollout)) return undefined;
    if (this.#listingSince === undefined) {
      this.#listingSince = scope.clock.elapsed();
      scope.spawn("rollout requests", async () => {
        await scope.until(holdings.followRequests());
        for (const name of this.#own) this.#controller.enqueue(name);
      });
    }
    const graceLeftMs = this.#listingSince + listGraceMs - scope.clock.elapsed();
    if (graceLeftMs > 0) return { requeueAfterMs: graceLeftMs };
    return stalled(rollout, "MaintenanceUnavailable", "NodeMaintenances cannot be listed; is their CRD installed?");
  }

  /** The deletion of the CRD is no Delete of a rollout: its works, requests and revisions all stay. */
  async #takeDown(rollout: NodeRollout): Promise<Outcome<NodeRollout>> {
    const { context, pool } = this.#around;
    const { name } = rollout.metadata;
    if (await isSweptAway(context.client, nodeRollouts, undefined)) return { finalizer: "remove" };
    if (!context.switches.works) return this.#obstacleTo(rollout) ?? {};
    const waiting = this.#waitForRequests(rollout);
    if (waiting) return waiting;
    const isFrozen = (node = ""): boolean =>
      pool.paused || this.#around.directory.isPaused(this.#around.directory.poolOf(node) ?? "");
    const awaited = await withdraw(this.#around, rollout, { cause: undefined, isFrozen });
    if (awaited) {
      // Each work that goes brings a pass, and each pass looks at all that are left.
      await context.scope.sleep(gatheringMs(this.#around.holdings.worksOf(name).length));
      return stalled(rollout, "Deleting", awaited);
    }
    await forgetRevisions(context, name);
    return { finalizer: "remove" };
  }
}
