import { agentPolicies } from "../../api/agent-policy.ts";
import { type Finding, isTrue } from "../../api/conditions.ts";
import { crdOf } from "../../api/crd.ts";
import { hubPolicy } from "../../api/hub-policy.ts";
import { apiObjects } from "../../api/installation.ts";
import { keepPolicy } from "../../api/keep-policy.ts";
import { kinds } from "../../api/kinds/index.ts";
import { type AnyObject, isDeleting, type KubeObject, resourceOf } from "../../api/object.ts";
import { nodeAgents } from "../../api/resources.ts";
import { type Rule, rights } from "../../api/rights.ts";
import { someOf } from "../../api/wording.ts";
import { customResourceDefinitions } from "../../kube/built-in.ts";
import { isAllowed } from "../../kube/reviews.ts";
import {
  type CheckContext,
  failed,
  isInUse,
  ok,
  reinstall,
  unless,
  type Verdict,
  type Workload,
  warning,
} from "./check.ts";

const oldestMinor = 32;

export async function checkKubernetes({ client }: CheckContext): Promise<Verdict[]> {
  const { gitVersion = "", minor = "" } = await client.request<Record<string, string>>({
    method: "GET",
    path: "/version",
  });
  if (Number.parseInt(minor, 10) >= oldestMinor) return [ok(gitVersion)];
  return [failed(`${gitVersion} is not supported`, `upgrade the cluster to 1.${oldestMinor} or later`)];
}

interface Schema {
  properties?: Record<string, Schema>;
  items?: Schema;
}

interface Crd extends KubeObject {
  spec?: { versions: { name: string; served: boolean; schema?: { openAPIV3Schema?: Schema } }[] };
  status?: { conditions?: Finding[] };
}

function schemaOf(crd: Crd, version: string): Schema | undefined {
  return crd.spec?.versions.find(({ name, served }) => name === version && served)?.schema?.openAPIV3Schema;
}

/** The API server would silently drop these from every write. */
function fieldsLacking(installed: Schema, wanted: Schema, path = ""): string[] {
  if (wanted.items) return fieldsLacking(installed.items ?? {}, wanted.items, path);
  return Object.entries(wanted.properties ?? {}).flatMap(([name, inner]) => {
    const present = installed.properties?.[name];
    return present ? fieldsLacking(present, inner, `${path}${name}.`) : [path + name];
  });
}

function crdVerdict(
  wanted: Crd,
  installed: Crd | undefined,
  { group, version }: { group: string; version: string },
): Verdict | false {
  const { name } = wanted.metadata;
  if (!installed) return failed(`${name} is not installed`, reinstall);
  if (isDeleting(installed)) return failed(`${name} is being deleted`, `wait until it is gone, then ${reinstall}`);
  const schema = schemaOf(installed, version);
  if (!schema || !isTrue(installed.status?.conditions, "Established")) {
    return failed(`${name} does not serve ${version}`, `see kubectl describe crd ${name}, and ${reinstall}`);
  }
  // A borrowed kind's CRD may be that of its owners.
  const lacking = group === nodeAgents.group ? fieldsLacking(schema, schemaOf(wanted, version) ?? {}) : [];
  return lacking.length > 0 && failed(`${name} is older than this command: it lacks ${someOf(lacking)}`, reinstall);
}

export async function checkCrds(context: CheckContext): Promise<Verdict[]> {
  const isUsed = await isInUse(context);
  const verdicts = kinds
    .filter(({ resource }) => isUsed(resource))
    .map(async (kind) => {
      const wanted = crdOf(kind);
      return crdVerdict(wanted, await context.client.get(customResourceDefinitions, wanted.metadata), kind.resource);
    });
  return unless(await Promise.all(verdicts), `all ${verdicts.length} are served`);
}

const apiVersion = "admissionregistration.k8s.io/v1";
const policies = resourceOf({ apiVersion, kind: "ValidatingAdmissionPolicy" }, false);
const bindings = resourceOf<KubeObject & { spec?: { policyName?: string; validationActions?: string[] } }>(
  { apiVersion, kind: "ValidatingAdmissionPolicyBinding" },
  false,
);

export function accountOf(workload: Workload | undefined, usual: string): string {
  return workload?.spec.template.spec.serviceAccountName ?? usual;
}

export async function checkPolicies(context: CheckContext): Promise<Verdict[]> {
  const [apis, agents, installed, bound] = await Promise.all([
    context.apis(),
    context.daemonSet(),
    context.all(policies),
    context.all(bindings),
  ]);
  const ofKinds = [...apiObjects()].filter(([file]) => apis.includes("works") || !file.includes("manifestwork"));
  const ofChart: AnyObject[] = agents
    ? [...agentPolicies(context.namespace, accountOf(agents, "")), ...hubPolicy(context.namespace, ""), ...keepPolicy()]
    : [];
  const wanted = [...ofKinds.flatMap(([, objects]) => objects), ...ofChart].filter(
    ({ kind }) => kind === policies.kind,
  );
  const verdicts = wanted.map(({ metadata: { name } }) => {
    if (!installed.some(({ metadata }) => metadata.name === name)) return failed(`${name} is not installed`, reinstall);
    const isEnforced = bound.some(({ spec }) => spec?.policyName === name && spec.validationActions?.includes("Deny"));
    return !isEnforced && failed(`${name} refuses nothing, as no binding of it has the action Deny`, reinstall);
  });
  return unless(verdicts, `all ${wanted.length} are enforced`);
}

