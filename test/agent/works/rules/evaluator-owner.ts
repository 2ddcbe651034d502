/** Stands in for an agent that is killed while its evaluator is idle. */
import { writeSync } from "node:fs";
import { Evaluator } from "../../../../agent/works/rules/evaluator.ts";
import { systemClock } from "../../../../kube/clock.ts";
import { createLogger } from "../../../../kube/log.ts";
import { Scope } from "../../../../kube/scope.ts";

const evaluator = new Evaluator(new Scope(createLogger("silent"), systemClock));
const object = { kind: "Widget", metadata: { name: "a" } };
const answers = [
  await evaluator.condition("object.kind.matches('(?i)^w')", object),
  await evaluator.jqPaths(".kind", object),
];
writeSync(1, JSON.stringify({ pid: evaluator.pid, answers }));
process.kill(process.pid, "SIGKILL");
