import { isIPv6 } from "node:net";
import { hubNames, leaderAnnotation } from "../api/hub-names.ts";
import { jsonEqual } from "../api/json.ts";
import { type EndpointSlice, endpointSlices } from "../kube/built-in.ts";
import type { KubeClient } from "../kube/client.ts";
import { OneObject } from "../kube/one-object.ts";
import type { Scope } from "../kube/scope.ts";

export interface Endpoint {
  namespace: string;
  identity: string;
  address: string;
  port: number;
  podName: string;
}

function sliceFor({ namespace, identity, address, port, podName }: Endpoint): EndpointSlice {
  const labels = {
    "kubernetes.io/service-name": hubNames.service,
    "endpointslice.kubernetes.io/managed-by": "nodeward.dev",
  };
  const targetRef = { kind: "Pod", namespace, name: podName };
  return {
    metadata: { name: hubNames.service, namespace, labels, annotations: { [leaderAnnotation]: identity } },
    addressType: isIPv6(address) ? "IPv6" : "IPv4",
    endpoints: [{ addresses: [address], conditions: { ready: true }, targetRef }],
    ports: [{ name: hubNames.port, port, protocol: "TCP" }],
  };
}

function leaderOf(slice: EndpointSlice): string | undefined {
  return slice.metadata.annotations?.[leaderAnnotation];
}

function matches(slice: EndpointSlice, wanted: EndpointSlice): boolean {
  const labels = Object.entries(wanted.metadata.labels ?? {});
  return (
    labels.every(([key, value]) => slice.metadata.labels?.[key] === value) &&
    jsonEqual([leaderOf(slice), slice.endpoints, slice.ports], [leaderOf(wanted), wanted.endpoints, wanted.ports])
  );
}

/**
 * Makes this replica the Service's one endpoint. Done by readiness, that would keep the Deployment from rolling.
 * `onNamed` is called whenever the EndpointSlice is seen to say so.
 */
export function advertise(scope: Scope, client: KubeClient, endpoint: Endpoint, onNamed: () => void): void {
  const wanted = sliceFor(endpoint);
  const watched = new OneObject(scope, client, { resource: endpointSlices, ...wanted.metadata });
  watched.reconcile(async (slice) => {
    if (slice && matches(slice, wanted)) {
      onNamed();
      return undefined;
    }
    const isPatchable = slice?.addressType === wanted.addressType;
    if (slice && !isPatchable) await client.delete(endpointSlices, slice.metadata);
    const write = isPatchable ? client.patchSeen(endpointSlices, slice, wanted) : client.create(endpointSlices, wanted);
    watched.informer.wrote(await write);
    scope.log.info({ address: endpoint.address }, "address advertised");
    onNamed();
    return undefined;
  });
}

/** Callers are then refused at once, and do not wait on an address that is about to vanish. */
export async function withdraw(client: KubeClient, { namespace, identity }: Endpoint): Promise<void> {
  const slice = await client.get(endpointSlices, { name: hubNames.service, namespace });
  if (slice && leaderOf(slice) === identity) await client.delete(endpointSlices, slice.metadata);
}
