import type { LvmLogicalVolume } from "../../api/kinds/lvm-logical-volume.ts";
import type { NodeAgent } from "../../api/kinds/node-agent.ts";
import type { NodeMaintenance } from "../../api/kinds/node-maintenance.ts";
import { phaseOf } from "../../api/maintenance.ts";
import { workNamespaceFor } from "../../api/names.ts";
import { nodeConditions } from "../../api/reasons/nodes.ts";
import { lvmLogicalVolumes, manifestWorks, nodeAgents, nodeMaintenances } from "../../api/resources.ts";
import { isRetiring } from "../../api/retirement.ts";
import { aspects, type Trouble } from "../../diagnosis/diagnosis.ts";
import { agentTroubles, isRetired, kubeletTroubles, summaryOf } from "../../diagnosis/nodes.ts";
import { nodes } from "../../kube/nodes.ts";
import { podsOn } from "../../kube/workload-kinds.ts";
import { type Account, fanOut, groupsOn, type Ref, refTo, troubledAmong, troubledGroupsOn } from "./link.ts";
import { type Reader, wholePods } from "./reader.ts";

const { connected } = nodeConditions;
const agentPods = "app.kubernetes.io/name=nodeward,app.kubernetes.io/component=agent";

async function admittedRequests(reader: Reader): Promise<NodeMaintenance[]> {
  return (await reader.lookFor(nodeMaintenances)).filter((request) => phaseOf(request) !== "Pending");
}

async function volumesOn(reader: Reader, node: string): Promise<LvmLogicalVolume[]> {
  const groups = await groupsOn(reader, node);
  if (groups.length === 0) return [];
  const names = new Set(groups.map(({ metadata }) => metadata.name));
  return (await reader.lookFor(lvmLogicalVolumes)).filter(({ spec }) => names.has(spec.lvmVolumeGroupName));
}

/** What the node holds, for a user who asks about the node itself. */
async function heldBy(reader: Reader, node: string): Promise<Ref[]> {
  const [groups, works, volumes] = await Promise.all([
    troubledGroupsOn(reader, node),
    reader.lookFor(manifestWorks, { namespace: workNamespaceFor(node) }),
    volumesOn(reader, node),
  ]);
  return [...groups, ...troubledAmong("work", works), ...troubledAmong("volume", volumes)];
}

/** What would explain a node that is cordoned, down or silent. */
async function reasonsFor(reader: Reader, { name, only, from }: Ref, troubles: readonly Trouble[]): Promise<Ref[]> {
  const has = (...types: string[]): boolean =>
    troubles.some(({ type = "" }) => types.includes(type) && (only?.includes(type) ?? true));
  const isAway = has(aspects.kubelet, aspects.schedulable, connected.type) && from !== "maintenance";
  const requests = isAway ? (await admittedRequests(reader)).filter(({ spec }) => spec.nodeName === name) : [];
  const isSilent = has(aspects.enrolled, connected.type) && !has(aspects.kubelet);
  const pods = isSilent ? await reader.lookFor(wholePods, { labelSelector: agentPods, ...podsOn(name) }) : [];
  return [...requests.map((each) => refTo("maintenance", each)), ...pods.map((pod) => refTo("pod", pod))].slice(
    0,
    fanOut,
  );
}

function stateOf(agent: NodeAgent | undefined): string {
  const { conditions, pool } = agent?.status ?? {};
  const isConnected = connected.isTrue(conditions);
  const isLeaving = isRetiring(agent) && !isRetired({ conditions });
  return [isConnected && "connected", pool && `in pool ${pool}`, isLeaving && "retiring"].filter(Boolean).join(", ");
}

export async function explainNode(reader: Reader, ref: Ref): Promise<Account | undefined> {
  const [node, agent] = await Promise.all([reader.get(nodes, ref), reader.get(nodeAgents, ref)]);
  if (!node && !agent) return undefined;
  const troubles = [
    ...kubeletTroubles(node && summaryOf(node)),
    ...agentTroubles(ref.name, agent && (agent.status ?? {})),
  ];
  const held = ref.from ? [] : await heldBy(reader, ref.name);
  // All that a silent node holds is in trouble for that one reason.
  const isSilent = troubles.some(({ type }) => type === connected.type);
  return {
    state: stateOf(agent),
    troubles,
    next: [...(await reasonsFor(reader, ref, troubles)), ...(isSilent ? [] : held)],
  };
}
