import type { ManifestWork } from "../../api/kinds/manifest-work.ts";
import { isWorkNamespace, workNamespaceFor } from "../../api/names.ts";
import { objectKey } from "../../api/object.ts";
import { manifestWorks, nodeAgents } from "../../api/resources.ts";
import { rolloutLabel } from "../../api/rollout.ts";
import { namespaces } from "../../kube/built-in.ts";
import type { Work } from "../../proto/generated/status.ts";
import type { HubContext } from "../context.ts";
import { Catalog } from "./catalog.ts";
import { servedObject } from "./served-object.ts";

/** Neither manifests nor feedback values: either can hold a Secret's. */
function served(work: ManifestWork, node: string): Work {
  const { namespace = "", labels = {} } = work.metadata;
  const manifestCount = work.spec.workload?.manifests?.length ?? 0;
  return { ...servedObject(work, node), namespace, manifestCount, rollout: labels[rolloutLabel] ?? "" };
}

/** The works in work namespaces. The others are not ours. */
export function workCatalog({ scope, informers }: HubContext): Catalog<Work> {
  const works = informers.of(manifestWorks);
  const agents = informers.of(nodeAgents);
  const allNamespaces = informers.of(namespaces);
  const worksIn = works.index((work) => [work.metadata.namespace ?? ""]);
  const agentsOf = agents.index((agent) => [workNamespaceFor(agent.metadata.name)]);
  const catalog = new Catalog(scope.log, {
    kind: "Work",
    resource: manifestWorks,
    confine: (node, name) => ({ namespace: node && workNamespaceFor(node), name }),
    whenSynced: Promise.all([works.whenSynced, agents.whenSynced, allNamespaces.whenSynced]),
    needsNode: true,
    keyOf: ({ node, name }) => objectKey({ namespace: workNamespaceFor(node), name }),
    read(key, node) {
      const work = works.get(key);
      return work && served(work, node);
    },
  });

  function nodeOf(name: string): string | undefined {
    const namespace = allNamespaces.get(name);
    return namespace && isWorkNamespace(namespace) ? (agentsOf(name)[0]?.metadata.name ?? "") : undefined;
  }

  function refresh(namespace: string): void {
    for (const work of worksIn(namespace)) catalog.place(objectKey(work.metadata), nodeOf(namespace));
  }

  scope.defer(works.onChange((key, work) => catalog.place(key, work && nodeOf(work.metadata.namespace ?? ""))));
  scope.defer(agents.onChange((node, now, before) => (now && before ? undefined : refresh(workNamespaceFor(node)))));
  scope.defer(allNamespaces.onChange(refresh));
  return catalog;
}
