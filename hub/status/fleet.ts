import type { NodePool } from "../../api/kinds/node-pool.ts";
import type { NodeRollout } from "../../api/kinds/node-rollout.ts";
import { nodePools, nodeRollouts } from "../../api/resources.ts";
import { summaryOf } from "../../diagnosis/nodes.ts";
import { type Node as NodeObject, nodes } from "../../kube/nodes.ts";
import type { Pool, Rollout } from "../../proto/generated/status.ts";
import type { HubContext } from "../context.ts";
import type { Catalog } from "./catalog.ts";
import { objectCatalog } from "./object-catalog.ts";
import { servedParts } from "./served-object.ts";

function servedPool(pool: NodePool): Pool {
  const { nodes = 0, readyNodes = 0, volumeGroups = 0, readyVolumeGroups = 0 } = pool.status ?? {};
  return { ...servedParts(pool), nodes, readyNodes, volumeGroups, readyVolumeGroups };
}

const noCounts = { total: 0, succeeded: 0, inFlight: 0, failed: 0 };

/** Not its template, which can hold a Secret. */
function servedRollout(rollout: NodeRollout): Rollout {
  const { counts: { total, succeeded, inFlight, failed } = noCounts, revision = 0, nodes = [] } = rollout.status ?? {};
  const progress = { revision, total, succeeded, inFlight, failed, activeNodes: nodes.map(({ name }) => name) };
  return { ...servedParts(rollout), pool: rollout.spec.poolName ?? "", ...progress };
}

export function nodeCatalog(context: HubContext): Catalog {
  const nodeOf = ({ metadata }: NodeObject): string => metadata.name;
  return objectCatalog(context, { kind: "Node", resource: nodes, nodeOf, served: summaryOf });
}

export function poolCatalog(context: HubContext): Catalog {
  return objectCatalog(context, { kind: "Pool", resource: nodePools, served: servedPool });
}

export function rolloutCatalog(context: HubContext): Catalog {
  return objectCatalog(context, { kind: "Rollout", resource: nodeRollouts, served: servedRollout });
}
