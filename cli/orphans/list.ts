import type { NodeAgent } from "../../api/kinds/node-agent.ts";
import { printable } from "../../api/printable.ts";
import { uuidOfPv } from "../../hub/inventory/inventory.ts";
import type { KubeClient } from "../../kube/client.ts";
import { type OutputFlags, printResult } from "../output.ts";
import { type Columns, formatTable } from "../table.ts";
import { isAwaited, type Orphan, survey } from "./survey.ts";

export interface ListOptions extends OutputFlags {
  node?: string;
  namespace?: string;
}

type Row = Orphan & { persistentVolume?: string; isAwaited: boolean };

function noteOn(orphan: Row): string {
  const notes = [
    orphan.state === "Incomplete" && "it was never filled to its end",
    orphan.state === "Fenced" &&
      (orphan.claim
        ? "a move or a restore fenced it, and may not have finished"
        : "a move or a restore has replaced it"),
    orphan.persistentVolume && `PersistentVolume ${orphan.persistentVolume} names it`,
    orphan.isAwaited && "its claim waits for it",
    !orphan.isConnected && "its node's agent is not connected",
  ];
  return notes.filter(Boolean).join("; ");
}

const columns: Columns<Row> = {
  NODE: ({ node }) => node,
  VOLUME: ({ volumeGroup, name }) => `${volumeGroup}/${name}`,
  UUID: ({ uuid }) => uuid,
  SIZE: ({ size }) => size,
  CLAIM: ({ claim }) => claim,
  NOTE: noteOn,
};

/** A NodeAgent's status lists only so many. */
interface Unlisted {
  node: string;
  count: number;
}

function unlistedOn({ metadata, status: { orphans = [], orphanCount = 0 } = {} }: NodeAgent): Unlisted[] {
  return orphanCount > orphans.length ? [{ node: metadata.name, count: orphanCount - orphans.length }] : [];
}

function describe({ orphans, unlisted }: { orphans: Row[]; unlisted: Unlisted[] }): string {
  const table = orphans.length > 0 ? formatTable(columns, orphans) : "No node has reported an orphan.";
  const more = ({ node, count }: Unlisted): string =>
    `Node ${node} has ${count} more. They are listed as these go, or when a claim waits.`;
  return [table, ...unlisted.map(more)].join("\n");
}

export async function printOrphans(client: KubeClient, options: ListOptions): Promise<void> {
  const { node, namespace } = options;
  const found = await survey(client);
  const agents = found.agents.filter(({ metadata }) => metadata.name === (node ?? metadata.name));
  if (node !== undefined && agents.length === 0) throw new Error(printable(`there is no NodeAgent ${node}`));
  const pvs = new Map(found.pvs.map((pv) => [uuidOfPv(pv), pv.metadata.name]));
  const orphans = found.orphans
    .filter((orphan) => orphan.node === (node ?? orphan.node))
    .filter(({ claim }) => namespace === undefined || claim?.startsWith(`${namespace}/`))
    .map((orphan) => ({ ...orphan, persistentVolume: pvs.get(orphan.uuid), isAwaited: isAwaited(found, orphan) }));
  printResult(options, { orphans, unlisted: agents.flatMap(unlistedOn) }, describe);
}
