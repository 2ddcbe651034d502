import { spawn } from "node:child_process";
import { once } from "node:events";
import { readdirSync } from "node:fs";
import { lanesOf, leftOutOfCi, type SuiteName, suiteOf, suites } from "./test-suites.ts";

// Runs a suite in a few mocha processes at once, each with a control plane of its own. Much of their time is spent
// waiting for Kubernetes, so that pays even on two cores. Further arguments are passed on to mocha, and if they name
// test files, only those run.

const [suiteName = "", ...all] = process.argv.slice(2);
const given = all.filter((argument) => argument !== "--ci");
const leftOut = all.includes("--ci") ? leftOutOfCi : [];
const suite = suites[suiteName as SuiteName];
const summary = /^(\d+) passed, (\d+) failed(?:, (\d+) skipped)?\n/m;

const isTest = (path: string): boolean => path.endsWith(".test.ts");
const files = readdirSync("test", { recursive: true, encoding: "utf8" })
  .map((file) => `test/${file}`)
  .filter((file) => isTest(file) && suiteOf(file) === suiteName && !leftOut.includes(file))
  .sort();
const lanes = given.some(isTest) ? [given.filter(isTest)] : lanesOf(files, suite.lanes);

async function runLane(own: string[], number: number): Promise<number[]> {
  const startedAt = performance.now();
  const options = [
    ...suite.mochaOptions,
    "--reporter",
    "test/support/reporter.cjs",
    "--exit",
    ...(process.env.CI ? ["--forbid-pending"] : []),
  ];
  const args = ["node_modules/mocha/bin/mocha.js", ...options, ...given.filter((each) => !isTest(each)), ...own];
  // Linux may share the CPU out by session. In one session, all lanes together would get what one of their daemons does.
  const env = { ...process.env, TEST_BUILT: "true" };
  const child = spawn(process.execPath, args, { env, detached: true, stdio: ["ignore", "pipe", "inherit"] });
  // A lane cleans up before it ends.
  for (const signal of ["SIGINT", "SIGTERM", "SIGHUP"] as const) process.on(signal, () => child.kill("SIGINT"));
  let output = "";
  child.stdout.setEncoding("utf8").on("data", (text: string) => {
    output += text;
  });
  const [code] = await once(child, "close");
  process.stdout.write(output.replace(summary, ""));
  console.log(`Lane ${number + 1} took ${Math.round((performance.now() - startedAt) / 1000)} s.`);
  const [passed = 0, failed = 0, skipped = 0] =
    summary
      .exec(output)
      ?.slice(1)
      .map((count) => Number(count ?? 0)) ?? [];
  // A lane that died, or failed without naming a test, still counts.
  return [passed, code === 0 ? failed : Math.max(1, failed), skipped];
}

console.log(`Running ${lanes.flat().length} test files in ${lanes.length} lanes. Each lane prints when it ends.`);
const results = await Promise.all(lanes.map(runLane));
const [passed, failed, skipped] = [0, 1, 2].map((at) => results.reduce((sum, counts) => sum + (counts[at] ?? 0), 0));
console.log(`${passed} passed, ${failed} failed${skipped ? `, ${skipped} skipped` : ""}`);
if (failed !== 0) process.exitCode = 1;
