import type { Finding } from "../../api/conditions.ts";
import type { NodeRollout, RolloutNode, RolloutRevision } from "../../api/kinds/node-rollout.ts";
import { printable } from "../../api/printable.ts";
import { rolloutConditions } from "../../api/reasons/nodes.ts";
import { nodeRollouts, rolloutRevisions } from "../../api/resources.ts";
import { progressOf, type RolloutReason, undoneTo } from "../../api/rollout.ts";
import { needsAttention } from "../../diagnosis/diagnosis.ts";
import { planNode } from "../../hub/rollouts/node-plan.ts";
import { settingsOf } from "../../hub/rollouts/settings.ts";
import { hasCode } from "../../kube/api-error.ts";
import type { KubeClient } from "../../kube/client.ts";
import { messageOf } from "../../kube/log.ts";
import { follow } from "../follow.ts";
import { readFleet } from "../maintenance/fleet-state.ts";
import { type OutputFlags, printResult } from "../output.ts";
import { type Columns, formatTable } from "../table.ts";
import { readNodeViews, revisionOn } from "./node-views.ts";
import { readRollout } from "./steer.ts";

/** A promotion and a second try change an annotation, and so not the generation. */
function isOvertaken(rollout: NodeRollout, reason: RolloutReason): boolean {
  const { undone, pausedAt } = progressOf(rollout);
  if (reason === "Undone") return undone === undefined;
  return (reason === "AwaitingPromotion" || reason === "StepPaused") && pausedAt === undefined;
}

/** What the hub said of an earlier spec does not count. */
function verdictOf(rollout: NodeRollout): Omit<Finding<RolloutReason | "Pending">, "type"> {
  const { metadata, status } = rollout;
  const said = rolloutConditions.rolledOut.find(status?.conditions);
  if (said && said.observedGeneration === metadata.generation && !isOvertaken(rollout, said.reason)) return said;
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

interface NodeRow extends Omit<RolloutNode, "phase" | "message"> {
  phase: string;
  message?: string;
  revision?: number;
}

const nodeColumns: Columns<NodeRow> = {
  NODE: ({ name }) => name,
  PHASE: ({ phase }) => phase,
  REVISION: ({ revision }) => revision,
  SINCE: ({ since }) => since,
  MESSAGE: ({ message }) => message,
};

const revisionColumns: Columns<RolloutRevision> = {
  REVISION: ({ revision }) => revision,
  CREATED: ({ creationTime }) => creationTime,
  DIGEST: ({ digest }) => digest,
};

export async function printRollouts(client: KubeClient, flags: OutputFlags): Promise<void> {
  const { items } = await client.list(nodeRollouts);
  const rollouts = items.map(({ metadata: { name }, status }) => ({ name, ...status }));
  printResult(flags, { rollouts }, () =>
    items.length > 0 ? formatTable(rolloutColumns, items) : "There are no rollouts.",
  );
}

/** The status has room for only 50 nodes, so the others are read from their works. Those that it has come first. */
export async function allNodesOf(client: KubeClient, rollout: NodeRollout): Promise<NodeRow[]> {
  const said = new Map(rollout.status?.nodes?.map((each) => [each.name, each]));
  const good = rollout.status?.revisions?.find(({ digest }) => digest === undoneTo(rollout));
  const stored =
    good && (await client.get(rolloutRevisions, { name: good.name, namespace: rollout.status?.revisionNamespace }));
  const views = await readNodeViews(
    client,
    await readFleet(client),
    rollout,
    settingsOf(rollout, stored?.spec.template),
  );
  const rows = views.map((view): NodeRow => {
    const { phase, message } = planNode(view);
    return { name: view.name, phase, message, ...said.get(view.name), revision: revisionOn(view) };
  });
  const covered = rows.filter(({ phase }) => phase !== "Out");
  return [...covered.filter(({ name }) => said.has(name)), ...covered.filter(({ name }) => !said.has(name))];
}

export async function printRollout(client: KubeClient, name: string, flags: OutputFlags): Promise<void> {
  const rollout = await readRollout(client, name);
  const { nodes: listed = [], revisions = [] } = rollout.status ?? {};
  const nodes = await allNodesOf(client, rollout).catch((error): NodeRow[] => {
    if (!(error instanceof RangeError) && !hasCode(error, 403)) throw error;
    console.error(printable(`Only the nodes in flight or in trouble are shown: ${messageOf(error)}`));
    return listed;
  });
  printResult(flags, { name, ...rollout.status, nodes }, () => {
    const parts = [
      [headline(rollout), ...warningLines(rollout)].join("\n"),
      nodes.length > 0 && formatTable(nodeColumns, nodes),
      revisions.length > 0 && formatTable(revisionColumns, revisions),
    ];
    return parts.filter(Boolean).join("\n\n");
  });
}

function progressLines(rollout: NodeRollout): string[] {
  const nodes = rollout.status?.nodes ?? [];
  return [
    headline(rollout),
    ...warningLines(rollout),
    ...nodes.map(({ name, phase, message }) => `  ${name} ${phase}: ${message}`),
  ];
}

export async function awaitRollout(
  client: KubeClient,
  name: string,
  { timeout, output }: OutputFlags & { timeout?: number },
): Promise<void> {
  const { metadata } = await readRollout(client, name);
  await follow(client, nodeRollouts, metadata, {
    timeoutMs: timeout,
    output,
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
