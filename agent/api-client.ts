import { version } from "../api/version.ts";
import { KubeClient } from "../kube/client.ts";
import type { Backoff } from "../kube/clock.ts";
import { loadCredentials } from "../kube/credentials.ts";
import type { Scope } from "../kube/scope.ts";

/**
 * Every node's watches break in the same instant. As in client-go, the first pause is 0.8 to 1.6 s and each is twice
 * the last, so the longer the API server was away, the more thinly the fleet comes back.
 */
const watchBackoff: Backoff = { baseMs: 1600, maxMs: 30_000 };

/** The agent's one client, and so its one connection to the API server. */
export function openApiClient(scope: Scope, kubeconfig: string | undefined): KubeClient {
  // Clients of Open Cluster Management expect this name as the field manager.
  const userAgent = `work-agent/nodeward-${version}`;
  return KubeClient.open(scope, loadCredentials(kubeconfig), userAgent).withWatchBackoff(watchBackoff);
}
