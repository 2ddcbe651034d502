import { type Environment, Optional } from "@marcbachmann/cel-js";
import { Duration, UnsignedInt } from "@marcbachmann/cel-js/evaluator";
import { RE2JS } from "re2js";
import {
  compare,
  define,
  defineNamespace,
  entriesOf,
  equalityIn,
  invalid,
  ownSuffix,
  timestampText,
} from "./cel-core.ts";

// The string extensions that cel-js lacks, and regular expressions in RE2's syntax.

let lastRegex: RE2JS | undefined;

/** One is remembered, since a comprehension uses the same for each item. */
function regex(pattern: string): RE2JS {
  try {
    if (lastRegex?.pattern() !== pattern) lastRegex = RE2JS.compile(pattern);
    return lastRegex;
  } catch (error) {
    return invalid((error as Error).message);
  }
}

function matches(text: string, pattern: string): boolean {
  return regex(pattern).matcher(text).find();
}

/** As in Go, an empty match right after another match does not count, and a negative limit is none. */
function findAll(text: string, pattern: string, limit = -1n): string[] {
  const found: string[] = [];
  const matcher = regex(pattern).matcher(text);
  for (let lastEnd = -1; found.length !== Number(limit) && matcher.find(); lastEnd = matcher.end()) {
    if (matcher.end() !== lastEnd) found.push(matcher.group() ?? "");
  }
  return found;
}

function charactersOf(text: string): string[] {
  return Array.from(text);
}

function replace(text: string, old: string, replacement: string, limit = -1n): string {
  const parts = old === "" ? ["", ...charactersOf(text), ""] : text.split(old);
  if (limit < 0n || parts.length <= limit + 1n) return parts.join(replacement);
  const replaced = Number(limit) + 1;
  return [parts.slice(0, replaced).join(replacement), ...parts.slice(replaced)].join(old);
}

function charAt(text: string, index: bigint): string {
  const characters = charactersOf(text);
  return index < 0n || index > characters.length
    ? invalid(`index out of range: ${index}`)
    : (characters[Number(index)] ?? "");
}

/** What `%s` prints. Within a list or a map, strings are quoted. */
function show(value: unknown, nested: boolean): string {
  if (typeof value === "string") return nested ? JSON.stringify(value) : value;
  if (typeof value === "number" && nested) return value.toFixed(6);
  if (value instanceof Date) return timestampText(value);
  if (Array.isArray(value)) return `[${value.map((item) => show(item, true)).join(", ")}]`;
  const entries = entriesOf(value);
  if (!entries) return String(value);
  const pairs = [...entries].map(([key, item]) => `${show(key, true)}:${show(item, true)}`);
  return `{${pairs.sort(compare).join(", ")}}`;
}

const radixes: Record<string, number> = { d: 10, x: 16, o: 8, b: 2 };

function formatClause(verb: string, precision: number, value: unknown): string {
  if (verb === "s") return show(value, false);
  if (verb === "X") return formatClause("x", precision, value).toUpperCase();
  const plain: unknown = value?.valueOf();
  if (typeof plain === "bigint" && verb in radixes) return plain.toString(radixes[verb]);
  switch (`${verb} ${typeof value}`) {
    case "f number":
      return Number(value).toFixed(precision);
    case "e number":
      return Number(value)
        .toExponential(precision)
        .replace(/(?<=e.)\d$/, "0$&");
    case "x string":
      return Buffer.from(String(value)).toString("hex");
    case "b boolean":
      return String(Number(value));
    default:
      return invalid(`format: %${verb} cannot print this value`);
  }
}

function format(template: string, values: unknown[]): string {
  const left = [...values];
  return template.replace(/%(?:\.(\d{1,2}))?(.?)/g, (_, precision: string | undefined, verb: string) => {
    if (verb === "%") return "%";
    if (left.length === 0) invalid("format: too few arguments");
    return formatClause(verb, Number(precision ?? 6), left.shift());
  });
}

