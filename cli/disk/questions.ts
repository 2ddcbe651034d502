import { type LvmVolumeGroup, lvmVolumeGroupKind } from "../../api/kinds/lvm-volume-group.ts";
import type { NodeAgent } from "../../api/kinds/node-agent.ts";
import { type NodePool, nodePoolKind } from "../../api/kinds/node-pool.ts";
import type { LabelSelector } from "../../api/label-selector.ts";
import type { KubeObject, Resource } from "../../api/object.ts";
import { printable } from "../../api/printable.ts";
import { lvmVolumeGroups, nodeAgents, nodePools } from "../../api/resources.ts";
import { isRetiring } from "../../api/retirement.ts";
import { planLayout } from "../../hub/pools/layout-plan.ts";
import { placeNode } from "../../hub/pools/membership-plan.ts";
import type { KubeClient } from "../../kube/client.ts";
import { MultiMap } from "../../kube/multi-map.ts";
import { type Node, nodes } from "../../kube/nodes.ts";
import { type Manifest, objectsOfKind } from "../manifest-files.ts";

/** Turns the groups and pools of a user's files into the selectors that would be in force, by the hub's own planners. */

export interface Question {
  title?: string;
  selector?: LabelSelector;
  node?: string;
  /** Why no disk would be taken, whatever the selector. */
  obstacle?: string;
}

/** The cluster as it would be with the files applied. */
interface Fleet {
  nodes: Node[];
  pools: NodePool[];
  agents: Map<string, NodeAgent>;
  groups: Map<string, LvmVolumeGroup>;
  groupsOn: MultiMap<LvmVolumeGroup>;
}

/** A NotIn with no values would select every disk here, and be refused by the API server. */
function selectorProblem(...selectors: (LabelSelector | undefined)[]): string | undefined {
  const wrong = selectors
    .flatMap((selector) => selector?.matchExpressions ?? [])
    .find(({ operator, values = [] }) => ["In", "NotIn"].includes(operator) !== values.length > 0);
  return wrong && `the requirement on ${wrong.key}: In and NotIn need values, and Exists and DoesNotExist take none`;
}

function byName<T extends KubeObject>(objects: readonly T[]): Map<string, T> {
  return new Map(objects.map((object) => [object.metadata.name, object]));
}

async function fleetWith(client: KubeClient, pools: NodePool[], given: LvmVolumeGroup[]): Promise<Fleet> {
  const all = async <T extends KubeObject>(resource: Resource<T>): Promise<T[]> => (await client.list(resource)).items;
  const live = await Promise.all([all(nodes), all(nodePools), all(nodeAgents), all(lvmVolumeGroups)]);
  const groups = byName([...live[3], ...given]);
  const groupsOn = new MultiMap<LvmVolumeGroup>();
  for (const group of groups.values()) groupsOn.add(group.spec.local.nodeName, group);
  return {
    nodes: live[0],
    pools: [...byName([...live[1], ...pools]).values()],
    agents: byName(live[2]),
    groups,
    groupsOn,
  };
}

function layoutQuestions({ metadata: { name: pool }, spec }: NodePool, node: string, fleet: Fleet): Question[] {
  const entries = spec.volumeGroups ?? [];
  const groups = [...fleet.groupsOn.get(node)];
  const plans = planLayout({ pool, node, entries, groups, isTaken: (name) => fleet.groups.has(name) });
  return entries.map(({ name }, at) => {
    const { write, shortfall } = plans[at] ?? {};
    const title = `${nodePools.kind} ${pool}, group ${name} on ${node}`;
    if (shortfall && ["NameTaken", "SelectorsOverlap", "Paused"].includes(shortfall.reason))
      return { title, node, obstacle: shortfall.message };
    const group = write?.wanted ?? groups.find((each) => each.spec.actualVGNameOnTheNode === name);
    return group
      ? { title, node, selector: group.spec.blockDeviceSelector }
      : { title, node, obstacle: shortfall?.message };
  });
}

function poolQuestions(pool: NodePool, fleet: Fleet): Question[] {
  const { name } = pool.metadata;
  const title = `${nodePools.kind} ${name}`;
  if (!pool.spec.volumeGroups?.length) return [{ title, obstacle: "it has no volumeGroups" }];
  const questions = fleet.nodes.flatMap(({ metadata: { name: node, labels } }): Question[] => {
    const agent = fleet.agents.get(node);
    const placed = placeNode(labels, agent?.status?.pool, fleet.pools);
    const passedOver = (obstacle: string): Question[] => [{ title: `${title} on ${node}`, node, obstacle }];
    if (placed.pool !== name)
      return placed.rivals.includes(name)
        ? passedOver(`the pools ${placed.rivals.join(", ")} all select the node`)
        : [];
    return isRetiring(agent) ? passedOver("the node is being retired") : layoutQuestions(pool, node, fleet);
  });
  return questions.length > 0 ? questions : [{ title, obstacle: "its nodeSelector matches no node" }];
}

export async function questionsIn(client: KubeClient, manifests: readonly Manifest[]): Promise<Question[]> {
  const groups = objectsOfKind(manifests, lvmVolumeGroupKind, ({ spec }: LvmVolumeGroup) =>
    selectorProblem(spec.blockDeviceSelector),
  );
  const pools = objectsOfKind(manifests, nodePoolKind, ({ spec }: NodePool) =>
    selectorProblem(spec.nodeSelector, ...(spec.volumeGroups ?? []).map((entry) => entry.blockDeviceSelector)),
  );
  if (groups.length + pools.length === 0)
    throw new Error(`--filename holds no ${lvmVolumeGroups.kind} and no ${nodePools.kind}`);
  // So that a misspelt kind does not go unseen.
  const others = new Set(manifests.map(({ object }) => object.kind));
  for (const { kind } of [lvmVolumeGroups, nodePools]) others.delete(kind);
  if (others.size > 0) console.error(printable(`Passed over, as they take no disks: ${[...others].join(", ")}`));
  const ofGroups = groups.map(({ metadata, spec }) => ({
    title: `${lvmVolumeGroups.kind} ${metadata.name}`,
    selector: spec.blockDeviceSelector,
    node: spec.local.nodeName,
  }));
  if (pools.length === 0) return ofGroups;
  const fleet = await fleetWith(client, pools, groups);
  return [...ofGroups, ...pools.flatMap((pool) => poolQuestions(pool, fleet))];
}
