import type { BlockDevice, BlockDeviceStatus } from "../../api/kinds/block-device.ts";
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
import { type OutputFlags, printResult } from "../output.ts";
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

export interface PlanOptions extends OutputFlags {
  selector?: LabelSelector;
  filename?: string[];
  node?: string;
}

interface PlannedDevice extends Partial<Pick<BlockDeviceStatus, "path" | "size" | "model" | "serial">> {
  name: string;
  node?: string;
  isTaken: boolean;
  /** Why it is left. */
  reason?: string;
  message?: string;
}

interface DiskPlan extends Selection {
  devices: PlannedDevice[];
  takenBytes: number;
}

function planned({ metadata: { name }, status }: BlockDevice): PlannedDevice {
  const { nodeName: node, path, size, model, serial, consumable: isTaken = false } = status ?? {};
  const why = isTaken ? undefined : deviceConditions.consumable.find(status?.conditions);
  return { name, node, path, size, model, serial, isTaken, reason: why?.reason, message: why?.message };
}

export function planFor(selection: Selection, all: readonly BlockDevice[]): DiskPlan {
  const { selector, node, obstacle } = selection;
  const place = (device: PlannedDevice): string => `${device.node} ${device.path}`;
  const devices = (obstacle ? [] : all)
    .filter(
      ({ metadata, status }) =>
        (node === undefined || node === status?.nodeName) && matchesSelector(selector, metadata.labels),
    )
    .map(planned)
    .sort((left, right) => place(left).localeCompare(place(right), "en", { numeric: true }));
  const bytes = devices.reduce((sum, { isTaken, size = 0 }) => (isTaken ? sum + parseQuantity(size) : sum), 0n);
  return { ...selection, devices, takenBytes: Number(bytes) };
}

const columns: Columns<PlannedDevice> = {
  NODE: ({ node }) => node,
  PATH: ({ path }) => path,
  SIZE: ({ size }) => size,
  MODEL: ({ model }) => model,
  SERIAL: ({ serial }) => serial,
  NAME: ({ name }) => name,
  PLAN: ({ isTaken, message }) => (isTaken ? "take" : `leave: ${message}`),
};

export function answer({ obstacle, devices, takenBytes }: DiskPlan): string {
  if (obstacle) return printable(`It would take nothing: ${obstacle}.`);
  if (devices.length === 0) return "No device matches.";
  const taken = devices.filter(({ isTaken }) => isTaken).length;
  return `${formatTable(columns, devices)}\nIt would take ${taken} of ${devices.length}, with ${formatQuantity(BigInt(takenBytes))} in all.`;
}

async function selectionsFor(client: KubeClient, { selector, filename, node }: PlanOptions): Promise<Selection[]> {
  if (!filename) return [{ selector: selector ?? {}, node }];
  if (selector) throw new Error("give --selector or --filename, not both");
  const all = await selectionsIn(client, await readManifests(filename));
  return all.filter((each) => node === undefined || (each.node ?? node) === node);
}

export async function printPlan(client: KubeClient, options: PlanOptions): Promise<void> {
  const selections = await selectionsFor(client, options);
  const { items } = await client.list(blockDevices);
  const devicesOn = new MultiMap<BlockDevice>();
  for (const device of items) if (device.status) devicesOn.add(device.status.nodeName, device);
  const plans = selections.map((each) =>
    planFor(each, each.node === undefined ? items : [...devicesOn.get(each.node)]),
  );
  printResult(options, { plans }, () => {
    if (plans.length === 0) return printable(`Nothing in --filename is for node ${options.node}.`);
    return plans.flatMap((plan) => [...(plan.title ? [printable(plan.title)] : []), answer(plan)]).join("\n");
  });
}
