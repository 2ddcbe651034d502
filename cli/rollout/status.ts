import type { Finding } from "../../api/conditions.ts";
import type { NodeRollout, RolloutNode, RolloutRevision } from "../../api/kinds/node-rollout.ts";
import { printable } from "../../api/printable.ts";
import { rolloutConditions } from "../../api/reasons/nodes.ts";
import { nodeRollouts } from "../../api/resources.ts";
import type { RolloutReason } from "../../api/rollout.ts";
import { needsAttention } from "../../diagnosis/diagnosis.ts";
import type { KubeClient } from "../../kube/client.ts";
import { follow } from "../follow.ts";
import { type Columns, formatTable } from "../table.ts";
import { readRollout } from "./steer.ts";

/** What the hub said of an earlier spec does not count. */
function verdictOf({ metadata, status }: NodeRollout): Omit<Finding<RolloutReason | "Pending">, "type"> {
  const said = rolloutConditions.rolledOut.find(status?.conditions);
  if (said && said.observedGeneration === metadata.generation) return said;
  return { status: "Unknown", reason: "Pending", message: "waiting for the hub to see this spec" };
}

function headline(rollout: NodeRollout): string {
  const { reason, message } = verdictOf(rollout);
  return printable(`${reason}: ${message}`);
}

function warningLines({ status }: NodeRollout): string[] {
  return (status?.warnings ?? []).map((warning) => printable(`Warning: ${warning}`));
}

const rolloutColumns: Columns<NodeRollout> = {
  NAME: ({ metadata }) => metadata.name,
  POOL: ({ spec }) => spec.poolName,
  NODES: ({ status }) => status?.counts?.total,
  SUCCEEDED: ({ status }) => status?.counts?.succeeded,
  FAILED: ({ status }) => status?.counts?.failed,
  REVISION: ({ status }) => status?.revision,
  STATE: (rollout) => verdictOf(rollout).reason,
};

const nodeColumns: Columns<RolloutNode> = {
  NODE: ({ name }) => name,
  PHASE: ({ phase }) => phase,
  SINCE: ({ since }) => since,
  MESSAGE: ({ message }) => message,
};

const revisionColumns: Columns<RolloutRevision> = {
  REVISION: ({ revision }) => revision,
  CREATED: ({ creationTime }) => creationTime,
  DIGEST: ({ digest }) => digest,
};

export async function printRollouts(client: KubeClient): Promise<void> {
  const { items } = await client.list(nodeRollouts);
  console.log(items.length > 0 ? formatTable(rolloutColumns, items) : "There are no rollouts.");
}

export async function printRollout(client: KubeClient, name: string): Promise<void> {
  const rollout = await readRollout(client, name);
  const { nodes = [], revisions = [] } = rollout.status ?? {};
  console.log([headline(rollout), ...warningLines(rollout)].join("\n"));
  if (nodes.length > 0) console.log(`\n${formatTable(nodeColumns, nodes)}`);
  if (revisions.length > 0) console.log(`\n${formatTable(revisionColumns, revisions)}`);
}

function progressLines(rollout: NodeRollout): string[] {
  const nodes = rollout.status?.nodes ?? [];
  return [
    headline(rollout),
    ...warningLines(rollout),
    ...nodes.map(({ name, phase, message }) => `  ${name} ${phase}: ${message}`),
  ];
}

export async function awaitRollout(client: KubeClient, name: string, timeoutMs?: number): Promise<void> {
  const { metadata } = await readRollout(client, name);
  await follow(client, nodeRollouts, metadata, {
    timeoutMs,
    afterTimeout: `${name} goes on`,
    linesOf: progressLines,
    resultOf(rollout) {
      if (!rollout || rollout.metadata.uid !== metadata.uid) throw new Error(`${name} has been deleted`);
      const verdict = verdictOf(rollout);
      // The hub gets over a failed request by itself, as a rule.
      const isStuck = needsAttention("rollout", verdict) && verdict.reason !== "Retrying";
      if (isStuck) throw new Error(`${name} is not rolled out: ${verdict.reason}`);
      return verdict.status === "True";
    },
  });
}
