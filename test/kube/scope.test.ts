import assert from "node:assert/strict";
import { setImmediate as nextTurn } from "node:timers/promises";
import { loggedScope } from "../support/rig.ts";

describe("Scope", () => {
  it("ends children and tasks first, then cleans up in reverse, also past a failure", async () => {
    const { scope, logs } = loggedScope("scope");
    const steps = [];
    scope.defer(() => steps.push("first added"));
    scope.defer(() => assert.fail("broken"));
    scope.defer(() => steps.push("last added"));
    const child = scope.child();
    child.defer(() => steps.push("child"));
    child.spawn("long", () => child.sleep(2 ** 32).finally(() => nextTurn().then(() => steps.push("task"))));
    await Promise.all([scope.close(), scope.close()]);
    assert.deepEqual(steps, ["task", "child", "last added", "first added"]);
    assert.deepEqual(
      logs.map(({ msg }) => msg),
      ["clean-up failed"],
    );
  });

  it("outlives its children, and logs their failures with their fields", async () => {
    const { scope, logged } = loggedScope("scope");
    const child = scope.child({ pool: "db" });
    child.spawn("doomed", () => assert.fail("broken"));
    await nextTurn();
    await child.close();
    assert.deepEqual([logged("task failed")[0].pool, scope.signal.aborted], ["db", false]);
  });

  it("starts nothing once it has closed, and leaks no late clean-up", async () => {
    const { scope } = loggedScope("scope");
    const steps = [];
    await scope.close();
    scope.spawn("late", async () => steps.push("task"));
    scope.defer(() => steps.push("own"));
    scope.child().defer(() => steps.push("child's"));
    await assert.rejects(scope.sleep(1), { name: "AbortError" });
    await nextTurn();
    assert.deepEqual(steps, ["own", "child's"]);
  });

  it("stops waiting at its end, and leaves no rejection unhandled", async () => {
    const { scope } = loggedScope("scope");
    const waiting = scope.until(new Promise(() => {}));
    scope.abort();
    await assert.rejects(waiting, { name: "AbortError" });
    await assert.rejects(scope.until(Promise.reject(new Error("would end the process"))), { name: "AbortError" });
    await nextTurn();
  });
});
