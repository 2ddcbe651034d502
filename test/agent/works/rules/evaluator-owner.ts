/** Stands in for an agent that is killed: while its evaluator is idle, or busy with the jq given as an argument. */
import { writeSync } from "node:fs";
import { deadlineMs } from "../../../../agent/works/rules/evaluation.ts";
import { Evaluator } from "../../../../agent/works/rules/evaluator.ts";
import { type Clock, systemClock } from "../../../../kube/clock.ts";
import { createLogger } from "../../../../kube/log.ts";
import { Scope } from "../../../../kube/scope.ts";

const die = () => process.kill(process.pid, "SIGKILL");
let onDeadlineSet = () => {};
const clock: Clock = {
  ...systemClock,
  after(delayMs, callback) {
    if (delayMs !== deadlineMs) return systemClock.after(delayMs, callback);
    // No expression's deadline ever passes, however busy the machine.
    onDeadlineSet();
    return () => {};
  },
};
const evaluator = new Evaluator(new Scope(createLogger("silent"), clock));
const object = { kind: "Widget", metadata: { name: "a" } };
const answers = [
  await evaluator.condition("object.kind.matches('(?i)^w')", object),
  await evaluator.jqPaths(".kind", object),
];
writeSync(1, JSON.stringify({ pid: evaluator.pid, answers }));
onDeadlineSet = die;
if (process.argv[2]) await evaluator.jqPaths(process.argv[2], object);
else die();
