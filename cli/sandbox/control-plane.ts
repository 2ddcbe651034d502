import { generateKeyPairSync, randomBytes } from "node:crypto";
import { mkdir, writeFile } from "node:fs/promises";
import { join } from "node:path";
import { KubeClient } from "../../kube/client.ts";
import { loadCredentials } from "../../kube/credentials.ts";
import type { Scope } from "../../kube/scope.ts";
import { waitFor } from "../poll.ts";
import { type Authority, createAuthority } from "./certificates.ts";
import { installAccounts, installApi, writeKubeconfig } from "./cluster.ts";
import { Daemon, type Launch } from "./daemon.ts";
import { freePort } from "./ports.ts";
import type { ControlPlanePrograms } from "./programs.ts";
import { flags } from "./run.ts";

export type Component = "etcd" | "kube-apiserver" | "kube-controller-manager";

export interface ControlPlane {
  server: string;
  caFile: string;
  /** An admin's token, kubeconfig and client. */
  token: string;
  kubeconfig: string;
  client: KubeClient;
  authority: Authority;
  etcdDataDir: string;
  daemons: Record<Component, Daemon>;
  /** Starts those of the components that do not run, and returns when the API server is ready. */
  start(...components: Component[]): Promise<void>;
}

export interface ControlPlaneOptions {
  /** Where its files go. `Daemon.allIn(dir)` finds its processes, also after a failed start. */
  dir: string;
  programs: ControlPlanePrograms;
  apiServerFlags?: string[];
  /** Leaves out our kinds and accounts, for a test that installs the chart. */
  bare?: boolean;
  /** Whether real kubelets renew their Nodes' leases. Default: false. */
  kubelets?: boolean;
}

/** Anyone on the machine can reach a loopback port, so etcd takes only clients with a certificate. */
async function prepareEtcd(dir: string): Promise<{ dataDir: string; args: string[]; clientArgs: string[] }> {
  const authority = await createAuthority(join(dir, "pki", "etcd-ca.crt"));
  const { certFile, keyFile } = await authority.issue(join(dir, "pki", "etcd"));
  const [url, peerUrl] = [`https://127.0.0.1:${await freePort()}`, `https://127.0.0.1:${await freePort()}`];
  const tls = flags({
    "cert-file": certFile,
    "key-file": keyFile,
    "trusted-ca-file": authority.caFile,
    "client-cert-auth": true,
  });
  const dataDir = join(dir, "etcd");
  const args = flags({
    "data-dir": dataDir,
    "listen-client-urls": url,
    "advertise-client-urls": url,
    "listen-peer-urls": peerUrl,
    "initial-advertise-peer-urls": peerUrl,
    "initial-cluster": `default=${peerUrl}`,
    // It has no peer to wait for, and its data need not outlive the machine.
    "heartbeat-interval": 20,
    "election-timeout": 100,
    "unsafe-no-fsync": true,
  });
  return {
    dataDir,
    args: [...args, ...tls, ...tls.map((flag) => flag.replace("--", "--peer-"))],
    clientArgs: flags({
      "etcd-servers": url,
      "etcd-cafile": authority.caFile,
      "etcd-certfile": certFile,
      "etcd-keyfile": keyFile,
    }),
  };
}

async function prepareApiServer(pki: string, authority: Authority, port: number, token: string): Promise<string[]> {
  const { certFile, keyFile } = await authority.issue(join(pki, "kube-apiserver"));
  const signingKeyFile = join(pki, "service-accounts.key");
  const { privateKey } = generateKeyPairSync("ec", { namedCurve: "P-256" });
  await writeFile(signingKeyFile, privateKey.export({ type: "sec1", format: "pem" }), { mode: 0o600 });
  const tokenFile = join(pki, "tokens.csv");
  await writeFile(tokenFile, `${token},admin,admin,system:masters\n`, { mode: 0o600 });
  return flags({
    "bind-address": "127.0.0.1",
    "secure-port": port,
    "advertise-address": "127.0.0.1",
    "endpoint-reconciler-type": "none",
    "tls-cert-file": certFile,
    "tls-private-key-file": keyFile,
    "token-auth-file": tokenFile,
    "authorization-mode": "Node,RBAC",
    "service-account-issuer": "https://kubernetes.default.svc",
    "service-account-key-file": signingKeyFile,
    "service-account-signing-key-file": signingKeyFile,
    "service-cluster-ip-range": "10.96.0.0/16",
    "allow-privileged": true,
    // Only the node lifecycle controller would take its not-ready taint off again.
    "disable-admission-plugins": "TaintNodesByCondition",
  });
}

