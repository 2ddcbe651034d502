import { field, integerOf, isJsonMap } from "../../../api/json.ts";
import { ExpressionError } from "./evaluation.ts";

type Comparison = "==" | "!=" | "<" | "<=" | ">" | ">=";
type Operand = { selectors: Selector[] } | { literal: string | number | bigint | boolean };

type Selector =
  | { is: "field"; name: string }
  /** `['a.b']`: the key `a.b` where there is one, and otherwise `.a.b`, as in kubectl. */
  | { is: "key"; name: string; parts: string[] }
  | { is: "wildcard" }
  | { is: "descent" }
  | { is: "index"; index: number }
  | { is: "slice"; start?: number; end?: number; stride: number }
  | { is: "union"; members: Selector[] }
  | { is: "filter"; left: Operand; test?: { comparison: Comparison; right: Operand } };

const maxLength = 4096;
const maxFilterDepth = 8;

const tokens = {
  space: /\s*/y,
  name: /(?:\\.|[^\s.,[\]$@{}\\])*/y,
  nameInFilter: /(?:\\.|[^\s.,[\]$@{}\\!<>=()])*/y,
  quoted: /'(?:\\.|[^'\\])*'|"(?:\\.|[^"\\])*"/y,
  slice: /(-?\d+)?:(-?\d+)?(?::(-?\d+)?)?/y,
  integer: /-?\d+/y,
  number: /[-+]?\d+(\.\d+)?/y,
  boolean: /true|false/y,
  comparison: /[=!]=|[<>]=?/y,
};

function unescaped(text: string): string {
  return text.replace(/\\(.)/g, "$1");
}

function stringLiteral(quoted: string): string {
  const controls: Record<string, string> = { n: "\n", r: "\r", t: "\t" };
  return quoted.slice(1, -1).replace(/\\(.)/g, (_, character: string) => controls[character] ?? character);
}

class Parser {
  readonly #text: string;
  #at = 0;
  #filterDepth = 0;

  constructor(text: string) {
    this.#text = text;
  }

