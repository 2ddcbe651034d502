import type { NodeAgent } from "../../api/kinds/node-agent.ts";
import type { NodePool } from "../../api/kinds/node-pool.ts";
import type { NodeRollout } from "../../api/kinds/node-rollout.ts";
import { workNamespaceFor } from "../../api/names.ts";
import { nodeAgents, nodePools, nodeRollouts } from "../../api/resources.ts";
import { summaryOf } from "../../diagnosis/nodes.ts";
import { type Node as NodeObject, nodes } from "../../kube/nodes.ts";
import type { FilesystemStatus } from "../../proto/generated/agent.ts";
import type { Agent, Pool, Rollout } from "../../proto/generated/status.ts";
import { filesystemsKind, filesystemsName } from "../../proto/stream.ts";
import type { HubContext } from "../context.ts";
import type { Fleet } from "../streams/fleet.ts";
import { Catalog, conditionsOf, objectCatalog, servedParts } from "./catalog.ts";

function filesystemsOf(fleet: Fleet, node: string): FilesystemStatus {
  if (!fleet.sessions.has(node)) return { mounted: [], unknown: "the agent is not connected" };
  const reports = fleet.reports(filesystemsKind);
  const reported = reports.isComplete(node) ? reports.of(node).get(filesystemsName)?.status : undefined;
  return reported ?? { mounted: [], unknown: "the agent has not reported them" };
}

function recorded({
  spec,
  status = {},
}: NodeAgent): Pick<Agent, "orphanCount" | "pool" | "desiredState" | "observedState"> {
  const { orphanCount = 0, pool = "", observedState = "" } = status;
  return { orphanCount, pool, desiredState: spec?.desiredState ?? "Create", observedState };
}

function servedAgent(fleet: Fleet, agent: NodeAgent): Agent {
  const { name, creationTimestamp: createdAt = "" } = agent.metadata;
  const { agentID = "", version = "" } = agent.status ?? {};
  const session = fleet.sessions.get(name);
  const identity = session?.hello ?? { agentId: agentID, version };
  const { mounted, unknown } = filesystemsOf(fleet, name);
  return {
    name,
    connected: session !== undefined,
    connectedAt: session?.connectedAt ?? "",
    agentId: identity.agentId,
    version: identity.version,
    workNamespace: workNamespaceFor(name),
    createdAt,
    conditions: conditionsOf(agent),
    filesystems: mounted,
    filesystemsUnknown: unknown,
    ...recorded(agent),
  };
}

export function agentCatalog({ scope, informers, fleet }: HubContext): Catalog<Agent> {
  const agents = informers.of(nodeAgents);
  const catalog = new Catalog(scope.log, {
    kind: "Agent",
    resource: nodeAgents,
    confine: (node, name) => ({ name: name ?? node }),
    whenSynced: agents.whenSynced,
    keyOf: ({ name }) => name,
    read(name) {
      const agent = agents.get(name);
      return agent && servedAgent(fleet, agent);
    },
  });
  const changed = (node: string): void => catalog.place(node, agents.get(node) && node);
  scope.defer(agents.onChange(changed));
  scope.defer(fleet.onSession(changed));
  scope.defer(fleet.reports(filesystemsKind).onChange(changed));
  scope.defer(fleet.reports(filesystemsKind).onComplete(changed));
  return catalog;
}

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
