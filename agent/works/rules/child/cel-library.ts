import { type Environment, EvaluationError, type RegisteredFunctionHandler } from "@marcbachmann/cel-js";

/** What each library of CEL functions is built from. */

export function invalid(message: string): never {
  throw new EvaluationError({ code: "invalid_argument", message });
}

/** Registers functions by their signatures. A method's receiver is its first parameter. */
export function define(environment: Environment, functions: Record<string, RegisteredFunctionHandler>): void {
  for (const [signature, handler] of Object.entries(functions)) environment.registerFunction(signature, handler);
}

/** Makes `name.function()` possible: such a function is a method of the type `<name>Functions`. */
export function defineNamespace(environment: Environment, name: string): void {
  class Namespace {}
  environment.registerType(`${name}Functions`, Namespace);
  environment.registerConstant(name, `${name}Functions`, new Namespace());
}

/** Turns a parser that gives undefined for bad text into one that fails. */
export function strictly<T>(what: string, parse: (text: string) => T | undefined): (text: string) => T {
  return (text) => parse(text) ?? invalid(`${JSON.stringify(text)} is not ${what}`);
}

export function compare<T>(left: T, right: T): number {
  return Number(left > right) - Number(left < right);
}

/** `==`, `isLessThan`, `isGreaterThan` and `compareTo` for a type, from a function that gives -1, 0 or 1. */
export function defineOrder<T>(environment: Environment, type: string, order: (left: T, right: T) => number): void {
  environment.registerOperator(`${type} == ${type}`, (left: T, right: T) => order(left, right) === 0);
  define(environment, {
    [`${type}.isLessThan(${type}): bool`]: (left: T, right: T) => order(left, right) < 0,
    [`${type}.isGreaterThan(${type}): bool`]: (left: T, right: T) => order(left, right) > 0,
    [`${type}.compareTo(${type}): int`]: (left: T, right: T) => BigInt(order(left, right)),
  });
}

/** The entries of a map: the object's are Maps, and literals are plain objects. Undefined for anything else. */
export function entriesOf(value: unknown): Map<unknown, unknown> | undefined {
  if (value instanceof Map) return value;
  const isLiteral = typeof value === "object" && value !== null && Object.getPrototypeOf(value) === Object.prototype;
  return isLiteral ? new Map(Object.entries(value)) : undefined;
}
