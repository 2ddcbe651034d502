/** Reads all that a plan depends on: the objects from the API server, and each node's volumes from the hub. */
import { fieldAt } from "../../api/json.ts";
import type { LvmLogicalVolume } from "../../api/kinds/lvm-logical-volume.ts";
import type { LvmVolumeGroup } from "../../api/kinds/lvm-volume-group.ts";
import { type KubeObject, objectKey, type Resource, resourceOf } from "../../api/object.ts";
import { lvmLogicalVolumes, lvmVolumeGroups } from "../../api/resources.ts";
import { ignoring } from "../../kube/api-error.ts";
import type { KubeClient } from "../../kube/client.ts";
import { eachAtOnce } from "../../kube/each-at-once.ts";
import { messageOf } from "../../kube/log.ts";
import {
  type Claim,
  claims,
  type PersistentVolume,
  persistentVolumes,
  type StorageClass,
  storageClasses,
} from "../../kube/volume-kinds.ts";
import { daemonSets, isFinished, type Pod, pods } from "../../kube/workload-kinds.ts";
import type { ForeignGroup } from "../../proto/generated/status.ts";
import type { StatusClient } from "../status/status-client.ts";
import { type Driver, deckhouse, deckhouseAgent, drivers, lvmClusters } from "./drivers.ts";

const csiNodes = resourceOf({ apiVersion: "storage.k8s.io/v1", kind: "CSINode" });

export interface Survey {
  driver: Driver;
  pvs: PersistentVolume[];
  /** By namespace and name. */
  claims: ReadonlyMap<string, Claim>;
  /** By the namespace and name of each claim that they have. */
  pods: ReadonlyMap<string, Pod[]>;
  classes: StorageClass[];
  volumes: LvmLogicalVolume[];
  groups: LvmVolumeGroup[];
  /** Of every driver that we know, by its name. */
  records: ReadonlyMap<string, KubeObject[]>;
  /** Of each node that has the driver or a volume of it: its groups with the volumes that are not ours, or why not. */
  nodes: ReadonlyMap<string, ForeignGroup[] | string>;
  lvmClusters: string[];
  deckhouseAgentRuns: boolean;
}

/** Whether a kubelet may have mounted its volumes. It calls a deleted pod finished before it unmounts them. */
function mayHaveMounts(pod: Pod): boolean {
  return (
    Boolean(fieldAt(pod, "spec", "nodeName")) && (!isFinished(pod) || pod.metadata.deletionTimestamp !== undefined)
  );
}

export function claimKeysOf({ metadata: { name, namespace }, spec }: Pod): string[] {
  const names = spec.volumes?.flatMap((volume) =>
    volume.ephemeral ? `${name}-${volume.name}` : (volume.persistentVolumeClaim?.claimName ?? []),
  );
  return [...new Set(names)].map((claim) => objectKey({ namespace, name: claim }));
}

/** With only what is read of a pod, since a cluster's are many. */
export async function listPods(client: KubeClient, namespace?: string): Promise<Pod[]> {
  const { items } = await client.list(pods, { namespace }, (pod) =>
    mayHaveMounts(pod) && claimKeysOf(pod).length > 0 ? pods.trim?.(pod) : undefined,
  );
  return items.filter((pod) => pod !== undefined);
}

function byClaim(all: readonly Pod[]): Map<string, Pod[]> {
  const users = new Map<string, Pod[]>();
  for (const pod of all) for (const key of claimKeysOf(pod)) users.set(key, [...(users.get(key) ?? []), pod]);
  return users;
}

function hasDriver(csiNode: KubeObject, { name }: Driver): boolean {
  const listed = fieldAt(csiNode, "spec", "drivers");
  return Array.isArray(listed) && listed.some((each) => fieldAt(each, "name") === name);
}

async function readNodes(hub: StatusClient, names: readonly string[]): Promise<Survey["nodes"]> {
  const nodes = new Map<string, ForeignGroup[] | string>(names.map((name) => [name, ""]));
  await eachAtOnce(names, async (name) => {
    const { groups, problem } = await hub.foreignGroups(name);
    nodes.set(name, problem || groups);
  });
  return nodes;
}

export async function takeSurvey(client: KubeClient, hub: StatusClient, driver: Driver): Promise<Survey> {
  const all = async <T extends KubeObject>(resource: Resource<T>): Promise<T[]> => (await client.list(resource)).items;
  const ifInstalled = async (resource: Resource<KubeObject>): Promise<KubeObject[]> =>
    (await ignoring([404], all(resource))) ?? [];
  const [pvs, allClaims, allPods, classes, volumes, groups, driverNodes, clusters, agent, lists] = await Promise.all([
    all(persistentVolumes),
    all(claims),
    listPods(client),
    all(storageClasses),
    all(lvmLogicalVolumes),
    all(lvmVolumeGroups),
    all(csiNodes),
    driver.ignoreMark ? ifInstalled(lvmClusters) : [],
    driver === deckhouse ? client.get(daemonSets, deckhouseAgent) : undefined,
    Promise.all(
      drivers.map(async (each) => [each.name, each.whereabouts ? await ifInstalled(each.records) : []] as const),
    ),
  ]);
  const records = new Map(lists);
  const handles = new Set(pvs.flatMap(({ spec }) => (spec.csi?.driver === driver.name ? spec.csi.volumeHandle : [])));
  const sharedGroups = new Set(
    volumes.filter(({ metadata }) => handles.has(metadata.name)).map(({ spec }) => spec.lvmVolumeGroupName),
  );
  const nodes = [
    ...(records.get(driver.name) ?? []).flatMap((record) => driver.whereabouts?.(record).node || []),
    ...groups.filter(({ metadata }) => sharedGroups.has(metadata.name)).map(({ spec }) => spec.local.nodeName),
    ...driverNodes.filter((each) => hasDriver(each, driver)).map(({ metadata }) => metadata.name),
  ];
  return {
    driver,
    pvs,
    claims: new Map(allClaims.map((claim) => [objectKey(claim.metadata), claim])),
    pods: byClaim(allPods),
    classes,
    volumes,
    groups,
    records,
    nodes: await readNodes(hub, [...new Set(nodes)].sort()).catch((cause: unknown) => {
      throw new Error(`cannot list the nodes' volumes: ${messageOf(cause)}`, { cause });
    }),
    lvmClusters: clusters.map(({ metadata }) => objectKey(metadata)),
    deckhouseAgentRuns: Number(fieldAt(agent, "status", "currentNumberScheduled") ?? 0) > 0,
  };
}
