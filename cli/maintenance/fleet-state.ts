import type { MaintenancePolicy } from "../../api/kinds/maintenance-policy.ts";
import type { NodeAgent } from "../../api/kinds/node-agent.ts";
import type { NodePool } from "../../api/kinds/node-pool.ts";
import { type KubeObject, objectKey, type Resource } from "../../api/object.ts";
import {
  maintenanceOperatorConfigs,
  maintenancePolicies,
  nodeAgents,
  nodeMaintenances,
  nodePools,
} from "../../api/resources.ts";
import type { MaintenanceState } from "../../hub/maintenance/forecast.ts";
import { clusterLimitOf, configKeyIn, poolLimitOf } from "../../hub/maintenance-limits.ts";
import { isInForce, placeNode } from "../../hub/pools/membership-plan.ts";
import { ignoring } from "../../kube/api-error.ts";
import type { KubeClient, Selection } from "../../kube/client.ts";
import { type Node, nodes } from "../../kube/nodes.ts";

// What the hub has in its caches, listed with the user's own rights, for the forecasts of `calendar` and `rollout plan`.

/** By `objectKey`. A kind whose CRD is not installed has no objects. */
export async function listed<T extends KubeObject>(
  client: KubeClient,
  resource: Resource<T>,
  selection?: Selection,
): Promise<Map<string, T>> {
  const { items = [] } = (await ignoring([404], client.list(resource, selection, resource.trim))) ?? {};
  return new Map(items.map((each) => [objectKey(each.metadata), each]));
}

export interface FleetState {
  nodes: Map<string, Node>;
  agents: Map<string, NodeAgent>;
  pools: Map<string, NodePool>;
  poolOf(this: void, node: string): string | undefined;
  membersOf(this: void, pool: string | undefined): Set<string>;
}

export async function readFleet(client: KubeClient): Promise<FleetState> {
  const [allNodes, agents, pools] = await Promise.all([
    listed(client, nodes),
    listed(client, nodeAgents),
    listed(client, nodePools),
  ]);
  const place = ([name, node]: [string, Node]): [string, string | undefined] => [
    name,
    placeNode(node.metadata.labels, agents.get(name)?.status?.pool, [...pools.values()]).pool,
  ];
  const placed = new Map([...allNodes].map(place));
  const membersOf = (pool: string | undefined): Set<string> =>
    new Set([...placed.keys()].filter((node) => placed.get(node) === pool));
  return { nodes: allNodes, agents, pools, poolOf: (node) => placed.get(node), membersOf };
}

/** `unapplied` policies take the place of their namesakes. */
export async function readMaintenance(
  client: KubeClient,
  fleet: FleetState,
  namespace: string,
  unapplied: readonly MaintenancePolicy[] = [],
): Promise<MaintenanceState> {
  const [requests, policies, configs] = await Promise.all([
    listed(client, nodeMaintenances),
    listed(client, maintenancePolicies),
    listed(client, maintenanceOperatorConfigs, { namespace }),
  ]);
  for (const policy of unapplied) policies.set(policy.metadata.name, policy);
  const pools = [...fleet.pools.values()].filter(isInForce);
  return {
    clusterLimit: clusterLimitOf(configKeyIn(namespace), configs.get(configKeyIn(namespace))),
    limits: pools.flatMap((pool) => poolLimitOf(pool, fleet.membersOf(pool.metadata.name))),
    nodes: [...fleet.nodes.values()],
    requests: [...requests.values()],
    policies: [...policies.values()],
    now: Date.now(),
  };
}
