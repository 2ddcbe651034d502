import { existsSync } from "node:fs";
import { readFile } from "node:fs/promises";
import type { OutgoingHttpHeaders } from "node:http";
import { homedir } from "node:os";
import { delimiter, join } from "node:path";
import { hubNames } from "../api/hub-names.ts";
import { type KubeObject, resourceOf } from "../api/object.ts";
import { ignoring } from "../kube/api-error.ts";
import { configMaps, endpointSlices } from "../kube/built-in.ts";
import type { KubeClient } from "../kube/client.ts";
import { type Credentials, hasServiceAccount, loadCredentials } from "../kube/credentials.ts";
import { readKubeconfigs } from "../kube/kubeconfig.ts";
import { type ChannelOptions, checkedToken } from "../proto/channel.ts";
import { withClient } from "./client.ts";
import type { PodPort, Tunnel } from "./connection-tunnel.ts";
import { readSandbox } from "./sandbox/directory.ts";

export interface ConnectionFlags {
  kubeconfig?: string;
  context?: string;
  hubNamespace?: string;
  hubAddress?: string;
  hubCaFile?: string;
  tokenFile?: string;
  dir?: string;
}

export interface HubAccess {
  address: string;
  ca: Buffer;
  token?: string;
  identity?: ChannelOptions["identity"];
  /** The kubeconfig's `as`, which the hub is not shown. */
  impersonated?: string;
  /** What `address` is the near end of. */
  tunnel?: Tunnel;
}

/** Each part is worked out only when a command needs it. */
export interface Connection {
  cluster(): Credentials;
  /** The names of the kubeconfig's contexts. */
  contexts(): string[];
  hubNamespace(): Promise<string>;
  /** Each call finds the present leader, and fresh credentials. */
  hub(): Promise<HubAccess>;
}

const defaultSandbox = ".sandbox";

/** A flag that is given wins over the sandbox's value. */
async function withSandbox(flags: ConnectionFlags, env: NodeJS.ProcessEnv): Promise<ConnectionFlags> {
  const { kubeconfig, context, hubNamespace, hubAddress, hubCaFile, tokenFile } = flags;
  const noFlags = ![kubeconfig, context, hubNamespace, hubAddress, hubCaFile, tokenFile, env.KUBECONFIG].some(Boolean);
  const dir = flags.dir ?? (noFlags && existsSync(join(defaultSandbox, "sandbox.json")) ? defaultSandbox : undefined);
  if (dir === undefined) return { ...flags };
  const sandbox = await readSandbox(dir);
  return { kubeconfig: sandbox.kubeconfig, hubAddress: sandbox.hub.address, hubCaFile: sandbox.hub.caFile, ...flags };
}

/** Undefined stands for the pod's service account. It never stands in for a kubeconfig or a context that was named. */
function kubeconfigFiles({ kubeconfig, context }: ConnectionFlags, env: NodeJS.ProcessEnv): string[] | undefined {
  const usual = env.KUBECONFIG ? env.KUBECONFIG.split(delimiter) : [join(homedir(), ".kube", "config")];
  const named = kubeconfig === undefined ? usual : [kubeconfig];
  const files = named.filter((file) => existsSync(file));
  if (files.length > 0) return files;
  if (![kubeconfig, context, env.KUBECONFIG].some(Boolean) && hasServiceAccount(env)) return undefined;
  throw new Error(`there is no kubeconfig at ${named.join(" or ")}: give --kubeconfig`);
}

type CallerIdentity = Pick<HubAccess, "token" | "identity" | "impersonated">;

/** The hub is shown the credentials that the API server is shown, and judges their holder. */
async function identityOf(credentials: Credentials): Promise<CallerIdentity> {
  const { headers = {}, cert, key } = await credentials.load();
  const bearer = /^Bearer (.+)$/s.exec(String((headers as OutgoingHttpHeaders).Authorization ?? ""))?.[1];
  const token = bearer && checkedToken(bearer, "the kubeconfig");
  const identity = Buffer.isBuffer(cert) && Buffer.isBuffer(key) ? { cert, key } : undefined;
  const impersonated = (headers as OutgoingHttpHeaders)["Impersonate-User"]?.toString();
  if (token || identity) return { token, identity, impersonated };
  throw new Error("the kubeconfig's user has neither a token nor a client certificate: give --token-file");
}

