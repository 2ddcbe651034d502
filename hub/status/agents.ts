import type { NodeAgent } from "../../api/kinds/node-agent.ts";
import { workNamespaceFor } from "../../api/names.ts";
import { nodeAgents } from "../../api/resources.ts";
import type { FilesystemStatus } from "../../proto/generated/agent.ts";
import type { Agent } from "../../proto/generated/status.ts";
import { filesystemsKind, filesystemsName } from "../../proto/stream.ts";
import type { HubContext } from "../context.ts";
import type { Fleet } from "../streams/fleet.ts";
import { Catalog } from "./catalog.ts";
import { conditionsOf } from "./served-object.ts";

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

function served(fleet: Fleet, agent: NodeAgent): Agent {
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
      return agent && served(fleet, agent);
    },
  });
  const changed = (node: string): void => catalog.place(node, agents.get(node) && node);
  scope.defer(agents.onChange(changed));
  scope.defer(fleet.onSession(changed));
  scope.defer(fleet.reports(filesystemsKind).onChange(changed));
  scope.defer(fleet.reports(filesystemsKind).onComplete(changed));
  return catalog;
}
