import { findCondition, finding } from "../../api/conditions.ts";
import type { NodeAgent } from "../../api/kinds/node-agent.ts";
import { isWorkNamespace, labels } from "../../api/names.ts";
import { isDeleting, type KubeObject } from "../../api/object.ts";
import { isRetiring } from "../../api/retirement.ts";
import type { Hello } from "../../proto/messages.ts";
import type { NodeStatusPart } from "../node-status-parts.ts";
import { type Fleet, isRevoked } from "../streams/fleet.ts";

const [open, closed, revoked] = [
  finding("Connected", true, "Connected", "the agent's stream is open"),
  finding("Connected", false, "Disconnected", "the agent has no stream to the hub; check its pod and its log"),
  finding("Connected", false, "Revoked", "the node is retired, so its agent is sent nothing"),
];

function enrolled(
  agent: NodeAgent,
  { agentId, version, gracePeriod }: Hello,
  hubHash: string,
): NodeStatusPart["status"] {
  const state = !isRetiring(agent) && { observedState: "Created" as const };
  return { ...state, agentID: agentId, version, hubHash, gracePeriod };
}

export function connectionPart(agent: NodeAgent, fleet: Fleet, hubHash: string): NodeStatusPart {
  const hello = fleet.sessions.get(agent.metadata.name)?.hello;
  const absent = isRevoked(fleet.standingOf(agent.metadata.name)) ? revoked : closed;
  const connected = hello ? open : absent;
  const changed = findCondition(agent.status?.conditions, "Connected")?.status !== connected.status;
  return {
    status: hello && enrolled(agent, hello, hubHash),
    conditions: [connected],
    events: changed
      ? [{ type: connected === closed ? "Warning" : "Normal", reason: connected.reason, message: connected.message }]
      : [],
  };
}

function namespaceProblem(name: string, namespace: KubeObject | undefined): [string, string] | undefined {
  if (!namespace) return ["Absent", `namespace ${name} does not exist; the hub makes it while the agent is connected`];
  if (isDeleting(namespace)) return ["Terminating", `namespace ${name} is being deleted, and will then be made again`];
  if (isWorkNamespace(namespace)) return undefined;
  const fix = `kubectl label namespace ${name} ${labels.workNamespace}=true`;
  return ["NotLabelled", `namespace ${name} exists and may belong to someone else; to use it, run: ${fix}`];
}

export function workNamespacePart(name: string, namespace: KubeObject | undefined): NodeStatusPart {
  const problem = namespaceProblem(name, namespace);
  const [reason, message] = problem ?? ["Ready", `works in namespace ${name} go to this node`];
  return {
    status: { workNamespace: name },
    conditions: [finding("WorkNamespaceReady", !problem, reason, message)],
  };
}
