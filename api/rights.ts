import { type BorrowedApi, borrowedApis } from "./borrowed-apis.ts";
import { hubNames } from "./hub-names.ts";
import { appliedManifestWorks } from "./resources.ts";

/** Every API right of the two programs. The chart, the sandbox and the tests all grant these and no others. */

export interface Rule {
  apiGroups: string[];
  resources: string[];
  resourceNames?: string[];
  verbs: string[];
}

const { works: work, storage, maintenance } = borrowedApis;
const own = "nodeward.dev";
const snapshot = "snapshot.storage.k8s.io";
export const read = ["get", "list", "watch"];
export const write = ["create", "patch", "delete"];

export function rule(group: string, resources: string[], verbs: string[], resourceNames?: string[]): Rule {
  return { apiGroups: [group], resources, ...(resourceNames && { resourceNames }), verbs };
}

function statusOf(group: string, ...resources: string[]): Rule {
  return rule(
    group,
    resources.map((resource) => `${resource}/status`),
    ["patch"],
  );
}

/** RBAC cannot tie a create to a name. */
function oneObject(group: string, resource: string, name: string): Rule[] {
  return [rule(group, [resource], ["create"]), rule(group, [resource], [...read, "patch"], [name])];
}

const storageKinds = ["blockdevices", "lvmvolumegroups", "lvmlogicalvolumes", "lvmlogicalvolumesnapshots"];

/** Across the cluster, whichever controllers run. */
const hub: Rule[] = [
  rule("authentication.k8s.io", ["tokenreviews"], ["create"]),
  rule("authorization.k8s.io", ["subjectaccessreviews"], ["create"]),
  // To tell a deletion from that of its CRD, and to learn of a CRD that comes later.
  rule("apiextensions.k8s.io", ["customresourcedefinitions"], read),
  rule("", ["events"], ["create"]),
  // Enrolment makes work namespaces. Maintenance and retirement cordon and mark Nodes.
  rule("", ["namespaces"], [...read, "create"]),
  rule("", ["nodes"], ["patch"]),
  rule("", ["nodes", "pods", "persistentvolumeclaims", "persistentvolumes"], read),
  rule("apps", ["daemonsets"], ["get"]),
  rule("policy", ["poddisruptionbudgets"], read),
  rule(own, ["nodeagents"], [...read, ...write]),
  rule(own, ["nodepools", "noderollouts"], [...read, "patch"]),
  statusOf(own, "nodeagents", "nodepools", "noderollouts"),
  rule(own, ["volumemoves"], read),
  rule(own, ["maintenancepolicies"], read),
  statusOf(own, "maintenancepolicies"),
  rule(work, ["manifestworks"], read),
  rule(storage, storageKinds, read),
  // Rollouts and retirement are requestors, also of another operator.
  rule(maintenance, ["nodemaintenances"], [...read, ...write]),
  // A requestor reports its failure there.
  statusOf(maintenance, "nodemaintenances"),
];

