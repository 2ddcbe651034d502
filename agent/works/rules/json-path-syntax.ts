import { ExpressionError } from "./evaluation.ts";

export type Comparison = "==" | "!=" | "<" | "<=" | ">" | ">=";
export type Operand = { steps: Step[] } | { literal: string | number | bigint | boolean };

export type Step =
  | { is: "field"; name: string }
  /** `['a.b']`: the key `a.b` where there is one, and otherwise `.a.b`, as in kubectl. */
  | { is: "key"; name: string; parts: string[] }
  | { is: "wildcard" }
  | { is: "descent" }
  | { is: "index"; index: number }
  | { is: "slice"; start?: number; end?: number; stride: number }
  | { is: "union"; members: Step[] }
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

  whole(): Step[] {
    const steps = this.#path();
    if (this.#at < this.#text.length) this.#fail(". or [");
    return steps;
  }

  #path(): Step[] {
    const steps: Step[] = [];
    if (!this.#take("$")) this.#take("@");
    for (;;) {
      if (this.#take("..")) steps.push({ is: "descent" }, ...this.#name());
      else if (this.#take(".")) steps.push(...this.#name());
      else if (this.#take("[?(")) steps.push(this.#filter());
      else if (this.#take("[")) steps.push(this.#subscript());
      else return steps;
    }
  }

  #name(): Step[] {
    const name = this.#match(this.#filterDepth > 0 ? tokens.nameInFilter : tokens.name)?.[0];
    if (!name) return [];
    return [name === "*" ? { is: "wildcard" } : { is: "field", name: unescaped(name) }];
  }

  #subscript(): Step {
    const first = this.#member();
    const members = [first];
    while (this.#take(",")) members.push(this.#member());
    if (!this.#take("]")) this.#fail("]");
    return members.length === 1 ? first : { is: "union", members };
  }

  #member(): Step {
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

  #filter(): Step {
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
    return { steps: this.#path() };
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
export function parseJsonPath(expression: string): Step[] {
  if (expression.trim() === "") throw new ExpressionError("it is empty");
  if (expression.length > maxLength) throw new ExpressionError(`it is past the limit of ${maxLength} characters`);
  if (expression.startsWith("{")) throw new ExpressionError("write it without the braces");
  return new Parser(expression).whole();
}
