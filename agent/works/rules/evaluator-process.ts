import { type ChildProcess, fork } from "node:child_process";
import { createRequire } from "node:module";
import { fileURLToPath } from "node:url";
import type { Clock } from "../../../kube/clock.ts";
import { deadlineMs, ExpressionError, type Reply, type Request } from "./evaluation.ts";

const heapMiB = 128;
const startDeadlineMs = 30_000;

function forkChild(): ChildProcess {
  const fromSource = import.meta.url.endsWith(".ts");
  const entry = new URL(fromSource ? "./child/main.ts" : "./evaluator.js", import.meta.url);
  const loader = fromSource ? ["--import", createRequire(import.meta.url).resolve("tsx")] : [];
  return fork(fileURLToPath(entry), {
    execArgv: [`--max-old-space-size=${heapMiB}`, "--max-semi-space-size=2", ...loader],
    // jq can read the environment, and what a crash prints can hold a Secret.
    env: {},
    stdio: ["ignore", "ignore", "ignore", "ipc"],
  });
}

interface Pending {
  resolve(value: unknown): void;
  reject(error: Error): void;
  started: boolean;
  cancelDeadline(): void;
}

/** One child process, which answers one request at a time and is killed if it takes too long. */
export class EvaluatorProcess {
  readonly ended: Promise<void>;
  readonly #child = forkChild();
  readonly #clock: Clock;
  #usable = true;
  #pending: Pending | undefined;

  constructor(clock: Clock) {
    this.#clock = clock;
    this.#child.on("message", (reply) => this.#receive(reply as Reply));
    this.ended = new Promise((resolve) => {
      this.#child.on("error", (error) => {
        this.kill(new Error(`the evaluator process failed: ${error.message}`));
        if (this.#child.pid === undefined) resolve();
      });
      this.#child.once("exit", (code, signal) => {
        this.kill(this.#explainExit(code, signal));
        resolve();
      });
    });
  }

  get usable(): boolean {
    return this.#usable;
  }

  get pid(): number | undefined {
    return this.#usable ? this.#child.pid : undefined;
  }

  ask(request: Request): Promise<unknown> {
    return new Promise((resolve, reject) => {
      const cancelDeadline = this.#killAfter(startDeadlineMs, () => new Error("the evaluator process did not start"));
      this.#pending = { resolve, reject, started: false, cancelDeadline };
      // A process that could not be spawned has no channel, and its error event is on the way.
      if (this.#child.connected) this.#child.send(request);
    });
  }

  /** A request in flight rejects with `cause`. */
  kill(cause: Error = new Error("the evaluator was stopped")): void {
    this.#usable = false;
    if (this.#child.pid !== undefined) this.#child.kill("SIGKILL");
    this.#settle()?.reject(cause);
  }

  #receive(reply: Reply): void {
    if (reply.is === "value") this.#settle()?.resolve(reply.value);
    else if (reply.is === "error") this.#settle()?.reject(new ExpressionError(reply.message));
    else if (this.#pending) {
      const tooSlow = (): Error => new ExpressionError(`it ran past the limit of ${deadlineMs / 1000} s`, "TooCostly");
      this.#pending.cancelDeadline();
      this.#pending.started = true;
      this.#pending.cancelDeadline = this.#killAfter(deadlineMs, tooSlow);
    }
  }

  /** Timers run before input is read, so a busy agent gets one more turn to find an answer that came in time. */
  #killAfter(delayMs: number, cause: () => Error): () => void {
    let lastChance: NodeJS.Immediate | undefined;
    const cancel = this.#clock.after(delayMs, () => {
      lastChance = setImmediate(() => this.kill(cause()));
    });
    return () => {
      cancel();
      clearImmediate(lastChance);
    };
  }

  #settle(): Pending | undefined {
    const pending = this.#pending;
    this.#pending = undefined;
    pending?.cancelDeadline();
    return pending;
  }

  /** V8 aborts when its heap is full, and traps when one allocation is too large. */
  #explainExit(code: number | null, signal: string | null): Error {
    if (this.#pending?.started && (signal === "SIGABRT" || signal === "SIGTRAP")) {
      return new ExpressionError(`it needed more than the limit of ${heapMiB} MiB of memory`, "TooCostly");
    }
    return new Error(`the evaluator process ended with ${signal ?? `exit code ${code}`}`);
  }
}
