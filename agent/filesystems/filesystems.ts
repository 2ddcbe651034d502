/**
 * Reports the size and use of the node's own mounted filesystems. `startFilesystems` runs `probe.ts` on a timer, which
 * starts `child.ts` as a process that may hang on a dead mount. `measure.ts` is what that computes.
 */

import { messageOf } from "../../kube/log.ts";
import type { FilesystemStatusFilesystem as Filesystem, FilesystemStatus } from "../../proto/generated/agent.ts";
import { filesystemsKind, filesystemsName, maxFilesystems } from "../../proto/stream.ts";
import type { AgentContext } from "../context.ts";
import { probeFilesystems } from "./probe.ts";

export interface FilesystemOptions {
  /** Default Infinity, which turns the reports off. */
  filesystemIntervalMs?: number;
  /** Where programs are looked for, as in PATH. */
  searchPath?: string;
  /** In a container, where the node's root is mounted. */
  hostRoot?: string;
}

const deadlineMs = 20_000;

/** The shortest paths, which are the node's main filesystems, in order of path. */
function bounded(filesystems: readonly Filesystem[]): Filesystem[] {
  const byPath = (left: Filesystem, right: Filesystem): number => (left.mountPoint < right.mountPoint ? -1 : 1);
  return filesystems
    .toSorted((left, right) => left.mountPoint.length - right.mountPoint.length || byPath(left, right))
    .slice(0, maxFilesystems)
    .sort(byPath);
}

/** Reports the node's mounted filesystems, or why they are unknown. */
export function startFilesystems({ scope, link }: AgentContext, options: FilesystemOptions): void {
  const { filesystemIntervalMs = Number.POSITIVE_INFINITY, searchPath, hostRoot } = options;
  const reporter = link.reporter(filesystemsKind);
  if (!Number.isFinite(filesystemIntervalMs)) return reporter.markComplete();

  async function look(): Promise<FilesystemStatus> {
    try {
      return { mounted: bounded(await probeFilesystems(scope, { searchPath, hostRoot, deadlineMs })), unknown: "" };
    } catch (err) {
      scope.signal.throwIfAborted();
      scope.log.warn({ err }, "filesystems unknown");
      return { mounted: [], unknown: messageOf(err) };
    }
  }

  scope.spawn("filesystems", async () => {
    for (let failures = 0; ; ) {
      const filesystems = await look();
      reporter.set(filesystemsName, { status: filesystems });
      reporter.markComplete();
      // A df that is stuck in the kernel can outlive SIGKILL, so failures slow the pace at which they could pile up.
      failures = filesystems.unknown ? failures + 1 : 0;
      await scope.sleep(filesystemIntervalMs * 2 ** Math.min(Math.max(0, failures - 1), 5));
    }
  });
}
