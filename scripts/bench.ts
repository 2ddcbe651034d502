import { spawnSync } from "node:child_process";
import { readdirSync } from "node:fs";

// Runs each test/bench/NAME.bench.ts, or the named ones, in turn and in a process of its own.

const suffix = ".bench.ts";
const known = readdirSync("test/bench")
  .filter((file) => file.endsWith(suffix))
  .map((file) => file.slice(0, -suffix.length))
  .sort();
const named = process.argv.slice(2);
const unknown = named.filter((name) => !known.includes(name));
if (unknown.length > 0) {
  console.error(`There is no benchmark ${unknown.join(", ")}. There are: ${known.join(", ")}`);
  process.exit(1);
}

for (const name of named.length > 0 ? named : known) {
  console.log(`\n${name}`);
  const { status } = spawnSync(process.execPath, ["--import=tsx", `test/bench/${name}${suffix}`], { stdio: "inherit" });
  if (status !== 0) process.exitCode = 1;
}
