import type { BackupPolicy } from "../../api/kinds/backup-policy.ts";
import type { BackupStore } from "../../api/kinds/backup-store.ts";
import type { VolumeBackup } from "../../api/kinds/volume-backup.ts";
import type { VolumeMove } from "../../api/kinds/volume-move.ts";
import { backupPolicies, backupStores, volumeBackups, volumeMoves } from "../../api/resources.ts";
import type * as wire from "../../proto/generated/status.ts";
import type { HubContext } from "../context.ts";
import { type Catalog, noNode, objectCatalog, servedObject, servedParts } from "./catalog.ts";

/** The kinds by which a volume outlives its node. */

function servedStore(store: BackupStore): wire.BackupStore {
  const { s3, readOnly = false } = store.spec;
  const { endpoint, bucket, prefix = "" } = s3;
  const { lastCheckTime: checkedAt = "" } = store.status ?? {};
  return { ...servedParts(store), endpoint, bucket, prefix, readOnly, checkedAt };
}

function servedPolicy(policy: BackupPolicy): wire.BackupPolicy {
  const { namespace = "" } = policy.metadata;
  const { storeName: store, schedule } = policy.spec;
  const { claims = 0, lastSuccessfulTime: succeededAt = "", nextScheduleTime: nextAt = "" } = policy.status ?? {};
  return { ...servedParts(policy), namespace, store, schedule, claims, succeededAt, nextAt };
}

function servedBackup(backup: VolumeBackup, node: string): wire.Backup {
  const { namespace = "" } = backup.metadata;
  const { claimName: claim, storeName: store } = backup.spec;
  const { phase = "", progress = "", cutAt = "", sizeBytes = 0, addedBytes = 0 } = backup.status ?? {};
  const sizes = { sizeBytes: String(sizeBytes), addedBytes: String(addedBytes) };
  return { ...servedObject(backup, node), namespace, claim, store, phase, progress, cutAt, ...sizes };
}

function servedMove(move: VolumeMove, node: string): wire.Move {
  const { namespace = "" } = move.metadata;
  const { toNode = "", phase = "", progress = "", downtime = "" } = { ...move.spec, ...move.status };
  return { ...servedObject(move, node), namespace, claim: move.spec.claimName, toNode, phase, progress, downtime };
}

export function protectionCatalogs(context: HubContext): Catalog[] {
  return [
    objectCatalog(context, { kind: "BackupStore", resource: backupStores, served: servedStore }),
    objectCatalog(context, { kind: "BackupPolicy", resource: backupPolicies, served: servedPolicy }),
    objectCatalog(context, {
      kind: "Backup",
      resource: volumeBackups,
      nodeOf: ({ status }) => status?.nodeName ?? noNode,
      served: servedBackup,
    }),
    objectCatalog(context, {
      kind: "Move",
      resource: volumeMoves,
      nodeOf: ({ status }) => status?.fromNode ?? noNode,
      served: servedMove,
    }),
  ];
}
