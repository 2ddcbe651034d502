import { borrowedApis } from "./borrowed-apis.ts";
import { labels, nodeLabelPrefix } from "./names.ts";
import type { AnyObject } from "./object.ts";
import { enforcedPolicy } from "./policy.ts";
import {
  appliedManifestWorks,
  blockDevices,
  lvmVolumeGroups,
  manifestWorks,
  nodeAgents,
  nodeMaintenances,
} from "./resources.ts";

/**
 * All agents share one account, so RBAC cannot tell them apart. These policies go by the node claim in the token, and
 * by the marks that agent/works/objects/marks.ts describes. docs/security.md says what they cannot stop.
 */

type Checks = [expression: string, message: string][];

/** CEL cannot hash. Where api/names.ts cuts a name and adds a hash, the part before the hash and the length stand in. */
const stemOf = (text: string): string => `${text}.find('^.{0,45}[a-z0-9]') + '-'`;
const namespaceStemOf = (node: string): string =>
  `size(${node}) <= 63 && !${node}.contains('.') ? ${node} : ${stemOf(`${node}.replace('.', '-')`)}`;
const claimedNode = "dyn(request).userInfo.?extra[?'authentication.kubernetes.io/node-name'][?0]";
const nodeVariables = {
  node: `${claimedNode}.orValue('')`,
  labelStem: `size(variables.node) <= 63 ? variables.node : ${stemOf("variables.node")}`,
  namespaceStem: namespaceStemOf("variables.node"),
};

const hasStem = (text: string, stem: string): string =>
  `(${text} == ${stem} || ${stem}.endsWith('-') && ${text}.startsWith(${stem}) && size(${text}) == size(${stem}) + 16)`;
const isOwnLabelValue = (text: string): string => hasStem(text, "variables.labelStem");
const isOwnRecordName = (name: string, stem = "variables.namespaceStem"): string =>
  hasStem(`${name}.split('.')[0]`, stem);
const metadataOf = (object: string, field: string, empty: string): string =>
  `${object} == null ? ${empty} : dyn(${object}).metadata.?${field}.orValue(${empty})`;

const labelVariables = {
  labels: metadataOf("object", "labels", "{}"),
  oldLabels: metadataOf("oldObject", "labels", "{}"),
};

const provesNode: Checks[number] = ["variables.node != ''", "an agent's token must be bound to a pod or a Node"];

const recordChecks: Checks = [
  provesNode,
  [
    `(object == null || ${isOwnLabelValue(`variables.labels[?'${labels.node}'].orValue('')`)}) &&
    ('${labels.node}' in variables.oldLabels ? ${isOwnLabelValue(`variables.oldLabels['${labels.node}']`)} :
    ${isOwnRecordName("dyn(object == null ? oldObject : object).metadata.name")})`,
    "an agent may write only its own node's records",
  ],
];

const holderPrefix = "work.nodeward.dev/";
const isNodeLabel = (key: string): string => `${key}.startsWith('${nodeLabelPrefix}')`;
const isOwnNodeLabel = (key: string): string => isOwnLabelValue(`${key}.substring(${nodeLabelPrefix.length})`);
const isRecord = (reference: string): string => `${reference}.kind == '${appliedManifestWorks.kind}'`;
const othersOf = (references: string): string =>
  `${references}.filter(r, ${isRecord("r")} && !${isOwnRecordName("r.name")}).map(r, r.uid)`;
const isResource = (group: string, ...plurals: string[]): string =>
  `request.resource.group == '${group}' && request.resource.resource in ['${plurals.join("', '")}']`;
/** A holder's key goes on with ten digits that stand for its node. */
const holdersNode = (key: string): string => `${key}.substring(0, ${holderPrefix.length + 10})`;

