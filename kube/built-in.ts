import { isDeleting, type KubeObject, type Resource } from "../api/object.ts";
import type { KubeClient } from "./client.ts";

const core = { group: "", version: "v1" };

export const namespaces: Resource = { ...core, plural: "namespaces", kind: "Namespace", namespaced: false };
export const events: Resource = { ...core, plural: "events", kind: "Event", namespaced: true };

export const customResourceDefinitions: Resource = {
  group: "apiextensions.k8s.io",
  version: "v1",
  plural: "customresourcedefinitions",
  kind: "CustomResourceDefinition",
  namespaced: false,
};

/**
 * Deleting a namespace or a CRD marks everything in it exactly as a user's delete would. This reads both live, and
 * says whether a deletion may be one of those.
 */
export async function isSweptAway(
  client: KubeClient,
  resource: Resource<KubeObject>,
  namespace: string | undefined,
): Promise<boolean> {
  const containers = await Promise.all([
    client.get(customResourceDefinitions, { name: `${resource.plural}.${resource.group}` }),
    ...(namespace ? [client.get(namespaces, { name: namespace })] : []),
  ]);
  return containers.some((container) => container === undefined || isDeleting(container));
}

export interface Lease extends KubeObject {
  spec?: {
    holderIdentity?: string;
    leaseDurationSeconds?: number;
    acquireTime?: string;
    renewTime?: string;
    leaseTransitions?: number;
  };
}

export interface EndpointSlice extends KubeObject {
  addressType: "IPv4" | "IPv6";
  endpoints:
    | {
        addresses: string[];
        conditions?: { ready?: boolean };
        targetRef?: { kind: string; namespace: string; name: string };
      }[]
    | null;
  ports: { name: string; port: number; protocol: string }[] | null;
}

/** A ConfigMap, or a Secret, whose values are in base64. */
export interface DataObject extends KubeObject {
  data?: Record<string, string>;
}

function resource<T extends KubeObject>(group: string, kind: string): Resource<T> {
  return { group, version: "v1", kind, plural: `${kind.toLowerCase()}s`, namespaced: true };
}

export const leases = resource<Lease>("coordination.k8s.io", "Lease");
export const endpointSlices = resource<EndpointSlice>("discovery.k8s.io", "EndpointSlice");
export const configMaps = resource<DataObject>("", "ConfigMap");
export const secrets = resource<DataObject>("", "Secret");
