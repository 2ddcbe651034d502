import type { NodeAgent } from "../../api/kinds/node-agent.ts";
import { annotations } from "../../api/names.ts";
import { printable } from "../../api/printable.ts";
import { nodeAgents } from "../../api/resources.ts";
import type { KubeClient } from "../../kube/client.ts";
import { messageOf } from "../../kube/log.ts";
import type { Eviction } from "../../proto/generated/status.ts";
import { withClient } from "../client.ts";
import type { Connection } from "../connection.ts";
import { type OutputFlags, printNote, printResult } from "../output.ts";
import { formatTable } from "../table.ts";
import { confirm } from "../terminal.ts";
import { evictionColumns, soonestFirst } from "./columns.ts";
import { withHub } from "./status-client.ts";

export interface ConfirmOptions extends OutputFlags {
  node?: string;
  yes?: boolean;
  dryRun?: boolean;
}

interface Hold {
  name: string;
  uid: string | undefined;
  count: number;
  latestStart: string;
}

export async function printEvictions(connection: Connection, options: ConfirmOptions): Promise<void> {
  const { node } = options;
  const evictions = await withHub(await connection.hub(), async (hub) => {
    // An empty table for a mistyped name would read as a healthy node. Whoever may see evictions may see agents.
    if (node !== undefined && (await hub.list("Agent", node)).length === 0) {
      throw new Error(`no node named ${JSON.stringify(node)} has enrolled with the hub`);
    }
    return hub.list("Eviction", node);
  });
  evictions.sort(soonestFirst);
  printResult(options, { evictions }, () =>
    evictions.length === 0 ? "No eviction is pending." : formatTable(evictionColumns(Date.now()), evictions),
  );
}

function holdOf({ metadata: { name, uid }, status }: NodeAgent): Hold[] {
  const { held: count = 0, latestHeldStart: latestStart } = status?.evictionCounts ?? {};
  return count > 0 && latestStart ? [{ name, uid, count, latestStart }] : [];
}

interface Held {
  evictions: Eviction[];
  /** How many more are held on nodes whose agents are away. */
  unlisted: number;
}

function heldBy(holds: readonly Hold[], evictions: readonly Eviction[]): Held {
  const latestStarts = new Map(holds.map((hold) => [hold.name, Date.parse(hold.latestStart)]));
  const shown = evictions.filter(
    (each) => each.held && Date.parse(each.startTime) <= (latestStarts.get(each.node) ?? 0),
  );
  return { evictions: shown, unlisted: holds.reduce((sum, { count }) => sum + count, 0) - shown.length };
}

function describeHeld({ evictions, unlisted }: Held): string {
  const { HELD: _, NOTE: __, ...columns } = evictionColumns(Date.now());
  const rest = unlisted > 0 ? `\nand ${unlisted} more, which the hub cannot list until their agents connect` : "";
  return formatTable(columns, evictions) + rest;
}

/** One node's failure does not stop the others. */
async function release(client: KubeClient, holds: readonly Hold[], options: OutputFlags): Promise<void> {
  const failures: string[] = [];
  for (const { name, uid, count, latestStart } of holds) {
    const metadata = { uid, annotations: { [annotations.confirmEvictions]: latestStart } };
    await client.patch(nodeAgents, { name }, { metadata }).then(
      () => printNote(options, `${name}: ${count} confirmed`),
      (error) => failures.push(`${name}: not confirmed: ${printable(messageOf(error))}`),
    );
  }
  if (failures.length > 0) throw new Error(failures.join("\n"));
}

/** The times are read before the question, so that an eviction which starts while the user thinks stays held. */
export async function confirmEvictions(connection: Connection, options: ConfirmOptions): Promise<void> {
  const { node } = options;
  const credentials = connection.cluster();
  await withClient(credentials, async (client) => {
    const keep = (agent: NodeAgent): [string, Hold[]] => [agent.metadata.name, holdOf(agent)];
    const { items } = await client.list(nodeAgents, {}, keep).catch((error) => {
      throw new Error(`cannot list NodeAgents at ${credentials.server}: ${printable(messageOf(error))}`);
    });
    const holds = node === undefined ? items.flatMap(([, held]) => held) : new Map(items).get(node);
    if (!holds) throw new Error(`no node named ${JSON.stringify(node)} has enrolled with the hub`);
    if (holds.length === 0) return printResult(options, heldBy([], []), () => "The brake holds no eviction.");
    const evictions = await withHub(await connection.hub(), (hub) => hub.list("Eviction", node));
    printResult(options, heldBy(holds, evictions), describeHeld);
    if (options.dryRun) return;
    await confirm(`Let these works' objects be deleted from ${credentials.server}?`, options);
    await release(client, holds, options);
  });
}
