import type { AppliedManifestWork } from "../../api/kinds/applied-manifest-work.ts";
import type { ManifestWork } from "../../api/kinds/manifest-work.ts";
import type { NodeAgent } from "../../api/kinds/node-agent.ts";
import { isWorkNamespace, labels, labelValueFor, nodeLabelFor, workNamespaceFor } from "../../api/names.ts";
import type { KubeObject, Resource } from "../../api/object.ts";
import {
  appliedManifestWorks,
  lvmLogicalVolumeSnapshots,
  lvmLogicalVolumes,
  lvmVolumeGroups,
  manifestWorks,
  nodeAgents,
} from "../../api/resources.ts";
import { defaultRetirementDrain, retirementRequestor } from "../../api/retirement.ts";
import { groupOfSnapshot } from "../../api/storage-names.ts";
import { verdictOn } from "../../diagnosis/forecast-drain.ts";
import type { NodeStorage } from "../../diagnosis/forecast-retirement.ts";
import { claimsOn, type NodeClaim } from "../../hub/inventory/node-claims.ts";
import { goneDaemonSetsOf } from "../../hub/maintenance/node-pods.ts";
import { podRulesOf } from "../../hub/maintenance/pod-rules.ts";
import { ignoring } from "../../kube/api-error.ts";
import { namespaces } from "../../kube/built-in.ts";
import type { KubeClient } from "../../kube/client.ts";
import { type Node, nodes } from "../../kube/nodes.ts";
import { type Pod, pods, podsOn } from "../../kube/workload-kinds.ts";
import { type PinnedClaim, readPinnedClaims } from "./stranded.ts";

/** What a node holds, as the API server has it now. */
export interface NodeContents extends Omit<NodeStorage, "persistentVolumes"> {
  name: string;
  node: Node | undefined;
  agent: NodeAgent | undefined;
  works: ManifestWork[];
  records: AppliedManifestWork[];
  claims: NodeClaim[];
  pinned: PinnedClaim[];
  pods: Pod[];
  /** Those of them that the retirement's drain would evict. */
  evicted: Pod[];
}

async function evictedAmong(client: KubeClient, node: string, found: readonly Pod[]): Promise<Pod[]> {
  const spec = { nodeName: node, requestorID: retirementRequestor, drainSpec: defaultRetirementDrain };
  const { drain } = await podRulesOf({ metadata: { name: node }, spec });
  const goneDaemonSets = (await ignoring([403], goneDaemonSetsOf(client, found))) ?? new Set();
  const facts = { workLabel: nodeLabelFor(node), goneDaemonSets, fitsElsewhere: () => true };
  return found.filter((pod) => verdictOn(pod, drain, facts).action === "Evict");
}

export async function readNodeContents(client: KubeClient, name: string): Promise<NodeContents> {
  // A kind whose controllers are switched off may not be installed.
  async function all<T extends KubeObject>(
    resource: Resource<T>,
    keep: (each: T) => boolean,
    selection = {},
  ): Promise<T[]> {
    const listing = await ignoring(
      [404],
      client.list(resource, selection, (each) => (keep(each) ? [each] : [])),
    );
    return listing?.items.flat() ?? [];
  }
  const [node, agent, namespace, groups, onNode] = await Promise.all([
    client.get(nodes, { name }),
    client.get(nodeAgents, { name }),
    client.get(namespaces, { name: workNamespaceFor(name) }),
    all(lvmVolumeGroups, ({ spec }) => spec.local?.nodeName === name),
    all(pods, () => true, podsOn(name)),
  ]);
  const isOwn = (group: string | undefined): boolean => groups.some(({ metadata }) => metadata.name === group);
  const [works, records, volumes, snapshots, claims, pinned] = await Promise.all([
    namespace && isWorkNamespace(namespace)
      ? all(manifestWorks, () => true, { namespace: namespace.metadata.name })
      : [],
    all(appliedManifestWorks, () => true, { labelSelector: `${labels.node}=${labelValueFor(name)}` }),
    all(lvmLogicalVolumes, ({ spec }) => isOwn(spec.lvmVolumeGroupName)),
    all(lvmLogicalVolumeSnapshots, (each) => isOwn(groupOfSnapshot(each))),
    claimsOn(client, name, onNode),
    readPinnedClaims(client, name),
  ]);
  const evicted = await evictedAmong(client, name, onNode);
  return { name, node, agent, works, records, groups, volumes, snapshots, claims, pinned, pods: onNode, evicted };
}
