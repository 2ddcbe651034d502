import { mkdir, readdir, readFile, realpath, rename, rm, rmdir, writeFile } from "node:fs/promises";
import { join } from "node:path";
import { shellWord } from "../../api/printable.ts";
import { birthOf, Daemon } from "./daemon.ts";
import { releaseLoopDevices } from "./loop-devices.ts";
import type { S3Access } from "./s3-server.ts";

export interface SandboxStore extends S3Access {
  /** Of the BackupStore, and of its Secret. */
  name: string;
  backupKey: string;
}

export interface SandboxNode {
  name: string;
  workNamespace: string;
  pidFile: string;
  /** The LVMVolumeGroup's name. This and the next two are absent when storage is off. */
  volumeGroup?: string;
  vgName?: string;
  lvmSystemDir?: string;
}

/** The content of sandbox.json, which users' scripts read. */
export interface Sandbox {
  kubeconfig: string;
  server: string;
  caFile: string;
  token: string;
  hub: { address: string; caFile: string; pidFile: string };
  nodes: SandboxNode[];
  /** Absent without --backups. */
  store?: SandboxStore;
}

/** Written before anything else, and removed last. Without it nothing in a directory is ours. */
const markerName = ".nodeward-sandbox";
const ownEntries = ["sandbox.json", "kubeconfig", "bin", "etcd", "logs", "nodes", "pki", "run", "s3", "volume-plugins"];

interface Marker {
  /** The `up` that made it. */
  pid: number;
  birth: string;
  madeDirectory: boolean;
}

async function unlessMissing<T>(reading: Promise<T>): Promise<T | undefined> {
  try {
    return await reading;
  } catch (error) {
    if ((error as NodeJS.ErrnoException).code === "ENOENT") return undefined;
    throw error;
  }
}

/** Undefined for an empty or missing directory. It refuses one that holds something else. */
async function readMarker(dir: string): Promise<Partial<Marker> | undefined> {
  const entries = await unlessMissing(readdir(dir)).catch((error: NodeJS.ErrnoException) => {
    throw error.code === "ENOTDIR" ? new Error(`${dir} is not a directory`) : error;
  });
  if (!entries?.length) return undefined;
  if (!entries.includes(markerName)) {
    throw new Error(`${dir} is not a sandbox, and holds other files: give --dir an empty or new directory`);
  }
  return JSON.parse((await readFile(join(dir, markerName), "utf8")) || "{}") as Partial<Marker>;
}

function isBeingStarted({ pid, birth }: Partial<Marker>): boolean {
  return pid !== undefined && pid !== process.pid && birthOf(pid) === birth;
}

/** Makes `dir` ours and gives its real path. What a dead sandbox left there is cleared, and a live one is refused. */
export async function claimDirectory(dir: string): Promise<string> {
  const earlier = await readMarker(dir);
  if (earlier) {
    if (isBeingStarted(earlier) || Daemon.allIn(dir).some(({ pid }) => pid !== undefined)) {
      throw new Error(
        `a sandbox is already running in ${dir}: end it with "nodeward sandbox down --dir ${shellWord(dir)}"`,
      );
    }
    await removeSandbox(dir);
    await rm(join(dir, markerName), { force: true });
  }
  const madeDirectory = (await mkdir(dir, { recursive: true, mode: 0o700 })) !== undefined;
  const marker: Marker = { pid: process.pid, birth: birthOf(process.pid), madeDirectory };
  await writeFile(join(dir, markerName), JSON.stringify(marker), { flag: "wx" });
  return realpath(dir);
}

export async function writeSandbox(dir: string, sandbox: Sandbox): Promise<void> {
  const draft = join(dir, "run", "sandbox.json");
  await writeFile(draft, `${JSON.stringify(sandbox, null, 2)}\n`, { mode: 0o600 });
  await rename(draft, join(dir, "sandbox.json"));
}

export async function readSandbox(dir: string): Promise<Sandbox> {
  const text = (await readMarker(dir)) && (await unlessMissing(readFile(join(dir, "sandbox.json"), "utf8")));
  if (!text)
    throw new Error(`there is no sandbox in ${dir}: start one with "nodeward sandbox up --dir ${shellWord(dir)}"`);
  return JSON.parse(text) as Sandbox;
}

/** Ends the processes and detaches the loop devices. The files stay. */
export async function haltSandbox(dir: string): Promise<void> {
  await Promise.all(Daemon.allIn(dir).map((daemon) => daemon.kill()));
  await releaseLoopDevices(join(dir, "nodes"));
}

/** Removes all that `up` made, however far it came. Files that others put in `dir` stay. Says if there was anything. */
export async function removeSandbox(dir: string): Promise<boolean> {
  const marker = await readMarker(dir);
  if (!marker) return false;
  await haltSandbox(dir);
  for (const entry of ownEntries) await rm(join(dir, entry), { recursive: true, force: true });
  if ((await readdir(dir)).length > 1) return true;
  await rm(join(dir, markerName));
  if (marker.madeDirectory) await rmdir(await realpath(dir));
  return true;
}
