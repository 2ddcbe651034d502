import { limits } from "./limits.ts";
import { annotations, labels } from "./names.ts";
import type { AnyObject } from "./object.ts";
import { enforcedPolicy, ruleFor } from "./policy.ts";
import { appliedManifestWorks, manifestWorks } from "./resources.ts";

/**
 * What admission refuses in a ManifestWork. Kubernetes 1.32 accepts only the CEL of 1.31 in a new policy, which has
 * no sorting and no two-variable comprehensions. Each check looks only at what the request changes, so that a work
 * stored before the policy can still lose its finalizer.
 */

const name = "manifestworks.nodeward.dev";
const blockSize = 25;
const gracePeriodPattern = "^(off|0|(([0-9]+([.][0-9]*)?|[.][0-9]+)(ns|us|µs|ms|s|m|h))+)$";

const manifestsOf = (work: string): string => `dyn(${work}).?spec.?workload.?manifests.orValue([])`;
const executorOf = (work: string): string => `dyn(${work}).?spec.?executor.?subject.?serviceAccount`;
const gracePeriodOf = (work: string): string =>
  `dyn(${work}).metadata.?annotations[?'${annotations.evictionGracePeriod}'].orValue('off')`;
const deleteOptionOf = (work: string): string => `dyn(${work}).?spec.?deleteOption.orValue({})`;
const changed = (partOf: (work: string) => string): string =>
  `(oldObject == null || ${partOf("object")} != ${partOf("oldObject")})`;

function multiplesOf(step: number, below: number): string {
  return `[${Array.from({ length: Math.ceil(below / step) }, (_, at) => at * step).join(", ")}]`;
}

/** What `manifestChecks` need, given the variables `manifests` and `manifestsChanged`. */
export const manifestVariables = {
  // Without the version: two versions would be two manifests for one object.
  identities: `variables.manifests.map(m,
    m.kind + (m.apiVersion.contains('/') ? '.' + m.apiVersion.split('/')[0] : '') + ' ' +
    m.?metadata[?'namespace'].orValue('') + '/' + m.?metadata.?name.orValue(''))`,
  // Comparing all pairs of 500 is past CEL's cost limit. `in` costs one per item, so blocks are searched with that.
  blocks: `size(variables.identities) <= ${blockSize} ? [variables.identities] :
    ${multiplesOf(blockSize, limits.manifestsPerWork)}.filter(start, start < size(variables.identities)).map(start,
    ${multiplesOf(1, blockSize)}.filter(at, start + at < size(variables.identities))
    .map(at, variables.identities[start + at]))`,
  twiceInBlock: `variables.blocks.map(block, block.filter(id, !block.exists_one(other, other == id)))
    .filter(ids, size(ids) > 0)`,
  inTwoBlocks: `size(variables.blocks) == 1 ? [] :
    variables.blocks.map(block, block.filter(id, !variables.blocks.exists_one(other, id in other)))
    .filter(ids, size(ids) > 0)`,
  // CEL cannot write JSON. `format` comes close, but for a space after each comma, and `size` counts characters.
  text: "'%s'.format([variables.manifests])",
};

const variables = {
  manifests: manifestsOf("object"),
  manifestsChanged: changed(manifestsOf),
  ...manifestVariables,
  deleteOption: deleteOptionOf("object"),
  deleteOptionChanged: changed(deleteOptionOf),
  account: `${executorOf("object")}
    .optMap(account, 'system:serviceaccount:' + account['namespace'] + ':' + account.name).orValue('')`,
};

export interface Validation {
  expression: string;
  message: string;
  messageExpression?: string;
  reason?: "Forbidden";
}

