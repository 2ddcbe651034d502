import { crdNameOf, isDeleting, type KubeObject, type Resource, resourceOf } from "../api/object.ts";
import type { KubeClient } from "./client.ts";

export const namespaces = resourceOf({ apiVersion: "v1", kind: "Namespace" }, false);
export const events = resourceOf({ apiVersion: "v1", kind: "Event" });
export const customResourceDefinitions = resourceOf(
  { apiVersion: "apiextensions.k8s.io/v1", kind: "CustomResourceDefinition" },
  false,
);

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
    client.getMetadata(customResourceDefinitions, { name: crdNameOf(resource) }),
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

export const leases = resourceOf<Lease>({ apiVersion: "coordination.k8s.io/v1", kind: "Lease" });
export const endpointSlices = resourceOf<EndpointSlice>({ apiVersion: "discovery.k8s.io/v1", kind: "EndpointSlice" });
export const configMaps = resourceOf<DataObject>({ apiVersion: "v1", kind: "ConfigMap" });
export const secrets = resourceOf<DataObject>({ apiVersion: "v1", kind: "Secret" });
