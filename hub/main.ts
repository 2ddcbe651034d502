// The hub: the controllers, and the server that agents and the command line call. replica.ts runs what every replica has,
// and the leader starts the features listed here. Each is a folder, and they meet only through context.ts and API objects.

import { hostname } from "node:os";
import type { Server } from "@grpc/grpc-js";
import type { Scope } from "../kube/scope.ts";
import { startBackups } from "./backups/backups.ts";
import { startClaimIo } from "./claim-io/claim-io.ts";
import { startClaims } from "./claims/claims.ts";
import type { HubContext } from "./context.ts";
import { startFilesystems } from "./filesystems/filesystems.ts";
import { startMaintenance } from "./maintenance/maintenance.ts";
import { declinePolicies } from "./maintenance/policies/policy-status.ts";
import { startMetrics } from "./metrics/metrics.ts";
import { startMoves } from "./moves/moves.ts";
import { startNodes } from "./nodes/nodes.ts";
import { startPools } from "./pools/pools.ts";
import { startRekeys } from "./rekeys/rekeys.ts";
import { type ReplicaOptions, startReplica } from "./replica.ts";
import { rolloutFeature } from "./rollouts/rollouts.ts";
import { startVolumeSnapshots } from "./snapshots/snapshots.ts";
import { startStatus } from "./status/status.ts";
import { startStorage } from "./storage/storage.ts";
import { serveAgents } from "./streams/streams.ts";
import { type BrakeThresholds, brakeEngages } from "./works/brake-plan.ts";
import { startWorks } from "./works/works.ts";

export interface HubOptions extends ReplicaOptions, BrakeThresholds {
  agentServiceAccount: string;
}

/** Everything that only the leader runs. It is called for each term, so it must keep nothing outside the context. */
function startFeatures(context: HubContext, server: Server, options: HubOptions): void {
  const { switches } = context;

  startNodes(context, (deletingObjects, present) =>
    brakeEngages({ present, missing: 0, deletingObjects, recent: 0 }, options),
  );
  startFilesystems(context);
  startMetrics(context);
  const works = switches.works ? startWorks(context, options) : undefined;
  if (switches.storage) {
    startStorage(context);
    startBackups(context, server, options.agentServiceAccount);
    startVolumeSnapshots(context);
    startMoves(context, startClaims(context));
    startRekeys(context);
    startClaimIo(context);
  }
  const ownPods = { ...options, podName: options.podName ?? hostname() };
  const maintenance = switches.maintenance ? startMaintenance(context, ownPods) : undefined;
  if (!maintenance) declinePolicies(context);
  startPools(context, [rolloutFeature(context)]);
  startStatus(context, server, works && ((node) => works.evictionsOf(node)), maintenance);
  serveAgents(context, server, options.agentServiceAccount);
}

/** Starts the hub, which runs until the scope ends. Returns the port it serves on. */
export function startHub(scope: Scope, options: HubOptions): Promise<number> {
  return startReplica(scope, options, (context, server) => startFeatures(context, server, options));
}
