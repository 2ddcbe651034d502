import { existsSync } from "node:fs";
import { mkdir, mkdtemp, readdir, readFile, rename, rm } from "node:fs/promises";
import { homedir } from "node:os";
import { join, resolve } from "node:path";
import { findExecutable, pathDirectories, run } from "../../../cli/sandbox/run.ts";

/** The guest runs the host's programs, so both sides' needs are here. Each Debian package with one of its programs. */
const packages = {
  "qemu-system-x86": "qemu-system-x86_64",
  "busybox-static": "busybox",
  "util-linux": "setpriv",
  "thin-provisioning-tools": "thin_check",
  kmod: "depmod",
  socat: "socat",
  lvm2: "lvm",
  "cryptsetup-bin": "cryptsetup",
  e2fsprogs: "mkfs.ext4",
  xfsprogs: "mkfs.xfs",
  mdadm: "mdadm",
  fdisk: "sfdisk",
  udev: "udevadm",
};
/** What building the images and running a Kubernetes node take beyond that. */
export const clusterPackages = {
  buildah: "buildah",
  mmdebstrap: "mmdebstrap",
  nftables: "nft",
  "dnsmasq-base": "dnsmasq",
};
const kernelPackage = "linux-image-amd64";
const directories = [...pathDirectories(process.env), "/usr/sbin", "/sbin"];

export const cache = resolve(process.env.XDG_CACHE_HOME || join(homedir(), ".cache"), "nodeward");

export interface Kernel {
  image: string;
  version: string;
  /** Holds lib/modules/<version>. */
  moduleRoot: string;
}

export interface Host {
  kernel: Kernel;
  accelerator: "kvm" | "tcg";
}

export function hostProgram(name: string): string {
  const path = findExecutable(name, directories);
  if (path === undefined) throw new Error(`cannot find ${name}`);
  return path;
}

let prepared: Promise<Host> | undefined;

/** Installs or names what is missing, and unpacks the guest's kernel. Only the first call does any work. */
export function prepareHost(): Promise<Host> {
  prepared ??= (async () => {
    if (process.platform !== "linux" || process.arch !== "x64")
      throw new Error("the guest runs this machine's own programs, so it needs Linux on x86-64");
    // All at once, because a guest that runs in another lane must not see the host's libraries change.
    await installPackages({ ...packages, ...(mayInstall() && clusterPackages) });
    const kernel = await cachedKernel();
    return { kernel, accelerator: (await kvmBoots(kernel)) ? "kvm" : "tcg" };
  })();
  return prepared;
}

function mayInstall(): boolean {
  return process.getuid() === 0 && existsSync("/etc/debian_version");
}

/** The lanes take turns, since apt does not wait for the lock on its lists. */
async function apt(args: string[], dir = cache): Promise<string> {
  await mkdir(cache, { recursive: true });
  const env = { ...process.env, DEBIAN_FRONTEND: "noninteractive" };
  const command = ["env", "-C", dir, "apt-get", "-qq", "-o", "DPkg::Lock::Timeout=300", ...args];
  return run("flock", [join(cache, "apt.lock"), ...command], { env, timeoutMs: 900_000 });
}

async function isInstalled(name: string, file: string): Promise<boolean> {
  const program = findExecutable(file, directories);
  if (program === undefined || name !== "busybox-static") return program !== undefined;
  // The initramfs has no libraries, and ldd fails on a program that needs none.
  return run("ldd", [program]).then(
    () => false,
    () => true,
  );
}

/** Takes each Debian package with one of its programs. */
export async function installPackages(wanted: Record<string, string>): Promise<void> {
  const missing: string[] = [];
  for (const [name, program] of Object.entries(wanted)) if (!(await isInstalled(name, program))) missing.push(name);
  if (missing.length === 0) return;
  if (!mayInstall()) throw new Error(`install these Debian packages, or their equivalents: ${missing.join(" ")}`);
  console.log(`Installing ${missing.join(", ")}`);
  await apt(["update"]);
  await apt(["install", "-y", "--no-install-recommends", ...missing]);
}

