import { jsonEqual } from "../../api/json.ts";
import type { KubeObject, Resource } from "../../api/object.ts";
import type { StatusItems, StatusKind } from "../../proto/status-service.ts";
import type { HubContext } from "../context.ts";
import { Catalog } from "./catalog.ts";

interface ObjectKind<T extends KubeObject, Kind extends StatusKind> {
  kind: Kind;
  resource: Resource<T>;
  /** Empty for none, and undefined for an object that is not served. Left out for a kind that spans nodes. */
  nodeOf?: (object: T) => string | undefined;
  served: (object: T, node: string) => StatusItems[Kind];
}

/** The parts of NAMESPACE/NAME. Anything else confines a request to nothing. */
export function namedBy(key = ""): { namespace?: string; name?: string } {
  const [, namespace, name] = /^([^/]+)\/([^/]+)$/.exec(key) ?? [];
  return { namespace, name };
}

/** For a kind whose every item is made from one object of a shared informer. */
export function objectCatalog<T extends KubeObject, Kind extends StatusKind>(
  { scope, informers }: HubContext,
  { kind, resource, nodeOf, served }: ObjectKind<T, Kind>,
): Catalog<StatusItems[Kind]> {
  const objects = informers.of(resource);
  const catalog = new Catalog(scope.log, {
    kind,
    resource,
    confine: (_, name) => (resource.namespaced ? namedBy(name) : { name }),
    whenSynced: objects.whenSynced,
    spansNodes: nodeOf === undefined,
    keyOf: ({ name }) => name,
    read(key, node) {
      const object = objects.get(key);
      return object && served(object, node);
    },
  });
  scope.defer(
    objects.onChange((key, now, before) => {
      const [node, formerNode] = [now, before].map((object) => object && (nodeOf ? nodeOf(object) : ""));
      // Most changes, such as a kubelet's heartbeat, are to what is not served.
      const isSame = now && before && node === formerNode && jsonEqual(served(now, ""), served(before, ""));
      if (!isSame) catalog.place(key, node);
    }),
  );
  return catalog;
}
