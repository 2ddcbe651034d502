import {
  type ASTNode,
  type Environment,
  EvaluationError,
  Optional,
  type RegisteredFunctionHandler,
} from "@marcbachmann/cel-js";
import type { Duration } from "@marcbachmann/cel-js/evaluator";

// What each library of CEL functions is built from.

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

/**
 * cel-js lets nobody replace a built-in, and its macros are not public. So where it differs from Kubernetes, the
 * expression's text is edited to call functions of ours, whose names end in this.
 */
export const ownSuffix = "__k8s";

/** Its `matches` takes JavaScript's syntax and backtracks, and its case conversions go beyond ASCII. */
const replacedMethods = new Set(["matches", "lowerAscii", "upperAscii"]);

/** An optional is mapped as a list of one or none. */
const optionalMacros = new Map([
  ["optMap", ".first()"],
  ["optFlatMap", ".first().orValue(optional.none())"],
]);

interface Edit {
  start: number;
  end: number;
  text: string;
}

function isNode(value: unknown): value is ASTNode {
  return typeof value === "object" && value !== null && "op" in value;
}

function nodesUnder(node: ASTNode): ASTNode[] {
  return [node, ...[node.args as unknown].flat(3).filter(isNode).flatMap(nodesUnder)];
}

function methodEdits(source: string, node: ASTNode & { op: "rcall" }): Edit[] {
  const [name, receiver] = node.args;
  const start = source.indexOf(name, receiver.end);
  const rename = (text: string): Edit => ({ start, end: start + name.length, text });
  if (replacedMethods.has(name)) return [rename(name + ownSuffix)];
  const ending = optionalMacros.get(name);
  return ending ? [rename(`asList${ownSuffix}().map`), { start: node.end, end: node.end, text: ending }] : [];
}

function isFieldChain(node: ASTNode): boolean {
  return node.op === "id" || ((node.op === "." || node.op === ".?") && isFieldChain(node.args[0]));
}

/** Its `has` takes only a chain of fields, so `has(list[0].name)` becomes a call with `list[0]` and `"name"`. */
function hasEdits(source: string, node: ASTNode & { op: "call" }): Edit[] {
  const [name, [selection]] = node.args;
  if (name !== "has" || selection?.op !== "." || isFieldChain(selection)) return [];
  const fieldName = selection.args[1];
  return [
    { start: node.start, end: node.start + name.length, text: name + ownSuffix },
    { start: source.lastIndexOf(".", selection.end - 1), end: selection.end, text: `, "${fieldName}"` },
  ];
}

export function rewrite(source: string, root: ASTNode): string {
  const edits = nodesUnder(root).flatMap((node) => {
    if (node.op === "rcall") return methodEdits(source, node);
    return node.op === "call" ? hasEdits(source, node) : [];
  });
  return edits
    .sort((left, right) => right.start - left.start || right.end - left.end)
    .reduce((text, edit) => text.slice(0, edit.start) + edit.text + text.slice(edit.end), source);
}

// The parts of standard CEL and of optional types that cel-js lacks, and `hasConditions`.

export function timestampText(time: Date): string {
  return time.toISOString().replace(/\.?0*Z$/, "Z");
}

/** CEL's `==`, for the functions that search. */
export function equalityIn(environment: Environment): (left: unknown, right: unknown) => boolean {
  let program: ((context: object) => boolean) | undefined;
  return (left, right) => {
    // Cloning freezes an environment, so it waits until all functions are registered.
    program ??= environment.clone().registerVariable("pair", "dyn").parse("pair[0] == pair[1]");
    return program({ pair: [left, right] });
  };
}

function sizeOf(value: unknown): number | undefined {
  return Array.isArray(value) || value instanceof Uint8Array ? value.length : entriesOf(value)?.size;
}

function hasField(value: unknown, name: string): boolean {
  if (value instanceof Optional) return value.hasValue() && hasField(value.value(), name);
  return entriesOf(value)?.has(name) ?? false;
}

export function addCore(environment: Environment): void {
  const equal = equalityIn(environment);
  const asList = (optional: Optional): unknown[] => (optional.hasValue() ? [optional.value()] : []);
  environment.registerOperator("optional<A> == optional<A>", (left: Optional, right: Optional) =>
    equal(asList(left), asList(right)),
  );
  define(environment, {
    [`has${ownSuffix}(dyn, string): bool`]: hasField,
    [`optional<A>.asList${ownSuffix}(): list<A>`]: asList,
    "OptionalNamespace.ofNonZeroValue(A): optional<A>": (_: unknown, value: unknown) =>
      !value || sizeOf(value) === 0 ? Optional.none() : Optional.of(value),
    "string(google.protobuf.Timestamp): string": timestampText,
    "string(google.protobuf.Duration): string": (duration: Duration) => String(duration),
    "int(google.protobuf.Timestamp): int": (time: Date) => BigInt(Math.floor(time.getTime() / 1000)),
    "int(uint): int": ({ value }: { value: bigint }) => (value < 2n ** 63n ? value : invalid("integer overflow")),
    "hasConditions(dyn): bool": (status: unknown) => {
      const conditions = entriesOf(status)?.get("conditions");
      return Array.isArray(conditions) && conditions.length > 0;
    },
  });
}
