import { resourceOf } from "../../api/object.ts";
import { namespaces } from "../../kube/built-in.ts";
import { KubeClient } from "../../kube/client.ts";
import { loadCredentials } from "../../kube/credentials.ts";
import { startApiProxy } from "./api-proxy.ts";
import { type TestControlPlane, uniqueName } from "./control-plane.ts";
import { loggedScope } from "./rig.ts";
import { skippingClock } from "./skipping-clock.ts";

export const configMaps = resourceOf({ apiVersion: "v1", kind: "ConfigMap" });

/** A client that goes through a proxy, with a clock, a log and a namespace of its own. */
export async function proxiedClient(plane: TestControlPlane) {
  const clock = skippingClock();
  const logged = loggedScope("kube", clock);
  const proxy = await startApiProxy(plane);
  const namespace = uniqueName("kube");
  await plane.client.create(namespaces, { metadata: { name: namespace } });
  const kubeconfig = await plane.kubeconfigFor(plane.token, proxy.server);
  const client = KubeClient.open(logged.scope, loadCredentials(kubeconfig), "nodeward-test");
  return { ...logged, clock, proxy, namespace, client, stop: () => logged.stop().then(proxy.stop) };
}
