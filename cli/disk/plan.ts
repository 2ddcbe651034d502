import type { BlockDevice } from "../../api/kinds/block-device.ts";
import { definitionOf } from "../../api/kinds/index.ts";
import type { LvmVolumeGroup } from "../../api/kinds/lvm-volume-group.ts";
import type { NodeAgent } from "../../api/kinds/node-agent.ts";
import type { NodePool } from "../../api/kinds/node-pool.ts";
import { type LabelSelector, matchesSelector } from "../../api/label-selector.ts";
import type { KubeObject, Resource } from "../../api/object.ts";
import { printable } from "../../api/printable.ts";
import { formatQuantity, parseQuantity } from "../../api/quantity.ts";
import { deviceConditions } from "../../api/reasons/storage.ts";
import { blockDevices, lvmVolumeGroups, nodeAgents, nodePools } from "../../api/resources.ts";
import { isRetiring } from "../../api/retirement.ts";
import { planLayout } from "../../hub/pools/layout-plan.ts";
import { placeNode } from "../../hub/pools/membership-plan.ts";
import type { KubeClient } from "../../kube/client.ts";
import { MultiMap } from "../../kube/multi-map.ts";
import { type Node, nodes } from "../../kube/nodes.ts";
import { type Manifest, objectsOfKind, readManifests } from "../manifest-files.ts";
import { type Columns, formatTable } from "../table.ts";

/** Turns the groups and pools of a user's files into the selectors that would be in force, by the hub's own planners. */

interface Selection {
  title?: string;
  selector?: LabelSelector;
  node?: string;
  /** Why no disk would be taken, whatever the selector. */
  obstacle?: string;
}

/** The cluster as it would be with the files applied. */
interface Cluster {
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

async function clusterWith(client: KubeClient, pools: NodePool[], given: LvmVolumeGroup[]): Promise<Cluster> {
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

function layoutSelections({ metadata: { name: pool }, spec }: NodePool, node: string, cluster: Cluster): Selection[] {
  const entries = spec.volumeGroups ?? [];
  const groups = [...cluster.groupsOn.get(node)];
  const plans = planLayout({ pool, node, entries, groups, isTaken: (name) => cluster.groups.has(name) });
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

function poolSelections(pool: NodePool, cluster: Cluster): Selection[] {
  const { name } = pool.metadata;
  const title = `${nodePools.kind} ${name}`;
  if (!pool.spec.volumeGroups?.length) return [{ title, obstacle: "it has no volumeGroups" }];
  const selections = cluster.nodes.flatMap(({ metadata: { name: node, labels } }): Selection[] => {
    const agent = cluster.agents.get(node);
    const placed = placeNode(labels, agent?.status?.pool, cluster.pools);
    const passedOver = (obstacle: string): Selection[] => [{ title: `${title} on ${node}`, node, obstacle }];
    if (placed.pool !== name)
      return placed.rivals.includes(name)
        ? passedOver(`the pools ${placed.rivals.join(", ")} all select the node`)
        : [];
    return isRetiring(agent) ? passedOver("the node is being retired") : layoutSelections(pool, node, cluster);
  });
  return selections.length > 0 ? selections : [{ title, obstacle: "its nodeSelector matches no node" }];
}

export async function selectionsIn(client: KubeClient, manifests: readonly Manifest[]): Promise<Selection[]> {
  const groups = objectsOfKind(manifests, definitionOf(lvmVolumeGroups), ({ spec }: LvmVolumeGroup) =>
    selectorProblem(spec.blockDeviceSelector),
  );
  const pools = objectsOfKind(manifests, definitionOf(nodePools), ({ spec }: NodePool) =>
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
  const cluster = await clusterWith(client, pools, groups);
  return [...ofGroups, ...pools.flatMap((pool) => poolSelections(pool, cluster))];
}

export interface PlanOptions {
  selector?: LabelSelector;
  filename?: string[];
  node?: string;
}

const columns: Columns<BlockDevice> = {
  NODE: ({ status }) => status?.nodeName,
  PATH: ({ status }) => status?.path,
  SIZE: ({ status }) => status?.size,
  MODEL: ({ status }) => status?.model,
  SERIAL: ({ status }) => status?.serial,
  NAME: ({ metadata }) => metadata.name,
  PLAN: ({ status }) =>
    status?.consumable ? "take" : `leave: ${deviceConditions.consumable.find(status?.conditions)?.message}`,
};

export function answer({ selector, node, obstacle }: Selection, devices: readonly BlockDevice[]): string {
  if (obstacle) return printable(`It would take nothing: ${obstacle}.`);
  const place = ({ status }: BlockDevice): string => `${status?.nodeName} ${status?.path}`;
  const matching = devices
    .filter(
      ({ metadata, status }) =>
        (node === undefined || node === status?.nodeName) && matchesSelector(selector, metadata.labels),
    )
    .sort((left, right) => place(left).localeCompare(place(right), "en", { numeric: true }));
  if (matching.length === 0) return "No device matches.";
  const taken = matching.filter(({ status }) => status?.consumable);
  const bytes = taken.reduce((sum, { status }) => sum + parseQuantity(status?.size ?? 0), 0n);
  return `${formatTable(columns, matching)}\nIt would take ${taken.length} of ${matching.length}, with ${formatQuantity(bytes)} in all.`;
}

async function selectionsFor(client: KubeClient, { selector, filename, node }: PlanOptions): Promise<Selection[]> {
  if (!filename) return [{ selector: selector ?? {}, node }];
  if (selector) throw new Error("give --selector or --filename, not both");
  const all = await selectionsIn(client, await readManifests(filename));
  return all.filter((each) => node === undefined || (each.node ?? node) === node);
}

export async function printPlan(client: KubeClient, options: PlanOptions): Promise<void> {
  const selections = await selectionsFor(client, options);
  if (selections.length === 0) return console.log(printable(`Nothing in --filename is for node ${options.node}.`));
  const { items } = await client.list(blockDevices);
  const devicesOn = new MultiMap<BlockDevice>();
  for (const device of items) if (device.status) devicesOn.add(device.status.nodeName, device);
  for (const selection of selections) {
    if (selection.title) console.log(printable(selection.title));
    console.log(answer(selection, selection.node === undefined ? items : [...devicesOn.get(selection.node)]));
  }
}
