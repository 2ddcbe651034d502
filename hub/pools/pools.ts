/**
 * NodePools. Begin at `startPools`. membership.ts decides each node's pool. manager.ts keeps a set of controllers
 * running for each pool (controllers.ts), of which layout.ts is one: it makes the members' LVMVolumeGroups. The files
 * named *-plan.ts and pool-status.ts decide, and write nothing.
 */

import type { NodePool } from "../../api/kinds/node-pool.ts";
import { isDeleting } from "../../api/object.ts";
import { poolFinalizer } from "../../api/pool-names.ts";
import { poolConditions } from "../../api/reasons/nodes.ts";
import { maintenanceOperatorConfigs, nodePools } from "../../api/resources.ts";
import { Controller, type Outcome } from "../../kube/controller.ts";
import { isReady, nodes } from "../../kube/nodes.ts";
import type { HubContext } from "../context.ts";
import { clusterBoundsOf, configKeyIn, type MaintenanceLimit, poolLimitOf } from "../maintenance-limits.ts";
import type { PoolDirectory, PoolFeature } from "../pool-context.ts";
import { Layout } from "./layout.ts";
import { PoolManager } from "./manager.ts";
import { Membership } from "./membership.ts";
import { isInForce } from "./membership-plan.ts";
import {
  type ClusterBudget,
  conflictPart,
  isUnsettled,
  layoutPart,
  limitPart,
  poolEvents,
  type StatusPart,
} from "./pool-status.ts";

/** A limit holds from the moment that its pool is seen, whether or not the pool's controllers run. */
function addPoolLimits({ scope, informers, maintenanceLimits }: HubContext, membership: Membership): void {
  const limits = (): MaintenanceLimit[] =>
    [...informers.of(nodePools).values()]
      .filter(isInForce)
      .flatMap((pool) => poolLimitOf(pool, membership.membersOf(pool.metadata.name)));
  maintenanceLimits.add({ whenSynced: membership.whenSynced, limits });
  scope.defer(membership.onChange(() => maintenanceLimits.changed()));
}

/** Runs the disk layout and `features` once for each NodePool, and once for the nodes that are in none. */
export function startPools(context: HubContext, features: readonly PoolFeature[]): PoolDirectory {
  const { scope, client, informers, namespace, switches } = context;
  const [pools, allNodes] = [informers.of(nodePools), informers.of(nodes)];
  const configs = informers.of(maintenanceOperatorConfigs);
  const configKey = configKeyIn(namespace);
  const notify = (pool: string | undefined): void => (pool ? controller.enqueue(pool) : undefined);
  const membership = new Membership(context);
  const layout = switches.storage ? new Layout(context, notify) : undefined;
  const manager = new PoolManager(context, { membership, features: layout ? [layout, ...features] : features, notify });
  addPoolLimits(context, membership);

  function clusterBudget(): ClusterBudget {
    if (!switches.maintenance) return "MaintenanceOff";
    if (!configs.synced) return "Unread";
    return { key: configKey, bounds: clusterBoundsOf(configs.get(configKey)), nodes: allNodes.size };
  }

  function partsOf(pool: NodePool): StatusPart[] {
    const { name, generation } = pool.metadata;
    const members = membership.membersOf(name);
    const readyNodes = [...members].filter((node) => isReady(allNodes.get(node))).length;
    const counts = { status: { nodes: members.size, readyNodes, observedGeneration: generation } };
    if (isDeleting(pool)) return [counts, conflictPart(name, membership)];
    return [
      counts,
      conflictPart(name, membership),
      layoutPart(pool, members, layout ? layout.findingsOf(name) : "StorageOff"),
      limitPart(pool, members.size, clusterBudget()),
    ];
  }

  async function reconcile(pool: NodePool): Promise<Outcome<NodePool>> {
    const { running, ...outcome } = await manager.reconcile(pool);
    const parts = partsOf(pool);
    const conditions = [running, ...parts.flatMap(({ condition }) => condition ?? [])];
    // A start takes a moment as a rule. Saying so would flip every pool's conditions at each restart of the hub.
    const graceMs = isUnsettled(running, conditions) ? manager.graceLeftMs(pool.metadata.name) : 0;
    if (graceMs > 0) return { requeueAfterMs: graceMs, ...outcome };
    return {
      ...outcome,
      status: Object.assign({}, ...parts.map(({ status }) => status)),
      conditions,
      removeConditions: [poolConditions.volumeGroups.type, poolConditions.maintenance.type],
      events: poolEvents(pool, conditions),
    };
  }

  const controller: Controller<NodePool> = new Controller(scope, client, {
    informer: pools,
    finalizer: poolFinalizer,
    // A pool has one pass at a time, so this is a worker per pool: a slow withdrawal holds up no other.
    workers: Number.POSITIVE_INFINITY,
    after: membership.whenSynced,
    reconcile,
  });

  function budgetChanged(): void {
    for (const { metadata, spec } of pools.values()) if (spec.maintenance) notify(metadata.name);
  }

  scope.defer(
    membership.onMove((_, ...placements) => {
      for (const pool of placements.flatMap((each) => (each ? [each.pool, ...each.rivals] : []))) notify(pool);
    }),
  );
  scope.defer(
    allNodes.onChange((name, after, before) => {
      if (isReady(after) !== isReady(before)) notify(membership.poolOf(name));
      // Only a percentage makes the cluster's budget depend on the number of nodes.
      const bounds = Object.values(clusterBoundsOf(configs.get(configKey)));
      if (!(after && before) && bounds.some((bound) => typeof bound === "string")) budgetChanged();
    }),
  );
  scope.defer(configs.onChange((key) => (key === configKey ? budgetChanged() : undefined)));
  void configs.whenSynced.then(budgetChanged);
  return membership;
}