export const manifestChecks = (field: string): Validation[] => [
  { expression: "size(variables.manifests) > 0", message: `${field} must not be empty` },
  {
    expression: "variables.manifests.all(m, m.?metadata.?generateName.orValue('') == '')",
    message: `${field}: a manifest must not set metadata.generateName`,
  },
  {
    expression: "variables.manifests.all(m, m.?metadata.?name.orValue('') != '')",
    message: `${field}: every manifest needs metadata.name`,
  },
  {
    expression: "size(variables.twiceInBlock) == 0 && size(variables.inTwoBlocks) == 0",
    message: `${field}: two manifests name the same object`,
    messageExpression: `!variables.manifestsChanged ? '' : '${field}: two manifests name the same object, ' +
      (variables.twiceInBlock + variables.inTwoBlocks)[?0][?0].orValue('')`,
  },
  {
    expression: `size(variables.text) <= ${limits.workBytes} ||
      size(variables.text.replace(', ', ',')) - size(variables.manifests) - 1 <= ${limits.workBytes}`,
    message: `${field} is past the limit of ${limits.workBytes} bytes (500 KiB)`,
  },
];

const orphaningRules = "variables.deleteOption.?selectivelyOrphans.?orphaningRules.orValue([])";

/** Rules that could never keep anything. They need the variables `deleteOption` and `deleteOptionChanged`. */
export function orphaningChecks(field: string): Validation[] {
  const ofRules = `${field}.selectivelyOrphans.orphaningRules`;
  const policy = "variables.deleteOption.?propagationPolicy.orValue('Foreground')";
  const checks: [string, string][] = [
    [
      `size(${orphaningRules}) == 0 || ${policy} != 'Foreground'`,
      `${ofRules} count only with ${field}.propagationPolicy: SelectivelyOrphan`,
    ],
    [
      `${orphaningRules}.all(r, r.name != '' && !r.name.contains('/') &&
        !(r.name + r[?'namespace'].orValue('')).contains('*'))`,
      `${ofRules}: name and namespace must be exact, without *; to keep all objects, set propagationPolicy: Orphan`,
    ],
    [
      `${orphaningRules}.all(r, r.resource.matches('^[a-z][-a-z0-9]*$'))`,
      `${ofRules}: resource must be a plural in lower case, such as persistentvolumeclaims, and not a kind`,
    ],
    [
      `${orphaningRules}.all(r, r.?group.orValue('').matches('^[-a-z0-9.]*$') && !(r.?group.orValue('') in ['v1', 'core']))`,
      `${ofRules}: group must have no version, and is empty for the core group`,
    ],
  ];
  return checks.map(([check, message]) => ({ expression: `!variables.deleteOptionChanged || (${check})`, message }));
}

const validations: Validation[] = [
  ...orphaningChecks("spec.deleteOption"),
  ...manifestChecks("spec.workload.manifests").map((check) => ({
    ...check,
    expression: `!variables.manifestsChanged || (${check.expression})`,
  })),
  {
    expression: `!${changed(gracePeriodOf)} || ${gracePeriodOf("object")}.matches('${gracePeriodPattern}')`,
    message: `annotation ${annotations.evictionGracePeriod} must be off, or a duration like 90s, 15m or 1h30m`,
  },
  {
    expression: `variables.account == '' || !${changed(executorOf)} ||
      authorizer.group('${manifestWorks.group}').resource('${manifestWorks.plural}').namespace(request.namespace)
      .name(variables.account).check('execute-as').allowed()`,
    reason: "Forbidden",
    message: "spec.executor: you need the verb execute-as for this service account",
    messageExpression: `'spec.executor: ' + request.userInfo.username + ' needs the verb execute-as on the ' +
      '${manifestWorks.plural} resource name ' + variables.account + ' in namespace ' + request.namespace`,
  },
];

/**
 * True of most works, and only of ones that pass every validation. As part of the match condition it spares them the
 * validations, which cost the API server almost as much as the rest of a create.
 */