/** Across the cluster, while the controllers of that API run. */
const hubControllers: Record<BorrowedApi, Rule[]> = {
  works: [
    // A rollout's works name the executor for which its author was checked.
    rule(work, ["manifestworks"], [...write, "execute-as"]),
    statusOf(work, "manifestworks"),
    // The records of a node that is gone for good.
    rule(work, ["appliedmanifestworks"], [...read, "patch", "delete"]),
  ],
  storage: [
    rule(storage, storageKinds, write),
    statusOf(storage, ...storageKinds),
    rule("", ["persistentvolumes"], write),
    // Only a pod's Events say that the kubelet cannot get an encrypted claim's Secret.
    rule("", ["events"], ["list", "watch"]),
    rule("", ["persistentvolumeclaims"], ["patch"]),
    statusOf("", "persistentvolumeclaims"),
    rule(own, ["backupstores", "backuppolicies"], read),
    rule(own, ["volumebackups"], [...read, ...write]),
    statusOf(own, "backupstores", "backuppolicies", "volumebackups"),
    rule("storage.k8s.io", ["storageclasses", "volumeattributesclasses", "csistoragecapacities"], read),
    rule(own, ["volumemoves"], write),
    statusOf(own, "volumemoves"),
    // A move restarts the claim's pods, and goes by a workload's template while it has none.
    rule("", ["pods/eviction"], ["create"]),
    rule("apps", ["statefulsets", "deployments"], ["list"]),
    rule("batch", ["cronjobs"], ["list"]),
    rule(snapshot, ["volumesnapshots", "volumesnapshotcontents"], [...read, "patch"]),
    statusOf(snapshot, "volumesnapshotcontents"),
    rule(snapshot, ["volumesnapshotclasses"], ["get"]),
  ],
  maintenance: [
    rule(maintenance, ["maintenanceoperatorconfigs"], read),
    statusOf(maintenance, "maintenanceoperatorconfigs"),
    rule("", ["pods/eviction"], ["create"]),
  ],
};

const hubInOwnNamespace: Rule[] = [
  ...oneObject("coordination.k8s.io", "leases", hubNames.lease),
  ...oneObject("discovery.k8s.io", "endpointslices", hubNames.service),
  rule("discovery.k8s.io", ["endpointslices"], ["delete"], [hubNames.service]),
  // OpenShift asks for this of whoever writes a pod's address into a slice.
  rule("discovery.k8s.io", ["endpointslices/restricted"], ["create"], [hubNames.service]),
  ...oneObject("", "secrets", hubNames.authoritySecret),
  ...oneObject("", "configmaps", hubNames.caConfigMap),
  // A BackupStore may name any. Without list and watch, the hub reads no other.
  rule("", ["secrets"], ["get"]),
  // To end the streams whose tokens a deleted account takes with it.
  rule("", ["serviceaccounts"], read),
  rule(own, ["noderolloutrevisions"], ["list", "create", "delete"]),
  // To move the rollouts' history out of them.
  rule("apps", ["controllerrevisions"], ["list", "delete"]),
  rule("storage.k8s.io", ["csistoragecapacities"], write),
];

/** Wherever works may go: a rollout tries its pods before it drains a node. api/hub-policy.ts allows only dry runs. */
const hubInWorkNamespace = [rule("", ["pods"], ["create"]), rule("batch", ["jobs"], ["create"])];

/** To know status callers by their client certificates. */
const hubInKubeSystem = [rule("", ["configmaps"], read, ["extension-apiserver-authentication"])];

/** To learn of a new leader while the old one is frozen. */
const agentInOwnNamespace = [rule("discovery.k8s.io", ["endpointslices"], ["list", "watch"], [hubNames.service])];

/** Across the cluster, while works are on. Storage needs no rights. */
const agent: Rule[] = [
  rule(work, ["appliedmanifestworks"], [...read, ...write]),
  statusOf(work, "appliedmanifestworks"),
  rule("apiextensions.k8s.io", ["customresourcedefinitions"], ["get"], [`${appliedManifestWorks.plural}.${work}`]),
  // To tell a claim that waits for its first pod from one that is stuck.
  rule("storage.k8s.io", ["storageclasses"], ["list", "watch"]),
  // For works with an executor.
  rule("authorization.k8s.io", ["subjectaccessreviews"], ["create"]),
];

/**
 * In each namespace that the admin lists. A work may hold any kind, and the agents' policy takes subresources away.
 * The agent uses neither of the last two verbs, but a work's Role can grant only what the agent has.
 */
const agentInWorkNamespace: Rule[] = [rule("*", ["*"], [...read, ...write, "update", "deletecollection"])];

export const rights = {
  hub,
  hubControllers,
  hubInOwnNamespace,
  hubInWorkNamespace,
  hubInKubeSystem,
  agent,
  agentInOwnNamespace,
  agentInWorkNamespace,
};
