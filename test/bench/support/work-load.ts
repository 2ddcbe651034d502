import { randomBytes } from "node:crypto";
import { isTrue } from "../../../api/conditions.ts";
import { timestamp } from "../../../api/object.ts";
import { appliedManifestWorks, manifestWorks } from "../../../api/resources.ts";
import type { KubeClient } from "../../../kube/client.ts";
import { Informer } from "../../../kube/informer.ts";
import type { Scope } from "../../../kube/scope.ts";

export const configMaps = { group: "", version: "v1", plural: "configmaps", kind: "ConfigMap", namespaced: true };
const inFlight = 16;

/** A work of three 1 KiB ConfigMaps. */
export function newWork(namespace: string) {
  const name = `work-${randomBytes(6).toString("hex")}`;
  const manifests = [0, 1, 2].map((at) => ({
    apiVersion: "v1",
    kind: "ConfigMap",
    metadata: { name: `${name}-${at}`, namespace: "default" },
    data: { payload: randomBytes(512).toString("hex") },
  }));
  return { metadata: { name, namespace }, spec: { workload: { manifests } } };
}

export async function inLanes<T>(items: T[], handle: (item: T) => Promise<unknown>) {
  const pending = items.values();
  const lane = async () => {
    for (const item of pending) await handle(item);
  };
  await Promise.all(Array.from({ length: inFlight }, lane));
}

/** The conditions that upstream writes, and none of ours. */
function statusOf({ spec }: ReturnType<typeof newWork>) {
  const stamp = { lastTransitionTime: timestamp(Date.now()), observedGeneration: 1 };
  const holding = (...types: string[]) =>
    types.map((type) => ({ type, status: "True", reason: "Done", message: "done", ...stamp }));
  const manifests = spec.workload.manifests.map(({ metadata }, ordinal) => ({
    resourceMeta: { ordinal, group: "", version: "v1", kind: "ConfigMap", resource: "configmaps", ...metadata },
    conditions: holding("Applied", "Available", "StatusFeedbackSynced"),
  }));
  return { conditions: holding("Applied", "Available"), resourceStatus: { manifests } };
}

/** The unavoidable writes: the work, its record, the three objects and one status. A work by itself sends the three at once. */
export async function writeFloor(client: KubeClient, work: ReturnType<typeof newWork>, alone: boolean) {
  await client.create(manifestWorks, work);
  const spec = { hubHash: "floor", agentID: "floor", manifestWorkName: work.metadata.name };
  const { apiVersion, kind, metadata } = await client.create(appliedManifestWorks, {
    metadata: { name: work.metadata.name },
    spec,
  });
  const ownerReferences = [{ apiVersion, kind, name: metadata.name, uid: metadata.uid }];
  const create = (manifest) =>
    client.create(configMaps, { ...manifest, metadata: { ...manifest.metadata, ownerReferences } });
  if (alone) await Promise.all(work.spec.workload.manifests.map(create));
  else for (const manifest of work.spec.workload.manifests) await create(manifest);
  await client.patch(manifestWorks, work.metadata, { status: statusOf(work) }, { subresource: "status" });
}

/** Watches a namespace's works, as a user waiting for them would. Gives the function that waits for Applied=True. */
export async function watchApplied(scope: Scope, client: KubeClient, namespace: string) {
  const waiting = new Map<string, () => void>();
  const trim = ({ metadata: { name, uid, resourceVersion }, status }) => ({
    metadata: { name, namespace, uid, resourceVersion },
    spec: {},
    status: { conditions: status?.conditions },
  });
  const informer = new Informer(scope, client, manifestWorks, { selection: { namespace }, trim });
  informer.onChange((_, work) => isTrue(work?.status.conditions, "Applied") && waiting.get(work.metadata.name)?.());
  await informer.whenSynced;
  return ({ metadata }) => new Promise<void>((resolve) => waiting.set(metadata.name, resolve));
}
