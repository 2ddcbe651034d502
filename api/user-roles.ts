import { borrowedApis } from "./borrowed-apis.ts";
import { hubNames } from "./hub-names.ts";
import { kinds } from "./kinds/index.ts";
import { rolloutRevisions } from "./resources.ts";
import { type Rule, read, rule, write } from "./rights.ts";

/** The chart's roles for people. None is added to Kubernetes' own view, edit or admin. */

const own = "nodeward.dev";

/** A rollout's earlier templates may hold Secrets that its present one no longer has. */
const shownKinds = kinds.map(({ resource }) => resource).filter(({ kind }) => kind !== rolloutRevisions.kind);

const viewer: Rule[] = [
  ...[own, ...Object.values(borrowedApis)].map((group) =>
    rule(
      group,
      shownKinds.filter((each) => each.group === group).map(({ plural }) => plural),
      read,
    ),
  ),
  rule("", ["nodes", "namespaces", "pods", "persistentvolumeclaims", "persistentvolumes", "events"], read),
  // `why` and the forecasts follow a pod to its workload and its budget, and a claim to its class and its source.
  rule("apps", ["statefulsets", "deployments", "replicasets", "daemonsets"], read),
  rule("batch", ["jobs", "cronjobs"], read),
  rule("policy", ["poddisruptionbudgets"], read),
  rule("storage.k8s.io", ["storageclasses", "csistoragecapacities"], read),
  rule("snapshot.storage.k8s.io", ["volumesnapshots", "volumesnapshotcontents"], read),
  // It tells which namespace is the hub's.
  rule("rbac.authorization.k8s.io", ["clusterrolebindings"], ["get"], [hubNames.clusterRoleBinding]),
];

/** The way to the hub. api/port-forward-policy.ts keeps it from the agents' pods. */
const viewerInHubNamespace: Rule[] = [
  rule("", ["configmaps"], ["get"], [hubNames.caConfigMap]),
  rule("discovery.k8s.io", ["endpointslices"], ["get"], [hubNames.service]),
  rule("coordination.k8s.io", ["leases"], ["get"], [hubNames.lease]),
  rule("", ["pods/portforward"], ["get", "create"]),
];

/** The everyday actions. It may delete nothing that holds data. */
const operator: Rule[] = [
  ...viewer,
  rule(borrowedApis.maintenance, ["nodemaintenances"], write),
  rule(own, ["noderollouts"], ["patch"]),
  rule(own, ["volumemoves"], write),
  // A patch asks for a check.
  rule(own, ["volumebackups"], ["create", "patch"]),
  rule("", ["persistentvolumeclaims"], ["create", "patch"]),
];

const operatorInHubNamespace: Rule[] = [...viewerInHubNamespace, rule(own, [rolloutRevisions.plural], ["get"])];

/** For a RoleBinding in one namespace. */
const backups: Rule[] = [
  rule(own, ["volumebackups", "backuppolicies"], [...read, ...write, "update"]),
  rule("", ["persistentvolumeclaims"], [...read, "create"]),
  rule("", ["pods", "events"], read),
  rule("", ["namespaces"], ["get"]),
];

export const userRoles = { viewer, viewerInHubNamespace, operator, operatorInHubNamespace, backups };
