import { Environment, EvaluationError, ParseError } from "@marcbachmann/cel-js";
import { truncate } from "../../../../api/conditions.ts";
import { integerOf, isJsonMap, parseJson } from "../../../../api/json.ts";
import { ExpressionError, type Request, withheld } from "../evaluation.ts";
import { addCore, ownSuffix, rewrite } from "./cel-core.ts";
import { addLists, addStrings } from "./cel-extensions.ts";
import { addFormats, addQuantities, addSemver } from "./cel-formats.ts";
import { addAddresses, addUrls } from "./cel-network.ts";

const maxMessageLength = 300;

const conditions = new Environment({ enableOptionalTypes: true, homogeneousAggregateLiterals: false });
for (const add of [addCore, addStrings, addLists, addUrls, addQuantities, addAddresses, addFormats, addSemver]) {
  add(conditions);
}
conditions.registerVariable("object", "dyn");
const messages = conditions.clone().registerVariable("result", "bool");

/** Integers become ints, and objects become Maps, in which no key is special. */
function toCel(value: unknown): unknown {
  if (Array.isArray(value)) return value.map(toCel);
  if (isJsonMap(value)) return new Map(Object.entries(value).map(([key, item]) => [key, toCel(item)]));
  return integerOf(value) ?? value;
}

function summaryOf(error: { summary: string }): string {
  return truncate(error.summary, maxMessageLength).replaceAll(ownSuffix, "");
}

/** It has not seen the object yet, so its errors are safe to show. */
function compile(environment: Environment, expression: string): ReturnType<Environment["parse"]> {
  try {
    const program = environment.parse(rewrite(expression, environment.parse(expression).ast));
    const { error } = program.check();
    if (error) throw new ExpressionError(summaryOf({ summary: error.summary ?? error.message }));
    return program;
  } catch (error) {
    throw error instanceof ParseError ? new ExpressionError(summaryOf(error)) : error;
  }
}

export function prepareCel({ question, objectJson, confidential }: Request): () => unknown {
  const object = toCel(parseJson(objectJson));
  const [environment, wanted] = question.ask === "message" ? [messages, "string"] : [conditions, "boolean"];
  return () => {
    const program = compile(environment, question.expression);
    try {
      const value: unknown = program({ ...question, object });
      if (typeof value !== wanted) throw new ExpressionError(`its result is not a ${wanted}`);
      return typeof value === "string" ? truncate(value) : value;
    } catch (error) {
      if (!(error instanceof EvaluationError)) throw error;
      throw new ExpressionError(confidential ? `${error.code.replaceAll("_", " ")}; ${withheld}` : summaryOf(error));
    }
  };
}
