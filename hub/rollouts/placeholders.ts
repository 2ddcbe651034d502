import { field, isJsonMap } from "../../api/json.ts";
import type { ObjectMeta } from "../../api/object.ts";

export type Placeholder = { source: "name" } | { source: "labels" | "annotations"; key: string };

export type NodeValues = Pick<ObjectMeta, "name" | "labels" | "annotations">;

/** An escaped opening, or an opening with what follows it up to the closing braces, if there are any. */
const marked = /\$\$\{\{|\$\{\{(?:([^{}]*)\}\})?/g;
const escaped = "$${{";
const lookUp = /^node\.(labels|annotations)(?:\.([\w./-]+)|\['([\w./-]+)'\]|\["([\w./-]+)"\])$/;

/** The error quotes nothing, since the text may be a Secret's, and it ends up in an Event. */
function parse(inner = ""): Placeholder {
  if (inner.trim() === "node.name") return { source: "name" };
  const [, source, ...keys] = lookUp.exec(inner.trim()) ?? [];
  const key = keys.find(Boolean);
  if (key && (source === "labels" || source === "annotations")) return { source, key };
  throw new RangeError(
    `what follows \${{ is not a placeholder: write \${{ node.name }}, \${{ node.labels['KEY'] }} or ` +
      `\${{ node.annotations['KEY'] }}, or ${escaped} for those very characters`,
  );
}

/** Throws a RangeError for one that is malformed. */
export function placeholdersIn(text: string): Placeholder[] {
  return [...text.matchAll(marked)].flatMap(([whole, inner]) => (whole === escaped ? [] : [parse(inner)]));
}

export function valueFor(placeholder: Placeholder, node: NodeValues): string | undefined {
  if (placeholder.source === "name") return node.name;
  return field(node[placeholder.source], placeholder.key) as string | undefined;
}

/** One pass, so a value that itself looks like a placeholder stays text. One whose value the node lacks stays as it is. */
export function fillText(text: string, node: NodeValues): string {
  return text.replace(marked, (whole, inner: string | undefined) =>
    whole === escaped ? "${{" : (valueFor(parse(inner), node) ?? whole),
  );
}

/** Whether the pattern gives this text on some node. It does not parse placeholders, so it takes any pattern. */
export function couldGive(pattern: string, text: string): boolean {
  const [first = "", ...rest] = pattern.split(/\$\{\{[^{}]*\}\}/);
  const last = rest.pop();
  if (last === undefined || !text.startsWith(first)) return text === pattern;
  let at = first.length;
  for (const part of rest) {
    const found = text.indexOf(part, at);
    if (found < 0) return false;
    at = found + part.length;
  }
  return text.slice(at).endsWith(last);
}

/** A copy in which only strings differ: never a key, a type or the structure. */
export function fill<T>(value: T, node: NodeValues): T {
  if (typeof value === "string") return fillText(value, node) as T;
  if (Array.isArray(value)) return value.map((item: unknown) => fill(item, node)) as T;
  if (!isJsonMap(value)) return value;
  return Object.fromEntries(Object.entries(value).map(([key, item]) => [key, fill(item, node)])) as T;
}

/** Every placeholder in a value. The RangeError for a bad one names its path. */
export function placeholdersUnder(value: unknown, path: string): Placeholder[] {
  if (Array.isArray(value)) return value.flatMap((item, at) => placeholdersUnder(item, `${path}[${at}]`));
  if (isJsonMap(value)) {
    return Object.entries(value).flatMap(([key, item]) => {
      if (key.includes("${{"))
        throw new RangeError(`${path}: the key ${key} cannot hold a placeholder; only values can`);
      return placeholdersUnder(item, `${path}.${key}`);
    });
  }
  try {
    return typeof value === "string" ? placeholdersIn(value) : [];
  } catch (cause) {
    throw new RangeError(`${path}: ${(cause as Error).message}`, { cause });
  }
}
