import { existsSync } from "node:fs";
import { readFile } from "node:fs/promises";
import type { OutgoingHttpHeaders } from "node:http";
import { homedir } from "node:os";
import { delimiter, join } from "node:path";
import { type Credentials, loadCredentials } from "../kube/credentials.ts";
import { checkedToken } from "../proto/channel.ts";
import type { ConnectionFlags } from "./connection-flags.ts";
import { readSandbox } from "./sandbox/directory.ts";

export interface HubAccess {
  address: string;
  ca: Buffer;
  token: string;
}

/** Each part is worked out only when a command needs it. */
export interface Connection {
  cluster(): Credentials;
  hub(): Promise<HubAccess>;
}

const defaultSandbox = ".sandbox";

/** A flag that is given wins over the sandbox's value. */
async function withSandbox(flags: ConnectionFlags): Promise<ConnectionFlags> {
  const { kubeconfig, context, hubAddress, hubCaFile, tokenFile } = flags;
  const noFlags = [kubeconfig, context, hubAddress, hubCaFile, tokenFile].every((value) => value === undefined);
  const dir = flags.dir ?? (noFlags && existsSync(join(defaultSandbox, "sandbox.json")) ? defaultSandbox : undefined);
  if (dir === undefined) return flags;
  const sandbox = await readSandbox(dir);
  return { kubeconfig: sandbox.kubeconfig, hubAddress: sandbox.hub.address, hubCaFile: sandbox.hub.caFile, ...flags };
}

function kubeconfigFiles(given: string | undefined, env: NodeJS.ProcessEnv): string[] {
  const usual = env.KUBECONFIG ? env.KUBECONFIG.split(delimiter) : [join(homedir(), ".kube", "config")];
  const named = given === undefined ? usual : [given];
  const files = named.filter((file) => existsSync(file));
  if (files.length === 0) throw new Error(`there is no kubeconfig at ${named.join(" or ")}: give --kubeconfig`);
  return files;
}

async function tokenOf(credentials: Credentials): Promise<string> {
  const { Authorization = "" } = ((await credentials.load()).headers ?? {}) as OutgoingHttpHeaders;
  const token = /^Bearer (.+)$/s.exec(String(Authorization))?.[1];
  if (token) return checkedToken(token, "the kubeconfig");
  throw new Error("the hub needs a token, and the kubeconfig's user has none: give --token-file");
}

export async function resolveConnection(given: ConnectionFlags, env: NodeJS.ProcessEnv): Promise<Connection> {
  const { kubeconfig, context, hubAddress: address, hubCaFile, tokenFile } = await withSandbox(given);
  const cluster = (): Credentials => loadCredentials(kubeconfigFiles(kubeconfig, env), context);
  return {
    cluster,
    async hub() {
      if (!address || !hubCaFile) throw new Error("give --hub-address and --hub-ca-file, or --dir for a sandbox");
      const token = tokenFile ? checkedToken(await readFile(tokenFile, "utf8"), tokenFile) : await tokenOf(cluster());
      return { address, ca: await readFile(hubCaFile), token };
    },
  };
}
