import { spawn } from "node:child_process";
import { once } from "node:events";
import { readdirSync } from "node:fs";

// Runs the tests in a few mocha processes at once, each with a control plane of its own. Much of their time is spent
// waiting for Kubernetes, so that pays even on two cores. Arguments are passed on to mocha.

/** A file goes to the first lane that matches it. */
const lanes = [/^agent\/works\/[^/]+$/, /^(e2e|cli\/sandbox)\//, /^/];
const summary = /^(\d+) passed, (\d+) failed(?:, (\d+) skipped)?\n/m;

const files = readdirSync("test", { recursive: true, encoding: "utf8" })
  .filter((file) => file.endsWith(".test.ts") && !/^(node|bench)\//.test(file))
  .sort();

async function runLane(lane: RegExp): Promise<number[]> {
  const own = files.filter((file) => lanes.find((each) => each.test(file)) === lane).map((file) => `test/${file}`);
  const options = [
    "--reporter",
    "test/support/reporter.cjs",
    "--exit",
    ...(process.env.CI ? ["--forbid-pending"] : []),
  ];
  const args = ["node_modules/mocha/bin/mocha.js", ...options, ...process.argv.slice(2), ...own];
  const child = spawn(process.execPath, args, { stdio: ["ignore", "pipe", "inherit"] });
  let output = "";
  child.stdout.setEncoding("utf8").on("data", (text: string) => {
    output += text;
  });
  const [code] = await once(child, "close");
  process.stdout.write(output.replace(summary, ""));
  const [passed = 0, failed = 0, skipped = 0] =
    summary
      .exec(output)
      ?.slice(1)
      .map((count) => Number(count ?? 0)) ?? [];
  // A lane that died, or failed without naming a test, still counts.
  return [passed, code === 0 ? failed : Math.max(1, failed), skipped];
}

// Ctrl-C reaches the lanes too, and they clean up before they end.
process.on("SIGINT", () => {});
console.log(`Running ${files.length} test files in ${lanes.length} lanes. Each lane prints when it ends.`);
const results = await Promise.all(lanes.map(runLane));
const [passed, failed, skipped] = [0, 1, 2].map((at) => results.reduce((sum, counts) => sum + (counts[at] ?? 0), 0));
console.log(`${passed} passed, ${failed} failed${skipped ? `, ${skipped} skipped` : ""}`);
if (failed !== 0) process.exitCode = 1;
