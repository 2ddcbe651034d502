import { findCondition, finding } from "../../api/conditions.ts";
import type { NodeAgent } from "../../api/kinds/node-agent.ts";
import { isWorkNamespace, labels } from "../../api/names.ts";
import { isDeleting, type KubeObject } from "../../api/object.ts";
import type { Hello } from "../../proto/messages.ts";
import type { NodeStatusPart } from "../node-status-parts.ts";

/** `hello` is that of the node's live stream, if it has one. */
export function connectionPart(agent: NodeAgent, hello: Hello | undefined, hubHash: string): NodeStatusPart {
  const connected = hello
    ? finding("Connected", true, "Connected", "the agent's stream is open")
    : finding("Connected", false, "Disconnected", "the agent has no stream to the hub; check its pod and its log");
  const changed = findCondition(agent.status?.conditions, "Connected")?.status !== connected.status;
  return {
    status: hello && { observedState: "Created", agentID: hello.agentId, version: hello.version, hubHash },
    conditions: [connected],
    events: changed
      ? [{ type: hello ? "Normal" : "Warning", reason: connected.reason, message: connected.message }]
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
