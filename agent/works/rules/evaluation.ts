/** What the evaluator and its child process say to each other. */
import { truncate } from "../../../api/conditions.ts";

export type EvaluationRequest =
  | { ask: "condition"; expression: string }
  | { ask: "message"; expression: string; result: boolean }
  | { ask: "paths"; expression: string };

export interface Request {
  question: EvaluationRequest;
  objectJson: string;
  /** Errors must quote nothing of the object. */
  confidential: boolean;
  /** How long the agent waits for the answer. */
  timeoutMs: number;
}

/** `started` comes once the libraries are loaded and the object is parsed, with the CPU time that does not count. */
export type Reply =
  { is: "started"; cpuMs: number } | { is: "value"; value: unknown } | { is: "error"; message: string };

/** The expression is at fault, and the message can be shown to its author. */
export class ExpressionError extends Error {
  readonly reason: "Invalid" | "TooCostly";

  constructor(message: string, reason: "Invalid" | "TooCostly" = "Invalid") {
    super(message);
    this.name = "ExpressionError";
    this.reason = reason;
  }
}

export const withheld = "the details are withheld because the object is a Secret";

/** Names an expression in a message. */
export function quoted(expression: string): string {
  return JSON.stringify(truncate(expression, 200));
}

/** Puts the expression, and the field it came from, in front of an error that is its fault. */
export async function naming<T>(what: string, expression: string, evaluation: Promise<T>): Promise<T> {
  try {
    return await evaluation;
  } catch (error) {
    if (!(error instanceof ExpressionError)) throw error;
    throw new ExpressionError(`${what} ${quoted(expression)}: ${error.message}`, error.reason);
  }
}
