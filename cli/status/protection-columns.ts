import { backupPolicyConditions, storeConditions } from "../../api/reasons/backups.ts";
import { policyConditions } from "../../api/reasons/policies.ts";
import type { Backup, BackupPolicy, BackupStore, MaintenancePolicy, Move } from "../../proto/generated/status.ts";
import type { Columns } from "../table.ts";
import { age, noteOf, roughSize } from "./columns.ts";

export function storeColumns(nowMs: number): Columns<BackupStore> {
  return {
    STORE: ({ name, readOnly }) => `${name}${readOnly ? " (read-only)" : ""}`,
    STATE: ({ conditions }) => storeConditions.ready.find(conditions)?.reason,
    PLACE: ({ endpoint, bucket, prefix }) => [endpoint.replace(/\/$/, ""), bucket, prefix].filter(Boolean).join("/"),
    CHECKED: ({ checkedAt }) => age(checkedAt, nowMs),
    NOTE: ({ conditions }) => noteOf("store", conditions),
  };
}

export function backupPolicyColumns(nowMs: number): Columns<BackupPolicy> {
  return {
    POLICY: ({ namespace, name }) => `${namespace}/${name}`,
    STORE: ({ store }) => store,
    SCHEDULE: ({ schedule }) => schedule,
    CLAIMS: ({ claims }) => claims,
    STATE: ({ conditions }) => backupPolicyConditions.upToDate.find(conditions)?.reason,
    "LAST SUCCESS": ({ succeededAt }) => age(succeededAt, nowMs),
    NOTE: ({ conditions }) => noteOf("backuppolicy", conditions),
  };
}

export function backupColumns(nowMs: number): Columns<Backup> {
  return {
    BACKUP: ({ namespace, name }) => `${namespace}/${name}`,
    CLAIM: ({ claim }) => claim,
    STORE: ({ store }) => store,
    PHASE: ({ phase, progress }) => (phase === "Running" ? `${phase} ${progress}` : phase),
    SIZE: ({ sizeBytes }) => (sizeBytes === "0" ? undefined : roughSize(BigInt(sizeBytes))),
    AGE: ({ cutAt, createdAt }) => age(cutAt || createdAt, nowMs),
    NOTE: ({ conditions }) => noteOf("backup", conditions),
  };
}

export function moveColumns(nowMs: number): Columns<Move> {
  return {
    MOVE: ({ namespace, name }) => `${namespace}/${name}`,
    CLAIM: ({ claim }) => claim,
    FROM: ({ node }) => node,
    TO: ({ toNode }) => toNode,
    PHASE: ({ phase, progress }) => (phase === "Copying" ? `${phase} ${progress}` : phase),
    AGE: ({ createdAt }) => age(createdAt, nowMs),
    NOTE: ({ conditions }) => noteOf("move", conditions),
  };
}

export const maintenancePolicyColumns: Columns<MaintenancePolicy> = {
  POLICY: ({ name }) => name,
  NODES: ({ nodes }) => nodes,
  STATE: ({ conditions }) => policyConditions.open.find(conditions)?.reason,
  UNTIL: ({ opensAt, closesAt }) => opensAt || closesAt,
  REBOOTS: ({ conditions }) => policyConditions.reboots.find(conditions)?.reason,
  NOTE: ({ conditions }) => noteOf("maintenancepolicy", conditions),
};
