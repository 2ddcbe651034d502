import type { Finding } from "../../api/conditions.ts";
import type { NodeAgent, NodeAgentStatus, Retirement } from "../../api/kinds/node-agent.ts";
import { isWorkNamespace, labels, workNamespaceFor } from "../../api/names.ts";
import { isDeleting, type KubeObject } from "../../api/object.ts";
import { nodeConditions } from "../../api/reasons/nodes.ts";
import type { ReasonOf } from "../../api/reasons/reasons.ts";
import { nodeAgents } from "../../api/resources.ts";
import { isRetiring, retirementAnnotations } from "../../api/retirement.ts";
import { ignoring } from "../../kube/api-error.ts";
import { namespaces } from "../../kube/built-in.ts";
import { type Node, nodes } from "../../kube/nodes.ts";
import { passIsAbout } from "../../kube/pass-context.ts";
import { WorkQueue } from "../../kube/work-queue.ts";
import type { Hello } from "../../proto/generated/agent.ts";
import type { HubContext } from "../context.ts";
import type { NodeStatusPart } from "../node-status-parts.ts";
import { type EnrolmentState, type Fleet, isRevoked } from "../streams/fleet.ts";
import { copyOn, formatMachine, presentMachine, type RetirementCopy } from "./machine.ts";

/**
 * Gives each connected node a work namespace and a NodeAgent, and makes them again if they are deleted. A retired node
 * gets its NodeAgent back as it was.
 */
export function startEnrolment(context: HubContext): void {
  const { scope, client, informers, inventory, fleet } = context;
  const { agents, nodes: allNodes } = inventory;
  const allNamespaces = informers.of(namespaces);

  async function enrol(node: string): Promise<void> {
    passIsAbout(node);
    const copy = copyOn(allNodes.get(node));
    if (copy && !agents.get(node)) return restore(node);
    if (!fleet.sessions.has(node)) return;
    const name = workNamespaceFor(node);
    if (!allNamespaces.get(name)) {
      const metadata = { name, labels: { [labels.workNamespace]: "true" } };
      const created = await ignoring([409], client.create(namespaces, { metadata }));
      if (created) allNamespaces.wrote(created);
    }
    if (!agents.get(node)) {
      const machine = formatMachine(presentMachine(context, node));
      const metadata = { name: node, annotations: { [retirementAnnotations.machine]: machine } };
      await ignoring([409], client.create(nodeAgents, { metadata, spec: { desiredState: "Create" } }));
    }
  }

  /** The cache may still show a copy that has been taken off. */
  async function restore(name: string): Promise<void> {
    const copy = copyOn(await client.get(nodes, { name }));
    if (!copy) return;
    await ignoring(
      [409],
      client.create(nodeAgents, { metadata: { name, annotations: copy.annotations }, spec: copy.spec }),
    );
  }

  const queue = new WorkQueue(scope, {
    name: "enrolment",
    workers: 8,
    backoff: { baseMs: 50, maxMs: 10_000 },
    after: Promise.all([agents.whenSynced, allNodes.whenSynced, allNamespaces.whenSynced]),
    handle: enrol,
  });
  scope.defer(fleet.onSession((node) => queue.add(node)));
  scope.defer(allNodes.onChange((node) => agents.get(node) ?? queue.add(node)));
  scope.defer(agents.onChange((node, agent) => agent ?? queue.add(node)));
  scope.defer(
    allNamespaces.onChange((name, namespace) => {
      if (!namespace) for (const agent of inventory.agentsOfNamespace(name)) queue.add(agent.metadata.name);
    }),
  );
}

const enrolmentAfter = { Acknowledged: "Retired", Forced: "ForcedOut" } as const;

function isBeingCleared(agent: NodeAgent | undefined): boolean {
  return nodeConditions.nodeDeleted.find(agent?.status?.conditions)?.reason === "RemovingRecords";
}

/** A NodeAgent that has just been made again has no status yet. */
function endingOf(status: NodeAgentStatus | undefined, copy: RetirementCopy | undefined): Retirement["ending"] {
  return (status?.retirement ?? copy?.ended?.retirement)?.ending;
}

/** It follows from what is stored alone, so a new hub revokes the same agents before it has greeted any. */
function enrolmentOf(agent: NodeAgent | undefined, node: Node | undefined): EnrolmentState {
  if (isBeingCleared(agent)) return "ForcedOut";
  const copy = copyOn(node);
  if (!(agent ? isRetiring(agent) : copy)) return "Enrolled";
  const ending = endingOf(agent?.status, copy);
  return ending ? enrolmentAfter[ending] : "Retiring";
}

/** Keeps the fleet told which nodes are retiring and which are revoked. */
export function followEnrolments({ scope, inventory, fleet }: HubContext): void {
  const { agents, nodes: allNodes } = inventory;
  const update = (name: string): void => fleet.setEnrolment(name, enrolmentOf(agents.get(name), allNodes.get(name)));
  scope.defer(agents.onChange(update));
  scope.defer(allNodes.onChange(update));
  fleet.awaitEnrolments(Promise.all([agents.whenSynced, allNodes.whenSynced]));
}

const [open, closed, revoked] = [
  nodeConditions.connected.make(true, "Connected", "the agent's stream is open"),
  nodeConditions.connected.make(false, "Disconnected", "the agent has no stream to the hub; check its pod and its log"),
  nodeConditions.connected.make(false, "Revoked", "the node is retired, so its agent is sent nothing"),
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
  const absent = isRevoked(fleet.enrolmentOf(agent.metadata.name)) ? revoked : closed;
  const connected = hello ? open : absent;
  const changed = nodeConditions.connected.find(agent.status?.conditions)?.status !== connected.status;
  return {
    status: hello && enrolled(agent, hello, hubHash),
    conditions: [connected],
    events: changed
      ? [{ type: connected === closed ? "Warning" : "Normal", reason: connected.reason, message: connected.message }]
      : [],
  };
}

function workNamespaceCondition(name: string, namespace: KubeObject | undefined): Finding {
  const ready = nodeConditions.workNamespaceReady;
  const not = (reason: ReasonOf<typeof ready>, state: string): Finding =>
    ready.make(false, reason, `namespace ${name} ${state}`);
  if (!namespace) return not("Absent", "does not exist; the hub makes it while the agent is connected");
  if (isDeleting(namespace)) return not("Terminating", "is being deleted, and will then be made again");
  if (isWorkNamespace(namespace)) return ready.make(true, "Ready", `works in namespace ${name} go to this node`);
  const fix = `kubectl label namespace ${name} ${labels.workNamespace}=true --overwrite`;
  return not("NotLabelled", `exists and may belong to someone else; to use it, run: ${fix}`);
}

export function workNamespacePart(name: string, namespace: KubeObject | undefined): NodeStatusPart {
  return { status: { workNamespace: name }, conditions: [workNamespaceCondition(name, namespace)] };
}