const objectVariables = {
  references: metadataOf("object", "ownerReferences", "[]"),
  oldReferences: metadataOf("oldObject", "ownerReferences", "[]"),
  nodes: `variables.labels.filter(key, ${isNodeLabel("key")})`,
  oldNodes: `variables.oldLabels.filter(key, ${isNodeLabel("key")})`,
  otherNodes: `variables.nodes.filter(key, !${isOwnNodeLabel("key")})`,
  oldOtherNodes: `variables.oldNodes.filter(key, !${isOwnNodeLabel("key")})`,
  otherRecords: othersOf("variables.references"),
  oldOtherRecords: othersOf("variables.oldReferences"),
  oldHolders: `variables.oldLabels.filter(key, key.matches('^${holderPrefix}[0-9a-f]{10}-'))`,
  oldOwnerLabels: "variables.oldLabels.filter(key, key.startsWith('owner.nodeward.dev/'))",
  isHeld: "size(variables.nodes) > size(variables.otherNodes)",
  wasHeld: `size(variables.oldNodes) > size(variables.oldOtherNodes) ||
    variables.oldReferences.exists(r, ${isRecord("r")} && ${isOwnRecordName("r.name")})`,
  wasOthers: "size(variables.oldOtherNodes) > 0",
  // Someone has stripped a node's label, and left the rest of its marks.
  hasStrayHolder: `size(variables.oldHolders.filter(key, !variables.oldHolders.exists(other,
    other < key && other.startsWith(${holdersNode("key")})))) > size(variables.oldNodes)`,
  keepsContent: `dyn(object).all(key, key == 'metadata' || key in dyn(oldObject) && dyn(object)[key] == dyn(oldObject)[key]) &&
    dyn(oldObject).all(key, key in dyn(object))`,
  // The holders of a shared object agree on replacing it by each asking for it.
  allRequestRecreate:
    "size(variables.oldHolders.filter(key, variables.oldLabels[key].startsWith('wants-'))) >= size(variables.oldNodes)",
  holdsData: `${isResource("", "namespaces", "persistentvolumeclaims", "persistentvolumes")} ||
    request.resource.group in ['apiextensions.k8s.io', '${borrowedApis.storage}']`,
  isNamespace: isResource("", "namespaces"),
};

/** A dry run changes nothing, and the agent makes some with a bare manifest. */
const upon = (operations: string[], expression: string): string =>
  `!(request.operation in ['${operations.join("', '")}']) || request.dryRun || (${expression})`;

/** The kinds whose objects stand for one node, and where they name it. */
const nodeFields: [{ group: string; plural: string }, string][] = [
  [{ group: "", plural: "nodes" }, "metadata.?name"],
  [nodeAgents, "metadata.?name"],
  [nodeMaintenances, "?spec.?nodeName"],
  [lvmVolumeGroups, "?spec.?local.?nodeName"],
  [blockDevices, "?status.?nodeName"],
];

const namesOwnNode = nodeFields
  .map(
    ([{ group, plural }, field]) => `(!(${isResource(group, plural)}) || [dyn(object), dyn(oldObject)].all(each,
    each == null || each.${field}.orValue(variables.node) == variables.node))`,
  )
  .join(" && ");

function objectChecks(namespace: string): Checks {
  return [
    [
      `(variables.isNamespace ? request.name : dyn(request)[?'namespace'].orValue('')) != '${namespace}'`,
      "works are never applied in Nodeward's own namespace",
    ],
    provesNode,
    ["dyn(request).?subResource.orValue('') == ''", "an agent may use no subresource, such as exec, token or status"],
    // A Role with a wildcard covers its Namespace too, and so that namespace's Pod Security labels.
    [
      "!variables.isNamespace || authorizer.group('').resource('namespaces').check('patch').allowed()",
      "an agent needs cluster-wide rights to change a Namespace",
    ],
    [namesOwnNode, "an agent may write no object that stands for another node"],
    [
      `!(${isResource(manifestWorks.group, manifestWorks.plural)}) ||
      ${hasStem("dyn(request)['namespace']", "variables.namespaceStem")}`,
      "an agent may write works only for its own node",
    ],
    [upon(["CREATE"], "variables.isHeld"), "an agent may make only objects that carry its node's label"],
    [
      upon(
        ["UPDATE"],
        `variables.wasHeld || variables.isHeld && !variables.wasOthers ||
        variables.keepsContent && (variables.isHeld || variables.hasStrayHolder)`,
      ),
      "an agent may change only objects that its node holds",
    ],
    [
      upon(
        ["CREATE", "UPDATE"],
        `size(variables.otherNodes) == size(variables.oldOtherNodes) &&
        variables.otherNodes.all(key, key in variables.oldLabels) &&
        (variables.otherRecords == variables.oldOtherRecords ||
        sets.equivalent(variables.otherRecords, variables.oldOtherRecords))`,
      ),
      "an agent may neither add nor remove another node's label or owner reference",
    ],
    // With an owner that then goes, the garbage collector would do the deleting.
    [
      upon(
        ["UPDATE"],
        "!variables.wasOthers || !variables.holdsData || variables.references.all(r, r in variables.oldReferences)",
      ),
      "an agent may give no owner to another node's data",
    ],
    [
      upon(
        ["DELETE"],
        `!variables.wasOthers ? variables.wasHeld || size(variables.oldOwnerLabels) > 0 :
        variables.wasHeld && !variables.holdsData &&
        (variables.allRequestRecreate || size(variables.oldOtherRecords) == 0 && size(variables.oldOwnerLabels) == 0)`,
      ),
      "an agent may delete only objects that its node holds and no other owns",
    ],
  ];
}

