import { existsSync } from "node:fs";
import { copyFile, mkdir, rm, symlink, writeFile } from "node:fs/promises";
import { homedir } from "node:os";
import { join } from "node:path";
import { waitFor } from "../../../cli/poll.ts";
import { Daemon } from "../../../cli/sandbox/daemon.ts";
import { findConda, resticVersion } from "../../../cli/sandbox/programs.ts";
import { run } from "../../../cli/sandbox/run.ts";
import { atEnd, scratchDirectory } from "../../support/clean-up.ts";
import { resticProgram } from "../../support/s3.ts";
import { checkout } from "./guest.ts";
import { cache, cachedContainerRuntime, hostProgram } from "./host.ts";

export const images = {
  hub: "localhost/nodeward-hub:test",
  agent: "localhost/nodeward-agent:test",
  /** Also what holds each pod's namespaces. */
  busybox: "localhost/busybox:test",
};

const standIn = "localhost/stand-in:node24-bookworm";
/** The authorities that this machine trusts, for npm behind a proxy. */
const trustedFile = "/opt/node/trusted.crt";
const timeoutMs = 1_800_000;

/** What the program mounts, /dev among it, is seen by no other process and is gone when it ends, however it ends. */
function runWithOwnMounts(name: string, args: string[]): Promise<string> {
  return run("unshare", ["--mount", "--propagation=private", hostProgram(name), ...args], { timeoutMs });
}

/** With a store of its own, which keeps the layers from run to run. */
async function buildah(...args: string[]): Promise<string> {
  const store = ["--root", join(cache, "images"), "--runroot", join(cache, "images-run"), "--storage-driver=overlay"];
  return (await runWithOwnMounts("buildah", [...store, ...args])).trim();
}

/** `gather` works in an empty directory, and names the directories and archives that make up the image. */
async function ensureImage(
  name: string,
  gather: (dir: string) => Promise<string[]>,
  config: string[],
  from = "scratch",
): Promise<void> {
  if ((await buildah("images", "--format={{.Name}}:{{.Tag}}")).split("\n").includes(name)) return;
  const dir = await scratchDirectory();
  const parts = await gather(dir);
  const container = await buildah("from", "--pull=never", from);
  try {
    for (const part of parts) await buildah("add", "--quiet", container, part, "/");
    await buildah("config", ...config, container);
    await buildah("commit", "--quiet", container, name);
  } finally {
    await buildah("rm", container);
    await rm(dir, { recursive: true });
  }
}

/** Debian 12 from its usual mirror, and conda-forge's Node.js 24. */
async function gatherStandIn(dir: string): Promise<string[]> {
  const conda = findConda(process.env);
  if (!conda) throw new Error("install micromamba, or name a base image with Node.js 24 in TEST_BASE_IMAGE");
  console.log(`Making a base image in ${join(cache, "images")}`);
  const [debian, added, prefix] = ["debian.tar", "added", "added/opt/node"].map((name) => join(dir, name));
  const leftOut = ["locale", "man"].map((name) => `--dpkgopt=path-exclude=/usr/share/${name}/*`);
  const options = ["--quiet", "--variant=apt", "--dpkgopt=force-unsafe-io", ...leftOut];
  const node = ["create", "-y", "-q", "-p", prefix, "--override-channels", "-c", "conda-forge", "nodejs=24"];
  await Promise.all([
    runWithOwnMounts("mmdebstrap", [...options, "bookworm", debian]),
    run(conda, node, { timeoutMs }),
  ]);
  await rm(join(prefix, "include"), { recursive: true });
  await mkdir(join(added, "usr/local/bin"), { recursive: true });
  for (const name of ["node", "npm"]) await symlink(`/opt/node/bin/${name}`, join(added, "usr/local/bin", name));
  await copyFile("/etc/ssl/certs/ca-certificates.crt", join(added, trustedFile));
  return [debian, added];
}

/** The Dockerfiles download no restic if the base has it. */
async function gatherRestic(dir: string): Promise<string[]> {
  await mkdir(join(dir, "usr/local/bin"), { recursive: true });
  await copyFile(await resticProgram(), join(dir, "usr/local/bin/restic"));
  return [dir];
}

async function baseImage(): Promise<string> {
  if (process.env.TEST_BASE_IMAGE) return process.env.TEST_BASE_IMAGE;
  await ensureImage(standIn, gatherStandIn, [
    "--env=PATH=/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin",
    `--env=NODE_EXTRA_CA_CERTS=${trustedFile}`,
  ]);
  const withRestic = `${standIn}-restic${resticVersion}`;
  await ensureImage(withRestic, gatherRestic, [], standIn);
  return withRestic;
}

async function gatherBusybox(dir: string): Promise<string[]> {
  await mkdir(join(dir, "bin"));
  await copyFile(hostProgram("busybox"), join(dir, "bin/busybox"));
  for (const name of (await run(hostProgram("busybox"), ["--list"])).trim().split("\n"))
    if (name !== "busybox") await symlink("busybox", join(dir, "bin", name));
  return [dir];
}

/** Builds the two Dockerfiles and a workload's image into one OCI layout, which holds a shared layer once. */
export async function buildImages(layout: string): Promise<void> {
  const base = await baseImage();
  const npmCache = join(homedir(), ".npm");
  const volumes = existsSync(npmCache) ? [`--volume=${npmCache}:/root/.npm`] : [];
  const options = ["--layers", "--isolation=chroot", `--build-arg=BASE_IMAGE=${base}`, ...volumes];
  for (const name of ["hub", "agent"]) {
    const file = join(checkout, `Dockerfile.${name}`);
    await buildah("bud", ...options, `--file=${file}`, `--tag=${images[name]}`, checkout);
  }
  await ensureImage(images.busybox, gatherBusybox, ["--env=PATH=/bin", '--entrypoint=["/bin/sleep", "infinity"]']);
  await rm(layout, { recursive: true, force: true });
  for (const image of Object.values(images))
    await buildah("push", "--quiet", "--disable-compression", image, `oci:${layout}:${image}`);
}

/** Fills `root` as a node's containerd would by importing the layout. The one that runs here serves only its own socket. */
export async function unpackImages(layout: string, root: string): Promise<void> {
  const programs = join(await cachedContainerRuntime(), "usr/bin");
  const dir = await scratchDirectory();
  const [config, socket, archive] = ["config.toml", "socket", "images.tar"].map((name) => join(dir, name));
  const unused = ["grpc.v1.cri", "internal.v1.opt", "snapshotter.v1.aufs"].map((name) => `io.containerd.${name}`);
  await writeFile(config, `version = 2\ndisabled_plugins = ${JSON.stringify(unused)}\n`);
  const containerd = new Daemon(dir, "containerd");
  const stop = atEnd(() => containerd.kill());
  const places = [`--config=${config}`, `--root=${root}`, `--state=${join(dir, "state")}`, `--address=${socket}`];
  const args = ["--mount", "--net", "--propagation=private", join(programs, "containerd"), ...places];
  try {
    await containerd.start({ program: hostProgram("unshare"), args });
    await run("tar", ["-C", layout, "-cf", archive, "."], { timeoutMs });
    await waitFor("containerd", () => existsSync(socket), { giveUp: () => containerd.assertRunning() });
    const command = [`--address=${socket}`, "--namespace=k8s.io", "images", "import", archive];
    await run(join(programs, "ctr"), command, { timeoutMs });
  } finally {
    await stop();
    await rm(dir, { recursive: true });
  }
}
