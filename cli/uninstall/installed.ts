import { type BorrowedApi, borrowedApis } from "../../api/borrowed-apis.ts";
import { csiDriverName } from "../../api/csi-names.ts";
import { hubNames } from "../../api/hub-names.ts";
import { installAnnotations, installedLabels } from "../../api/install-names.ts";
import { apiObjects } from "../../api/installation.ts";
import { kinds } from "../../api/kinds/index.ts";
import { crdNameOf, isDeleting, type KubeObject, type Resource, resourceOf } from "../../api/object.ts";
import { nodeAgents } from "../../api/resources.ts";
import { ignoring } from "../../kube/api-error.ts";
import { configMaps, customResourceDefinitions, endpointSlices, leases, secrets } from "../../kube/built-in.ts";
import type { KubeClient, Selection } from "../../kube/client.ts";
import { storageCapacities } from "../../kube/volume-kinds.ts";

/** Finds the parts of an installation. A cluster has at most one, because its cluster-scoped names are fixed. */

/** An object's metadata, and where it is served. */
export interface Found extends KubeObject {
  resource: Resource<KubeObject>;
}

export interface Installation {
  namespace: string;
  /** The borrowed APIs whose finalizers are ours. Their owners use the same names. */
  apis: BorrowedApi[];
  /** Those that came with Nodeward, and that no other operator is known to serve. */
  crds: Found[];
  workloads: Found[];
  rights: Found[];
  /** The rest, which goes once the programs have no rights. */
  fittings: Found[];
  /** They check our kinds' specs, and so stay as long as the CRDs. */
  kindPolicies: Found[];
}

function resourcesOf(apiVersion: string, namespaced: boolean, ...kindNames: string[]): Resource[] {
  return kindNames.map((kind) => resourceOf({ apiVersion, kind }, namespaced));
}

const rbac = "rbac.authorization.k8s.io/v1";
const workloadKinds = resourcesOf("apps/v1", true, "Deployment", "DaemonSet");
const rightKinds = [
  ...resourcesOf(rbac, true, "RoleBinding", "Role"),
  ...resourcesOf(rbac, false, "ClusterRoleBinding", "ClusterRole"),
];
const localKinds = [
  ...resourcesOf("v1", true, "ServiceAccount", "Service", "ConfigMap"),
  ...resourcesOf("policy/v1", true, "PodDisruptionBudget"),
  ...resourcesOf("networking.k8s.io/v1", true, "NetworkPolicy"),
  ...resourcesOf("monitoring.coreos.com/v1", true, "PodMonitor", "PrometheusRule"),
];
const clusterKinds = [
  ...resourcesOf("storage.k8s.io/v1", false, "CSIDriver"),
  {
    ...resourceOf({ apiVersion: "security.openshift.io/v1", kind: "SecurityContextConstraints" }, false),
    plural: "securitycontextconstraints",
  },
  ...resourcesOf("admissionregistration.k8s.io/v1", false, "ValidatingAdmissionPolicyBinding"),
  ...resourcesOf("admissionregistration.k8s.io/v1", false, "ValidatingAdmissionPolicy"),
  ...resourcesOf("flowcontrol.apiserver.k8s.io/v1", false, "FlowSchema", "PriorityLevelConfiguration"),
];
const madeByHub: [Resource<KubeObject>, string][] = [
  [leases, hubNames.lease],
  [endpointSlices, hubNames.service],
  [secrets, hubNames.authoritySecret],
  [configMaps, hubNames.caConfigMap],
];

const labelSelector = Object.entries(installedLabels)
  .map((pair) => pair.join("="))
  .join();

/** A kind that is not served has no objects. */
export async function findAll(
  client: KubeClient,
  resources: readonly Resource<KubeObject>[],
  selection?: Selection,
): Promise<Found[]> {
  const listings = resources.map((resource) =>
    ignoring(
      [404],
      client.list(resource, selection, ({ metadata }) => ({
        resource,
        metadata: { ...metadata, managedFields: undefined },
      })),
    ),
  );
  return (await Promise.all(listings)).flatMap((listing) => listing?.items ?? []);
}

