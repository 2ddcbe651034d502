import { Environment, EvaluationError } from "@marcbachmann/cel-js";
import { truncate } from "../../../../api/conditions.ts";
import { integerOf, isJsonMap, parseJson } from "../../../../api/json.ts";
import { ExpressionError, type Request, withheld } from "../evaluation.ts";

const conditions = new Environment({ enableOptionalTypes: true }).registerVariable("object", "dyn");
const messages = conditions.clone().registerVariable("result", "bool");

/** Integers become ints, and objects become Maps, in which no key is special. */
function toCel(value: unknown): unknown {
  if (Array.isArray(value)) return value.map(toCel);
  if (isJsonMap(value)) return new Map(Object.entries(value).map(([key, item]) => [key, toCel(item)]));
  return integerOf(value) ?? value;
}

export function prepareCel({ question, objectJson, confidential }: Request): () => unknown {
  const object = toCel(parseJson(objectJson));
  const [environment, wanted] = question.ask === "message" ? [messages, "string"] : [conditions, "boolean"];
  return () => {
    const { error } = environment.check(question.expression);
    if (error) throw new ExpressionError(truncate(error.summary, 300));
    try {
      const value: unknown = environment.evaluate(question.expression, { ...question, object });
      if (typeof value !== wanted) throw new ExpressionError(`its result is not a ${wanted}`);
      return value;
    } catch (failure) {
      if (!(failure instanceof EvaluationError)) throw failure;
      throw new ExpressionError(confidential ? `${failure.code}; ${withheld}` : truncate(failure.summary, 300));
    }
  };
}
