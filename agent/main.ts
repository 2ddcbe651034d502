// The agent: one on each node. It starts the features listed here, each a folder, and then opens its stream to the hub.

import { access } from "node:fs/promises";
import type { Scope } from "../kube/scope.ts";
import { openApiClient } from "./api-client.ts";
import { type BackupOptions, startBackups } from "./backups/backups.ts";
import { startClaimIo } from "./claim-io/claim-io.ts";
import type { ClaimIoOptions } from "./claim-io/enforce.ts";
import type { AgentContext } from "./context.ts";
import { startCsi } from "./csi/csi.ts";
import { type FilesystemOptions, startFilesystems } from "./filesystems/filesystems.ts";
import { Luks } from "./luks.ts";
import { startMetrics } from "./metrics/metrics.ts";
import { type MoveOptions, startMoves } from "./moves/moves.ts";
import { Programs } from "./programs.ts";
import { type RebootOptions, startReboots } from "./reboots/reboots.ts";
import { startRekeys } from "./rekeys/rekeys.ts";
import { environmentBesideHost } from "./storage/lvm/beside-host.ts";
import type { StorageOptions } from "./storage/scanner.ts";
import { declineStorage, startStorage } from "./storage/storage.ts";
import { acknowledgeRetirement } from "./stream/acknowledgement.ts";
import { type ConnectionOptions, stayConnected } from "./stream/connection.ts";
import { HubLink } from "./stream/stream.ts";
import type { WorksOptions } from "./works/context.ts";
import { reportWorksOff } from "./works/unobserved.ts";
import { startWorks } from "./works/works.ts";

export interface AgentOptions
  extends Omit<ConnectionOptions, "agentId">,
    WorksOptions,
    BackupOptions,
    ClaimIoOptions,
    FilesystemOptions,
    MoveOptions,
    RebootOptions,
    Partial<StorageOptions> {
  kubeconfig?: string;
  agentId?: string;
  /** Default: on. */
  works?: "on" | "off";
  storage: "on" | "off";
  /** Default: never. */
  trimIntervalMs?: number;
}

/** One cryptsetup runs at a time, so one that hangs must be given up soon. */
const cryptsetupTimeoutMs = 120_000;

/** Starts the agent, which runs until the scope ends. */
export async function startAgent(scope: Scope, options: AgentOptions): Promise<HubLink> {
  const { nodeName, agentId = nodeName } = options;
  await Promise.all([access(options.hubCaFile), access(options.hubTokenFile)]);
  const link = new HubLink(scope);
  const client = openApiClient(scope, options.kubeconfig, link);
  const context: AgentContext = { scope, client, link, nodeName, agentId };

  if (options.works === "off") reportWorksOff(context);
  else startWorks(context, options);
  startFilesystems(context, options);
  startMetrics(context);
  startReboots(context, options);
  acknowledgeRetirement(context, { keepsRecords: options.works !== "off" });
  const { storageEnv = {}, kubeletDirectory } = options;
  const volumes =
    options.storage === "on" ? startStorage(context, { ...options, storageEnv }) : declineStorage(context);
  startMoves(context, volumes, { ...options, storageEnv });
  const mapperEnv = environmentBesideHost(storageEnv, options.hostRoot);
  const luks = new Luks(() => new Programs(scope, mapperEnv, cryptsetupTimeoutMs));
  startRekeys(context, volumes, luks);
  const afterPodMounts = startClaimIo(context, options);
  if (kubeletDirectory !== undefined) {
    const newRunner = (timeoutMs: number): Programs => new Programs(scope, storageEnv, timeoutMs);
    await startCsi(scope, kubeletDirectory, {
      nodeName,
      volumes,
      luks,
      newRunner,
      afterPodMounts,
      trimIntervalMs: options.trimIntervalMs,
    });
  }
  await startBackups(context, volumes, options);

  stayConnected(scope, link, { ...options, agentId }, client);
  return link;
}
