import { jsonEqual } from "../../api/json.ts";
import type { ManifestWork } from "../../api/kinds/manifest-work.ts";
import type { PendingEviction } from "../../api/kinds/node-agent.ts";
import { isWorkNamespace, workNamespaceFor } from "../../api/names.ts";
import { objectKey } from "../../api/object.ts";
import { manifestWorks, nodeAgents } from "../../api/resources.ts";
import { rolloutLabel } from "../../api/rollout.ts";
import { namespaces } from "../../kube/built-in.ts";
import type { Eviction, Work } from "../../proto/generated/status.ts";
import type { HubContext } from "../context.ts";
import { Catalog, noNode, servedObject } from "./catalog.ts";

/** Neither manifests nor feedback values: either can hold a Secret's. */
function servedWork(work: ManifestWork, node: string): Work {
  const { namespace = "", labels = {} } = work.metadata;
  const manifestCount = work.spec.workload?.manifests?.length ?? 0;
  return { ...servedObject(work, node), namespace, manifestCount, rollout: labels[rolloutLabel] ?? "" };
}

/** The works in work namespaces. The others are not ours. */
export function workCatalog({ scope, informers, inventory }: HubContext): Catalog<Work> {
  const works = informers.of(manifestWorks);
  const agents = informers.of(nodeAgents);
  const allNamespaces = informers.of(namespaces);
  const catalog = new Catalog(scope.log, {
    kind: "Work",
    resource: manifestWorks,
    confine: (node, name) => ({ namespace: node && workNamespaceFor(node), name }),
    whenSynced: Promise.all([works.whenSynced, agents.whenSynced, allNamespaces.whenSynced]),
    needsNode: true,
    keyOf: ({ node, name }) => objectKey({ namespace: workNamespaceFor(node), name }),
    read(key, node) {
      const work = works.get(key);
      return work && servedWork(work, node);
    },
  });

  function nodeOf(name: string | undefined): string | undefined {
    const namespace = allNamespaces.get(name);
    return namespace && isWorkNamespace(namespace)
      ? (inventory.agentsOfNamespace(name)[0]?.metadata.name ?? noNode)
      : undefined;
  }

  function refresh(namespace: string): void {
    for (const work of inventory.worksIn(namespace)) catalog.place(objectKey(work.metadata), nodeOf(namespace));
  }

  scope.defer(works.onChange((key, work) => catalog.place(key, work && nodeOf(work.metadata.namespace))));
  scope.defer(agents.onChange((node, now, before) => (now && before ? undefined : refresh(workNamespaceFor(node)))));
  scope.defer(allNamespaces.onChange(refresh));
  return catalog;
}

export type EvictionsOf = (node: string) => PendingEviction[];

/** Evictions are part of a NodeAgent's status, so its readers may see them. */
export function evictionCatalog(context: HubContext, evictionsOf: EvictionsOf): Catalog<Eviction> {
  const { scope, informers, nodeStatus } = context;
  const agents = informers.of(nodeAgents);
  const evictions = new Map<string, Eviction>();
  const catalog = new Catalog(scope.log, {
    kind: "Eviction",
    resource: nodeAgents,
    confine: (node) => ({ name: node }),
    whenSynced: agents.whenSynced,
    needsNode: true,
    keyOf: ({ node, name }) => `${node}/${name}`,
    read: (key) => evictions.get(key),
  });

  function refresh(node: string): void {
    const present = new Map(evictionsOf(node).map((each) => [`${node}/${each.record}`, { ...each, node }]));
    for (const key of catalog.keys(node).filter((known) => !present.has(known))) {
      evictions.delete(key);
      catalog.place(key, undefined);
    }
    for (const [key, eviction] of present) {
      if (jsonEqual(evictions.get(key), eviction)) continue;
      evictions.set(key, eviction);
      catalog.place(key, node);
    }
  }

  // A batch of reports is told item by item, and a refresh goes through all of the node's evictions.
  const stale = new Set<string>();
  function refreshSoon(node: string): void {
    if (stale.has(node)) return;
    stale.add(node);
    queueMicrotask(() => stale.delete(node) && refresh(node));
  }

  scope.defer(agents.onChange(refreshSoon));
  scope.defer(nodeStatus.onChange(refreshSoon));
  return catalog;
}
