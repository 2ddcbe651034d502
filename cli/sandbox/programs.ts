import { mkdir, mkdtemp, rename, rm } from "node:fs/promises";
import { homedir } from "node:os";
import { dirname, join, resolve } from "node:path";
import { findExecutable, pathDirectories, run } from "./run.ts";

export const kubernetesVersion = "1.34.3";

const condaPackages = {
  "kube-apiserver": `kubernetes-server=${kubernetesVersion}`,
  "kube-controller-manager": `kubernetes-server=${kubernetesVersion}`,
  kubectl: `kubernetes-client=${kubernetesVersion}`,
  etcd: "etcd",
  grpcurl: "grpcurl",
};

export type ProgramName = keyof typeof condaPackages;
export const controlPlanePrograms = ["kube-apiserver", "kube-controller-manager", "kubectl", "etcd"] as const;
export type ControlPlanePrograms = Record<(typeof controlPlanePrograms)[number], string>;

export interface ProgramSearch {
  env: NodeJS.ProcessEnv;
  /** Told of slow steps. */
  progress: (message: string) => void;
}

function cacheDirectory(env: NodeJS.ProcessEnv): string {
  return resolve(env.XDG_CACHE_HOME || join(env.HOME || homedir(), ".cache"), "nodeward", kubernetesVersion);
}

/** Looks in KUBEBUILDER_ASSETS, PATH and our cache, and installs into the cache what is in none of them. */
export async function findPrograms<Name extends ProgramName>(
  names: readonly Name[],
  search: ProgramSearch,
): Promise<Record<Name, string>> {
  const { env } = search;
  const cache = cacheDirectory(env);
  const directories = [env.KUBEBUILDER_ASSETS || [], pathDirectories(env), cache].flat().map((path) => resolve(path));
  const locate = (name: Name): string | undefined => {
    // The kubectl that came with the API server is of its version, which one on PATH need not be.
    const server = name === "kubectl" && (findExecutable("kube-apiserver", directories) ?? join(cache, name));
    return findExecutable(
      name,
      server ? [dirname(server), ...(server.startsWith(cache) ? [] : directories)] : directories,
    );
  };
  const missing = names.filter((name) => !locate(name));
  if (missing.length > 0) await install(missing, cache, search);
  return Object.fromEntries(names.map((name) => [name, locate(name)])) as Record<Name, string>;
}

async function install(names: ProgramName[], cache: string, { env, progress }: ProgramSearch): Promise<void> {
  const conda = ["micromamba", "mamba", "conda"].flatMap((name) => findExecutable(name, pathDirectories(env)) ?? [])[0];
  if (!conda) throw new Error(`cannot find ${names.join(", ")}: put them on PATH or in KUBEBUILDER_ASSETS`);
  await mkdir(cache, { recursive: true });
  const staging = await mkdtemp(join(cache, "staging-"));
  try {
    progress(`Installing ${names.join(", ")} from conda-forge into ${cache}`);
    const prefix = join(staging, "conda");
    const packages = new Set(names.map((name) => condaPackages[name]));
    const args = ["create", "-y", "-q", "-p", prefix, "--override-channels", "-c", "conda-forge", ...packages];
    await run(conda, args, { env, timeoutMs: 900_000 });
    for (const name of names) await rename(join(prefix, "bin", name), join(cache, name));
  } finally {
    await rm(staging, { recursive: true, force: true });
  }
}
