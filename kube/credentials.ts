import { existsSync } from "node:fs";
import { readFile } from "node:fs/promises";
import type { OutgoingHttpHeaders } from "node:http";
import type { RequestOptions } from "node:https";
import { KubeConfig } from "@kubernetes/client-node/dist/config.js";
import type { Cluster, User } from "@kubernetes/client-node/dist/config_types.js";
import { type ExecPlugin, type ExecStatus, runExecPlugin } from "./exec-plugin.ts";
import { readClusterInfo, readKubeconfigs, readUserExtras, type UserExtras } from "./kubeconfig.ts";

/** How to reach an API server and prove who we are. */
export interface Credentials {
  server: string;
  /** Absent for those that come from no kubeconfig. */
  origin?: { files: string[]; context: string };
  /**
   * TLS options and headers, read afresh at each call so that rotated tokens and certificates are picked up. There is
   * an `agent` only where the way leads through a proxy.
   */
  load(): Promise<RequestOptions>;
}

/** Long enough that one command asks for one login. */
const pluginAnswerKeptMs = 10_000;

/** Whether this is a pod that has been given its service account's token. */
export function hasServiceAccount(env: NodeJS.ProcessEnv): boolean {
  const isPod = Boolean(env.KUBERNETES_SERVICE_HOST && env.KUBERNETES_SERVICE_PORT);
  return isPod && existsSync("/var/run/secrets/kubernetes.io/serviceaccount/token");
}

function readServiceAccount(): KubeConfig {
  const config = new KubeConfig();
  config.loadFromCluster();
  if (config.getCurrentCluster()?.server.includes("undefined"))
    throw new Error("not running in a pod: give --kubeconfig");
  return config;
}

/** `source` names where the configuration came from. */
function chosenIn(config: KubeConfig, source: string): { cluster: Cluster; user: User } {
  if (!config.currentContext) throw new Error(`${source} has no current context`);
  const context = config.getContextObject(config.currentContext);
  const named = `context ${JSON.stringify(config.currentContext)}`;
  if (!context) throw new Error(`${source} has no ${named}`);
  const cluster = config.getCurrentCluster();
  if (!cluster?.server.startsWith("https://")) throw new Error(`${source} has no https server for ${named}`);
  const user = config.getCurrentUser();
  if (!user) throw new Error(`${source} has no user for ${named}`);
  return { cluster, user };
}

function asUser({ token, clientCertificateData: cert, clientKeyData: key }: ExecStatus): Partial<User> {
  const encoded = (pem: string): string => Buffer.from(pem).toString("base64");
  return { token, ...(cert && key && { certData: encoded(cert), keyData: encoded(key) }) };
}

/** As with kubectl, the file wins, and the token stands in while the file is unreadable or empty. */
async function tokenOf({ token }: User, { tokenFile }: UserExtras): Promise<string | undefined> {
  if (!tokenFile) return token;
  try {
    return (await readFile(tokenFile, "utf8")).trim() || token;
  } catch (error) {
    if (token) return token;
    throw error;
  }
}

/** The API server percent-decodes the key. A header's name may hold no parentheses. */
function extraHeader(key: string): string {
  return `Impersonate-Extra-${encodeURIComponent(key).replaceAll("(", "%28").replaceAll(")", "%29")}`;
}

function impersonationOf({ name, impersonateUser }: User, extras: UserExtras): OutgoingHttpHeaders {
  const attributes = Object.entries({
    "Impersonate-Uid": String(extras["as-uid"] ?? ""),
    "Impersonate-Group": extras["as-groups"],
    ...Object.fromEntries(Object.entries(extras["as-user-extra"] ?? {}).map(([key, all]) => [extraHeader(key), all])),
  }).filter(([, value]) => value?.length);
  if (impersonateUser) return { "Impersonate-User": impersonateUser, ...Object.fromEntries(attributes) };
  if (attributes.length === 0) return {};
  throw new Error(`the kubeconfig's user ${JSON.stringify(name)} has as-uid, as-groups or as-user-extra without as`);
}

interface AuthProvider {
  name?: string;
  config?: object;
}

/** An issuer may void a refresh token once it is used. We do not write the kubeconfig, so kubectl would be locked out. */
function withoutRefreshToken(provider: AuthProvider | undefined): AuthProvider | undefined {
  return provider && { ...provider, config: { ...provider.config, "refresh-token": undefined } };
}

/** Where a provider gives nothing, client-node would call the API server as nobody. */
function checkProvided(provider: AuthProvider | undefined, { headers, cert, auth }: RequestOptions): void {
  if (!provider || cert || auth || (headers as OutgoingHttpHeaders).Authorization) return;
  const fix = provider.name === "oidc" ? "run any kubectl command to renew its id-token" : "use a credential plugin";
  throw new Error(`the kubeconfig's auth-provider ${JSON.stringify(provider.name)} gives no valid token: ${fix}`);
}

/** From kubeconfig files, or from the pod's service account when there is none. There is no further fallback. */
export function loadCredentials(kubeconfig: string | readonly string[] | undefined, context?: string): Credentials {
  const files = [kubeconfig ?? []].flat();
  const source = files.join(", ") || "the pod";
  const read = (): KubeConfig => {
    const config = kubeconfig === undefined ? readServiceAccount() : readKubeconfigs(files);
    if (context !== undefined) config.setCurrentContext(context);
    return config;
  };
  const first = read();
  const { server } = chosenIn(first, source).cluster;
  // `kubectl config use-context` must not send the next cluster's credentials to this one.
  const { currentContext } = first;
  let pluginAnswer: Promise<ExecStatus> | undefined;

  async function proofOf(user: User, extras: UserExtras, cluster: Cluster): Promise<Partial<User>> {
    const token = await tokenOf(user, extras);
    if (token || !user.exec) return { token };
    const forget = (): void => {
      pluginAnswer = undefined;
    };
    const plugin = user.exec as ExecPlugin;
    pluginAnswer ??= runExecPlugin(
      plugin,
      plugin.provideClusterInfo ? readClusterInfo(files, cluster) : undefined,
    ).finally(() => setTimeout(forget, pluginAnswerKeptMs).unref());
    return asUser(await pluginAnswer);
  }

  return {
    server,
    origin: files.length > 0 ? { files, context: currentContext } : undefined,
    async load() {
      const config = read();
      config.setCurrentContext(currentContext);
      const { cluster, user } = chosenIn(config, source);
      const extras = readUserExtras(files, user.name);
      const options: RequestOptions = { headers: impersonationOf(user, extras) };
      const authProvider = withoutRefreshToken(user.authProvider as AuthProvider | undefined);
      const proof = await proofOf(user, extras, cluster);
      config.users = [{ ...user, ...proof, authProvider, exec: undefined, impersonateUser: undefined }];
      await config.applyToHTTPSOptions(options);
      checkProvided(authProvider, options);
      const { ca, cert, key, pfx, auth, headers, servername, rejectUnauthorized } = options;
      const agent = cluster.proxyUrl ? options.agent : undefined;
      // As in Go, any certificate of the given CA is an anchor, also one that another has signed.
      const tls = { ca, cert, key, pfx, servername, rejectUnauthorized, allowPartialTrustChain: ca && true };
      const used = Object.entries({ ...tls, auth, headers, agent });
      return Object.fromEntries(used.filter(([, value]) => value !== undefined));
    },
  };
}