export function findPods(client: KubeClient, namespace: string): Promise<Found[]> {
  return findAll(client, resourcesOf("v1", true, "Pod"), { namespace, labelSelector });
}

const ourName =
  /^nodeward(-hub(-client-authority|-dry-runs|-lease)?|-agent(-cluster-wide|-scc)?|-dashboard|-viewer|-operator|-backups)?$|\.nodeward\.dev$/;

/** The label alone could be on an object of the user's. */
async function findOurs(client: KubeClient, resources: Resource[], namespace?: string): Promise<Found[]> {
  const labelled = await findAll(client, resources, { namespace, labelSelector });
  return labelled.filter(({ metadata }) => ourName.test(metadata.name));
}

/** A CRD's name ends in its group. */
export function groupOf({ metadata: { name } }: KubeObject): string {
  return name.slice(name.indexOf(".") + 1);
}

async function findCrds(client: KubeClient): Promise<Found[]> {
  const names = kinds.map(({ resource }) => crdNameOf(resource));
  const crds = await Promise.all(names.map((name) => client.get(customResourceDefinitions, { name })));
  return crds.flatMap((crd) => (crd ? { resource: customResourceDefinitions, metadata: crd.metadata } : []));
}

/**
 * Our own CRDs are written by every upgrade. A borrowed one keeps its old notes once its switch is off, when its owner
 * may have taken over. So it is believed only about itself, and only if it is being deleted, as ours were.
 */
function settingsOf(crds: Found[]): Pick<Installation, "namespace" | "apis"> {
  const own = crds.filter((crd) => groupOf(crd) === nodeAgents.group);
  const noted = (witnesses: Found[], key: string): string | undefined =>
    witnesses.map(({ metadata }) => metadata.annotations?.[key]).find((value) => value !== undefined);
  const isServed = (api: BorrowedApi): boolean => {
    const leaving = crds.filter((crd) => groupOf(crd) === borrowedApis[api] && isDeleting(crd));
    const named = noted([...own, ...leaving], installAnnotations.controllers)?.split(",");
    // Without the chart, the hub runs all controllers unless it is told otherwise.
    return named?.includes(api) ?? own.length > 0;
  };
  return {
    namespace: noted([...own, ...crds], installAnnotations.namespace) ?? "nodeward-system",
    apis: (Object.keys(borrowedApis) as BorrowedApi[]).filter(isServed),
  };
}

export async function findInstallation(
  client: KubeClient,
  given: Partial<Pick<Installation, "namespace" | "apis">>,
): Promise<Installation> {
  const crds = await findCrds(client);
  const noted = settingsOf(crds);
  const { namespace = noted.namespace, apis = noted.apis } = given;
  if (
    namespace !== noted.namespace &&
    crds.some(({ metadata }) => metadata.annotations?.[installAnnotations.namespace])
  )
    throw new Error(`Nodeward was installed in the namespace ${noted.namespace}, not in ${namespace}`);
  const isOurCrd = (crd: Found): boolean =>
    groupOf(crd) === nodeAgents.group ||
    (apis.some((api) => borrowedApis[api] === groupOf(crd)) &&
      installAnnotations.controllers in (crd.metadata.annotations ?? {}));
  const capacities = { namespace, labelSelector: `csi.storage.k8s.io/drivername=${csiDriverName}` };
  const [workloads, rights, ...rest] = await Promise.all([
    findOurs(client, workloadKinds, namespace),
    findOurs(client, rightKinds),
    findOurs(client, localKinds, namespace),
    ...madeByHub.map(([resource, name]) =>
      findAll(client, [resource], { namespace, fieldSelector: `metadata.name=${name}` }),
    ),
    findAll(client, [storageCapacities], capacities),
    findOurs(client, clusterKinds),
  ]);
  const ofKinds = new Set([...apiObjects().values()].flat().map(({ metadata }) => metadata.name));
  const isOfKinds = ({ metadata }: Found): boolean => ofKinds.has(metadata.name);
  return {
    namespace,
    apis,
    crds: crds.filter(isOurCrd),
    workloads,
    rights,
    fittings: rest.flat().filter((found) => !isOfKinds(found)),
    kindPolicies: rest.flat().filter(isOfKinds),
  };
}
