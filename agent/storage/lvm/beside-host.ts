import { existsSync, readlinkSync } from "node:fs";
import { stat } from "node:fs/promises";
import { join } from "node:path";
import { readTrimmed } from "../devices/sysfs.ts";

/** How the LVM of the agent's image runs beside the node's own. `hostRoot` is where the node's root is mounted. */

export const lockDirectory = "/run/lock/lvm";
/** The kernel gives its first IPC namespace this number on every machine. */
const hostIpcNamespace = "ipc:[4026531839]";

/** What the node's lvm.conf may not decide, because it speaks of the node's own programs and paths. */
export const imageSettings = [
  `global/locking_dir="${lockDirectory}"`,
  'backup/backup_dir="/etc/lvm/backup"',
  'backup/archive_dir="/etc/lvm/archive"',
  'global/thin_check_executable="/usr/sbin/thin_check"',
  // A daemon that we started would end with the container.
  "activation/monitoring=0",
  "global/use_lvmpolld=0",
];

/** udev answers through a semaphore, so from another IPC namespace LVM would wait for ever. */
function udevAnswers(): boolean {
  return existsSync("/run/udev/control") && readlinkSync("/proc/self/ns/ipc") === hostIpcNamespace;
}

/** Has LVM read the node's lvm.conf if there is one, and make device nodes itself if udev will not. */
export function environmentBesideHost(env: NodeJS.ProcessEnv, hostRoot: string | undefined): NodeJS.ProcessEnv {
  if (hostRoot === undefined) return env;
  const systemDirectory = join(hostRoot, "etc/lvm");
  return {
    ...(existsSync(systemDirectory) && { LVM_SYSTEM_DIR: systemDirectory }),
    ...(!udevAnswers() && { DM_DISABLE_UDEV: "1" }),
    ...env,
  };
}

/** `config` is what `lvmconfig` prints. */
export function lockDirectoryIn(config: string): string {
  return /^locking_dir="(.*)"$/m.exec(config)?.[1]?.replace(/\\(["\\])/g, "$1") ?? lockDirectory;
}

/** Two LVMs with different locks can both write one group's metadata. */
export async function assertSharedLocks(config: string, hostRoot: string): Promise<void> {
  const onHost = lockDirectoryIn(config);
  const [ours, theirs] = await Promise.all(
    [lockDirectory, join(hostRoot, onHost)].map((path) => stat(path, { bigint: true }).catch(() => undefined)),
  );
  if (ours && ours.dev === theirs?.dev && ours.ino === theirs.ino) return;
  throw new Error(
    `the node's LVM keeps its locks in ${onHost}, which is not what is mounted at ${lockDirectory}; ` +
      "set the chart's agent.hostPaths.lvmLocks to it",
  );
}

/** The node's system ID where it comes from a name or a file, of which the container has its own. */
export async function systemIdBesideHost(config: string, hostRoot: string): Promise<string | undefined> {
  const setting = (key: string): string | undefined => new RegExp(`^${key}="(.*)"$`, "m").exec(config)?.[1];
  const path = { uname: "/etc/hostname", file: setting("system_id_file") }[setting("system_id_source") ?? ""];
  if (path === undefined) return undefined;
  return /^[A-Za-z0-9][\w.+-]*/m.exec(await readTrimmed(join(hostRoot, path)))?.[0] ?? "";
}
