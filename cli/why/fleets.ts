import type { NodeMaintenance } from "../../api/kinds/node-maintenance.ts";
import type { NodeRollout, RolloutNode } from "../../api/kinds/node-rollout.ts";
import { phaseOf, queuedBehind } from "../../api/maintenance.ts";
import { labelValueFor, workNamespaceFor } from "../../api/names.ts";
import { isDeleting, objectKey } from "../../api/object.ts";
import { poolLabels } from "../../api/pool-names.ts";
import { maintenanceConditions, nodeConditions, rolloutConditions } from "../../api/reasons/nodes.ts";
import {
  lvmVolumeGroups,
  manifestWorks,
  nodeAgents,
  nodeMaintenances,
  nodePools,
  nodeRollouts,
} from "../../api/resources.ts";
import { rolloutLabel } from "../../api/rollout.ts";
import { aspects, objectTroubles } from "../../diagnosis/diagnosis.ts";
import { nodeNotFound } from "../../diagnosis/nodes.ts";
import { nodes as clusterNodes } from "../../kube/nodes.ts";
import { type Account, fanOut, nodeRef, type Ref, refAt, refTo, troubledAmong, troubledGroupsOn } from "./link.ts";
import type { Reader } from "./reader.ts";

const pause = [aspects.paused];

export async function explainPool(reader: Reader, ref: Ref): Promise<Account | undefined> {
  const pool = await reader.get(nodePools, ref);
  if (!pool) return undefined;
  const troubles = objectTroubles("pool", pool).filter(({ reason }) => reason !== "Paused");
  if (pool.spec.paused) {
    const fix = `kubectl patch nodepool ${ref.name} --type merge -p '{"spec":{"paused":false}}'`;
    troubles.push({ type: aspects.paused, gravity: "intended", reason: "Paused", message: "spec.paused is set", fix });
  }
  const { nodes = 0, readyNodes = 0 } = pool.status ?? {};
  const state = `${readyNodes} of ${nodes} nodes Ready`;
  if (ref.only) return { state, troubles };
  const groups = await reader.lookFor(lvmVolumeGroups, {
    labelSelector: `${poolLabels.pool}=${labelValueFor(ref.name)}`,
  });
  const rollouts = isDeleting(pool) ? await reader.lookFor(nodeRollouts) : [];
  const withdrawing = rollouts.filter(({ spec }) => spec.poolName === ref.name).map((each) => refTo("rollout", each));
  return { state, troubles, next: [...troubledAmong("group", groups), ...withdrawing.slice(0, fanOut)] };
}

async function pausedPoolOf(reader: Reader, node: string): Promise<Ref[]> {
  const name = (await reader.ifAllowed(reader.get(nodeAgents, { name: node })))?.status?.pool;
  return name ? [{ kind: "pool", name, only: pause }] : [];
}

/** What the rollout has made for the node and now waits for. */
async function stepOf(reader: Reader, rollout: string, { name: node, phase }: RolloutNode): Promise<Ref[]> {
  const labelSelector = `${rolloutLabel}=${labelValueFor(rollout)}`;
  const [requests, works] = await Promise.all([
    reader.lookFor(nodeMaintenances, { labelSelector }),
    reader.lookFor(manifestWorks, { labelSelector, namespace: workNamespaceFor(node) }),
  ]);
  const awaited = requests.filter(
    (each) => each.spec.nodeName === node && (phaseOf(each) !== "Ready" || isDeleting(each)),
  );
  if (awaited.length > 0 && phase !== "Progressing")
    return awaited.map((each) => refTo("maintenance", each)).concat(works.map((work) => refTo("work", work)));
  return works.length > 0 ? works.map((work) => refTo("work", work)) : nodeRef(node);
}

async function poolsOf(reader: Reader, { spec, status }: NodeRollout): Promise<Ref[]> {
  const { reason, status: holds } = rolloutConditions.rolledOut.find(status?.conditions) ?? {};
  if (spec.poolName && reason === "NoNodes" && holds === "False") return [{ kind: "pool", name: spec.poolName }];
  if (reason !== "PoolPaused" && reason !== "PoolNotFound") return [];
  if (spec.poolName) return [{ kind: "pool", name: spec.poolName, only: pause }];
  const paused = (await reader.lookFor(nodePools)).filter((pool) => pool.spec.paused);
  return paused.slice(0, fanOut).map((pool) => ({ ...refTo("pool", pool), only: pause }));
}

export async function explainRollout(reader: Reader, ref: Ref): Promise<Account | undefined> {
  const rollout = await reader.get(nodeRollouts, ref);
  if (!rollout) return undefined;
  const troubles = objectTroubles("rollout", rollout);
  const { counts, nodes = [], warnings = [] } = rollout.status ?? {};
  const first = nodes.slice(0, fanOut);
  const steps = await Promise.all(first.map((node) => stepOf(reader, ref.name, node)));
  return {
    state: counts ? `${counts.succeeded} of ${counts.total} nodes done` : "",
    troubles,
    details: [
      ...first.map(({ name, phase, message }) => `${name} is ${phase}: ${message}`),
      ...warnings.map((warning) => `warning: ${warning}`),
    ],
    next: [...(await poolsOf(reader, rollout)), ...steps.flat()],
  };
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
      { kind: "node", name: spec.nodeName, only: [aspects.kubelet, nodeConditions.connected.type] },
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
  return (await reader.ifAllowed(reader.get(clusterNodes, { name }).then((node) => !node))) ?? false;
}

function returnedPodsOf({ status }: NodeMaintenance): string[] {
  const returned = maintenanceConditions.returnedPods.find(status?.conditions);
  return returned?.status === "True" ? [returned.message] : [];
}

export async function explainMaintenance(reader: Reader, ref: Ref): Promise<Account | undefined> {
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
    const fix = `when the work on it is done, run: nodeward maintenance finish ${nodeName}`;
    troubles.push({ gravity: "intended", reason: "InMaintenance", message: `${requestorID} has the node`, since, fix });
  }
  return { state, troubles, details: returnedPodsOf(request), next: await awaitedBy(reader, request) };
}
