import type { NodeRollout, RolloutNode } from "../../api/kinds/node-rollout.ts";
import { phaseOf } from "../../api/maintenance.ts";
import { labelValueFor, workNamespaceFor } from "../../api/names.ts";
import { isDeleting } from "../../api/object.ts";
import { poolLabels } from "../../api/pool-names.ts";
import { rolloutConditions } from "../../api/reasons/nodes.ts";
import { lvmVolumeGroups, manifestWorks, nodeMaintenances, nodePools, nodeRollouts } from "../../api/resources.ts";
import { rolloutLabel } from "../../api/rollout.ts";
import { aspects, objectTroubles } from "../../diagnosis/diagnosis.ts";
import { fanOut, type Inspection, nodeRef, type Ref, refTo, troubledAmong } from "./link.ts";
import type { Reader } from "./reader.ts";

const pause = [aspects.paused];

export async function explainPool(reader: Reader, ref: Ref): Promise<Inspection | undefined> {
  const pool = await reader.get(nodePools, ref);
  if (!pool) return undefined;
  const troubles = objectTroubles("pool", pool).filter(({ reason }) => reason !== "Paused");
  if (pool.spec.paused) {
    const fix = `kubectl patch nodepool ${ref.name} --type merge -p '{"spec":{"paused":false}}'`;
    troubles.push({ type: aspects.paused, grade: "intended", reason: "Paused", message: "spec.paused is set", fix });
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

export async function explainRollout(reader: Reader, ref: Ref): Promise<Inspection | undefined> {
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
