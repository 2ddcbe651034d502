import { type ChildProcess, fork } from "node:child_process";
import { readFileSync } from "node:fs";
import { createRequire } from "node:module";
import { fileURLToPath } from "node:url";
import { stringifyJson } from "../../../api/json.ts";
import { sha256 } from "../../../api/names.ts";
import type { AnyObject } from "../../../api/object.ts";
import type { Clock } from "../../../kube/clock.ts";
import { messageOf } from "../../../kube/log.ts";
import type { Scope } from "../../../kube/scope.ts";
import { type EvaluationRequest, ExpressionError, type Reply, type Request } from "./evaluation.ts";

const heapMiB = 128;
/** CPU time and not the clock's, or a busy node would turn a cheap rule False and blame its author. */
const cpuLimitMs = 1000;
/** With a hundredth of a core, an endless expression still reaches its limit first, and so earns its penalty. */
const timeoutMs = 120_000;
const msPerTick = 10;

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

/** The 14th and 15th fields, which follow the program's name in brackets, are user and system time. */
function cpuMsOf(child: ChildProcess): number {
  const stat = readFileSync(`/proc/${child.pid}/stat`, "utf8");
  const fields = stat.slice(stat.lastIndexOf(")") + 2).split(" ");
  return (Number(fields[11]) + Number(fields[12])) * msPerTick;
}

interface InFlight {
  resolve(value: unknown): void;
  reject(error: Error): void;
  cancelTimeout(): void;
  /** Set once the expression has started. */
  cancelCpuCheck?: () => void;
}

/** One child process, which answers one request at a time and is killed if it takes too long. */
class EvaluatorProcess {
  readonly ended: Promise<void>;
  readonly #child = forkChild();
  readonly #clock: Clock;
  #usable = true;
  #pending: InFlight | undefined;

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
      const cancelTimeout = this.#clock.after(request.timeoutMs, () =>
        this.kill(new Error(`the evaluator process gave no answer in ${request.timeoutMs / 1000} s`)),
      );
      this.#pending = { resolve, reject, cancelTimeout };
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
    else if (this.#pending) this.#limitCpu(this.#pending, reply.cpuMs + cpuLimitMs, cpuLimitMs);
  }

  /** Looks again whenever the expression could have used up what was left. */
  #limitCpu(pending: InFlight, untilCpuMs: number, leftMs: number): void {
    pending.cancelCpuCheck = this.#clock.after(Math.max(leftMs, msPerTick), () => {
      try {
        const nowLeftMs = untilCpuMs - cpuMsOf(this.#child);
        if (nowLeftMs > 0) this.#limitCpu(pending, untilCpuMs, nowLeftMs);
        else this.kill(new ExpressionError(`it ran past the limit of ${cpuLimitMs / 1000} s of CPU time`, "TooCostly"));
      } catch (error) {
        this.kill(new Error(`the evaluator's CPU time cannot be read: ${messageOf(error)}`));
      }
    });
  }

  #settle(): InFlight | undefined {
    const pending = this.#pending;
    this.#pending = undefined;
    pending?.cancelTimeout();
    pending?.cancelCpuCheck?.();
    return pending;
  }

  /** V8 aborts when its heap is full, and traps when one allocation is too large. */
  #explainExit(code: number | null, signal: string | null): Error {
    if (this.#pending?.cancelCpuCheck && (signal === "SIGABRT" || signal === "SIGTRAP")) {
      return new ExpressionError(`it needed more than the limit of ${heapMiB} MiB of memory`, "TooCostly");
    }
    return new Error(`the evaluator process ended with ${signal ?? `exit code ${code}`}`);
  }
}

const idleMs = 30_000;
const penaltyMs = 5 * 60_000;

/**
 * Runs users' CEL and jq, one expression at a time, in a child process that exists only while it is needed. Its methods
 * reject with an ExpressionError when the expression is at fault.
 */
export class Evaluator {
  readonly #scope: Scope;
  /** Expressions that cost a process its life, by hash, oldest first. */
  readonly #penalties = new Map<string, { untilMs: number; error: ExpressionError }>();
  #process: EvaluatorProcess | undefined;
  #queue: Promise<unknown> = Promise.resolve();
  #cancelIdle: (() => void) | undefined;

  constructor(scope: Scope) {
    this.#scope = scope;
    scope.signal.addEventListener("abort", () => this.#stop(), { once: true });
    scope.defer(() => this.#process?.ended);
  }

  /** Aborted once no expression will be run any more. */
  get signal(): AbortSignal {
    return this.#scope.signal;
  }

  /** The child's process id, while there is one. */
  get pid(): number | undefined {
    return this.#process?.pid;
  }

  /** A CEL expression over `object` that gives a bool. */
  async condition(expression: string, object: AnyObject): Promise<boolean> {
    return (await this.#ask({ ask: "condition", expression }, object)) as boolean;
  }

  /** A CEL expression over `object` and `result` that gives a string. */
  async message(expression: string, object: AnyObject, result: boolean): Promise<string> {
    return (await this.#ask({ ask: "message", expression, result }, object)) as string;
  }

  /** What jq's `path(expression)` gives. The paths need not exist, and may hold slices and negative indexes. */
  async jqPaths(expression: string, object: AnyObject): Promise<unknown[][]> {
    return (await this.#ask({ ask: "paths", expression }, object)) as unknown[][];
  }

  #ask(question: EvaluationRequest, object: AnyObject): Promise<unknown> {
    const key = sha256(`${question.ask} ${question.expression}`);
    this.#refuseIfPenalized(key);
    const answer = this.#queue.then(() => this.#run(key, question, object));
    this.#queue = answer.catch(() => {});
    return answer;
  }

  async #run(key: string, question: EvaluationRequest, object: AnyObject): Promise<unknown> {
    const { clock, signal, log } = this.#scope;
    signal.throwIfAborted();
    this.#refuseIfPenalized(key);
    this.#cancelIdle?.();
    if (!this.#process?.usable) this.#process = new EvaluatorProcess(clock);
    try {
      const confidential = object.kind === "Secret";
      return await this.#process.ask({ question, objectJson: stringifyJson(object), confidential, timeoutMs });
    } catch (err) {
      signal.throwIfAborted();
      if (!(err instanceof ExpressionError)) log.warn({ err }, "the evaluator failed");
      else if (err.reason === "TooCostly")
        this.#penalties.set(key, { untilMs: clock.elapsed() + penaltyMs, error: err });
      throw err;
    } finally {
      if (!signal.aborted) this.#cancelIdle = clock.after(idleMs, () => this.#stop());
    }
  }

  #refuseIfPenalized(key: string): void {
    for (const [penalized, { untilMs }] of this.#penalties) {
      if (untilMs > this.#scope.clock.elapsed()) break;
      this.#penalties.delete(penalized);
    }
    const penalty = this.#penalties.get(key);
    if (penalty) throw penalty.error;
  }

  #stop(): void {
    this.#cancelIdle?.();
    this.#process?.kill();
  }
}
