import { holderFor } from "../../agent/works/objects/marks.ts";
import { type Fate, Remover } from "../../agent/works/objects/removal.ts";
import { type RecordedObject, recordedIn } from "../../agent/works/records/ledger.ts";
import { planDeletion, planEvicted, withKeepData } from "../../agent/works/records/ledger-plan.ts";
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
import type { NodeStorage, OwnedClaim } from "../../diagnosis/forecast-retirement.ts";
import { claimsOn, type NodeClaim } from "../../hub/inventory/node-claims.ts";
import { goneDaemonSetsOf } from "../../hub/maintenance/node-pods.ts";
import { podRulesOf } from "../../hub/maintenance/pod-rules.ts";
import { annotationsOnWithdrawal } from "../../hub/nodes/removal.ts";
import { hasCode, ignoring } from "../../kube/api-error.ts";
import { namespaces } from "../../kube/built-in.ts";
import { ClaimOwners } from "../../kube/claim-owners.ts";
import type { KubeClient } from "../../kube/client.ts";
import { systemClock } from "../../kube/clock.ts";
import { Discovery } from "../../kube/discovery.ts";
import { eachAtOnce } from "../../kube/each-at-once.ts";
import { createLogger } from "../../kube/log.ts";
import { type Node, nodes } from "../../kube/nodes.ts";
import { type Pod, pods, podsOn } from "../../kube/workload-kinds.ts";

/** What a node holds, as the API server has it now. */
export interface NodeContents extends Omit<NodeStorage, "persistentVolumes"> {
  name: string;
  node: Node | undefined;
  agent: NodeAgent | undefined;
  works: ManifestWork[];
  records: AppliedManifestWork[];
  claims: NodeClaim[];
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
  const [works, records, volumes, snapshots, claims] = await Promise.all([
    namespace && isWorkNamespace(namespace)
      ? all(manifestWorks, () => true, { namespace: namespace.metadata.name })
      : [],
    all(appliedManifestWorks, () => true, { labelSelector: `${labels.node}=${labelValueFor(name)}` }),
    all(lvmLogicalVolumes, ({ spec }) => isOwn(spec.lvmVolumeGroupName)),
    all(lvmLogicalVolumeSnapshots, (each) => isOwn(groupOfSnapshot(each))),
    claimsOn(client, name, onNode),
  ]);
  const evicted = await evictedAmong(client, name, onNode);
  return { name, node, agent, works, records, groups, volumes, snapshots, claims, pods: onNode, evicted };
}

/** An object of one of the node's works, and what the agent will do with it when the work is withdrawn. */
interface WorkObject extends RecordedObject {
  work: string;
  fate: Fate;
  /** By its kind or as a claim's owner, even if it is disposable. */
  holdsData: boolean;
}

export interface WorkObjects {
  objects: WorkObject[];
  /** The works with an object that the caller may not read. */
  unread: string[];
  boundClaims: OwnedClaim[];
}

function leavingOf(record: AppliedManifestWork, work: ManifestWork | undefined): RecordedObject[] {
  if (!work) return planEvicted(record, new Map());
  const { name, uid = "" } = work.metadata;
  const { deleteOption, executor, manifestConfigs = [] } = work.spec;
  const leaving = planDeletion(recordedIn(record).objects, { manifests: [], deleteOption, executor, manifestConfigs });
  return withKeepData(leaving, { name, uid, annotations: annotationsOnWithdrawal(work) });
}

/** Runs the agent's own plan for each of the node's records, without its writes. */
export async function forecastWorkObjects(client: KubeClient, found: NodeContents): Promise<WorkObjects> {
  const discovery = new Discovery(client);
  const remover = new Remover(client, discovery, { log: createLogger("silent"), clock: systemClock });
  const owners = new ClaimOwners(client, discovery, systemClock);
  const works = new Map(found.works.map((work) => [work.metadata.name, work]));
  const holders = found.records.map((record) => holderFor(found.name, record));
  const result: WorkObjects = { objects: [], unread: [], boundClaims: [] };
  await eachAtOnce(found.records, async (record) => {
    const { manifestWorkName: work, hubHash } = record.spec;
    const leaving = leavingOf(record, hubHash === found.agent?.status?.hubHash ? works.get(work) : undefined);
    try {
      for (const [entry, fate] of await remover.forecast(holderFor(found.name, record), leaving, holders)) {
        const holdsData = await owners.holdsData(entry);
        result.objects.push({ ...entry, work, fate, holdsData });
      }
    } catch (error) {
      if (!hasCode(error, 403)) throw error;
      result.unread.push(work);
    }
  });
  await eachAtOnce(found.claims, async ({ claim, volume }) => {
    const { claimRef } = volume.spec;
    if (!claim || !claimRef) return;
    const bound = { volume, owners: await owners.ownersOf(claimRef) };
    result.boundClaims.push(bound);
  });
  return result;
}
