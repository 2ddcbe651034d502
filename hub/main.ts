import { hostname } from "node:os";
import { sha256 } from "../api/names.ts";
import { version } from "../api/version.ts";
import { hasCode } from "../kube/api-error.ts";
import { namespaces } from "../kube/built-in.ts";
import { KubeClient } from "../kube/client.ts";
import { backoffMs } from "../kube/clock.ts";
import { loadCredentials } from "../kube/credentials.ts";
import type { Scope } from "../kube/scope.ts";
import { SharedInformers } from "../kube/shared-informers.ts";
import { loadAgentService } from "../proto/load.ts";
import type { HubContext } from "./context.ts";
import { startFilesystems } from "./filesystems/filesystems.ts";
import { startMaintenance } from "./maintenance/maintenance.ts";
import { MaintenanceLimits } from "./maintenance-limits.ts";
import { NodeStatusParts } from "./node-status-parts.ts";
import { startNodes } from "./nodes/nodes.ts";
import { createServer, type ListenOptions, listen } from "./server.ts";
import { startStatus } from "./status/status.ts";
import { startStorage } from "./storage/storage.ts";
import { type AgentCall, AgentStream } from "./streams/agent-stream.ts";
import { Fleet } from "./streams/fleet.ts";
import type { BrakeThresholds } from "./works/brake-plan.ts";
import { startWorks } from "./works/works.ts";

export interface HubOptions extends ListenOptions, BrakeThresholds {
  kubeconfig?: string;
  namespace: string;
  agentServiceAccount: string;
  hubId?: string;
  /** The pod that the hub runs in. Default: the host name. */
  podName?: string;
}

/** Waits for an API server that is away, but not for one that turns us down. */
async function defaultHubId(scope: Scope, client: KubeClient, namespace: string): Promise<string> {
  for (let failures = 1; ; failures++) {
    try {
      const system = await client.get(namespaces, { name: "kube-system" });
      if (system) return `${system.metadata.uid}/${namespace}`;
    } catch (err) {
      if (hasCode(err, 401, 403)) throw err;
      scope.log.warn({ err }, "waiting for the API server");
    }
    await scope.sleep(backoffMs({ baseMs: 200, maxMs: 5000 }, failures));
  }
}

/** Starts the hub, which runs until the scope ends. Returns the port it serves on. */
export async function startHub(scope: Scope, options: HubOptions): Promise<number> {
  const { namespace } = options;
  const client = KubeClient.open(scope, loadCredentials(options.kubeconfig), `nodeward-hub/${version}`);
  const hubHash = sha256(options.hubId ?? (await defaultHubId(scope, client, namespace)));
  const fleet = new Fleet(scope);
  const informers = new SharedInformers(scope, client);
  const nodeStatus = new NodeStatusParts(scope.log);
  const maintenanceLimits = new MaintenanceLimits(scope.log);
  const context: HubContext = { scope, client, informers, fleet, nodeStatus, maintenanceLimits, namespace, hubHash };
  const server = createServer();

  startNodes(context);
  startFilesystems(context);
  const works = startWorks(context, options);
  startStorage(context);
  const maintenance = startMaintenance(context, { ...options, podName: options.podName ?? hostname() });
  startStatus(context, server, (node) => works.evictionsOf(node), maintenance);

  const agentUser = `system:serviceaccount:${namespace}:${options.agentServiceAccount}`;
  server.addService(loadAgentService(), {
    Connect: (call: AgentCall) => new AgentStream(scope, call, { client, fleet, hubHash, agentUser }),
  });
  const port = await listen(scope, server, options);
  scope.log.info({ port, hubHash, version }, "hub serving");
  return port;
}
