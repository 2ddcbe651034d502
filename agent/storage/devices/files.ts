import { mkdir, open, readdir, rm, stat, statfs } from "node:fs/promises";
import { basename, dirname, join } from "node:path";
import { labelValueFor } from "../../../api/names.ts";
import { formatQuantity } from "../../../api/quantity.ts";
import type { Programs } from "../../programs.ts";

/** A file that stands in for a disk. Its name says whose it is, so it can be attached after a reboot with no hub. */
export interface DeviceFile {
  path: string;
  /** `labelValueFor` its LVMVolumeGroup's name. */
  group: string;
  name: string;
  sizeBytes: bigint;
  /** Discards have given some of its space back to the filesystem. */
  hasHoles: boolean;
  /** Empty while it is not attached. */
  loopDevice: string;
}

/** Of the filesystem that holds the files. The kubelet evicts pods when less is free. */
const keepFreePercent = 15n;

export function fileNameFor(group: string, name: string): string {
  return `nodeward_${labelValueFor(group)}_${name}.img`;
}

async function loopDeviceOf(programs: Programs, path: string): Promise<string> {
  const output = await programs.run("losetup", ["--noheadings", "--output=NAME", `--associated=${path}`]);
  return output.trim().split("\n")[0] ?? "";
}

export async function hasHoles(path: string): Promise<boolean> {
  const { size, blocks } = await stat(path, { bigint: true });
  return blocks * 512n < size;
}

export async function listFiles(programs: Programs, directory: string | undefined): Promise<DeviceFile[]> {
  if (directory === undefined) return [];
  const entries = await readdir(directory, { recursive: true }).catch((error: NodeJS.ErrnoException) => {
    if (error.code === "ENOENT") return [];
    throw error;
  });
  const files: DeviceFile[] = [];
  for (const entry of entries) {
    const [, group, name] = /^nodeward_([a-z0-9.-]+)_([a-z0-9-]+)\.img$/.exec(basename(entry)) ?? [];
    if (!group || !name) continue;
    const path = join(directory, entry);
    const { size: sizeBytes } = await stat(path, { bigint: true });
    const loopDevice = await loopDeviceOf(programs, path);
    files.push({ path, group, name, sizeBytes, hasHoles: await hasHoles(path), loopDevice });
  }
  return files;
}

/** Makes, grows or refills the file. Its space is allocated in full, so that a write to a volume never finds the filesystem full. */
export async function allocateFile(programs: Programs, path: string, sizeBytes: bigint): Promise<void> {
  await mkdir(dirname(path), { recursive: true, mode: 0o700 });
  const { bavail, blocks, bsize } = await statfs(dirname(path), { bigint: true });
  const present = (await stat(path, { bigint: true }).catch(() => undefined))?.size ?? 0n;
  const spare = (bavail - (blocks * keepFreePercent) / 100n) * bsize;
  if (sizeBytes > present && sizeBytes - present > spare) {
    throw new Error(`${formatQuantity(sizeBytes)} would leave less than ${keepFreePercent}% of ${dirname(path)} free`);
  }
  await (await open(path, "a", 0o600)).close();
  await programs.run("fallocate", [`--length=${sizeBytes}`, "--", path], { writes: true });
}

export async function attachFile(programs: Programs, { path, loopDevice }: DeviceFile): Promise<void> {
  const args = loopDevice ? ["--set-capacity", loopDevice] : ["--find", "--nooverlap", "--", path];
  await programs.run("losetup", args, { writes: true });
}

export async function removeFile(programs: Programs, path: string): Promise<void> {
  const loopDevice = await loopDeviceOf(programs, path);
  if (loopDevice) await programs.run("losetup", ["--detach", loopDevice], { writes: true });
  await rm(path);
}
