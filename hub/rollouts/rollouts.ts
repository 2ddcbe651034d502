import type { NodeRollout } from "../../api/kinds/node-rollout.ts";
import { isDeleting } from "../../api/object.ts";
import { manifestWorks, nodeRollouts } from "../../api/resources.ts";
import { isSweptAway } from "../../kube/built-in.ts";
import type { HubContext } from "../context.ts";
import type { PoolFeature } from "../pool-context.ts";
import { migrateHistory } from "./history.ts";
import { Holdings } from "./holdings.ts";
import { PoolRollouts } from "./pool-rollouts.ts";
import { mayHaveRequests, noteFinished, withdraw } from "./withdrawal.ts";

/** NodeRollouts, as the pool manager runs them: once for each pool. */
export function rolloutFeature(hub: HubContext): PoolFeature {
  const { informers } = hub;
  const [rollouts, works] = [informers.of(nodeRollouts), informers.of(manifestWorks)];
  const rolloutsOf = rollouts.index(({ spec }) => (spec.poolName === undefined ? [] : [spec.poolName]));
  const holdings = new Holdings(hub);
  const running = new Map<string | undefined, PoolRollouts>();
  hub.scope.spawn("rollout history", () => migrateHistory(hub));

  async function withdrawOne(rollout: NodeRollout): Promise<string | undefined> {
    if (mayHaveRequests(rollout) && !holdings.knowsRequests) {
      void holdings.followRequests();
      return "waiting for NodeMaintenances to be listed";
    }
    await noteFinished({ context: hub, holdings }, rollout);
    const isNamed = isDeleting(rollout) && !(await isSweptAway(hub.client, nodeRollouts, undefined));
    const cause = isNamed ? undefined : `pool ${rollout.spec.poolName} was deleted`;
    return withdraw({ context: hub, holdings }, rollout, { cause, isFrozen: () => false });
  }

  return {
    name: "rollouts",
    start(pool, directory) {
      const context = { ...hub, scope: pool.scope, client: hub.client.within(pool.scope) };
      const set = new PoolRollouts({ context, holdings, pool, directory });
      running.set(pool.name, set);
      pool.scope.defer(() => running.delete(pool.name));
      set.listen();
    },
    owns(pool) {
      const holdsAny = ({ metadata: { name } }: NodeRollout): boolean =>
        holdings.worksOf(name).length + holdings.requestsOf(name).length > 0;
      return !rollouts.synced || !works.synced || rolloutsOf(pool).some(holdsAny);
    },
    async withdraw(pool) {
      if (!rollouts.synced || !works.synced) return "waiting for NodeRollouts and ManifestWorks to be listed";
      if (running.get(pool)?.isMoving) return "waiting for the pool's rollouts to stop";
      return (await Promise.all(rolloutsOf(pool).map(withdrawOne))).find(Boolean);
    },
  };
}
