import { readFileSync, statfsSync, statSync } from "node:fs";
import { getDiskInfoSync } from "node-disk-info";
import type { FilesystemStatusFilesystem as Filesystem } from "../../proto/generated/agent.ts";
import { measure, measureHost, parseMountTable, type Statfs } from "./measure.ts";

// The program of the probe's child process. Every call here can hang on a dead mount.

const statfs: Statfs = (path) => statfsSync(path, { bigint: true });
const deviceOf = (path: string): bigint => statSync(path, { bigint: true }).dev;
const table = (): string => readFileSync("/proc/self/mounts", "utf8");

function filesystems(hostRoot: string | undefined): Filesystem[] {
  if (hostRoot !== undefined) return measureHost(table(), hostRoot, { statfs, deviceOf });
  const rows = getDiskInfoSync();
  // The library runs df in a pipeline, which hides its exit code.
  if (rows.length === 0) throw new Error("df listed nothing");
  return measure(parseMountTable(table()), rows, statfs);
}

try {
  console.log(JSON.stringify(filesystems(process.argv[2])));
} catch (error) {
  console.error((error as Error).message);
  process.exitCode = 1;
}
