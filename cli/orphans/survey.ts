import { awaitedBy } from "../../api/claim-names.ts";
import type { LvmLogicalVolume } from "../../api/kinds/lvm-logical-volume.ts";
import type { LvmVolumeGroup } from "../../api/kinds/lvm-volume-group.ts";
import type { NodeAgent, NodeAgentStatus } from "../../api/kinds/node-agent.ts";
import { annotations } from "../../api/names.ts";
import { type KubeObject, objectKey, type Resource } from "../../api/object.ts";
import { nodeConditions } from "../../api/reasons/nodes.ts";
import { lvmLogicalVolumes, lvmVolumeGroups, nodeAgents } from "../../api/resources.ts";
import { storageAnnotations, storageFinalizer } from "../../api/storage-names.ts";
import { boundKeyOf, claimKeyOf, uuidOfPv, uuidOfVolume } from "../../hub/inventory/inventory.ts";
import type { KubeClient } from "../../kube/client.ts";
import { Informer } from "../../kube/informer.ts";
import type { Scope } from "../../kube/scope.ts";
import { type Claim, claims, type PersistentVolume, persistentVolumes } from "../../kube/volume-kinds.ts";

export type Orphan = NonNullable<NodeAgentStatus["orphans"]>[number] & { node: string; isConnected: boolean };

/** The cluster's orphans, and all that may belong to them. */
export interface Survey {
  agents: NodeAgent[];
  orphans: Orphan[];
  groups: LvmVolumeGroup[];
  volumes: LvmLogicalVolume[];
  pvs: PersistentVolume[];
  /** By namespace and name. */
  claims: Map<string, Claim>;
}

export async function survey(client: KubeClient): Promise<Survey> {
  const all = async <T extends KubeObject>(resource: Resource<T>): Promise<T[]> => (await client.list(resource)).items;
  const [agents, groups, volumes, pvs, allClaims] = await Promise.all([
    all(nodeAgents),
    all(lvmVolumeGroups),
    all(lvmLogicalVolumes),
    all(persistentVolumes),
    all(claims),
  ]);
  return surveyOf({ agents, groups, volumes, pvs, claims: allClaims });
}

function surveyOf(objects: Omit<Survey, "orphans" | "claims"> & { claims: Claim[] }): Survey {
  const orphans = objects.agents.flatMap(({ metadata, status = {} }) =>
    (status.orphans ?? []).map((orphan) => ({
      ...orphan,
      node: metadata.name,
      isConnected: nodeConditions.connected.isTrue(status.conditions),
    })),
  );
  return { ...objects, orphans, claims: new Map(objects.claims.map((claim) => [objectKey(claim.metadata), claim])) };
}

/** Whether the claim that the orphan was made for exists again, and has no volume. */
export function isAwaited({ claims }: Survey, { claim: key }: Orphan): boolean {
  const claim = key === undefined ? undefined : claims.get(key);
  return claim !== undefined && claim.status?.phase !== "Bound";
}

/** An object that takes the orphan over as it is. With the UUID it can never stand for another, or a new, volume. */
export function volumeFor(
  { groups }: Survey,
  orphan: Orphan,
  name: string,
  more: Record<string, string> = {},
): LvmLogicalVolume {
  const { node, volumeGroup, thinPool, uuid } = orphan;
  if (!orphan.isConnected) throw new Error(`orphan ${uuid} is on node ${node}, whose agent is not connected`);
  const group = groups.find(({ spec }) => spec.local.nodeName === node && spec.actualVGNameOnTheNode === volumeGroup);
  if (!group)
    throw new Error(`orphan ${uuid} is in volume group ${volumeGroup} of node ${node}, which has no LVMVolumeGroup`);
  return {
    metadata: {
      name,
      finalizers: [storageFinalizer],
      annotations: {
        [storageAnnotations.uuid]: uuid,
        [annotations.adopt]: "true",
        ...(orphan.claim && { [storageAnnotations.claim]: orphan.claim }),
        ...more,
      },
    },
    spec: {
      lvmVolumeGroupName: group.metadata.name,
      // A snapshot may have a name that a volume's object cannot.
      actualLVNameOnTheNode: /^[a-z0-9]([a-z0-9._-]*[a-z0-9])?$/.test(orphan.name) ? orphan.name : name,
      size: orphan.size,
      ...(thinPool ? { type: "Thin", thin: { poolName: thinPool } } : { type: "Thick" }),
    },
  };
}

