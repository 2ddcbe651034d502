export type JsonMap = Record<string, unknown>;

// JSON.parse rounds integers past 2^53, and manifests may hold them. They are carried as strings under a prefix that
// no input can guess, and become numbers again on the way out.
const integerPrefix = `int:${crypto.randomUUID()}:`;
const mayHoldLongInteger = /[:,[]\s*-?\d{16}/;
const stringOrNumber = /"[^"\\]*(?:\\.[^"\\]*)*"|-?\d[\d.eE+-]*/g;
const carriedInteger = new RegExp(`"${integerPrefix}(-?\\d+)"`, "g");

function carry(token: string): string {
  return /^-?\d+$/.test(token) && !Number.isSafeInteger(Number(token)) ? `"${integerPrefix}${token}"` : token;
}

/** JSON.parse that loses no digit, provided the result goes out through `stringifyJson`. */
export function parseJson(text: string): unknown {
  return JSON.parse(mayHoldLongInteger.test(text) ? text.replace(stringOrNumber, carry) : text);
}

export function stringifyJson(value: unknown): string {
  const text = JSON.stringify(value);
  return text.includes(integerPrefix) ? text.replace(carriedInteger, "$1") : text;
}

/** The integer that a parsed value stands for, if it is one. */
export function integerOf(value: unknown): bigint | undefined {
  if (typeof value === "number") return Number.isSafeInteger(value) ? BigInt(value) : undefined;
  if (typeof value !== "string" || !value.startsWith(integerPrefix)) return undefined;
  return BigInt(value.slice(integerPrefix.length));
}

/** The value that `stringifyJson` writes as these decimal digits. Past 2^53 it is a number in name only. */
export function integerValue(digits: string): number {
  return JSON.parse(carry(digits)) as number;
}

export function isJsonMap(value: unknown): value is JsonMap {
  return typeof value === "object" && value !== null && !Array.isArray(value);
}

/** Reads a key without reaching the prototype, since users name fields. */
export function field(value: unknown, key: string): unknown {
  return isJsonMap(value) && Object.hasOwn(value, key) ? value[key] : undefined;
}

export function fieldAt(value: unknown, ...path: string[]): unknown {
  return path.reduce(field, value);
}

/** Uses no recursion: the API server accepts nesting that would overflow the stack. */
export function nestsDeeperThan(value: unknown, levels: number): boolean {
  const isContainer = (item: unknown): item is object => typeof item === "object" && item !== null;
  let layer = isContainer(value) ? [value] : [];
  for (let depth = 0; layer.length > 0; depth++) {
    if (depth === levels) return true;
    const next: object[] = [];
    for (const container of layer) Object.values(container).forEach((item) => isContainer(item) && next.push(item));
    layer = next;
  }
  return false;
}

/** Equality of JSON values: key order does not count, nor do keys whose value is undefined. */
export function jsonEqual(left: unknown, right: unknown): boolean {
  if (left === right) return true;
  if (Array.isArray(left)) {
    return Array.isArray(right) && left.length === right.length && left.every((item, at) => jsonEqual(item, right[at]));
  }
  if (!isJsonMap(left) || !isJsonMap(right)) return false;
  return (
    Object.keys(left).every((key) => jsonEqual(left[key], field(right, key))) &&
    Object.keys(right).every((key) => right[key] === undefined || Object.hasOwn(left, key))
  );
}

/** The JSON merge patch that turns `before` into `after`. */
export function mergePatch(before: unknown, after: unknown): unknown {
  if (!isJsonMap(before) || !isJsonMap(after)) return after ?? null;
  const keys = new Set([...Object.keys(before), ...Object.keys(after)]);
  return Object.fromEntries(
    [...keys]
      .filter((key) => !jsonEqual(field(before, key), field(after, key)))
      .map((key) => [key, mergePatch(field(before, key), field(after, key))]),
  );
}