export interface Right {
  verb: string;
  group: string;
  resource: string;
  subresource?: string;
  name?: string;
  namespace?: string;
}

function rightsIn(rules: readonly Rule[], namespace?: string): Right[] {
  return rules.flatMap(({ apiGroups: [group = ""], resources, verbs, resourceNames: [name] = [] }) =>
    resources.flatMap((path) => {
      const [resource = "", subresource] = path.split("/");
      return verbs.map((verb) => ({ verb, group, resource, subresource, name, namespace }));
    }),
  );
}

function described({ verb, resource, subresource, name, namespace }: Right): string {
  return [verb, subresource ? `${resource}/${subresource}` : resource, name, namespace && `in ${namespace}`]
    .filter(Boolean)
    .join(" ");
}

const reviewsAtOnce = 16;

/** Asks the API server, so that it holds for any authorizer and however the roles are cut. */
export async function refusedTo(
  { client, namespace }: CheckContext,
  account: string,
  asked: readonly Right[],
): Promise<Right[]> {
  const user = `system:serviceaccount:${namespace}:${account}`;
  const groups = ["system:authenticated", "system:serviceaccounts", `system:serviceaccounts:${namespace}`];
  const refused: Right[] = [];
  for (let at = 0; at < asked.length; at += reviewsAtOnce) {
    const some = asked.slice(at, at + reviewsAtOnce);
    const answers = await Promise.all(
      some.map((resourceAttributes) => isAllowed(client, { user, groups, resourceAttributes })),
    );
    refused.push(...some.filter((_, index) => !answers[index]));
  }
  return refused;
}

function refusal(account: string, refused: readonly Right[]): string {
  return `the account ${account} may not ${someOf(refused.map(described), 5)}`;
}

async function rightsVerdict(
  context: CheckContext,
  account: string,
  needed: readonly Right[],
): Promise<Verdict | false> {
  const refused = await refusedTo(context, account, needed);
  return refused.length > 0 && failed(refusal(account, refused), reinstall);
}

const roleBindings = resourceOf<KubeObject & { subjects?: { name: string; namespace?: string }[] }>({
  apiVersion: "rbac.authorization.k8s.io/v1",
  kind: "RoleBinding",
});

/** Wherever the agents may make pods or Jobs, the hub tries a rollout's before it drains a node. */
async function dryRunVerdict(context: CheckContext, hub: string, agents: string): Promise<Verdict | false> {
  const bound = await context.all(roleBindings, ({ metadata, subjects = [] }) =>
    subjects.some(({ name, namespace }) => name === agents && namespace === context.namespace)
      ? [metadata.namespace]
      : [],
  );
  const places = [undefined, ...new Set(bound.flat())];
  const lacking = await refusedTo(
    context,
    hub,
    places.flatMap((place) => rightsIn(rights.hubInWorkNamespace, place)),
  );
  const needless = await refusedTo(context, agents, lacking);
  const refused = lacking.filter((right) => !needless.includes(right));
  const fix = "list the namespace in the value agent.workNamespaces, or set agent.clusterWideRights";
  return (
    refused.length > 0 &&
    warning(`${refusal(hub, refused)}, so a rollout that drains nodes cannot try its pods first`, fix)
  );
}

export async function checkRights(context: CheckContext): Promise<Verdict[]> {
  const [apis, hub, agents] = await Promise.all([context.apis(), context.deployment(), context.daemonSet()]);
  const ofHub = [
    ...rightsIn([...rights.hub, ...apis.flatMap((api) => rights.hubControllers[api])]),
    ...rightsIn(rights.hubInOwnNamespace, context.namespace),
    ...rightsIn(rights.hubInKubeSystem, "kube-system"),
  ];
  const ofAgents = [
    ...rightsIn(apis.includes("works") ? rights.agent : []),
    ...rightsIn(rights.agentInOwnNamespace, context.namespace),
  ];
  const [hubAccount, agentAccount] = [accountOf(hub, "nodeward-hub"), accountOf(agents, "nodeward-agent")];
  const verdicts = await Promise.all([
    rightsVerdict(context, hubAccount, ofHub),
    rightsVerdict(context, agentAccount, ofAgents),
    apis.includes("works") && apis.includes("maintenance") && dryRunVerdict(context, hubAccount, agentAccount),
  ]);
  return unless(verdicts, "the hub and the agents have all that they need");
}
