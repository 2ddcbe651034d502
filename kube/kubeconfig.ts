import { readFileSync } from "node:fs";
import { dirname, resolve } from "node:path";
import { KubeConfig } from "@kubernetes/client-node/dist/config.js";
import type { Cluster } from "@kubernetes/client-node/dist/config_types.js";
import { parseDocument } from "yaml";
import type { ExecPlugin } from "./exec-plugin.ts";
import { messageOf } from "./log.ts";

/** Windows PowerShell's `>` writes UTF-16. As with kubectl, only the first YAML document counts. */
function readText(file: string): string {
  const bytes = readFileSync(file);
  if (bytes[0] === 0xfe && bytes.length % 2 === 0) bytes.swap16();
  const text = new TextDecoder(bytes[0] === 0xff ? "utf-16le" : "utf-8").decode(bytes);
  return text.split(/^---(?=\s|$)/m).find((document) => /^\s*[^\s#%]/m.test(document)) ?? "";
}

/** client-node refuses a key that is given twice, where kubectl takes the last. */
function parse(text: string): unknown {
  const document = parseDocument(text, { uniqueKeys: false, merge: true });
  const [error] = document.errors;
  // The parser's own message can quote the text, which may hold a token.
  if (error) throw new Error(`it is not YAML (${error.code} in line ${error.linePos?.[0].line})`);
  return document.toJS();
}

function readKubeconfig(file: string): KubeConfig {
  const config = new KubeConfig();
  const dir = dirname(resolve(file));
  try {
    const text = readText(file);
    // An empty file is an empty kubeconfig, and a half-made entry matters only to whoever uses it.
    if (text) config.loadFromString(JSON.stringify(parse(text)), { onInvalidEntry: "filter" });
  } catch (error) {
    throw new Error(`cannot read the kubeconfig ${file}: ${messageOf(error)}`);
  }
  config.makePathsAbsolute(dir);
  for (const { exec } of config.users as { exec?: ExecPlugin }[]) {
    if (exec?.command?.includes("/")) exec.command = resolve(dir, exec.command);
  }
  return config;
}

/** As with kubectl, the first file that defines a name wins. */
export function readKubeconfigs(files: readonly string[]): KubeConfig {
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

/** The fields of a kubeconfig's user that client-node drops. */
export interface UserExtras {
  /** Absolute. */
  tokenFile?: string;
  "as-uid"?: string;
  "as-groups"?: string[];
  "as-user-extra"?: Record<string, string[]>;
}

/** A user or a cluster as it is written, from the first file that has it. */
function readEntry<T>(files: readonly string[], type: "user" | "cluster", name: string): { file?: string; entry?: T } {
  const has = (config: KubeConfig): unknown => (type === "user" ? config.getUser(name) : config.getCluster(name));
  const file = files.find((each) => files.length === 1 || has(readKubeconfig(each)));
  if (file === undefined) return {};
  const lists = parse(readText(file)) as Record<string, ({ name?: string; user?: T; cluster?: T } | null)[]>;
  return { file, entry: lists[`${type}s`]?.find((each) => each?.name === name)?.[type] };
}

export function readUserExtras(files: readonly string[], name: string): UserExtras {
  const { file = "", entry: user } = readEntry<UserExtras>(files, "user", name);
  return { ...user, tokenFile: user?.tokenFile && resolve(dirname(file), user.tokenFile) };
}

interface ClusterExtras {
  "disable-compression"?: boolean;
  extensions?: { name?: string; extension?: unknown }[] | null;
}

/** What a credential plugin with `provideClusterInfo` is told, as kubectl tells it. */
export function readClusterInfo(files: readonly string[], cluster: Cluster): object {
  const { name, server, tlsServerName, skipTLSVerify, caData, caFile, proxyUrl } = cluster;
  const { entry: extras = {} } = readEntry<ClusterExtras>(files, "cluster", name);
  const forPlugin = extras.extensions?.find((each) => each.name === "client.authentication.k8s.io/exec");
  return {
    server,
    "tls-server-name": tlsServerName,
    "insecure-skip-tls-verify": skipTLSVerify || undefined,
    "certificate-authority-data": caData || (caFile && readFileSync(caFile, "base64")),
    "proxy-url": proxyUrl,
    "disable-compression": extras["disable-compression"] || undefined,
    config: forPlugin?.extension ?? null,
  };
}
