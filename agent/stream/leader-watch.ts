import { readFile } from "node:fs/promises";
import { hubNames, leaderAnnotation } from "../../api/hub-names.ts";
import { version } from "../../api/version.ts";
import { endpointSlices } from "../../kube/built-in.ts";
import { KubeClient } from "../../kube/client.ts";
import { loadCredentials } from "../../kube/credentials.ts";
import { OneObject } from "../../kube/one-object.ts";
import type { Scope } from "../../kube/scope.ts";

/** The agents' service account is in the hub's namespace, and its token says which that is. */
function namespaceOf(token: string): string | undefined {
  try {
    const claims = Buffer.from(token.split(".")[1] ?? "", "base64url").toString();
    return (JSON.parse(claims) as { "kubernetes.io"?: { namespace?: string } })["kubernetes.io"]?.namespace;
  } catch {
    // The hub will say what is wrong with it.
    return undefined;
  }
}

/**
 * Calls `onMove` when another replica of the hub has begun to lead. A leader that froze or lost its node closes no
 * connection, and pings frequent enough to notice that in time would cost a large hub more CPU than it may use at rest.
 */
export function watchLeader(
  scope: Scope,
  { kubeconfig, hubTokenFile }: { kubeconfig?: string; hubTokenFile: string },
  onMove: (leader: string) => void,
): void {
  scope.spawn("leader watch", async () => {
    const namespace = namespaceOf(await readFile(hubTokenFile, "utf8"));
    if (!namespace) return;
    const client = KubeClient.open(scope, loadCredentials(kubeconfig), `nodeward-agent/${version}`);
    const slice = new OneObject(scope, client, { resource: endpointSlices, name: hubNames.service, namespace });
    const named = (): string | undefined => slice.current?.metadata.annotations?.[leaderAnnotation];
    await scope.until(slice.informer.whenSynced);
    let known = named();
    slice.informer.onChange(() => {
      const leader = named();
      if (leader === undefined || leader === known) return;
      known = leader;
      onMove(leader);
    });
  });
}
