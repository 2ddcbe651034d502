import { readFile, writeFile } from "node:fs/promises";
import { agentPolicies } from "../../api/agent-policy.ts";
import { csiDriverName } from "../../api/csi-names.ts";
import { hubPolicy } from "../../api/hub-policy.ts";
import { installedLabels } from "../../api/install-names.ts";
import { apiObjects } from "../../api/installation.ts";
import { type AnyObject, resourceOf } from "../../api/object.ts";
import { appliedManifestWorks, manifestWorks } from "../../api/resources.ts";
import { type Rule, rights } from "../../api/rights.ts";
import { hasCode, ignoring } from "../../kube/api-error.ts";
import { customResourceDefinitions, namespaces } from "../../kube/built-in.ts";
import { apiPath, type KubeClient, pathSegment } from "../../kube/client.ts";
import { waitFor } from "../poll.ts";

export const systemNamespace = "nodeward-system";
export const hubAccount = "nodeward-hub";
export const agentAccount = "nodeward-agent";

function apply(client: KubeClient, object: AnyObject): Promise<AnyObject> {
  return client.apply(resourceOf(object), object, { fieldManager: "nodeward-sandbox", force: true });
}

/** Installs our kinds and their policies, and returns when the kinds are served and the policies in force. */
export async function installApi(client: KubeClient): Promise<void> {
  await Promise.all([...apiObjects().values()].flat().map((object) => install(client, object)));
  await untilApiIsServed(client);
}

export async function untilApiIsServed(client: KubeClient): Promise<void> {
  const crds = [...apiObjects().values()].flat().filter(({ kind }) => kind === customResourceDefinitions.kind);
  await Promise.all(crds.map((crd) => waitFor(`${crd.metadata.name} to be served`, () => isServed(client, crd))));
  await waitFor("the admission policies to be in force", () => refusesEmptyWork(client));
}

/** The API server loads policies once a second, and only a refusal shows that it has. */
async function refusesEmptyWork(client: KubeClient): Promise<boolean> {
  const work = { metadata: { name: "probe", namespace: "kube-system" }, spec: { workload: { manifests: [] } } };
  return (await ignoring([422], client.create(manifestWorks, work, { dryRun: true }))) === undefined;
}

async function isServed(client: KubeClient, crd: AnyObject): Promise<boolean> {
  const { group, names, versions } = crd.spec as {
    group: string;
    names: { plural: string };
    versions: [{ name: string }];
  };
  const path = apiPath({ group, version: versions[0].name });
  const { resources } = await client.request<{ resources: { name: string }[] }>({ method: "GET", path });
  if (!resources.some(({ name }) => name === names.plural)) return false;
  // The first request starts the kind's watch cache.
  await client.request({ method: "GET", path: `${path}/${names.plural}`, query: { limit: "1" } });
  return true;
}

/** Marked as the chart's objects are, so that `nodeward uninstall` finds it. */
function install(client: KubeClient, object: AnyObject): Promise<AnyObject> {
  const labels = { ...object.metadata.labels, ...installedLabels };
  return apply(client, { ...object, metadata: { ...object.metadata, labels } });
}

/** What the scheduler reads of the chart's CSIDriver. Without it, it would choose nodes that have no room. */
export async function installDriver(client: KubeClient): Promise<void> {
  const spec = { attachRequired: false, storageCapacity: true };
  await install(client, {
    apiVersion: "storage.k8s.io/v1",
    kind: "CSIDriver",
    metadata: { name: csiDriverName },
    spec,
  });
}

/** An account in the system namespace, with no rights. */
export async function createAccount(client: KubeClient, name: string): Promise<void> {
  await install(client, { apiVersion: "v1", kind: "ServiceAccount", metadata: { name, namespace: systemNamespace } });
}

const rbacGroup = "rbac.authorization.k8s.io";

/** Binds an account in the system namespace to a role, in one namespace or everywhere. */
async function bind(client: KubeClient, account: string, role: AnyObject, name = role.metadata.name): Promise<void> {
  await install(client, {
    apiVersion: `${rbacGroup}/v1`,
    kind: `${role.kind}Binding`,
    metadata: { ...role.metadata, name },
    roleRef: { apiGroup: rbacGroup, kind: role.kind, name: role.metadata.name },
    subjects: [{ kind: "ServiceAccount", name: account, namespace: systemNamespace }],
  });
}

