import type { Environment } from "@marcbachmann/cel-js";
import { RE2JS } from "re2js";
import { timestampText } from "./cel-core.ts";
import { compare, define, defineNamespace, entriesOf, invalid } from "./cel-library.ts";
import { ownSuffix } from "./cel-rewrite.ts";

/** The string extensions that cel-js lacks, and regular expressions in RE2's syntax. */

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
