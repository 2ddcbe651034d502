import { spawn } from "node:child_process";
import { once } from "node:events";
import { createRequire } from "node:module";
import { text } from "node:stream/consumers";
import { fileURLToPath } from "node:url";
import { truncate } from "../../api/conditions.ts";
import { formatDuration } from "../../api/duration.ts";
import type { Scope } from "../../kube/scope.ts";
import type { FilesystemStatusFilesystem as Filesystem } from "../../proto/generated/agent.ts";
import { killGroup } from "../programs.ts";
import { isShortLived } from "./measure.ts";

interface ProbeOptions {
  /** Where df and awk are looked for. */
  searchPath: string | undefined;
  hostRoot?: string;
  deadlineMs: number;
}

function childArguments(): string[] {
  if (!import.meta.url.endsWith(".ts")) return [fileURLToPath(new URL("./filesystem-probe.js", import.meta.url))];
  return [
    "--import",
    createRequire(import.meta.url).resolve("tsx"),
    fileURLToPath(new URL("./child.ts", import.meta.url)),
  ];
}

/** df goes on after a mount that it cannot read. That leaves a hole in the list, unless we would drop the mount anyway. */
function complaintIn(stderr: string): string | undefined {
  return stderr.split("\n").find((line) => line !== "" && !isShortLived(/^df: '?(\/.*)/.exec(line)?.[1] ?? ""));
}

/** Lists the mounted filesystems in a child process, since node-disk-info blocks for as long as df does. */
export async function probeFilesystems(scope: Scope, options: ProbeOptions): Promise<Filesystem[]> {
  const { searchPath, hostRoot, deadlineMs } = options;
  scope.signal.throwIfAborted();
  const child = spawn(process.execPath, [...childArguments(), ...(hostRoot === undefined ? [] : [hostRoot])], {
    detached: true,
    // POSIXLY_CORRECT, for one, would change df's unit.
    env: { PATH: searchPath, LC_ALL: "C" },
    stdio: ["ignore", "pipe", "pipe"],
  });
  const attempt = scope.child();
  attempt.defer(scope.clock.after(deadlineMs, () => attempt.abort()));
  try {
    const ended = Promise.all([text(child.stdout), text(child.stderr), once(child, "exit")]);
    const [stdout, stderr, [code, signal]] = await attempt.until(ended);
    const complaint = complaintIn(stderr) ?? (code === 0 ? undefined : `the probe ended with ${signal ?? code}`);
    if (complaint !== undefined) throw new Error(truncate(complaint, 256));
    return JSON.parse(stdout) as Filesystem[];
  } catch (error) {
    if (!attempt.signal.aborted) throw error;
    killGroup(child);
    throw new Error(`df gave no answer within ${formatDuration(deadlineMs)}: a mount may be hung`);
  } finally {
    await attempt.close();
  }
}
