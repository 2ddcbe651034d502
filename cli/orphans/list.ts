import type { NodeAgent } from "../../api/kinds/node-agent.ts";
import { printable } from "../../api/printable.ts";
import { uuidOfPv } from "../../hub/inventory/inventory.ts";
import type { KubeClient } from "../../kube/client.ts";
import type { PersistentVolume } from "../../kube/volume-kinds.ts";
import { type Columns, formatTable } from "../table.ts";
import { isAwaited, type Orphan, type Survey, survey } from "./survey.ts";

function noteOn(found: Survey, orphan: Orphan, pv: PersistentVolume | undefined): string {
  const notes = [
    orphan.state === "Incomplete" && "it was never filled to its end",
    orphan.state === "Fenced" &&
      (orphan.claim
        ? "a move or a restore fenced it, and may not have finished"
        : "a move or a restore has replaced it"),
    pv && `PersistentVolume ${pv.metadata.name} names it`,
    isAwaited(found, orphan) && "its claim waits for it",
    !orphan.isConnected && "its node's agent is not connected",
  ];
  return notes.filter(Boolean).join("; ");
}

function columnsFor(found: Survey): Columns<Orphan> {
  const pvs = new Map(found.pvs.map((pv) => [uuidOfPv(pv), pv]));
  return {
    NODE: ({ node }) => node,
    VOLUME: ({ volumeGroup, name }) => `${volumeGroup}/${name}`,
    UUID: ({ uuid }) => uuid,
    SIZE: ({ size }) => size,
    CLAIM: ({ claim = "" }) => claim,
    NOTE: (orphan) => noteOn(found, orphan, pvs.get(orphan.uuid)),
  };
}

function unlistedOn({ metadata, status: { orphans = [], orphanCount = 0 } = {} }: NodeAgent): string[] {
  const more = orphanCount - orphans.length;
  return more > 0
    ? [`Node ${metadata.name} has ${more} more. They are listed as these go, or when a claim waits.`]
    : [];
}

export async function printOrphans(client: KubeClient, node: string | undefined): Promise<void> {
  const found = await survey(client);
  const agents = found.agents.filter(({ metadata }) => metadata.name === (node ?? metadata.name));
  if (node !== undefined && agents.length === 0) throw new Error(printable(`there is no NodeAgent ${node}`));
  const orphans = found.orphans.filter((orphan) => orphan.node === (node ?? orphan.node));
  const table = orphans.length > 0 ? formatTable(columnsFor(found), orphans) : "No node has reported an orphan.";
  console.log([table, ...agents.flatMap(unlistedOn)].join("\n"));
}