export async function grant(client: KubeClient, account: string, rules: Rule[], namespace?: string): Promise<void> {
  const kind = namespace ? "Role" : "ClusterRole";
  const role = { apiVersion: `${rbacGroup}/v1`, kind, metadata: { name: account, namespace }, rules };
  await Promise.all([install(client, role), bind(client, account, role)]);
}

/** The system namespace and the two programs' accounts, with the chart's rights and policies for `clusterWideRights`. */
export async function installAccounts(client: KubeClient): Promise<void> {
  await ignoring([409], client.create(namespaces, { metadata: { name: systemNamespace } }));
  const clusterAdmin = { kind: "ClusterRole", metadata: { name: "cluster-admin" } };
  await Promise.all([
    createAccount(client, hubAccount),
    createAccount(client, agentAccount),
    grant(client, hubAccount, [
      ...rights.hub,
      ...Object.values(rights.hubControllers).flat(),
      ...rights.hubInWorkNamespace,
    ]),
    grant(client, hubAccount, rights.hubInOwnNamespace, systemNamespace),
    grant(client, hubAccount, rights.hubInKubeSystem, "kube-system"),
    grant(client, agentAccount, rights.agent),
    grant(client, agentAccount, rights.agentInOwnNamespace, systemNamespace),
    bind(client, agentAccount, clusterAdmin, `${agentAccount}-cluster-wide`),
    ...hubPolicy(systemNamespace, hubAccount).map((object) => install(client, object)),
    installAgentPolicies(client),
  ]);
}

/** The records' policy goes last, so that its refusal shows both to be in force. */
async function installAgentPolicies(client: KubeClient): Promise<void> {
  for (const object of agentPolicies(systemNamespace, agentAccount)) await install(client, object);
  await waitFor("the agents' policies to be in force", () => refusesNamelessAgent(client));
}

/** The policies refuse an agent that proves no node. RBAC would too, while it lags, but without naming a cause. */
export async function refusesNamelessAgent(client: KubeClient): Promise<boolean> {
  const headers = { "impersonate-user": `system:serviceaccount:${systemNamespace}:${agentAccount}` };
  const probe = { metadata: { name: "probe" }, spec: { hubHash: "0", agentID: "probe", manifestWorkName: "probe" } };
  const refusal = await client
    .create(appliedManifestWorks, probe, { dryRun: true, headers })
    .catch((error: unknown) => error);
  return hasCode(refusal, 403) && refusal.causes.length > 0;
}

export function createNode(client: KubeClient, name: string, labels: Record<string, string> = {}): Promise<AnyObject> {
  return apply(client, { apiVersion: "v1", kind: "Node", metadata: { name, labels } });
}

export interface TokenRequest {
  /** Default: the agents' account. */
  account?: string;
  /** Default: the system namespace. */
  namespace?: string;
  /** The Node to bind the token to, which must exist. Default: none. */
  node?: string;
  /** Default: the API server. */
  audience?: string;
  /** At least 600. Default: a year. */
  expirationSeconds?: number;
}

export async function issueToken(client: KubeClient, request: TokenRequest): Promise<string> {
  const { account = agentAccount, namespace = systemNamespace, node, audience } = request;
  const spec = {
    audiences: audience === undefined ? [] : [audience],
    expirationSeconds: request.expirationSeconds ?? 365 * 86_400,
    boundObjectRef: node === undefined ? undefined : { apiVersion: "v1", kind: "Node", name: node },
  };
  const { status } = await client.request<{ status: { token: string } }>({
    method: "POST",
    path: `/api/v1/namespaces/${pathSegment(namespace)}/serviceaccounts/${pathSegment(account)}/token`,
    body: { apiVersion: "authentication.k8s.io/v1", kind: "TokenRequest", spec },
  });
  return status.token;
}

export async function writeKubeconfig(
  path: string,
  { server, caFile, token }: { server: string; caFile: string; token: string },
): Promise<string> {
  const name = "nodeward-sandbox";
  const config = {
    apiVersion: "v1",
    kind: "Config",
    clusters: [{ name, cluster: { server, "certificate-authority-data": await readFile(caFile, "base64") } }],
    users: [{ name, user: { token } }],
    contexts: [{ name, context: { cluster: name, user: name } }],
    "current-context": name,
  };
  await writeFile(path, `${JSON.stringify(config, null, 2)}\n`, { mode: 0o600 });
  return path;
}
