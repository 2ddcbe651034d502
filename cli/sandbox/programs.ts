import { mkdir, mkdtemp, rename, rm } from "node:fs/promises";
import { homedir } from "node:os";
import { basename, dirname, join, resolve } from "node:path";
import { messageOf } from "../../kube/log.ts";
import { kubernetesVersion, officialReleases, type Progress, type Release, unpackRelease } from "./releases.ts";
import { findExecutable, pathDirectories, run } from "./run.ts";

/** The images ship the same. */
export const resticVersion = "0.18.1";

const condaPackages = {
  "kube-apiserver": `kubernetes-server=${kubernetesVersion}`,
  "kube-controller-manager": `kubernetes-server=${kubernetesVersion}`,
  "kube-scheduler": `kubernetes-server=${kubernetesVersion}`,
  "kube-proxy": `kubernetes-node=${kubernetesVersion}`,
  kubelet: `kubernetes-node=${kubernetesVersion}`,
  kubectl: `kubernetes-client=${kubernetesVersion}`,
  etcd: "etcd",
  grpcurl: "grpcurl",
  helm: "kubernetes-helm",
  restic: `restic=${resticVersion}`,
  // 4.18 holds up writes for its first 15 s.
  weed: "seaweedfs=4.09",
};

export type ProgramName = keyof typeof condaPackages;
export const controlPlanePrograms = ["kube-apiserver", "kube-controller-manager", "kubectl", "etcd"] as const;
export const sandboxPrograms = [...controlPlanePrograms, "kube-scheduler"] as const;
export type ControlPlanePrograms = Record<(typeof controlPlanePrograms)[number], string>;

export interface ProgramSearch extends Progress {
  env: NodeJS.ProcessEnv;
  /** Default: the official ones for this machine. */
  releases?: Release[];
}

function cacheDirectory(env: NodeJS.ProcessEnv): string {
  return resolve(env.XDG_CACHE_HOME || join(env.HOME || homedir(), ".cache"), "nodeward", kubernetesVersion);
}

/** These are never taken from PATH: Debian 12's restic is too old, and each SeaweedFS has other flags. */
function isPinned(name: ProgramName): boolean {
  return name === "restic" || name === "weed";
}

function locate(name: ProgramName, env: NodeJS.ProcessEnv): string | undefined {
  const own = [env.KUBEBUILDER_ASSETS || [], pathDirectories(env)].flat().map((path) => resolve(path));
  const cache = cacheDirectory(env);
  if (isPinned(name))
    return findExecutable(
      name,
      [env.KUBEBUILDER_ASSETS || [], cache].flat().map((path) => resolve(path)),
    );
  if (name !== "kubectl") return findExecutable(name, [...own, cache]);
  // The kubectl that came with the API server is of its version, which another need not be.
  const server = findExecutable("kube-apiserver", own);
  return findExecutable(name, server ? [dirname(server), ...own, cache] : [cache]);
}

/** Looks in KUBEBUILDER_ASSETS, PATH and our cache, and installs into the cache what is in none of them. */
export async function findPrograms<Name extends ProgramName>(
  names: readonly Name[],
  search: ProgramSearch,
): Promise<Record<Name, string>> {
  const missing = (): Name[] => names.filter((name) => !locate(name, search.env));
  const failures: string[] = [];
  for (const install of [installWithConda, installReleases]) {
    if (missing().length === 0) break;
    await intoCache(search.env, (staging) => install(missing(), staging, search)).catch((error: unknown) => {
      search.signal?.throwIfAborted();
      failures.push(`\n  ${messageOf(error)}`);
    });
  }
  if (missing().length > 0) {
    const onPath = missing().some(isPinned) ? "" : "on PATH or ";
    const advice = `Put them ${onPath}in KUBEBUILDER_ASSETS, or install micromamba.`;
    throw new Error(`cannot find or install ${missing().join(", ")}. ${advice}${failures.join("")}`);
  }
  return Object.fromEntries(names.map((name) => [name, locate(name, search.env)])) as Record<Name, string>;
}

/** Programs enter the cache by a rename, so an interrupted or concurrent install never leaves half of one. */
async function intoCache(env: NodeJS.ProcessEnv, fill: (staging: string) => AsyncIterable<string>): Promise<void> {
  const cache = cacheDirectory(env);
  await mkdir(cache, { recursive: true });
  const staging = await mkdtemp(join(cache, "staging-"));
  try {
    for await (const program of fill(staging)) await rename(program, join(cache, basename(program)));
  } finally {
    await rm(staging, { recursive: true, force: true });
  }
}

export function findConda(env: NodeJS.ProcessEnv): string | undefined {
  return ["micromamba", "mamba", "conda"].flatMap((name) => findExecutable(name, pathDirectories(env)) ?? [])[0];
}

async function* installWithConda(names: ProgramName[], staging: string, search: ProgramSearch): AsyncGenerator<string> {
  const { env, signal, progress } = search;
  const conda = findConda(env);
  if (!conda) return;
  progress(`Installing ${names.join(", ")} from conda-forge into ${cacheDirectory(env)}`);
  const prefix = join(staging, "conda");
  const packages = new Set(names.map((name) => condaPackages[name]));
  const args = ["create", "-y", "-q", "-p", prefix, "--override-channels", "-c", "conda-forge", ...packages];
  await run(conda, args, { env, signal, timeoutMs: 900_000 });
  yield* names.map((name) => join(prefix, "bin", name));
}

async function* installReleases(names: string[], staging: string, search: ProgramSearch): AsyncGenerator<string> {
  for (const release of search.releases ?? officialReleases(process.platform, process.arch)) {
    if (!release.members.some((member) => names.includes(basename(member)))) continue;
    await unpackRelease(release, staging, search);
    yield* release.members.map((member) => join(staging, member));
  }
}
