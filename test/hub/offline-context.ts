import { Inventory } from "../../hub/inventory/inventory.ts";
import { NodeStatusParts } from "../../hub/node-status-parts.ts";
import { Fleet } from "../../hub/streams/fleet.ts";
import { Store } from "../../kube/store.ts";

/** A synced cache that the test fills, for fleets larger than an API server could be given in time. */
class FilledCache extends Store {
  synced = true;
  whenSynced = Promise.resolve();

  set(object) {
    this.put(object);
  }

  delete(key: string) {
    this.remove(key);
  }
}

/** A hub's context with such caches, and no client. */
export function offlineContext(scope) {
  const caches = new Map();
  const of = (resource) => caches.get(resource) ?? caches.set(resource, new FilledCache(scope.log)).get(resource);
  const inventory = new Inventory({ of }, { works: true, storage: true, maintenance: true });
  return { scope, informers: { of }, inventory, fleet: new Fleet(scope), nodeStatus: new NodeStatusParts(scope.log) };
}
