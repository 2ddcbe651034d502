import { readFileSync, statfsSync } from "node:fs";
import { getDiskInfoSync } from "node-disk-info";
import { measure } from "./measure.ts";
import { parseMountTable } from "./mount-table.ts";

// The program of the probe's child process. Every call here can hang on a dead mount.

try {
  const rows = getDiskInfoSync();
  // The library runs df in a pipeline, which hides its exit code.
  if (rows.length === 0) throw new Error("df listed nothing");
  const mounts = parseMountTable(readFileSync("/proc/self/mounts", "utf8"));
  console.log(JSON.stringify(measure(mounts, rows, (path) => statfsSync(path, { bigint: true }))));
} catch (error) {
  console.error((error as Error).message);
  process.exitCode = 1;
}