/**
 * Nothing of ours: etcd would obey ETCD_* variables, and all three a proxy's. Collecting garbage half as often saves
 * a good part of their CPU time, for a few hundred MiB.
 */
const programEnv = { GOGC: "200" };

function controllerManagerArgs({ dir, kubelets }: ControlPlaneOptions, kubeconfig: string, caFile: string): string[] {
  return flags({
    kubeconfig,
    "root-ca-file": caFile,
    "secure-port": 0,
    "leader-elect": false,
    // With no kubelet to renew their leases, it would mark every Node unreachable.
    controllers: kubelets ? "*" : "*,-node-lifecycle-controller",
    "kube-api-qps": 500,
    "kube-api-burst": 1000,
    // The default is a system directory, which it would create.
    "flex-volume-plugin-dir": join(dir, "volume-plugins"),
  });
}

/** A real etcd, API server and controller manager on loopback, with our kinds and accounts installed. */
export async function launchControlPlane(scope: Scope, options: ControlPlaneOptions): Promise<ControlPlane> {
  const { dir, programs, apiServerFlags = [] } = options;
  const pki = join(dir, "pki");
  await mkdir(pki, { recursive: true, mode: 0o700 });
  const authority = await createAuthority(join(pki, "ca.crt"));
  const port = await freePort();
  const access = {
    server: `https://127.0.0.1:${port}`,
    caFile: authority.caFile,
    token: randomBytes(24).toString("hex"),
  };
  const kubeconfig = await writeKubeconfig(join(dir, "kubeconfig"), access);
  const client = KubeClient.open(scope, loadCredentials(kubeconfig), "nodeward-sandbox");
  const etcd = await prepareEtcd(dir);
  const args: Record<Component, Launch["args"]> = {
    etcd: etcd.args,
    "kube-apiserver": [
      ...etcd.clientArgs,
      ...(await prepareApiServer(pki, authority, port, access.token)),
      ...apiServerFlags,
    ],
    "kube-controller-manager": controllerManagerArgs(options, kubeconfig, authority.caFile),
  };
  const daemons = {
    etcd: new Daemon(dir, "etcd"),
    "kube-apiserver": new Daemon(dir, "kube-apiserver"),
    "kube-controller-manager": new Daemon(dir, "kube-controller-manager"),
  };

  async function start(...components: Component[]): Promise<void> {
    for (const name of components) {
      scope.signal.throwIfAborted();
      if (!daemons[name].pid) await daemons[name].start({ program: programs[name], args: args[name], env: programEnv });
    }
    const giveUp = (): void => {
      scope.signal.throwIfAborted();
      for (const name of components) daemons[name].assertRunning();
    };
    await waitFor("the API server to be ready", () => isReady(client), { giveUp, timeoutMs: 120_000 });
  }

  await start("etcd", "kube-apiserver");
  if (!options.bare) await Promise.all([installApi(client), installAccounts(client)]);
  // Its garbage collector looks for new kinds only every 30 s, so it starts after ours are there.
  await start("kube-controller-manager");
  return { ...access, kubeconfig, client, authority, etcdDataDir: etcd.dataDir, daemons, start };
}

async function isReady(client: KubeClient): Promise<boolean> {
  try {
    await client.request({ method: "GET", path: "/readyz", timeoutMs: 5000 });
  } catch (error) {
    // Only a success gets as far as parsing, and its body is the bare word "ok".
    if (!(error instanceof SyntaxError)) throw error;
  }
  return true;
}

/** Apart from the rest, as only a control plane with Nodes to choose from needs it. */
export function startScheduler(dir: string, program: string, { kubeconfig }: { kubeconfig: string }): Promise<void> {
  const args = flags({ kubeconfig, "secure-port": 0, "leader-elect": false });
  return new Daemon(dir, "kube-scheduler").start({ program, args, env: programEnv });
}