export async function resolveConnection(given: ConnectionFlags, env: NodeJS.ProcessEnv): Promise<Connection> {
  const flags = await withSandbox(given, env);
  const { hubAddress, hubCaFile, tokenFile } = flags;
  let credentials: Credentials | undefined;
  let tunnel: Tunnel | undefined;

  function cluster(): Credentials {
    credentials ??= loadCredentials(kubeconfigFiles(flags, env), flags.context);
    return credentials;
  }

  async function hubNamespace(): Promise<string> {
    flags.hubNamespace ??= await withClient(cluster(), findHubNamespace);
    return flags.hubNamespace;
  }

  async function route(): Promise<Omit<HubAccess, keyof CallerIdentity>> {
    const givenCa = hubCaFile === undefined ? undefined : await readFile(hubCaFile);
    if (hubAddress && givenCa) return { address: hubAddress, ca: givenCa };
    const namespace = await hubNamespace();
    return withClient(cluster(), async (client) => {
      const published = givenCa ? { ca: givenCa } : await readPublished(client, namespace);
      const address = hubAddress ?? published.address;
      if (address) return { address, ca: published.ca };
      const target = await findLeader(client, namespace);
      const { Tunnel } = await import("./connection-tunnel.ts");
      tunnel ??= new Tunnel(cluster());
      tunnel.target = target;
      return { address: await tunnel.address(), ca: published.ca, tunnel };
    });
  }

  async function caller(): Promise<CallerIdentity> {
    return tokenFile ? { token: checkedToken(await readFile(tokenFile, "utf8"), tokenFile) } : identityOf(cluster());
  }

  const contexts = (): string[] => readKubeconfigs(kubeconfigFiles(flags, env) ?? []).contexts.map(({ name }) => name);

  return { cluster, contexts, hubNamespace, hub: async () => ({ ...(await caller()), ...(await route()) }) };
}

const clusterRoleBindings = resourceOf<KubeObject & { subjects?: { namespace?: string }[] }>(
  { apiVersion: "rbac.authorization.k8s.io/v1", kind: "ClusterRoleBinding" },
  false,
);

/**
 * Goes by the hub's ClusterRoleBinding, which only an admin can write. A search of all namespaces would let anyone who
 * can make a ConfigMap collect our users' tokens.
 */
async function findHubNamespace(client: KubeClient): Promise<string> {
  const binding = await ignoring([403], client.get(clusterRoleBindings, { name: hubNames.clusterRoleBinding }));
  return binding?.subjects?.[0]?.namespace ?? "nodeward-system";
}

/** `address` is there for a hub that runs in no pod. */
async function readPublished(client: KubeClient, namespace: string): Promise<{ ca: Buffer; address?: string }> {
  const { "ca.crt": ca, address } =
    (await client.get(configMaps, { name: hubNames.caConfigMap, namespace }))?.data ?? {};
  if (ca) return { ca: Buffer.from(ca), address };
  const absent = `no hub has published its CA in ConfigMap ${namespace}/${hubNames.caConfigMap}`;
  throw new Error(`${absent}: give --hub-namespace, or --hub-address and --hub-ca-file`);
}

async function findLeader(client: KubeClient, namespace: string): Promise<PodPort> {
  const slice = await client.get(endpointSlices, { name: hubNames.service, namespace });
  const name = slice?.endpoints?.[0]?.targetRef?.name;
  const port = slice?.ports?.find((each) => each.name === hubNames.port)?.port;
  if (name && port) return { namespace, name, port };
  throw new Error(`no hub leads in namespace ${namespace} just now: check its pods, or give --hub-address`);
}
