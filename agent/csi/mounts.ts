import { lstat, mkdir, readFile, rmdir, stat, unlink, writeFile } from "node:fs/promises";
import { dirname } from "node:path";
import { deviceNumberOf, type MountInfo, plainMounting, readMountInfo } from "../mount-info.ts";
import type { HeldVolume, Runner } from "../node-volumes.ts";
import { isFsType } from "./access.ts";
import type { Call } from "./call.ts";
import { CsiError } from "./csi-error.ts";

/** A filesystem or a bound device node. Its `deviceNumber` is that of the device that it gives access to. */
export interface VolumeMount extends MountInfo {
  block: boolean;
}

/** Throws if what is mounted there cannot be a volume. */
export async function mountAt(path: string): Promise<VolumeMount | undefined> {
  const found = (await readMountInfo()).findLast(({ mountPoint }) => mountPoint === path);
  if (!found) return undefined;
  if (isFsType(found.fsType) && found.root === "/") return { ...found, block: false };
  const node = ["devtmpfs", "tmpfs"].includes(found.fsType) ? await lstat(path, { bigint: true }) : undefined;
  if (node?.isBlockDevice()) return { ...found, block: true, deviceNumber: deviceNumberOf(node.rdev) };
  throw new CsiError("FAILED_PRECONDITION", `${path} holds a mount of ${found.fsType} that is not a volume`);
}

export async function sizeOfDevice(deviceNumber: string): Promise<bigint> {
  return BigInt((await readFile(`/sys/dev/block/${deviceNumber}/size`, "utf8")).trim()) * 512n;
}

/** An xfs that has shut down still gives its figures, but fails this. */
export async function assertAnswers(runner: Runner, mountPoint: string): Promise<void> {
  await runner.run("stat", ["--format=%i", "--", mountPoint]);
}

export async function mount(runner: Runner, options: readonly string[], source: string, target: string): Promise<void> {
  await runner.run("mount", [...plainMounting, ...options, "--", source, target], { writes: true });
}

/** Never lazily: a filesystem that is still in use must not be reported as let go. */
export async function unmount(runner: Runner, path: string): Promise<void> {
  while (await mountAt(path)) await runner.run("umount", [...plainMounting, "--", path], { writes: true });
}

function unlessCode(code: string): (error: NodeJS.ErrnoException) => undefined {
  return (error) => {
    if (error.code !== code) throw error;
  };
}

/** A device is bound onto a file. A link is refused, since the kernel would follow it. */
export async function makeMountPoint(path: string, kind: "file" | "directory"): Promise<void> {
  await mkdir(dirname(path), { recursive: true, mode: 0o750 });
  const made = kind === "file" ? writeFile(path, "", { flag: "wx", mode: 0o600 }) : mkdir(path, { mode: 0o750 });
  await made.catch(unlessCode("EEXIST"));
  const found = await lstat(path);
  if (kind === "file" ? found.isFile() : found.isDirectory()) return;
  throw new CsiError("INVALID_ARGUMENT", `${path} exists and is not a ${kind}`);
}

/** Unmounts, and removes the mount point only if it is empty. */
export async function removeMount(runner: Runner, path: string): Promise<void> {
  await unmount(runner, path);
  const found = await lstat(path).catch(unlessCode("ENOENT"));
  if (!found) return;
  if (found.isFile() && found.size === 0) return unlink(path);
  if (found.isDirectory() && (await rmdir(path).then(() => true, unlessCode("ENOTEMPTY")))) return;
  throw new CsiError("FAILED_PRECONDITION", `${path} is unmounted but holds data, which is kept; move it away`);
}

// A device node can be written to through a read-only mount. So readers of a raw volume get a read-only loop device
// on top of it, which they share until the volume is unstaged.

/**
 * The kubelet puts loop devices of its own on a volume, but writable ones. One that was detached while it was open
 * lingers until it is closed, and its number then goes to some other volume, so it must never be handed out.
 */
export async function readOnlyDevices(runner: Runner, device: string): Promise<string[]> {
  const columns = "--output=NAME,RO,AUTOCLEAR,OFFSET,SIZELIMIT";
  const listing = await runner.run("losetup", ["--noheadings", "--raw", columns, "--associated", device]);
  return listing.split("\n").flatMap((line) => /^(\S+) 1 0 0 0$/.exec(line)?.[1] ?? []);
}

export async function attachReadOnly(runner: Runner, device: string): Promise<string> {
  const [attached] = await readOnlyDevices(runner, device);
  if (attached) {
    // The kubelet need not tell us that a raw volume has grown.
    await runner.run("losetup", ["--set-capacity", attached]);
    return attached;
  }
  const options = ["--find", "--show", "--read-only", "--direct-io=on"];
  return (await runner.run("losetup", [...options, device], { writes: true })).trim();
}

export async function readOnlyNumbers(runner: Runner, device: string): Promise<string[]> {
  const nodes = await Promise.all((await readOnlyDevices(runner, device)).map((loop) => stat(loop, { bigint: true })));
  return nodes.map(({ rdev }) => deviceNumberOf(rdev));
}

/** The device's mounts in the kubelet's directory. The last one left is where it is staged. */
export async function mountsOf(
  { runner, directory }: Call,
  device: Pick<HeldVolume, "devicePath" | "deviceNumber">,
): Promise<VolumeMount[]> {
  const mounts = (await readMountInfo()).filter(({ mountPoint }) => directory.contains(mountPoint));
  const filesystems = mounts.filter(({ deviceNumber }) => deviceNumber === device.deviceNumber);
  if (filesystems.length > 0) return filesystems.map((each) => ({ ...each, block: false }));
  const numbers = [device.deviceNumber, ...(await readOnlyNumbers(runner, device.devicePath))];
  const nodes = mounts.filter(({ fsType, root }) => ["devtmpfs", "tmpfs"].includes(fsType) && root !== "/");
  const found = await Promise.all(nodes.map(({ mountPoint }) => mountAt(mountPoint).catch(() => undefined)));
  return found.flatMap((each) => (each?.block && numbers.includes(each.deviceNumber) ? [each] : []));
}

export async function growReadOnly(runner: Runner, device: string): Promise<void> {
  for (const loop of await readOnlyDevices(runner, device)) await runner.run("losetup", ["--set-capacity", loop]);
}

export async function detachReadOnly(runner: Runner, device: string): Promise<void> {
  for (const loop of await readOnlyDevices(runner, device))
    await runner.run("losetup", ["--detach", loop], { writes: true });
}
