// A fleet's objects and reports say the same few things over and over. Kept once each, they take less memory.

/** Forgets all when it is full. What has been handed out stays shared, and what is common is back at once. */
class Recent<Value> {
  readonly #values = new Map<string, Value>();
  readonly #maxEntries: number;

  constructor(maxEntries: number) {
    this.#maxEntries = maxEntries;
  }

  sameAs(key: string, value: Value): Value {
    const known = this.#values.get(key);
    if (known !== undefined) return known;
    if (this.#values.size >= this.#maxEntries) this.#values.clear();
    this.#values.set(key, value);
    return value;
  }
}

const texts = new Recent<string>(10_000);
const lists = new Recent<unknown>(1000);
const longest = { text: 128, list: 2048 };
/** Deeper than any status of ours. */
const levels = 6;

function isCommon(key: string, part: object): boolean {
  if (!Array.isArray(part)) return Object.keys(part).length === 0;
  return part.length === 0 || key === "conditions" || key === "finalizers";
}

function hasParts(value: unknown): value is object {
  return typeof value === "object" && value !== null && !ArrayBuffer.isView(value);
}

function sharedPart(key: string, part: unknown, levelsLeft: number): unknown {
  if (typeof part === "string") return part.length > longest.text ? part : texts.sameAs(part, part);
  if (!hasParts(part) || levelsLeft === 0) return part;
  const text = isCommon(key, part) ? JSON.stringify(part) : undefined;
  const kept = text === undefined || text.length > longest.list ? part : lists.sameAs(text, part);
  return kept === part ? shareParts(part, levelsLeft - 1) : kept;
}

/**
 * Replaces the short strings, empty maps and lists of conditions in `value` with equal ones that were seen before. It works
 * in place, on what has just been parsed, and no part of that may be modified afterwards.
 */
export function shareParts<T extends object>(value: T, levelsLeft = levels): T {
  const parts = value as Record<string, unknown>;
  if (Array.isArray(value)) {
    for (let at = 0; at < value.length; at++) value[at] = sharedPart("", value[at], levelsLeft);
  } else {
    for (const key of Object.keys(value)) parts[key] = sharedPart(key, parts[key], levelsLeft);
  }
  return value;
}
