import type { Condition, Finding } from "../api/conditions.ts";
import type { PendingEviction } from "../api/kinds/node-agent.ts";
import { nodeConditions } from "../api/reasons/nodes.ts";
import { counted } from "../api/wording.ts";
import type { Node } from "../kube/nodes.ts";
import type { Node as NodeSummary } from "../proto/generated/status.ts";
import { aspects, type Trouble, troublesOf } from "./diagnosis.ts";
import { giveUp } from "./rules-nodes.ts";

/** All of a Node that is judged, as StatusService serves it. */
export function summaryOf({ metadata: { name, labels = {} }, spec, status }: Node): NodeSummary {
  const { status: ready = "", lastTransitionTime } = status?.conditions?.find(({ type }) => type === "Ready") ?? {};
  return { name, labels, ready, readyChangedAt: lastTransitionTime ?? "", unschedulable: spec?.unschedulable === true };
}

/** A node that is not Ready, and whose agent is away too, may be dead. */
export function kubeletTroubles(node: NodeSummary | undefined, isAgentAway = false): Trouble[] {
  const type = aspects.kubelet;
  if (!node) return [{ type, grade: "error", reason: "NodeDeleted", message: "the cluster has no such Node" }];
  const { name, ready, readyChangedAt: since } = node;
  const troubles: Trouble[] = [];
  if (ready && ready !== "True") {
    const look = `look at the machine and its kubelet: kubectl describe node ${name}`;
    const fix = isAgentAway ? `${look}; ${giveUp(name)}` : look;
    const message = `the Node's condition Ready is ${ready}${isAgentAway ? ", and its agent is not connected" : ""}`;
    troubles.push({ type, grade: "error", reason: "NodeNotReady", message, since, fix });
  }
  if (node.unschedulable) {
    const message = "no pod is scheduled to it";
    troubles.push({ type: aspects.schedulable, grade: "intended", reason: "Cordoned", message });
  }
  return troubles;
}

/** A NodeAgent's status has this shape, and so has an Agent of StatusService once it is given its evictions. */
interface AgentFacts {
  conditions?: readonly (Finding & Partial<Condition>)[];
  evictions?: readonly PendingEviction[];
  orphanCount?: number;
}

/** A forced retirement ends without the agent's word, and so without the observed state Deleted. */
export function isRetired({ conditions }: AgentFacts = {}): boolean {
  return nodeConditions.retired.isTrue(conditions);
}

/** Those that the brake holds are told of by a condition. */
function evictionTroubles({ evictions = [] }: AgentFacts): Trouble[] {
  const [first, ...more] = evictions
    .filter(({ deletesObjects, held }) => deletesObjects && !held)
    .sort((left, right) => left.deadline.localeCompare(right.deadline));
  if (!first) return [];
  const works = `work ${first.work}${more.length > 0 ? ` and ${more.length} more` : ""}`;
  const message = `the objects of ${works} are to be deleted from ${first.deadline}: ${first.message}`;
  const fix = "bring the works back to keep their objects; to see them all, run: nodeward evictions list";
  return [{ grade: "error", reason: "EvictionPending", message, since: first.startTime, fix }];
}

function orphanTroubles({ orphanCount = 0 }: AgentFacts): Trouble[] {
  const message = `${counted(orphanCount, "orphan volume")}, with no object, kept on its disks`;
  return orphanCount > 0 ? [{ grade: "warning", reason: "Orphans", message, fix: "see nodeward orphans list" }] : [];
}

/** `agent` is undefined for a node that has no NodeAgent. */
export function agentTroubles(name: string, agent: AgentFacts | undefined): Trouble[] {
  const type = aspects.enrolled;
  if (!agent) {
    const fix = "see that the agents' DaemonSet has a pod on the node, and read its log";
    return [{ type, grade: "error", reason: "NotEnrolled", message: "no agent of it has enrolled", fix }];
  }
  if (isRetired(agent)) return [{ type, grade: "intended", reason: "Retired", message: "the node has been retired" }];
  return [...troublesOf("node", agent.conditions, { name }), ...evictionTroubles(agent), ...orphanTroubles(agent)];
}

/** For a Pending maintenance, whose conditions have the reason of one that only awaits its turn. */
export function nodeNotFound(node: string, since: string | undefined): Trouble {
  const message = `node ${node} does not exist; delete the request, unless that node is yet to join`;
  return { grade: "error", reason: "NodeNotFound", message, since };
}
