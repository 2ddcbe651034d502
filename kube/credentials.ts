import { readFile } from "node:fs/promises";
import type { RequestOptions } from "node:https";
import { dirname, resolve } from "node:path";
import { KubeConfig } from "@kubernetes/client-node/dist/config.js";
import { messageOf } from "./log.ts";

/** How to reach an API server and prove who we are. */
export interface Credentials {
  server: string;
  /** TLS options and headers, read afresh at each call so that rotated tokens and certificates are picked up. */
  load(): Promise<RequestOptions>;
}

function readKubeconfig(file: string): KubeConfig {
  const config = new KubeConfig();
  try {
    config.loadFromFile(file);
  } catch (error) {
    // The YAML parser's message quotes the lines around the mistake, which may hold a token.
    throw new Error(`cannot read the kubeconfig ${file}: ${messageOf(error).split("\n", 1)[0]}`);
  }
  return config;
}

/** As with kubectl, the first file that defines a name wins. */
function readKubeconfigs(files: readonly string[]): KubeConfig {
  const parts = files.map(readKubeconfig);
  const config = new KubeConfig();
  config.loadFromOptions({
    clusters: parts.flatMap((part) => part.clusters),
    users: parts.flatMap((part) => part.users),
    contexts: parts.flatMap((part) => part.contexts),
    currentContext: parts.find((part) => part.currentContext)?.currentContext,
  });
  return config;
}

/** client-node ignores a user's `tokenFile`, and would call the API server as nobody. */
async function tokenFromFile(files: readonly string[], name: string): Promise<string | undefined> {
  const file = files.find((each) => files.length === 1 || readKubeconfig(each).getUser(name));
  const text = file === undefined ? "" : await readFile(file, "utf8");
  if (file === undefined || !text.includes("tokenFile")) return undefined;
  const { parse } = await import("yaml");
  const { users } = parse(text, { prettyErrors: false }) as {
    users: { name: string; user?: { tokenFile?: string } }[];
  };
  const tokenFile = users.find((user) => user.name === name)?.user?.tokenFile;
  return tokenFile ? (await readFile(resolve(dirname(file), tokenFile), "utf8")).trim() : undefined;
}

function readServiceAccount(): KubeConfig {
  const config = new KubeConfig();
  config.loadFromCluster();
  if (config.getCurrentCluster()?.server.includes("undefined"))
    throw new Error("not running in a pod: give --kubeconfig");
  return config;
}

/** From kubeconfig files, or from the pod's service account when there is none. There is no further fallback. */
export function loadCredentials(kubeconfig: string | readonly string[] | undefined, context?: string): Credentials {
  const files = [kubeconfig ?? []].flat();
  const read = (): KubeConfig => {
    const config = kubeconfig === undefined ? readServiceAccount() : readKubeconfigs(files);
    if (context !== undefined) config.setCurrentContext(context);
    return config;
  };
  const server = read().getCurrentCluster()?.server;
  if (!server?.startsWith("https://")) {
    const wanted = context === undefined ? "current context" : `context ${JSON.stringify(context)}`;
    throw new Error(`${files.join(", ") || "the pod"} has no ${wanted} with an https server`);
  }
  return {
    server,
    async load() {
      const options: RequestOptions = {};
      const config = read();
      const user = config.getCurrentUser();
      if (user) config.users = [{ ...user, token: (await tokenFromFile(files, user.name)) ?? user.token }];
      await config.applyToHTTPSOptions(options);
      const { ca, cert, key, pfx, auth, headers, servername, rejectUnauthorized } = options;
      const used = Object.entries({ ca, cert, key, pfx, auth, headers, servername, rejectUnauthorized });
      return Object.fromEntries(used.filter(([, value]) => value !== undefined));
    },
  };
}
