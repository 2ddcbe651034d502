import { storageConditions } from "../../api/storage-names.ts";
import { orphanKind, storageHealthKind } from "../../proto/storage-messages.ts";
import type { HubContext } from "../context.ts";
import type { NodeStatusPart } from "../node-status-parts.ts";
import type { Reports } from "../streams/reports.ts";
import { startBlockDevices } from "./block-devices.ts";
import { startGroupImport } from "./group-import.ts";
import { sizeOf } from "./group-status.ts";
import { startGroups } from "./groups.ts";
import { startSnapshots, startVolumes } from "./volumes.ts";

const orphansShown = 100;

function orphansPart(reports: Reports, node: string): NodeStatusPart {
  const orphans = [...reports.of(node).values()]
    .flatMap(({ name: uuid, orphan }) => (orphan ? [{ uuid, ...orphan }] : []))
    .sort((left, right) => `${left.vgName}/${left.lvName}`.localeCompare(`${right.vgName}/${right.lvName}`));
  const shown = orphans.slice(0, orphansShown).map(({ vgName, lvName, sizeBytes, claim, ...owner }) => ({
    ...owner,
    volumeGroup: vgName,
    name: lvName,
    size: sizeOf(sizeBytes),
    ...(claim && { claim }),
  }));
  return { status: { orphans: shown.length > 0 ? shown : undefined, orphanCount: orphans.length || undefined } };
}

function healthPart(reports: Reports, node: string): NodeStatusPart {
  const conditions = reports
    .of(node)
    .get(node)
    ?.conditions.filter(({ type }) => type === storageConditions.storageReady);
  return { conditions, removeConditions: [storageConditions.storageReady] };
}

function addNodePart({ scope, fleet, nodeStatus }: HubContext, kind: string, partOf: typeof healthPart): void {
  const reports = fleet.reports(kind);
  nodeStatus.add(({ metadata: { name } }) => (reports.isComplete(name) ? partOf(reports, name) : {}));
  scope.defer(reports.onChange((node) => nodeStatus.changed(node)));
  scope.defer(reports.onComplete((node) => nodeStatus.changed(node)));
}

/** The hub's half of storage. It is the only reader and writer of the storage kinds; agents need no rights for them. */
export function startStorage(context: HubContext): void {
  startBlockDevices(context);
  startGroups(context);
  startGroupImport(context);
  startVolumes(context);
  startSnapshots(context);
  addNodePart(context, orphanKind, orphansPart);
  addNodePart(context, storageHealthKind, healthPart);
}
