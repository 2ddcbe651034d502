/**
 * Backups, in the hub. Each claim has a restic repository in a store, and its node sends and fetches the data.
 *
 *   policies.ts        makes VolumeBackups on a schedule, and deletes those that have expired
 *   volume-backups.ts  takes each from its start (starts.ts) to its end; runs.ts and restores.ts are what the nodes are sent
 *   signing.ts         lets a node make one S3 request at a time, for a repository that such an item names
 *   upkeep.ts          forgets, prunes, checks and repairs, with restic (repository.ts, restic.ts)
 *   store-status.ts    keeps each BackupStore, which stores.ts opens; catalog.ts gives what it holds VolumeBackups
 */

import type { Server } from "@grpc/grpc-js";
import { backupKind, restoreKind } from "../../proto/stream.ts";
import type { HubContext } from "../context.ts";
import { BackupIndex } from "./backup-index.ts";
import { startBackupMetrics } from "./metrics.ts";
import { Policies } from "./policies.ts";
import { Repositories } from "./repositories.ts";
import { Restores } from "./restores.ts";
import { Runs } from "./runs.ts";
import { serveSigning } from "./signing.ts";
import { StoreStatus } from "./store-status.ts";
import { Stores } from "./stores.ts";
import { Upkeep } from "./upkeep.ts";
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
  startBackupMetrics(context, index);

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
