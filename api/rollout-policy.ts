import type { AnyObject, KubeObject, Resource } from "./object.ts";
import { enforcedPolicy, ruleFor } from "./policy.ts";
import { manifestWorks, nodePools, nodeRollouts } from "./resources.ts";
import {
  cascadeCheck,
  checksOf,
  manifestChecks,
  manifestVariables,
  orphaningChecks,
  type Validation,
} from "./work-policy.ts";

/** What admission refuses in a NodeRollout: all that it refuses in a work, and names that are the same on every node. */

const changed = (...paths: string[]): string =>
  `(oldObject == null || ${paths.map((path) => `dyn(object).spec.${path} != dyn(oldObject).spec.${path}`).join(" || ")})`;

// A placeholder that no further dollar sign escapes.
const placeholder = "(^|[^$])[$][{][{] *node[.]";

const deleteOption = "dyn(object).spec.template.?deleteOption";

const variables = {
  manifests: "dyn(object).spec.template.workload.manifests",
  manifestsChanged: changed("template.workload.manifests"),
  ...manifestVariables,
  // A placeholder's key may have a slash, which a name may not.
  deleteOption: `{
    'propagationPolicy': dyn(${deleteOption}.?propagationPolicy.orValue('Foreground')),
    'selectivelyOrphans': dyn({'orphaningRules': ${deleteOption}.?selectivelyOrphans.?orphaningRules.orValue([]).map(r, {
      'group': dyn(r.?group.orValue('')), 'resource': dyn(r.resource), 'namespace': dyn(r[?'namespace'].orValue('')),
      'name': dyn(r.name.matches('${placeholder}') ? r.name.replace('/', '-') : r.name)})})}`,
  deleteOptionChanged: changed("template.?deleteOption"),
  shared: `variables.identities.filter(id, !id.matches('${placeholder}'))`,
  account: `dyn(object).spec.template.?executor.?subject.?serviceAccount
    .optMap(account, 'system:serviceaccount:' + account['namespace'] + ':' + account.name).orValue('')`,
};

const field = "spec.template.workload.manifests";
const fix = "put ${{ node.name }} in its name or its namespace";

const templateChecks: Validation[] = [
  {
    expression: "variables.manifests.all(m, m.?apiVersion.orValue('') != '' && m.?kind.orValue('') != '')",
    message: `${field}: every manifest needs apiVersion and kind`,
  },
  ...manifestChecks(field),
  {
    expression: "size(variables.shared) == 0",
    message: `${field}: an object would collide between nodes; ${fix}`,
    messageExpression: `!variables.manifestsChanged ? '' :
      '${field}: ' + variables.shared[?0].orValue('') + ' would collide between nodes; ${fix}'`,
  },
];

const validations: Validation[] = [
  ...orphaningChecks("spec.template.deleteOption"),
  ...templateChecks.map((check) => ({ ...check, expression: `!variables.manifestsChanged || (${check.expression})` })),
  {
    // The hub makes the works, so their own policy never sees the author. They go to any work namespace.
    expression: `variables.account == '' || !${changed("template", "?nodeSelector", "?poolName")} ||
      authorizer.group('${manifestWorks.group}').resource('${manifestWorks.plural}')
      .name(variables.account).check('execute-as').allowed()`,
    reason: "Forbidden",
    message: "spec.template.executor: you need the verb execute-as for this service account",
    messageExpression: `'spec.template.executor: ' + request.userInfo.username + ' needs the verb execute-as on the ' +
      '${manifestWorks.plural} resource name ' + variables.account + ' in all namespaces'`,
  },
];

/** Without the pause, the new template would be rolled out, and might drain nodes. */
const keepingPatch = { spec: { paused: true, template: { deleteOption: { propagationPolicy: "Orphan" } } } };
const rolloutCascadeCheck: Validation = {
  ...cascadeCheck("spec.template"),
  message:
    "--cascade=orphan alone would not keep the objects; " +
    `first run kubectl patch with --type merge -p '${JSON.stringify(keepingPatch)}'`,
};

/** A pool has no `deleteOption`, and its deletion withdraws its rollouts' works whatever the cascade. */
const poolCascadeCheck: Validation = {
  ...cascadeCheck("spec"),
  message:
    "--cascade=orphan would not keep the works of the pool's rollouts; first give each a nodeSelector in place of " +
    "its poolName, and then delete the pool without that flag",
};

function deletionPolicy(resource: Resource<KubeObject>, check: Validation): AnyObject[] {
  return enforcedPolicy(`delete.${resource.plural}.${resource.group}`, {
    failurePolicy: "Fail",
    matchConstraints: { resourceRules: [ruleFor(resource, "DELETE")] },
    ...checksOf({}, [check]),
  });
}

/** The ValidatingAdmissionPolicies for NodeRollouts, and their bindings. */
export function rolloutPolicy(): AnyObject[] {
  const specChanged = "oldObject == null || object.metadata.generation != oldObject.metadata.generation";
  const ofSpec = enforcedPolicy("noderollouts.nodeward.dev", {
    failurePolicy: "Fail",
    matchConstraints: { resourceRules: [ruleFor(nodeRollouts, "CREATE", "UPDATE")] },
    matchConditions: [{ name: "spec-changed", expression: specChanged }],
    ...checksOf(variables, validations),
  });
  return [
    ...ofSpec,
    ...deletionPolicy(nodeRollouts, rolloutCascadeCheck),
    ...deletionPolicy(nodePools, poolCascadeCheck),
  ];
}