export function addStrings(environment: Environment): void {
  defineNamespace(environment, "strings");
  define(environment, {
    "matches(string, string): bool": matches,
    [`string.matches${ownSuffix}(string): bool`]: matches,
    "string.find(string): string": (text: string, pattern: string) => findAll(text, pattern, 1n)[0] ?? "",
    "string.findAll(string): list<string>": findAll,
    "string.findAll(string, int): list<string>": findAll,
    [`string.lowerAscii${ownSuffix}(): string`]: (text: string) => text.replace(/[A-Z]+/g, (run) => run.toLowerCase()),
    [`string.upperAscii${ownSuffix}(): string`]: (text: string) => text.replace(/[a-z]+/g, (run) => run.toUpperCase()),
    "string.charAt(int): string": charAt,
    "string.replace(string, string): string": replace,
    "string.replace(string, string, int): string": replace,
    "string.reverse(): string": (text: string) => charactersOf(text).reverse().join(""),
    "string.format(list): string": format,
    "stringsFunctions.quote(string): string": (_: unknown, text: string) => JSON.stringify(text),
  });
}

// Kubernetes' list and set functions.

function orderedKindOf(value: unknown): string {
  if (typeof value === "bigint" || typeof value === "number" || value instanceof UnsignedInt) return "number";
  if (typeof value === "string" || typeof value === "boolean") return typeof value;
  if (value instanceof Date) return "timestamp";
  return value instanceof Duration ? "duration" : invalid("the list's items have no order");
}

function order(left: unknown, right: unknown): number {
  return orderedKindOf(left) === orderedKindOf(right)
    ? compare(left, right)
    : invalid("the list's items differ in type");
}

function extreme(list: unknown[], sign: number): unknown {
  if (list.length === 0) invalid(`${sign < 0 ? "min" : "max"} called on an empty list`);
  return list.reduce((best, item) => (order(item, best) === sign ? item : best));
}

export function addLists(environment: Environment): void {
  const equal = equalityIn(environment);
  const within = (list: unknown[]) => (item: unknown) => list.some((other) => equal(item, other));
  let add: ((context: object) => unknown) | undefined;
  const sum = (list: unknown[]): unknown => {
    if (list.some((item) => !["number", "duration"].includes(orderedKindOf(item))))
      invalid("the items cannot be summed");
    add ??= environment.clone().registerVariable("pair", "dyn").parse("pair[0] + pair[1]");
    return list.length === 0 ? 0n : list.reduce((total, item) => add?.({ pair: [total, item] }));
  };
  defineNamespace(environment, "sets");
  define(environment, {
    "list.isSorted(): bool": (list: unknown[]) => list.every((item, at) => at === 0 || order(list[at - 1], item) <= 0),
    "list.sum(): dyn": sum,
    "list.min(): dyn": (list: unknown[]) => extreme(list, -1),
    "list.max(): dyn": (list: unknown[]) => extreme(list, 1),
    "list.indexOf(dyn): int": (list: unknown[], item: unknown) => BigInt(list.findIndex((other) => equal(other, item))),
    "list.lastIndexOf(dyn): int": (list: unknown[], item: unknown) =>
      BigInt(list.findLastIndex((other) => equal(other, item))),
    "list.first(): optional<dyn>": (list: unknown[]) => Optional.of(list[0]),
    "list.last(): optional<dyn>": (list: unknown[]) => Optional.of(list.at(-1)),
    "setsFunctions.contains(list, list): bool": (_: unknown, all: unknown[], some: unknown[]) =>
      some.every(within(all)),
    "setsFunctions.intersects(list, list): bool": (_: unknown, left: unknown[], right: unknown[]) =>
      right.some(within(left)),
    "setsFunctions.equivalent(list, list): bool": (_: unknown, left: unknown[], right: unknown[]) =>
      right.every(within(left)) && left.every(within(right)),
  });
}