/** A survey that watches keep current. Once one of them has failed, `whole` and `about` throw its error. */
export interface LiveSurvey {
  whole(): Survey;
  /** Whether anything shows data under this name, which is a claim's or a volume's UUID. */
  knows(name: string): boolean;
  /** All that bears on that name, at a cost that does not grow with the cluster. */
  about(name: string): Survey;
}

function present(...values: (string | undefined)[]): string[] {
  return values.filter((value): value is string => Boolean(value));
}

function across<T>(keys: readonly string[], lookUp: (key: string) => T[]): T[] {
  return [...new Set(keys.flatMap(lookUp))];
}

function orphansOf({ status }: NodeAgent): { uuid: string; claim?: string }[] {
  return status?.orphans ?? [];
}

export async function watchSurvey(parent: Scope, client: KubeClient): Promise<LiveSurvey> {
  const scope = parent.child();
  let failure: unknown;
  const onError = (error: unknown): void => {
    failure ??= error;
    scope.abort();
  };
  const watch = <T extends KubeObject>(resource: Resource<T>): Informer<T> =>
    new Informer(scope, client, resource, { onError });
  const agents = watch(nodeAgents);
  const groups = watch(lvmVolumeGroups);
  const volumes = watch(lvmLogicalVolumes);
  const pvs = watch(persistentVolumes);
  const allClaims = watch(claims);
  const synced = Promise.all([agents, groups, volumes, pvs, allClaims].map(({ whenSynced }) => whenSynced));
  await scope.until(synced).catch((error: unknown) => Promise.reject(failure ?? error));

  // UUIDs, claims' keys and their UIDs look nothing alike, so one index serves for all.
  const agentsWith = agents.index((agent) => orphansOf(agent).flatMap(({ uuid, claim }) => present(uuid, claim)));
  const groupsOn = groups.index(({ spec }) => [spec.local.nodeName]);
  const volumesWith = volumes.index((each) => present(uuidOfVolume(each), claimKeyOf(each), awaitedBy(each)));
  const pvsWith = pvs.index((each) => present(uuidOfPv(each), boundKeyOf(each), each.spec.claimRef?.uid));

  const orphansWith = (name: string): ReturnType<typeof orphansOf> =>
    agentsWith(name)
      .flatMap(orphansOf)
      .filter(({ uuid, claim }) => uuid === name || claim === name);
  const uuidsFor = (name: string): string[] =>
    present(
      ...orphansWith(name).map(({ uuid }) => uuid),
      ...volumesWith(name).map(uuidOfVolume),
      ...pvsWith(name).map(uuidOfPv),
    );
  const claimsFor = (uuid: string): string[] =>
    present(
      ...orphansWith(uuid).map(({ claim }) => claim),
      ...volumesWith(uuid).map(claimKeyOf),
      ...pvsWith(uuid).map(boundKeyOf),
    );

  function current(objects: Parameters<typeof surveyOf>[0]): Survey {
    if (failure) throw failure;
    return surveyOf(objects);
  }

  return {
    whole: () =>
      current({
        agents: [...agents.values()],
        groups: [...groups.values()],
        volumes: [...volumes.values()],
        pvs: [...pvs.values()],
        claims: [...allClaims.values()],
      }),
    knows: (name) => uuidsFor(name).some((uuid) => agentsWith(uuid).length + volumesWith(uuid).length > 0),
    about(name) {
      const uuids = uuidsFor(name);
      const claimed = across(uuids, claimsFor).flatMap((key) => allClaims.get(key) ?? []);
      const keys = [...uuids, ...present(...claimed.map(({ metadata }) => metadata.uid))];
      const holders = across(uuids, agentsWith);
      const named = claimed.flatMap(({ spec }) => (spec.volumeName ? (pvs.get(spec.volumeName) ?? []) : []));
      return current({
        agents: holders,
        groups: holders.flatMap(({ metadata }) => groupsOn(metadata.name)),
        volumes: across(keys, volumesWith),
        pvs: [...new Set([...across(keys, pvsWith), ...named])],
        claims: claimed,
      });
    },
  };
}