/**
 * Most of an agent's writes are to something that is its node's alone, before and after, and those pass every check.
 * The match condition spares them the checks, which cost the API server about as much as the rest of the write. It has
 * no variables, so `isOwn` is given `node` and `meta`.
 */
const isPlainlyOwn = (isOwn: string): string => `${claimedNode}.optMap(node, node != '' && size(node) <= 63 &&
  (oldObject == null ? request.operation == 'CREATE' : [dyn(oldObject).metadata].all(meta, ${isOwn})) &&
  (object == null ? request.operation == 'DELETE' : [dyn(object).metadata].all(meta, ${isOwn}))).orValue(false)`;
const isRecordNameOfNode = (name: string): string => isOwnRecordName(name, `(${namespaceStemOf("node")})`);

const plainRecordWrite = isPlainlyOwn(
  `meta.?labels[?'${labels.node}'].orValue('') == node && ${isRecordNameOfNode("meta.name")}`,
);

function plainObjectWrite(namespace: string): string {
  const special = ["namespaces", manifestWorks.plural, ...nodeFields.map(([{ plural }]) => plural)];
  return `!has(request.subResource) && dyn(request)[?'namespace'].orValue('') != '${namespace}' &&
    !(request.resource.resource in ['${special.join("', '")}']) &&
    ${isPlainlyOwn(`meta.?labels.orValue({}).filter(key, ${isNodeLabel("key")}) == ['${nodeLabelPrefix}' + node] &&
    meta.?ownerReferences.orValue([]).all(r, !(${isRecord("r")}) || ${isRecordNameOfNode("r.name")})`)}`;
}

interface Policy {
  matchConstraints: object;
  /** True only of writes that pass all the checks. */
  plainWrite: string;
  variables?: Record<string, string>;
  checks: Checks;
}

function policySpec(user: string, { matchConstraints, plainWrite, variables, checks }: Policy): object {
  const oneLine = (expression: string): string => expression.replace(/\n\s*/g, " ");
  return {
    failurePolicy: "Fail",
    matchConstraints,
    matchConditions: [
      { name: "needs-checking", expression: oneLine(`request.userInfo.username == '${user}' && !(${plainWrite})`) },
    ],
    variables: Object.entries({ ...nodeVariables, ...labelVariables, ...variables }).map(([name, expression]) => ({
      name,
      expression: oneLine(expression),
    })),
    validations: checks.map(([check, message]) => ({ expression: oneLine(check), message, reason: "Forbidden" })),
  };
}

/** The policies that confine the agents of an installation, and their bindings. */
export function agentPolicies(namespace: string, account: string): AnyObject[] {
  const user = `system:serviceaccount:${namespace}:${account}`;
  const { group, plural } = appliedManifestWorks;
  const everything = { apiGroups: ["*"], apiVersions: ["*"], resources: ["*/*"], operations: ["*"] };
  const records = { ...everything, apiGroups: [group], resources: [plural, `${plural}/status`] };
  const objects = { resourceRules: [everything], excludeResourceRules: [records] };
  return [
    ...enforcedPolicy(
      "agent-objects.nodeward.dev",
      policySpec(user, {
        matchConstraints: objects,
        plainWrite: plainObjectWrite(namespace),
        variables: objectVariables,
        checks: objectChecks(namespace),
      }),
    ),
    ...enforcedPolicy(
      "agent-records.nodeward.dev",
      policySpec(user, {
        matchConstraints: { resourceRules: [records] },
        plainWrite: plainRecordWrite,
        checks: recordChecks,
      }),
    ),
  ];
}
