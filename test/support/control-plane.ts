import { randomBytes } from "node:crypto";
import { cp, rm, writeFile } from "node:fs/promises";
import { join } from "node:path";
import { silentScope } from "../../cli/client.ts";
import type { CertificateOptions } from "../../cli/sandbox/certificates.ts";
import {
  createAccount,
  createNode,
  issueToken,
  type TokenRequest,
  writeKubeconfig,
} from "../../cli/sandbox/cluster.ts";
import { launchControlPlane } from "../../cli/sandbox/control-plane.ts";
import { Daemon } from "../../cli/sandbox/daemon.ts";
import { findPrograms, sandboxPrograms } from "../../cli/sandbox/programs.ts";
import { run } from "../../cli/sandbox/run.ts";
import { atEnd, scratchDirectory } from "./clean-up.ts";

export { agentAccount, hubAccount, systemNamespace } from "../../cli/sandbox/cluster.ts";

export type TestControlPlane = Awaited<ReturnType<typeof startControlPlane>>;

/** A name that no other test uses. */
export function uniqueName(prefix: string): string {
  return `${prefix}-${randomBytes(4).toString("hex")}`;
}

export function testPrograms() {
  return findPrograms([...sandboxPrograms, "grpcurl"], { env: process.env, progress: console.error });
}

let shared: Promise<TestControlPlane> | undefined;

/** One for the whole run. Use names of your own in it, and neither stop it nor delete its CRDs. */
export function sharedControlPlane(): Promise<TestControlPlane> {
  shared ??= startControlPlane();
  return shared;
}

/** A control plane with our kinds, the system namespace, the hub's shipped rights, and agents with cluster-wide ones. */
export async function startControlPlane({ apiServerFlags = [] as string[], bare = false } = {}) {
  const programs = await testPrograms();
  const dir = await scratchDirectory();
  const scope = silentScope();
  const stop = atEnd(async () => {
    await scope.close();
    await Promise.all(Daemon.allIn(dir).map((daemon) => daemon.kill()));
  });
  const plane = await launchControlPlane(scope, { dir, programs, apiServerFlags, bare });
  const { client, daemons, etcdDataDir } = plane;
  const newPath = (prefix: string) => join(dir, uniqueName(prefix));

  return {
    ...plane,
    /** For the test's own files too. */
    dir,
    programs,
    /** Also done at the end of the run. */
    stop,

    kubectl: (...args: string[]) =>
      run(programs.kubectl, ["--kubeconfig", plane.kubeconfig, "--cache-dir", join(dir, "kubectl-cache"), ...args]),
    createNode: (name: string, labels?: Record<string, string>) => createNode(client, name, labels),
    /** A service account in the system namespace, with no rights. */
    createAccount: (name: string) => createAccount(client, name),
    issueToken: (request: TokenRequest) => issueToken(client, request),
    /** Gives the path of a new kubeconfig. `server` can name a proxy. */
    kubeconfigFor: (token: string, server = plane.server) =>
      writeKubeconfig(newPath("kubeconfig"), { server, caFile: plane.caFile, token }),
    /** Signed by the authority in `caFile`. */
    issueCertificate: (options?: CertificateOptions) => plane.authority.issue(newPath("tls"), options),
    /** Gives the path of a new file that holds `content`. */
    async writeFile(content: string) {
      const path = newPath("file");
      await writeFile(path, content, { mode: 0o600 });
      return path;
    },

    stopApiServer: () => daemons["kube-apiserver"].kill(),
    startApiServer: () => plane.start("kube-apiserver"),
    /** Copies etcd's data while etcd is frozen, and gives the copy's path. No watch is cut. */
    async snapshotEtcd() {
      const snapshot = newPath("snapshot");
      daemons.etcd.signal("SIGSTOP");
      try {
        // The .tmp file is the next log segment, 64 MB of zeros.
        await cp(etcdDataDir, snapshot, { recursive: true, filter: (path) => !path.endsWith(".tmp") });
      } finally {
        daemons.etcd.signal("SIGCONT");
      }
      return snapshot;
    },
    /** Restarts everything on the same ports with the snapshot's data, so resource versions go backwards. */
    async restoreEtcd(snapshot: string) {
      await Promise.all(Object.values(daemons).map((daemon) => daemon.kill()));
      await rm(etcdDataDir, { recursive: true });
      await cp(snapshot, etcdDataDir, { recursive: true });
      await plane.start("etcd", "kube-apiserver");
      await plane.start("kube-controller-manager");
    },
  };
}