/** Gives a folder of the cache. If it is missing, `fill` makes it, and may keep other files in `staging` meanwhile. */
async function cached(name: string, fill: (made: string, staging: string) => Promise<void>): Promise<string> {
  const dir = join(cache, name);
  if (existsSync(dir)) return dir;
  await mkdir(cache, { recursive: true });
  const staging = await mkdtemp(`${dir}-`);
  try {
    console.log(`Unpacking Debian's packages into ${dir}`);
    await fill(join(staging, "made"), staging);
    await rename(join(staging, "made"), dir).catch((error) => {
      // Another run may have been quicker.
      if (!existsSync(dir)) throw error;
    });
  } finally {
    await rm(staging, { recursive: true, force: true });
  }
  return dir;
}

async function download(names: string[], dir: string): Promise<string[]> {
  await apt(["download", ...names], dir);
  return (await readdir(dir)).map((file) => join(dir, file));
}

async function unpack(files: string[], dir: string): Promise<void> {
  for (const file of files) await run("dpkg-deb", ["-x", file, dir], { timeoutMs: 600_000 });
}

/** The root under which containerd, runc and the CNI plugins lie. Installing them would start a daemon on the host. */
export function cachedContainerRuntime(): Promise<string> {
  return cached("container-runtime", async (made, staging) => {
    if (mayInstall()) await apt(["update"]);
    await unpack(await download(["containerd", "runc", "containernetworking-plugins"], staging), made);
  });
}

async function cachedKernel(): Promise<Kernel> {
  const dir = await cached("guest-kernel", async (made, staging) => {
    await unpack(await downloadKernel(staging), made);
    const { moduleRoot, version } = await kernelIn(made);
    await run(hostProgram("depmod"), ["-b", moduleRoot, version], { timeoutMs: 600_000 });
  });
  return kernelIn(dir);
}

async function downloadKernel(dir: string): Promise<string[]> {
  if (process.env.TEST_KERNEL_DEB) return [process.env.TEST_KERNEL_DEB];
  if (mayInstall()) await apt(["update"]);
  const depends = await run("apt-cache", ["depends", kernelPackage]).catch(() => "");
  const name = /Depends: (linux-image-\S+)/.exec(depends)?.[1];
  if (name === undefined)
    throw new Error(`apt does not offer ${kernelPackage}: set TEST_KERNEL_DEB to a Debian linux-image-*-amd64 file`);
  return download([name], dir);
}

async function kernelIn(dir: string): Promise<Kernel> {
  const moduleRoot = existsSync(join(dir, "lib/modules")) ? dir : join(dir, "usr");
  const [version] = await readdir(join(moduleRoot, "lib/modules"));
  return { image: join(dir, "boot", `vmlinuz-${version}`), version, moduleRoot };
}

/** Inside another virtual machine /dev/kvm may open and yet run nothing, so only a boot can tell. */
async function kvmBoots({ image }: Kernel): Promise<boolean> {
  if (process.env.TEST_ACCELERATOR === "tcg" || !existsSync("/dev/kvm")) return false;
  if (!/\b(vmx|svm)\b/.test(await readFile("/proc/cpuinfo", "utf8"))) return false;
  const args = [
    ["-s", "KILL", "5", hostProgram("qemu-system-x86_64"), "-accel", "kvm", "-cpu", "host", "-m", "512"],
    ["-nodefaults", "-display", "none", "-no-reboot", "-serial", "stdio"],
    ["-kernel", image, "-append", "console=ttyS0 quiet panic=-1"],
  ];
  // With no disk, a kernel that has come all the way ends on this complaint.
  return (await run("timeout", args.flat()).catch(() => "")).includes("Unable to mount root fs");
}
