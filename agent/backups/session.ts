// What a job needs around restic: a private directory, the way to one repository, and their removal.

import { lstat, mkdir, mkdtemp, readdir, rm, rmdir } from "node:fs/promises";
import { basename, dirname, join } from "node:path";
import type { Scope } from "../../kube/scope.ts";
import { filesFolder } from "../../proto/backup.ts";
import type { Repository } from "../../proto/generated/agent.ts";
import type { Desired } from "../../proto/stream.ts";
import type { Bandwidth } from "../bandwidth.ts";
import type { Programs } from "../programs.ts";
import { leaveRoomForBuffers } from "../small-heap.ts";
import type { VolumeData } from "../volume-data.ts";
import { JobError } from "./job-error.ts";
import type { Slots } from "./limits.ts";
import { RestServer } from "./rest-server.ts";
import type { ResticSetting } from "./restic.ts";
import type { HubAccess } from "./signer.ts";
import { Store } from "./store.ts";

/** What all of a node's jobs share. */
export interface JobNode {
  volumes: Pick<VolumeData, "cut" | "fill">;
  runner: Programs;
  slots: Slots;
  hub: HubAccess;
  /** This node's mark on its locks. */
  lockOwner(): string;
  /** With six more characters, the path of a job's directory. */
  directoryPrefix: string;
  discard(directory: string): Promise<void>;
  searchPath: string | undefined;
  memoryBytes: number;
  /** How long a job waits for the hub, the store or LVM. */
  patienceMs: number;
}

export interface Access {
  item: Pick<Desired, "kind" | "name">;
  repository: Repository | null;
  onTrouble: (trouble: JobError | undefined) => void;
}

export interface Session {
  store: Store;
  server: RestServer;
  setting: ResticSetting;
  /** Where the filesystem is to be mounted. It does not exist yet. */
  mountPoint: string;
}

const socketName = "rest.sock";
const maxSocketPath = 107;

/** Runs the task in a scope that has been closed when this returns. */
export async function within<T>(parent: Scope, task: (scope: Scope) => Promise<T>): Promise<T> {
  const scope = parent.child();
  try {
    return await task(scope);
  } finally {
    await scope.close();
  }
}

/** Never goes into the mount point, so a volume that is still mounted there loses nothing. */
async function removeDirectory(directory: string): Promise<void> {
  for (const name of [socketName, "scratch"]) await rm(join(directory, name), { recursive: true, force: true });
  for (const path of [join(directory, filesFolder), directory]) {
    await rmdir(path).catch((error: NodeJS.ErrnoException) => {
      if (error.code !== "ENOENT") throw error;
    });
  }
}

/** The directories that an earlier agent of this node left. To be listed before any job starts. */
export async function leftDirectories(prefix: string): Promise<string[]> {
  const names = (await readdir(dirname(prefix)).catch(() => [])).filter((name) => name.startsWith(basename(prefix)));
  const found = [];
  for (const path of names.map((name) => join(dirname(prefix), name))) {
    const stats = await lstat(path).catch(() => undefined);
    if (stats?.isDirectory() && stats.uid === process.getuid?.()) found.push(path);
  }
  return found;
}

/** Storage may take a while to unmount what is there, so it goes on in the background if need be. */
export async function discard(agent: Scope, directory: string): Promise<void> {
  const isRemoved = (): Promise<boolean> =>
    removeDirectory(directory).then(
      () => true,
      () => false,
    );
  if (await isRemoved()) return;
  agent.spawn("job directory", async () => {
    for (let pauseMs = 250; !(await isRemoved()); pauseMs = Math.min(2 * pauseMs, 60_000)) await agent.sleep(pauseMs);
  });
}

export function openStore(scope: Scope, node: JobNode, { item, repository, onTrouble }: Access): Store {
  if (!repository?.password) throw new JobError("RepositoryUnusable", "the hub named no repository and password");
  const { kind, name } = item;
  const { hub, patienceMs } = node;
  return new Store(scope, { hub, item: { kind, name, repository: repository.id }, patienceMs, onTrouble });
}

/** It lasts as long as the scope. */
export async function openSession(scope: Scope, node: JobNode, access: Access, bandwidth: Bandwidth): Promise<Session> {
  const store = openStore(scope, node, access);
  const directory = await mkdtemp(node.directoryPrefix);
  scope.defer(() => node.discard(directory));
  await mkdir(join(directory, "scratch"));
  const socketPath = join(directory, socketName);
  if (Buffer.byteLength(socketPath) > maxSocketPath || socketPath.includes(":"))
    throw new JobError("ResticFailed", `${socketPath} cannot be a socket's path; give the agent a short, plain TMPDIR`);
  leaveRoomForBuffers(scope);
  const server = new RestServer(scope, store, bandwidth);
  const setting = {
    directory,
    address: await server.listen(socketPath),
    password: access.repository?.password ?? "",
    searchPath: node.searchPath,
    memoryBytes: node.memoryBytes,
    signals: [scope.signal, server.failed],
  };
  return { store, server, setting, mountPoint: join(directory, filesFolder) };
}
