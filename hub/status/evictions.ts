import { jsonEqual } from "../../api/json.ts";
import type { PendingEviction } from "../../api/kinds/node-agent.ts";
import { nodeAgents } from "../../api/resources.ts";
import type { Eviction } from "../../proto/generated/status.ts";
import type { HubContext } from "../context.ts";
import { Catalog } from "./catalog.ts";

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
