import { version } from "../api/version.ts";
import { KubeClient } from "../kube/client.ts";
import { backoffMs } from "../kube/clock.ts";
import { loadCredentials } from "../kube/credentials.ts";
import type { Scope } from "../kube/scope.ts";
import { turnSpacingMs } from "../proto/stream.ts";
import type { HubLink } from "./stream/stream.ts";

/** Turns that are 21 ms apart bring about 50 nodes a second to the API server. */
const turnScale = 21 / turnSpacingMs;
const longestMs = 30_000;

/**
 * As in client-go, the first pause is 0.8 to 1.6 s and each is twice the last. After a quick restart that alone would
 * bring a whole fleet back within a second or two, so each node also waits its turn: a small fleet hardly at all, and a
 * large one evenly over 30 s.
 */
export function watchPauseMs(failures: number, turnMs = 0): number {
  return backoffMs({ baseMs: 1600, maxMs: longestMs }, failures) + ((turnMs * turnScale) % longestMs);
}

/** The agent's one client, and so its one connection to the API server. */
export function openApiClient(scope: Scope, kubeconfig: string | undefined, link: Pick<HubLink, "hub">): KubeClient {
  // Clients of Open Cluster Management expect this name as the field manager.
  const client = KubeClient.open(scope, loadCredentials(kubeconfig), `work-agent/nodeward-${version}`);
  return client.withRecovery({ pauseMs: (failures) => watchPauseMs(failures, link.hub?.turnMs), triesCache: true });
}
