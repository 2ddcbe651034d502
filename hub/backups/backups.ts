/**
 * Backups, in the hub. Each claim has a restic repository in a store, and its node sends and fetches the data.
 *
 *   policies.ts        makes VolumeBackups on a schedule, and deletes those that have expired
 *   volume-backups.ts  takes each to its end; runs.ts and restores.ts are what the nodes are sent
 *   signing.ts         lets a node make one S3 request at a time, for a repository that such an item names
 *   upkeep.ts          forgets, prunes, checks and repairs, with restic (repository.ts, restic.ts)
 *   store-status.ts    keeps each BackupStore, which stores.ts opens; catalog.ts gives what it holds VolumeBackups
 */

import type { Server } from "@grpc/grpc-js";
import type { BackupPolicy } from "../../api/kinds/backup-policy.ts";
import { backupConditions, backupPolicyConditions, storeConditions } from "../../api/reasons/backups.ts";
import { backupPolicies } from "../../api/resources.ts";
import { countBy, type Metric, type Sample } from "../../kube/meter.ts";
import { backupKind, restoreKind } from "../../proto/stream.ts";
import type { HubContext } from "../context.ts";
import { BackupIndex, claimKeyOfBackup } from "./backup-index.ts";
import { Policies } from "./policies.ts";
import { hasLastFailed } from "./policy-plan.ts";
import { Repositories } from "./repositories.ts";
import { Restores } from "./restores.ts";
import { Runs } from "./runs.ts";
import { serveSigning } from "./signing.ts";
import { StoreStatus } from "./store-status.ts";
import { Stores } from "./stores.ts";
import { isDamaged, Upkeep } from "./upkeep.ts";
import { VolumeBackups } from "./volume-backups.ts";

/** So that new credentials reach a long backup. */
const signingSecretAgeMs = 30_000;

export function startBackups(context: HubContext, server: Server, agentServiceAccount: string): void {
  const stores = new Stores(context);
  const index = new BackupIndex(context);
  const repositories = new Repositories(context, index);
  const storeStatus = new StoreStatus(context, stores, index);
  const upkeep = new Upkeep(context, { stores, index, repositories });
  const runs = new Runs(context, { stores, index, repositories });
  const restores = new Restores(context, { stores, repositories, upkeep });
  new VolumeBackups(context, { stores, storeStatus, index, repositories, runs, upkeep });
  new Policies(context, { stores, index });
  startMetrics(context, stores, index);

  const holders = new Map<string, Runs | Restores>([
    [backupKind, runs],
    [restoreKind, restores],
  ]);
  serveSigning(context, server, {
    agentServiceAccount,
    async grantOf(node, { kind, name, repository }) {
      await context.scope.until(runs.whenSynced);
      const held = holders.get(kind)?.grantOf(node, name, repository);
      return held && { bucket: (await stores.open(held.storeName, signingSecretAgeMs)).bucket, grant: held.grant };
    },
  });
}

function policyState({ status }: BackupPolicy): string | undefined {
  const reason = backupPolicyConditions.ready.find(status?.conditions)?.reason;
  if (reason === "Scheduled") return "Ready";
  return reason && (reason === "Suspended" ? reason : "NotReady");
}

function startMetrics({ scope, informers, inventory }: HubContext, stores: Stores, index: BackupIndex): void {
  const policies = informers.of(backupPolicies);
  /** An unsynced cache gives no sample, since a count of 0 would be a claim. */
  function gauge(name: string, help: string, read: () => Sample[]): void {
    const metric: Metric = { name: `nodeward_hub_${name}`, help, labelNames: ["state"] };
    const caches = [stores.informer, index.informer, policies, inventory.claims];
    scope.gauge(metric, () => (caches.every(({ synced }) => synced) ? read() : []));
  }

  gauge("backup_stores", "BackupStores.", () =>
    countBy("state", ["Ready", "NotReady"], stores.informer.values(), ({ status }) =>
      storeConditions.ready.isTrue(status?.conditions) ? "Ready" : "NotReady",
    ),
  );
  gauge("backup_policies", "BackupPolicies.", () =>
    countBy("state", ["Ready", "Suspended", "NotReady"], policies.values(), policyState),
  );
  const states = ["Pending", "Running", "Succeeded", "Failed", "Damaged", "Unchecked", "Missing"];
  gauge("backups", "VolumeBackups.", () =>
    countBy("state", states, index.informer.values(), (backup) => {
      const { phase = "Pending", missing, conditions } = backup.status ?? {};
      if (missing) return "Missing";
      if (isDamaged(backup)) return "Damaged";
      return backupConditions.verified.find(conditions)?.reason === "CheckFailed" ? "Unchecked" : phase;
    }),
  );
  gauge("backup_claims", "Claims whose newest backup failed, or whose policy's backup is overdue.", () => {
    const failures = [...index.informer.values()].filter(({ status }) => status?.phase === "Failed");
    const failed = [...new Set(failures.map(claimKeyOfBackup))].filter(
      (key) => inventory.claims.get(key) && hasLastFailed(index.ofClaim(key)),
    );
    const overdue = [...policies.values()].reduce((total, { status }) => total + (status?.overdueClaims ?? 0), 0);
    return [
      [failed.length, { state: "Failed" }],
      [overdue, { state: "Overdue" }],
    ];
  });
}
