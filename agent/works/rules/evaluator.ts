import { stringifyJson } from "../../../api/json.ts";
import { sha256 } from "../../../api/names.ts";
import type { AnyObject } from "../../../api/object.ts";
import type { Scope } from "../../../kube/scope.ts";
import { ExpressionError, type Question } from "./evaluation.ts";
import { EvaluatorProcess } from "./evaluator-process.ts";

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

  #ask(question: Question, object: AnyObject): Promise<unknown> {
    const key = sha256(`${question.ask} ${question.expression}`);
    this.#refuseIfPenalized(key);
    const answer = this.#queue.then(() => this.#run(key, question, object));
    this.#queue = answer.catch(() => {});
    return answer;
  }

  async #run(key: string, question: Question, object: AnyObject): Promise<unknown> {
    const { clock, signal, log } = this.#scope;
    signal.throwIfAborted();
    this.#refuseIfPenalized(key);
    this.#cancelIdle?.();
    if (!this.#process?.usable) this.#process = new EvaluatorProcess(clock);
    try {
      const confidential = object.kind === "Secret";
      return await this.#process.ask({ question, objectJson: stringifyJson(object), confidential });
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