const plainlyValid = `!${executorOf("object")}.hasValue() && ${gracePeriodOf("object")} == 'off' &&
  !has(${deleteOptionOf("object")}.selectivelyOrphans) && [${manifestsOf("object")}].all(ms, size(ms) > 0 && size(ms) <= ${blockSize} &&
  ms.all(m, m.?metadata.?name.orValue('') != '' && !has(m.metadata.generateName)) &&
  ms.all(m, ms.exists_one(other, other.metadata.name == m.metadata.name && other.kind == m.kind)) &&
  size('%s'.format([ms])) <= ${limits.workBytes})`;

function oneLine(expression: string): string {
  return expression.replace(/\n\s*(\.?)/g, (_, dot: string) => dot || " ");
}

/** The part of a policy's spec that holds its CEL. */
export function checksOf(named: Record<string, string>, checks: Validation[]): object {
  return {
    variables: Object.entries(named).map(([variable, cel]) => ({ name: variable, expression: oneLine(cel) })),
    validations: checks.map(({ expression, messageExpression, ...rest }) => ({
      expression: oneLine(expression),
      ...rest,
      ...(messageExpression ? { messageExpression: oneLine(messageExpression) } : {}),
    })),
  };
}

/**
 * The garbage collector takes its `orphan` finalizer off at once, since nothing refers to the object. So no hub could
 * be sure to see that the objects were to stay. `specPath` leads to the work's spec.
 */
export function cascadeCheck(specPath: string): Validation {
  const patch = [...specPath.split("."), "deleteOption", "propagationPolicy"].reduceRight(
    (inner, key) => `{"${key}":${inner}}`,
    '"Orphan"',
  );
  return {
    expression: `dyn(oldObject).?${specPath.replaceAll(".", ".?")}.?deleteOption.?propagationPolicy.orValue('') == 'Orphan' ||
      !dyn(request).?options.?orphanDependents.orValue(dyn(request).?options.?propagationPolicy.orValue(
      'orphan' in dyn(oldObject).metadata.?finalizers.orValue([]) ? 'Orphan' : '') == 'Orphan')`,
    message: `--cascade=orphan alone would not keep the objects; first run kubectl patch with --type merge -p '${patch}'`,
  };
}

/** The ValidatingAdmissionPolicies for ManifestWorks, and their bindings. */
export function workPolicy(): AnyObject[] {
  const anyChange = `oldObject == null || object.metadata.generation != oldObject.metadata.generation ||
    ${gracePeriodOf("object")} != ${gracePeriodOf("oldObject")}`;
  const spec = {
    failurePolicy: "Fail",
    matchConstraints: { resourceRules: [ruleFor(manifestWorks, "CREATE", "UPDATE")] },
    matchConditions: [{ name: "needs-checking", expression: oneLine(`(${anyChange}) && !(${plainlyValid})`) }],
    ...checksOf(variables, validations),
  };
  const deletion = {
    failurePolicy: "Fail",
    matchConstraints: {
      resourceRules: [ruleFor(manifestWorks, "DELETE")],
      namespaceSelector: { matchLabels: { [labels.workNamespace]: "true" } },
    },
    ...checksOf({}, [cascadeCheck("spec")]),
  };
  return [...enforcedPolicy(name, spec), ...enforcedPolicy(`delete.${name}`, deletion)];
}

/** In the foreground, the garbage collector deletes what refers to a record without waiting for our finalizer. */
export function recordPolicy(): AnyObject[] {
  return enforcedPolicy("appliedmanifestworks.nodeward.dev", {
    failurePolicy: "Fail",
    matchConstraints: {
      resourceRules: [ruleFor(appliedManifestWorks, "DELETE")],
      objectSelector: { matchExpressions: [{ key: labels.node, operator: "Exists" }] },
    },
    validations: [
      {
        expression: "dyn(request).?options.?propagationPolicy.orValue('') != 'Foreground'",
        message:
          "deleting a record in the foreground would delete its objects: leave out --cascade or, to destroy them and their data, delete the ManifestWork instead",
      },
    ],
  });
}
