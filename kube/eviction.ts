import { ignoring } from "./api-error.ts";
import { type KubeClient, pathSegment } from "./client.ts";
import type { Pod } from "./workload-kinds.ts";

/** Evicts this very pod, unless it is gone. It fails with 409 for a namesake, and with 429 if a budget refuses. */
export async function evictPod(
  client: KubeClient,
  { metadata: { name, namespace = "", uid } }: Pick<Pod, "metadata">,
  { dryRun, gracePeriodSeconds }: { dryRun?: boolean; gracePeriodSeconds?: number } = {},
): Promise<void> {
  const path = `/api/v1/namespaces/${pathSegment(namespace)}/pods/${pathSegment(name)}/eviction`;
  const deleteOptions = { preconditions: { uid }, gracePeriodSeconds };
  const body = { apiVersion: "policy/v1", kind: "Eviction", metadata: { name, namespace }, deleteOptions };
  const query = { dryRun: dryRun ? "All" : undefined };
  await ignoring([404], client.request({ method: "POST", path, query, body, timeoutMs: 10_000 }));
}
