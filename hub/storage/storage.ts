/**
 * The hub's half of storage. It is the only reader and writer of the storage kinds, so agents need no rights for them.
 *
 * Each kind has a file that sends its objects to their nodes and writes back what those report: `block-devices.ts`,
 * `groups.ts` and `volumes.ts`. This one starts them, and puts a node's orphans and health in its NodeAgent.
 */

import { nodeConditions } from "../../api/reasons/nodes.ts";
import { orphanKind, storageHealthKind } from "../../proto/stream.ts";
import type { HubContext } from "../context.ts";
import type { NodeStatusPart } from "../node-status-parts.ts";
import type { Reports } from "../streams/reports.ts";
import { startBlockDevices } from "./block-devices.ts";
import { startGroupImport } from "./group-import.ts";
import { sizeOf } from "./group-status.ts";
import { startGroups } from "./groups.ts";
import { startSnapshots, startVolumes } from "./volumes.ts";

const orphansShown = 100;

/** Lists a node's orphans in its NodeAgent. Those that a claim waits for come first, so each can be adopted in turn. */
function startOrphanLists({ scope, fleet, inventory, nodeStatus }: HubContext): void {
  const reports = fleet.reports(orphanKind);
  const crowded = new Set<string>();
  const rank = (claim: string): number =>
    [undefined, "Bound", "Lost", "Pending"].indexOf(inventory.claims.get(claim)?.status?.phase);

  function partOf(node: string): NodeStatusPart {
    const orphans = [...reports.of(node).values()]
      .map(({ name: uuid, status }) => ({ uuid, ...status }))
      .sort((left, right) => `${left.vgName}/${left.lvName}`.localeCompare(`${right.vgName}/${right.lvName}`));
    crowded.delete(node);
    if (orphans.length > orphansShown) {
      crowded.add(node);
      orphans.sort((left, right) => rank(right.claim) - rank(left.claim));
    }
    const shown = orphans
      .slice(0, orphansShown)
      .map(({ vgName, lvName, sizeBytes, claim, thinPool, state, ...owner }) => ({
        ...owner,
        volumeGroup: vgName,
        name: lvName,
        size: sizeOf(sizeBytes),
        ...(claim && { claim }),
        ...(thinPool && { thinPool }),
        ...(state && { state }),
      }));
    return { status: { orphans: shown.length > 0 ? shown : undefined, orphanCount: orphans.length || undefined } };
  }

  nodeStatus.addReported(reports, ({ metadata }) => partOf(metadata.name));
  scope.defer(
    inventory.claims.onChange((_, now, before) => {
      if (now?.status?.phase !== before?.status?.phase) for (const node of crowded) nodeStatus.changed(node);
    }),
  );
}

function healthPart(reports: Reports<typeof storageHealthKind>, node: string): NodeStatusPart {
  const conditions = reports
    .of(node)
    .get(node)
    ?.conditions.filter(({ type }) => type === nodeConditions.storageReady.type);
  return { conditions, removeConditions: [nodeConditions.storageReady.type] };
}

function startHealth({ fleet, nodeStatus }: HubContext): void {
  const reports = fleet.reports(storageHealthKind);
  nodeStatus.addReported(reports, ({ metadata }) => healthPart(reports, metadata.name));
}

export function startStorage(context: HubContext): void {
  startBlockDevices(context);
  startGroups(context);
  startGroupImport(context);
  startVolumes(context);
  startSnapshots(context);
  startOrphanLists(context);
  startHealth(context);
}
