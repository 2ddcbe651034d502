import { labels, labelValueFor } from "../../api/names.ts";
import { isDeleting, type KubeObject, objectKey, type Resource } from "../../api/object.ts";
import { nodeConditions } from "../../api/reasons/nodes.ts";
import { lvmLogicalVolumeSnapshots, lvmLogicalVolumes, lvmVolumeGroups, nodeAgents } from "../../api/resources.ts";
import { someOf } from "../../api/wording.ts";
import { namespaces } from "../../kube/built-in.ts";
import { claims, persistentVolumes } from "../../kube/volume-kinds.ts";
import { apiAccessKind } from "../../proto/stream.ts";
import type { HubContext } from "../context.ts";

/** Says on a NodeAgent that its agent, though connected, cannot follow the API server. */
export function followApiAccess({ fleet, nodeStatus }: HubContext): void {
  const reports = fleet.reports(apiAccessKind);
  nodeStatus.addReported(reports, ({ metadata }) => {
    const lost = nodeConditions.apiAccessible.find(reports.of(metadata.name).get(apiAccessKind)?.conditions);
    return lost ? { conditions: [lost] } : { removeConditions: [nodeConditions.apiAccessible.type] };
  });
}

/** The kinds that the hub watches anyway. `nodeward kept` asks for all. */
const watched: Resource<KubeObject>[] = [
  claims,
  persistentVolumes,
  lvmLogicalVolumes,
  lvmLogicalVolumeSnapshots,
  lvmVolumeGroups,
  namespaces,
];

function keptFrom(object: KubeObject | undefined): string[] {
  const node = object && !isDeleting(object) ? object.metadata.labels?.[labels.kept] : undefined;
  return node === undefined ? [] : [node];
}

/** Says on a NodeAgent that data has outlived the node's works, so that nobody has to think of looking. */
export function showKeptData({ scope, informers, nodeStatus }: HubContext): void {
  const agentsOf = informers.of(nodeAgents).index(({ metadata }) => [labelValueFor(metadata.name)]);
  const kinds = watched.map((resource) => {
    const informer = informers.of(resource);
    scope.defer(
      informer.onChange((_, now, before) => {
        for (const { metadata } of [now, before].flatMap(keptFrom).flatMap(agentsOf)) nodeStatus.changed(metadata.name);
      }),
    );
    return { informer, keptOf: informer.index(keptFrom) };
  });
  scope.spawn("kept data", async () => {
    await scope.until(Promise.all(kinds.map(({ informer }) => informer.whenSynced)));
    for (const node of informers.of(nodeAgents).keys()) nodeStatus.changed(node);
  });
  nodeStatus.add(({ metadata: { name } }) => {
    if (!kinds.every(({ informer }) => informer.synced)) return {};
    const kept = kinds.flatMap(({ informer, keptOf }) =>
      keptOf(labelValueFor(name))
        .map(({ metadata }) => `${informer.resource.kind} ${objectKey(metadata)}`)
        .sort(),
    );
    if (kept.length === 0) return { removeConditions: [nodeConditions.dataKept.type] };
    const message = `no work holds ${someOf(kept)}, which stayed for the data; see nodeward kept --node ${name}`;
    return { conditions: [nodeConditions.dataKept.make(true, "OutlivedWork", message)] };
  });
}
