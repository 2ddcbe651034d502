import { type ChildProcess, spawn } from "node:child_process";
import { once } from "node:events";
import { readdirSync } from "node:fs";
import { stripVTControlCharacters } from "node:util";
import { batchesOf, nodeFilesInCi, type SuiteName, suiteOf, suites } from "./test-suites.ts";

// Runs a suite in a few mocha processes at once, each with a control plane of its own. Much of their time is spent
// waiting for Kubernetes, so that pays even on two cores. Further arguments are passed on to mocha, and if they name
// test files, only those run.

const [suiteName = "", ...all] = process.argv.slice(2);
const given = all.filter((argument) => argument !== "--ci");
const isCi = all.includes("--ci");
const suite = suites[suiteName as SuiteName];
const summary = /^(\d+) passed, (\d+) failed(?:, (\d+) skipped)?\n/m;

const isTest = (path: string): boolean => path.endsWith(".test.ts");
const files = readdirSync("test", { recursive: true, encoding: "utf8" })
  .map((file) => `test/${file}`)
  .filter((file) => isTest(file) && suiteOf(file) === suiteName && (!isCi || nodeFilesInCi.includes(file)))
  .sort();
const batches = given.some(isTest)
  ? [given.filter(isTest)]
  : batchesOf(suiteName as SuiteName, files).filter((own) => own.length > 0);
const running = new Set<ChildProcess>();
const failures: string[] = [];

/** The start of each failure in mocha's report. A process that died has none. */
function failuresIn(output: string, own: string[]): string[] {
  const [, report] = stripVTControlCharacters(output).split(/^ {2}\d+ failing$/m);
  if (report === undefined) return [`The process of ${own.join(", ")} ended with no report.`];
  const [, ...each] = report.split(/^(?= {2}\d+\) )/m);
  return each.map((failure) => failure.split(/\n+/, 20).join("\n"));
}

async function runBatch(own: string[]): Promise<number[]> {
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
  running.add(child);
  let output = "";
  child.stdout.setEncoding("utf8").on("data", (text: string) => {
    output += text;
  });
  const [code] = await once(child, "close");
  running.delete(child);
  process.stdout.write(output.replace(summary, ""));
  console.log(`That process took ${Math.round((performance.now() - startedAt) / 1000)} s.`);
  if (code !== 0) failures.push(...failuresIn(output, own));
  const [passed = 0, failed = 0, skipped = 0] =
    summary
      .exec(output)
      ?.slice(1)
      .map((count) => Number(count ?? 0)) ?? [];
  // A process that died, or failed without naming a test, still counts.
  return [passed, code === 0 ? failed : Math.max(1, failed), skipped];
}

// A process cleans up before it ends, and no other is started.
for (const signal of ["SIGINT", "SIGTERM", "SIGHUP"] as const) {
  process.on(signal, () => {
    process.exitCode = 1;
    batches.length = 0;
    for (const child of running) child.kill("SIGINT");
  });
}

console.log(
  `Running ${batches.flat().length} test files, in ${suite.lanes} processes at a time. Each prints when it ends.`,
);
const results: number[][] = [];
async function runLane(): Promise<void> {
  for (let own = batches.shift(); own; own = batches.shift()) results.push(await runBatch(own));
}
await Promise.all(Array.from({ length: suite.lanes }, runLane));
const [passed, failed, skipped] = [0, 1, 2].map((at) => results.reduce((sum, counts) => sum + (counts[at] ?? 0), 0));
// The first failure may have caused the rest, so it stands at the end, which is all that some logs keep.
for (const failure of failures.toReversed()) console.log(`\n${failure}`);
console.log(`${passed} passed, ${failed} failed${skipped ? `, ${skipped} skipped` : ""}`);
if (failed !== 0) process.exitCode = 1;
