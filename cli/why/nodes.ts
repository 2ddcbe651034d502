import type { LvmLogicalVolume } from "../../api/kinds/lvm-logical-volume.ts";
import type { NodeAgent } from "../../api/kinds/node-agent.ts";
import type { NodeMaintenance } from "../../api/kinds/node-maintenance.ts";
import { annotationOf, phaseOf, queuedBehind } from "../../api/maintenance.ts";
import { labelValueFor, workNamespaceFor } from "../../api/names.ts";
import { isDeleting, objectKey } from "../../api/object.ts";
import { shellWord } from "../../api/printable.ts";
import { maintenanceConditions, nodeConditions } from "../../api/reasons/nodes.ts";
import {
  lvmLogicalVolumes,
  maintenancePolicies,
  manifestWorks,
  nodeAgents,
  nodeMaintenances,
  nodeRollouts,
} from "../../api/resources.ts";
import { isRetiring } from "../../api/retirement.ts";
import { rolloutLabel } from "../../api/rollout.ts";
import { counted } from "../../api/wording.ts";
import { aspects, objectTroubles, type Trouble } from "../../diagnosis/diagnosis.ts";
import { agentTroubles, isRetired, kubeletTroubles, nodeNotFound, summaryOf } from "../../diagnosis/nodes.ts";
import { nodes } from "../../kube/nodes.ts";
import { podsOn } from "../../kube/workload-kinds.ts";
import { fanOut, groupsOn, type Inspection, type Ref, refAt, refTo, troubledAmong, troubledGroupsOn } from "./link.ts";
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
  const isOut = has(aspects.kubelet, aspects.schedulable, connected.type) && from !== "maintenance";
  const requests = isOut ? (await admittedRequests(reader)).filter(({ spec }) => spec.nodeName === name) : [];
  const isSilent = has(aspects.enrolled, connected.type) && !has(aspects.kubelet);
  const pods = isSilent ? await reader.lookFor(wholePods, { labelSelector: agentPods, ...podsOn(name) }) : [];
  return [...requests.map((each) => refTo("maintenance", each)), ...pods.map((pod) => refTo("pod", pod))].slice(
    0,
    fanOut,
  );
}

function isAway(agent: NodeAgent | undefined): boolean {
  return connected.find(agent?.status?.conditions)?.status === "False" && !isRetired(agent?.status);
}

function stateOf(agent: NodeAgent | undefined): string {
  const { conditions, pool } = agent?.status ?? {};
  const isConnected = connected.isTrue(conditions);
  const isLeaving = isRetiring(agent) && !isRetired({ conditions });
  return [isConnected && "connected", pool && `in pool ${pool}`, isLeaving && "retiring"].filter(Boolean).join(", ");
}

export async function explainNode(reader: Reader, ref: Ref): Promise<Inspection | undefined> {
  const [node, agent] = await Promise.all([reader.get(nodes, ref), reader.get(nodeAgents, ref)]);
  if (!node && !agent) return undefined;
  const troubles = [
    ...kubeletTroubles(node && summaryOf(node), isAway(agent)),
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

async function pausedPoolOf(reader: Reader, node: string): Promise<Ref[]> {
  const name = (await reader.ifAllowed(reader.get(nodeAgents, { name: node })))?.status?.pool;
  return name ? [{ kind: "pool", name, only: [aspects.paused] }] : [];
}

/** The hub's note may be a moment old, so those that have gone since are left out. */
async function aheadOf(reader: Reader, request: NodeMaintenance): Promise<Ref[]> {
  const keys = queuedBehind(request);
  const ahead = (await reader.lookFor(nodeMaintenances)).filter(({ metadata }) => keys.includes(objectKey(metadata)));
  return ahead.slice(0, fanOut).map((each) => refTo("maintenance", each));
}

async function awaitedBy(reader: Reader, request: NodeMaintenance): Promise<Ref[]> {
  const { metadata, spec, status } = request;
  const phase = phaseOf(request);
  if (isDeleting(request))
    return [
      { kind: "node", name: spec.nodeName, only: [aspects.kubelet, connected.type] },
      ...(await troubledGroupsOn(reader, spec.nodeName)),
    ];
  if (phase === "Pending") return [...(await pausedPoolOf(reader, spec.nodeName)), ...(await aheadOf(reader, request))];
  if (phase === "Draining") return (status?.drain?.waitForEviction ?? []).slice(0, 50).map((key) => refAt("pod", key));
  const rollout = metadata.labels?.[rolloutLabel];
  const requestor =
    rollout && (await reader.lookFor(nodeRollouts)).find((each) => labelValueFor(each.metadata.name) === rollout);
  return requestor ? [refTo("rollout", requestor)] : [];
}

/** False also for a caller who may not read Nodes. */
async function isAbsent(reader: Reader, name: string): Promise<boolean> {
  return (await reader.ifAllowed(reader.get(nodes, { name }).then((node) => !node))) ?? false;
}

function returnedPodsOf({ status }: NodeMaintenance): string[] {
  const returned = maintenanceConditions.returnedPods.find(status?.conditions);
  return returned?.status === "True" ? [returned.message] : [];
}

export async function explainMaintenance(reader: Reader, ref: Ref): Promise<Inspection | undefined> {
  const request = await reader.get(nodeMaintenances, ref);
  if (!request) return undefined;
  const { nodeName, requestorID } = request.spec;
  const phase = phaseOf(request);
  const state = `${phase} on ${nodeName}`;
  if (phase === "Pending" && !isDeleting(request) && (await isAbsent(reader, nodeName)))
    return { state, troubles: [nodeNotFound(nodeName, request.metadata.creationTimestamp)] };
  const troubles = objectTroubles("maintenance", request);
  if (phase === "Ready" && !isDeleting(request)) {
    const since = maintenanceConditions.ready.find(request.status?.conditions)?.lastTransitionTime;
    const fix = `when the work on it is done, run: nodeward maintenance finish ${nodeName} --requestor ${shellWord(requestorID)}`;
    troubles.push({ grade: "intended", reason: "InMaintenance", message: `${requestorID} has the node`, since, fix });
  }
  const reason = annotationOf(request, "reason");
  const details = [...(reason ? [`asked for because: ${reason}`] : []), ...returnedPodsOf(request)];
  return { state, troubles, details, next: await awaitedBy(reader, request) };
}

export async function explainMaintenancePolicy(reader: Reader, ref: Ref): Promise<Inspection | undefined> {
  const policy = await reader.get(maintenancePolicies, ref);
  const state = counted(policy?.status?.nodes ?? 0, "node");
  return policy && { state, troubles: objectTroubles("maintenancepolicy", policy) };
}
