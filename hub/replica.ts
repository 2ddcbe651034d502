import { randomUUID } from "node:crypto";
import { hostname } from "node:os";
import type { Server } from "@grpc/grpc-js";
import { hubNames } from "../api/hub-names.ts";
import { sha256 } from "../api/names.ts";
import type { KubeObject } from "../api/object.ts";
import { version } from "../api/version.ts";
import { hasCode } from "../kube/api-error.ts";
import { KubeClient } from "../kube/client.ts";
import { loadCredentials } from "../kube/credentials.ts";
import { Election, Term } from "../kube/leader-election.ts";
import { splitAddress } from "../kube/listen.ts";
import type { Scope } from "../kube/scope.ts";
import { type CertificateOptions, publishCa, startCertificate } from "./certificates/certificates.ts";
import { followClientCa } from "./certificates/client-ca.ts";
import { createContext, type HubContext } from "./context.ts";
import { advertise, withdraw } from "./endpoint.ts";
import { createServer, HubPort } from "./server.ts";
import { StandbyCaches } from "./standby.ts";
import { type SwitchOptions, switchesOf } from "./switches.ts";

export interface ReplicaOptions extends CertificateOptions, SwitchOptions {
  /** `host:port`. Port 0 takes a free one. */
  listen: string;
  kubeconfig?: string;
  hubId?: string;
  /** The pod that the hub runs in. Default: the host name. */
  podName?: string;
  leaderElect?: boolean;
  /** Default: 15 s. */
  leaseDurationMs?: number;
  /** This replica's IP address, for the Service's EndpointSlice. */
  advertiseAddress?: string;
}

/** A new leader serves after this long even if a list hangs, or the EndpointSlice cannot be written. */
const openWithinMs = 25_000;

const leaderMetric = { name: "nodeward_hub_leader", help: "1 on the replica that leads, and 0 on a follower." };

/**
 * Waits for an API server that is away, but not for one that turns our credentials down. One that is starting
 * forbids everything until it has read its roles.
 */
async function defaultHubId(scope: Scope, client: KubeClient, namespace: string): Promise<string> {
  const read = (): Promise<KubeObject> => client.request({ method: "GET", path: "/api/v1/namespaces/kube-system" });
  const system = await scope.retry({ baseMs: 200, maxMs: 5000 }, read, (err) => {
    if (hasCode(err, 401)) throw err;
    scope.log.warn({ err }, "waiting for the API server");
  });
  return `${system.metadata.uid}/${namespace}`;
}

/** Where the command line can dial a hub that is in no pod. */
function directAddress({ kubeconfig, listen }: ReplicaOptions, port: number): string | undefined {
  const isWildcard = ["0.0.0.0", "::"].includes(splitAddress(listen).host);
  return kubeconfig === undefined || isWildcard ? undefined : listen.replace(/\d+$/, String(port));
}

/**
 * Runs what a hub has whether it leads or not, and calls `lead` each time it begins to. Returns the port, once this
 * replica could serve.
 */
export async function startReplica(
  scope: Scope,
  options: ReplicaOptions,
  lead: (context: HubContext, server: Server) => void,
): Promise<number> {
  const { namespace, advertiseAddress: address, podName = hostname() } = options;
  const credentials = loadCredentials(options.kubeconfig);
  const userAgent = `nodeward-hub/${version}`;
  const replicaClient = KubeClient.open(scope, credentials, userAgent);
  const hubHash = sha256(options.hubId ?? (await defaultHubId(scope, replicaClient, namespace)));
  const clientCa = followClientCa(scope, replicaClient);
  const certificate = await startCertificate(scope, replicaClient, options);
  await scope.until(clientCa.whenTried);
  const hubPort = new HubPort();
  const port = await hubPort.listen(scope, options.listen);
  const identity = `${podName.replace(/[^\w.-]/g, "-")}_${randomUUID()}`;
  const endpoint = address === undefined ? undefined : { namespace, identity, address, port, podName };
  const switches = switchesOf(options);
  let latest: Term | undefined;
  let standby: StandbyCaches | undefined;
  scope.gauge(leaderMetric, () => [[latest?.holds() ? 1 : 0]]);

  function fillCaches(within: Scope): StandbyCaches {
    if (!standby?.isOpen)
      standby = new StandbyCaches(within, KubeClient.open(within, credentials, userAgent), switches);
    return standby;
  }

  function serve(term: Term): void {
    latest = term;
    // Connections of its own, so that renewals of the Lease never queue behind the controllers' requests.
    const client = KubeClient.open(term.scope, credentials, userAgent, () => term.holds());
    const caches = options.leaderElect ? fillCaches(term.scope) : undefined;
    const context = createContext({ scope: term.scope, client, switches, namespace, hubHash }, caches);
    context.fleet.setReachable(false);
    const server = createServer(term, identity);
    publishCa(context, certificate, directAddress(options, port));
    lead(context, server);
    term.scope.spawn("port", async () => {
      const patience = term.scope.sleep(openWithinMs);
      patience.catch(() => {});
      // A fleet that came sooner could be told nothing, and its handshakes would hold up every page of the lists.
      if (caches) await Promise.race([caches.whenTaken(), patience]);
      if (endpoint) {
        const named = new Promise<void>((resolve) => advertise(term.scope, client, endpoint, resolve));
        // An agent that came before the news would drop its half-made stream at it, and count as disconnected.
        await Promise.race([named, patience]);
      }
      hubPort.serve(term, server, () => ({ ...certificate.current, clientCa: clientCa.current() }));
      context.fleet.setReachable(true);
      scope.log.info({ port, hubHash, version }, "hub serving");
    });
  }

  if (options.leaderElect) {
    scope.log.info({ port, identity, version }, "standing by");
    new Election(scope, replicaClient, {
      lease: { name: hubNames.lease, namespace },
      identity,
      leaseMs: options.leaseDurationMs ?? 15_000,
      prepare: fillCaches,
      lead: serve,
      beforeRelease: endpoint && ((client) => withdraw(client, endpoint)),
    });
  } else {
    serve(new Term(scope));
  }
  return port;
}
