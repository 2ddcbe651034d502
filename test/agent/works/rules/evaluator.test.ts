import assert from "node:assert/strict";
import { fork, spawn } from "node:child_process";
import { once } from "node:events";
import { readFileSync } from "node:fs";
import { writeFile } from "node:fs/promises";
import { basename, join, resolve } from "node:path";
import { text } from "node:stream/consumers";
import { build } from "esbuild";
import { evaluateRules } from "../../../../agent/works/rules/condition-rules.ts";
import { birthOf } from "../../../../cli/sandbox/daemon.ts";
import { bundleOptions } from "../../../../scripts/bundle-options.ts";
import { scratchDirectory } from "../../../support/clean-up.ts";
import { skippingClock } from "../../../support/skipping-clock.ts";
import { eventually } from "../../../support/wait.ts";
import { deployment, endlessCel, endlessJq, newEvaluator } from "./fixtures.ts";

const isRunning = (pid: number) => birthOf(pid) !== "";

describe("the evaluator", () => {
  const rule = (condition: string, expression: string) => ({ type: "CEL", condition, celExpressions: [expression] });

  it("has a process, with an empty environment, only from first use until it is idle", async () => {
    const clock = skippingClock();
    const { evaluator } = newEvaluator(clock);
    assert.equal(evaluator.pid, undefined);
    const answers = await Promise.all(["true", "false", "1 < 2"].map((one) => evaluator.condition(one, deployment)));
    assert.deepEqual(answers, [true, false, true]);
    const { pid } = evaluator;
    const environment = readFileSync(`/proc/${pid}/environ`, "utf8").split("\0");
    assert.deepEqual(
      environment.filter((entry) => entry && !entry.startsWith("NODE_CHANNEL_")),
      [],
    );
    clock.skip(30_000);
    await eventually(() => assert.ok(!isRunning(pid)));
  });

  it("kills an expression at its limit of CPU time, serves the others, and refuses it for five minutes", async () => {
    const clock = skippingClock();
    const { evaluator, close } = newEvaluator(clock);
    const [[slow, later], other] = await Promise.all([
      evaluateRules(evaluator, [rule("Slow", endlessCel), rule("Later", "true")], deployment),
      evaluator.condition("true", deployment),
    ]);
    assert.deepEqual([slow.status, slow.reason, other], ["False", "ConditionRuleExpressionError", true]);
    assert.match(slow.message, /past the limit of 1 s/);
    assert.match(later.message, /was not run/);

    const { pid } = evaluator;
    await assert.rejects(evaluator.condition(endlessCel, deployment), /past the limit of 1 s/);
    assert.ok(pid && evaluator.pid === pid);

    clock.skip(5 * 60_000);
    const again = evaluateRules(evaluator, [rule("Slow", endlessCel)], deployment);
    const rejected = assert.rejects(again, { name: "AbortError" });
    const running = await eventually(() => evaluator.pid ?? assert.fail("no process yet"));
    await close();
    await rejected;
    assert.ok(!isRunning(running));
  });

  it("does not blame an expression that got no CPU, and gives up on it as its own failure", async () => {
    const clock = skippingClock();
    // A stopped process stands for a busy node. The first timer after the request's own is set as the expression starts.
    let timers = 0;
    const { evaluator, close } = newEvaluator({
      ...clock,
      after(delayMs, callback) {
        if (++timers > 1 && evaluator.pid) {
          process.kill(evaluator.pid, "SIGSTOP");
          setImmediate(() => clock.skip(delayMs));
        }
        return clock.after(delayMs, callback);
      },
    });
    const [starved] = await evaluateRules(evaluator, [rule("A", endlessCel)], deployment);
    assert.deepEqual([starved.status, starved.reason], ["Unknown", "ConditionRuleInternalError"]);
    assert.match(starved.message, /gave no answer in 120 s/);
    await close();
  });

  it("survives an expression that takes too much memory", async () => {
    const { evaluator, close } = newEvaluator();
    const doubling = `['${"x".repeat(100)}']${".map(s, s + s)".repeat(21)}[0].split('').size() > 0`;
    await assert.rejects(evaluator.condition(doubling, deployment), { reason: "TooCostly" });
    await assert.rejects(evaluator.jqPaths('select("x" * 1e9)', deployment), { name: "ExpressionError" });
    assert.deepEqual(await evaluator.jqPaths(".kind", deployment), [["kind"]]);
    await close();
  });

  it("reports the loss of its process as its own failure, not the rule's", async () => {
    const { evaluator, close } = newEvaluator();
    const judged = evaluateRules(evaluator, [rule("A", "true"), rule("B", "true")], deployment);
    process.kill(await eventually(() => evaluator.pid ?? assert.fail("no process yet")), "SIGKILL");
    assert.deepEqual(
      (await judged).map(({ status, reason }) => `${status} ${reason}`),
      ["Unknown ConditionRuleInternalError", "True ConditionRuleEvaluated"],
    );
    await close();
  });

  describe("in a bundle", () => {
    let dir: string;
    let outputs: Record<string, { inputs: object; imports: { path: string }[] }>;

    before(async () => {
      dir = await scratchDirectory();
      const entryPoints = { ...bundleOptions.entryPoints, owner: "test/agent/works/rules/evaluator-owner.ts" };
      ({ outputs } = (await build({ ...bundleOptions, entryPoints, outdir: dir, metafile: true })).metafile);
      await writeFile(join(dir, "package.json"), '{"type": "module"}');
    });

    it("keeps the libraries out of everything that the agent can load", () => {
      const librariesUnder = (entry: string) => {
        const files = new Set(Object.keys(outputs).filter((file) => resolve(file) === join(dir, entry)));
        for (const file of files) for (const { path } of outputs[file].imports) if (path in outputs) files.add(path);
        const inputs = [...files].flatMap((file) => Object.keys(outputs[file].inputs));
        return ["cel-js", "jq-wasm", "re2js"].filter((library) => inputs.some((input) => input.includes(library)));
      };
      assert.equal(librariesUnder("evaluator.js").length, 3);
      const agent = basename(Object.keys(outputs).find((file) => "agent/main.ts" in outputs[file].inputs));
      assert.deepEqual([...librariesUnder(agent), ...librariesUnder("owner.js")], []);
    });

    it("works, and its process ends when the agent is killed", async () => {
      const owner = spawn(process.execPath, [join(dir, "owner.js")], { stdio: ["ignore", "pipe", "inherit"] });
      const [output, [, signal]] = await Promise.all([text(owner.stdout), once(owner, "exit")]);
      const { pid, answers } = JSON.parse(output);
      assert.deepEqual([signal, answers], ["SIGKILL", [true, [["kind"]]]]);
      await eventually(() => assert.ok(!isRunning(pid)));
    });

    it("ends an endless expression by itself once no agent waits for it", async () => {
      const child = fork(join(dir, "evaluator.js"), { execArgv: [] });
      const exited = once(child, "exit");
      child.send({ question: { ask: "paths", expression: endlessJq }, objectJson: "{}", timeoutMs: 200 });
      await once(child, "message");
      child.disconnect();
      assert.deepEqual(await exited, [1, null]);
    });
  });
});
