import type { BorrowedApi } from "../../api/borrowed-apis.ts";
import { csiDriverName } from "../../api/csi-names.ts";
import { maintenanceAnnotations } from "../../api/maintenance.ts";
import { isDeleting, type ObjectName, objectKey } from "../../api/object.ts";
import { printable } from "../../api/printable.ts";
import { someOf } from "../../api/wording.ts";
import { customResourceDefinitions } from "../../kube/built-in.ts";
import type { KubeClient } from "../../kube/client.ts";
import { nodes } from "../../kube/nodes.ts";
import { handleOf, persistentVolumes } from "../../kube/volume-kinds.ts";
import { type Found, findAll, type Installation } from "./installed.ts";
import { findHeld } from "./release.ts";

type Named = ObjectName & { kind: string };

interface UninstallPlan {
  namespace: string;
  apis: readonly BorrowedApi[];
  deleteCrds: boolean;
  deletes: Named[];
  /** These lose our finalizers. */
  releases: Named[];
  /** These are being deleted, and go without their data. */
  deleting: Named[];
  /** No pod can mount or unmount these until a reinstall. */
  volumes: string[];
  cordonedNodes: string[];
}

function named({ resource: { kind }, metadata: { namespace, name } }: Found): Named {
  return { kind, namespace, name };
}

export async function planOf(client: KubeClient, found: Installation, deleteCrds: boolean): Promise<UninstallPlan> {
  const { namespace, apis, crds, workloads, rights, fittings, kindPolicies } = found;
  const held = await findHeld(client, apis);
  const { items: handles } = await client.list(persistentVolumes, {}, (each) => handleOf(each, csiDriverName));
  return {
    namespace,
    apis,
    deleteCrds,
    deletes: [...workloads, ...rights, ...fittings, ...(deleteCrds ? [...kindPolicies, ...crds] : [])].map(named),
    releases: held.filter(({ ours }) => ours.length > 0).map(named),
    deleting: held.filter(isDeleting).map(named),
    volumes: handles.filter((handle) => handle !== undefined),
    cordonedNodes: (await findAll(client, [nodes]))
      .filter(({ metadata }) => metadata.annotations?.[maintenanceAnnotations.cordonedBy] !== undefined)
      .map(({ metadata }) => metadata.name),
  };
}

function tally(objects: readonly Named[]): string {
  const counts = new Map<string, number>();
  for (const { kind } of objects) counts.set(kind, (counts.get(kind) ?? 0) + 1);
  return [...counts].map(([kind, count]) => `${count} ${kind}`).join(", ") || "nothing";
}

export function describePlan(plan: UninstallPlan): string {
  const { namespace, apis, deleteCrds, deletes, releases, volumes, cordonedNodes } = plan;
  const crds = deletes.filter(({ kind }) => kind === customResourceDefinitions.kind).map(({ name }) => name);
  const deleting = plan.deleting.map((each) => `${each.kind} ${objectKey(each)}`);
  const ifAny = (text: string, names: string[]): string[] => (names.length > 0 ? [`${text}: ${someOf(names, 5)}`] : []);
  const lines = [
    `Nodeward in ${namespace}, with the controllers of: ${apis.join(", ") || "no borrowed API"}`,
    `Deletes: ${tally(deletes)}`,
    ...(deleteCrds ? [`Every object of these goes too: ${crds.join(", ")}`] : []),
    `Takes its finalizers off: ${tally(releases)}`,
    `Keeps: volumes, applied objects, namespaces${deleteCrds ? "" : ", the CRDs and every spec"}`,
    ...ifAny("These are being deleted, and go without their data", deleting),
    ...ifAny("No pod can mount or unmount these volumes until a reinstall", volumes),
    ...ifAny("These nodes were cordoned by Nodeward, and stay cordoned", cordonedNodes),
  ];
  return lines.map(printable).join("\n");
}