  whole(): Selector[] {
    const selectors = this.#path();
    if (this.#at < this.#text.length) this.#fail(". or [");
    return selectors;
  }

  #path(): Selector[] {
    const selectors: Selector[] = [];
    if (!this.#take("$")) this.#take("@");
    for (;;) {
      if (this.#take("..")) selectors.push({ is: "descent" }, ...this.#name());
      else if (this.#take(".")) selectors.push(...this.#name());
      else if (this.#take("[?(")) selectors.push(this.#filter());
      else if (this.#take("[")) selectors.push(this.#subscript());
      else return selectors;
    }
  }

  #name(): Selector[] {
    const name = this.#match(this.#filterDepth > 0 ? tokens.nameInFilter : tokens.name)?.[0];
    if (!name) return [];
    return [name === "*" ? { is: "wildcard" } : { is: "field", name: unescaped(name) }];
  }

  #subscript(): Selector {
    const first = this.#member();
    const members = [first];
    while (this.#take(",")) members.push(this.#member());
    if (!this.#take("]")) this.#fail("]");
    return members.length === 1 ? first : { is: "union", members };
  }

  #member(): Selector {
    if (this.#take("*")) return { is: "wildcard" };
    const key = this.#match(tokens.quoted)?.[0].slice(1, -1);
    if (key !== undefined) return { is: "key", name: unescaped(key), parts: key.split(/(?<!\\)\./).map(unescaped) };
    const slice = this.#match(tokens.slice);
    if (slice) {
      const [start, end, stride = 1] = slice.slice(1).map((digits) => (digits ? Number(digits) : undefined));
      if (stride < 1) throw new ExpressionError("a slice's step must be 1 or more");
      return { is: "slice", start, end, stride };
    }
    const index = this.#match(tokens.integer) ?? this.#fail("an index, a slice, * or a quoted key");
    return { is: "index", index: Number(index[0]) };
  }

  #filter(): Selector {
    if (++this.#filterDepth > maxFilterDepth) {
      throw new ExpressionError(`filters are nested past the limit of ${maxFilterDepth}`);
    }
    const left = this.#operand();
    this.#match(tokens.space);
    const comparison = this.#match(tokens.comparison)?.[0] as Comparison | undefined;
    const test = comparison && { comparison, right: this.#operand() };
    if (!this.#take(")]")) this.#fail(test ? ")]" : "a comparison or )]");
    this.#filterDepth--;
    return { is: "filter", left, test };
  }

  #operand(): Operand {
    this.#match(tokens.space);
    const quoted = this.#match(tokens.quoted);
    if (quoted) return { literal: stringLiteral(quoted[0]) };
    const number = this.#match(tokens.number);
    if (number) return { literal: number[1] ? Number(number[0]) : BigInt(number[0]) };
    const boolean = this.#match(tokens.boolean);
    if (boolean) return { literal: boolean[0] === "true" };
    if (!/[@$.]/.test(this.#text.charAt(this.#at))) this.#fail("@, a quoted string, a number, true or false");
    return { selectors: this.#path() };
  }

  #take(literal: string): boolean {
    this.#match(tokens.space);
    const found = this.#text.startsWith(literal, this.#at);
    if (found) this.#at += literal.length;
    return found;
  }

  #match(token: RegExp): RegExpExecArray | undefined {
    token.lastIndex = this.#at;
    const found = token.exec(this.#text) ?? undefined;
    this.#at += found?.[0].length ?? 0;
    return found;
  }

  #fail(expected: string): never {
    throw new ExpressionError(`expected ${expected} at character ${this.#at + 1}`);
  }
}

/** Reads kubectl's JSONPath, without the braces. */
function parseJsonPath(expression: string): Selector[] {
  if (expression.trim() === "") throw new ExpressionError("it is empty");
  if (expression.length > maxLength) throw new ExpressionError(`it is past the limit of ${maxLength} characters`);
  if (expression.startsWith("{")) throw new ExpressionError("write it without the braces");
  return new Parser(expression).whole();
}

/** A location in an object: keys of maps and indexes of lists, from the root. */
export type Path = (string | number)[];

/** A value, and the way to it. */
export interface Match {
  value: unknown;
  from?: { parent: Match; key: string | number };
}

const maxSteps = 200_000;

/** JSONPath runs on the agent's own thread, so all the paths read from one object share a bound on their work. */
export class StepBudget {
  #left = maxSteps;

  spend(selectors: number): void {
    this.#left -= selectors;
    if (this.#left < 0)
      throw new ExpressionError(`the object's paths take more than ${maxSteps} selectors`, "TooCostly");
  }
}

export function pathOf(match: Match): Path {
  const path: Path = [];
  for (let from = match.from; from; from = from.parent.from) path.push(from.key);
  return path.reverse();
}

/** The child under a key or an index, as a list of one or none. A negative index counts from the end. */
export function childAt(parent: Match, at: string | number): Match[] {
  const list = Array.isArray(parent.value) ? parent.value : [];
  const key = typeof at === "number" && at < 0 ? at + list.length : at;
  const value: unknown = typeof key === "string" ? field(parent.value, key) : list[key];
  return value === undefined ? [] : [{ value, from: { parent, key } }];
}

export function itemsOf(parent: Match): Match[] {
  return Array.isArray(parent.value) ? parent.value.map((value, key) => ({ value, from: { parent, key } })) : [];
}

function childrenOf(parent: Match, budget: StepBudget): Match[] {
  const { value } = parent;
  const children = isJsonMap(value) ? Object.keys(value).flatMap((key) => childAt(parent, key)) : itemsOf(parent);
  budget.spend(children.length);
  return children;
}

function itemsWithin(parent: Match, budget: StepBudget): Match[] {
  return Array.isArray(parent.value) ? childrenOf(parent, budget) : [];
}

/** The match and everything under it that has children, parents first. */
function descend(root: Match, budget: StepBudget): Match[] {
  const found: Match[] = [];
  const waiting = [root];
  for (let match = waiting.pop(); match; match = waiting.pop()) {
    const children = childrenOf(match, budget);
    if (children.length > 0) found.push(match);
    for (const child of children.reverse()) waiting.push(child);
  }
  return found;
}

type Ordered = string | number | bigint;

/** Undefined when the two have no order. */
function order(left: unknown, right: unknown): number | undefined {
  const isNumber = (value: unknown): boolean => typeof value === "number" || typeof value === "bigint";
  const ordered = (isNumber(left) && isNumber(right)) || (typeof left === "string" && typeof right === "string");
  if (!ordered) return undefined;
  return Number((left as Ordered) > (right as Ordered)) - Number((left as Ordered) < (right as Ordered));
}

function compare(left: unknown, comparison: Comparison, right: unknown): boolean {
  const sign = order(left, right);
  if (comparison === "==" || comparison === "!=") return (sign === 0 || left === right) === (comparison === "==");
  if (sign === undefined) return false;
  return sign === 0 ? comparison.endsWith("=") : comparison.startsWith(sign < 0 ? "<" : ">");
}

function valuesOf(operand: Operand, item: Match, budget: StepBudget): unknown[] {
  if ("literal" in operand) return [operand.literal];
  return follow(operand.selectors, [item], budget).map(({ value }) => integerOf(value) ?? value);
}

function passes({ left, test }: Selector & { is: "filter" }, item: Match, budget: StepBudget): boolean {
  const lefts = valuesOf(left, item, budget);
  if (!test || lefts.length === 0) return lefts.length > 0;
  const rights = valuesOf(test.right, item, budget);
  if (lefts.length > 1 || rights.length > 1) throw new ExpressionError("a filter can compare only single values");
  if (typeof lefts[0] === "string") budget.spend(lefts[0].length >> 8);
  return rights.length > 0 && compare(lefts[0], test.comparison, rights[0]);
}

function keyed({ name, parts }: Selector & { is: "key" }, match: Match, budget: StepBudget): Match[] {
  const literal = childAt(match, name);
  if (literal.length > 0) return literal;
  budget.spend(parts.length);
  return parts.reduce((matches, part) => matches.flatMap((parent) => childAt(parent, part)), [match]);
}

function stepFrom(step: Exclude<Selector, { is: "union" }>, match: Match, budget: StepBudget): Match[] {
  switch (step.is) {
    case "field":
      return childAt(match, step.name);
    case "key":
      return keyed(step, match, budget);
    case "index":
      return childAt(match, step.index);
    case "wildcard":
      return childrenOf(match, budget);
    case "descent":
      return descend(match, budget);
    case "slice":
      return itemsWithin(match, budget)
        .slice(step.start, step.end)
        .filter((_, at) => at % step.stride === 0);
    case "filter":
      return itemsWithin(match, budget).filter((item) => passes(step, item, budget));
  }
}

function advance(step: Selector, matches: Match[], budget: StepBudget): Match[] {
  budget.spend(1 + matches.length);
  if (step.is === "union") return step.members.flatMap((member) => advance(member, matches, budget));
  return matches.flatMap((match) => stepFrom(step, match, budget));
}

function follow(selectors: readonly Selector[], start: Match[], budget: StepBudget): Match[] {
  return selectors.reduce((matches, step) => advance(step, matches, budget), start);
}

/** What kubectl's JSONPath selects. What is missing selects nothing; a bad expression throws an ExpressionError. */
export function selectJsonPath(expression: string, root: unknown, budget: StepBudget = new StepBudget()): Match[] {
  budget.spend(expression.length);
  return follow(parseJsonPath(expression), [{ value: root }], budget);
}
