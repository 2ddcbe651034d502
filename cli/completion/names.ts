/** Asks the cluster that the command would talk to. It only lists, and needs no hub. */

import { homedir } from "node:os";
import { type KubeObject, objectKey, type Resource } from "../../api/object.ts";
import * as ours from "../../api/resources.ts";
import { namespaces } from "../../kube/built-in.ts";
import { nodes } from "../../kube/nodes.ts";
import { claims, persistentVolumes, storageClasses } from "../../kube/volume-kinds.ts";
import { pods } from "../../kube/workload-kinds.ts";
import { withClient } from "../client.ts";
import { type Connection, resolveConnection } from "../connection.ts";
import { workloads } from "../why/workloads.ts";
import type { ObjectNames } from "./choices.ts";
import type { Place } from "./line.ts";

const resources: Record<ObjectNames["kind"], Resource<KubeObject>> = {
  namespace: namespaces,
  storageclass: storageClasses,
  node: nodes,
  pod: pods,
  claim: claims,
  pv: persistentVolumes,
  volume: ours.lvmLogicalVolumes,
  snapshot: ours.lvmLogicalVolumeSnapshots,
  group: ours.lvmVolumeGroups,
  device: ours.blockDevices,
  store: ours.backupStores,
  backuppolicy: ours.backupPolicies,
  backup: ours.volumeBackups,
  move: ours.volumeMoves,
  work: ours.manifestWorks,
  rollout: ours.nodeRollouts,
  pool: ours.nodePools,
  maintenance: ours.nodeMaintenances,
  maintenancepolicy: ours.maintenancePolicies,
  ...workloads,
};

/** The shell has not expanded `~` yet. */
function connectionAt({ flags }: Place): Promise<Connection> {
  const given = Object.entries(flags).flatMap(([name, value]) =>
    value === undefined ? [] : [[name, value.replace(/^~(?=\/)/, homedir)]],
  );
  return resolveConnection(Object.fromEntries(given), process.env);
}

export async function contextNames(place: Place): Promise<string[]> {
  return (await connectionAt(place)).contexts();
}

export async function objectNames(place: Place, { kind, isQualified, prefix = "" }: ObjectNames): Promise<string[]> {
  const rest = place.typed.slice(prefix.length);
  // Whoever may list only one namespace gets its names once it is typed.
  const typedNamespace = isQualified && rest.includes("/") ? rest.split("/")[0] : undefined;
  const namespace = typedNamespace ?? place.flags.namespace;
  const isBare = !isQualified || (typedNamespace === undefined && namespace !== undefined);
  const connection = await connectionAt(place);
  const found = await withClient(connection.cluster(), (client) => client.listNames(resources[kind], namespace));
  return found.map((each) => prefix + (isBare ? each.name : objectKey(each)));
}
