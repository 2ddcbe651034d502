/** The evaluator's child process. Nothing in this folder may be imported by the agent itself. */
import { createContext, Script } from "node:vm";
import { ExpressionError, type Reply, type Request, withheld } from "../evaluation.ts";

const call = new Script("task()");
const context = createContext({});

/** The agent enforces the limits. This ends a runaway expression whose agent was killed. */
function underWatchdog(timeout: number, task: () => Reply): Reply {
  context.task = task;
  try {
    return call.runInContext(context, { timeout }) as Reply;
  } catch {
    return process.exit(1);
  }
}

async function prepare(request: Request): Promise<() => unknown> {
  if (request.question.ask === "paths") return (await import("./jq.ts")).prepareJq(request);
  return (await import("./cel.ts")).prepareCel(request);
}

function attempt(evaluate: () => unknown, confidential: boolean): Reply {
  try {
    return { is: "value", value: evaluate() };
  } catch (error) {
    if (error instanceof ExpressionError) return { is: "error", message: error.message };
    return { is: "error", message: confidential ? `it failed; ${withheld}` : String(error) };
  }
}

function send(reply: Reply): Promise<void> {
  return new Promise((resolve) => process.send?.(reply, () => resolve()));
}

async function answer(request: Request): Promise<void> {
  const evaluate = await prepare(request);
  const { user, system } = process.cpuUsage();
  await send({ is: "started", cpuMs: (user + system) / 1000 });
  await send(underWatchdog(request.timeoutMs, () => attempt(evaluate, request.confidential)));
}

process.on("message", (request) => void answer(request as Request));
process.on("disconnect", () => process.exit(0));
