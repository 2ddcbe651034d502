import { field, isJsonMap } from "../../../api/json.ts";
import type { Path } from "../rules/json-path.ts";
import { byName } from "./fields.ts";

/** Reading and editing an object by path. */

function step(container: unknown, key: string | number): unknown {
  return Array.isArray(container) ? container[Number(key)] : field(container, String(key));
}

export function valueAt(root: unknown, path: Path): unknown {
  return path.reduce(step, root);
}

/** The same place in another version of an object. List entries are matched by name where they have one. */
export function translate(path: Path, from: unknown, to: unknown): Path {
  const [key, ...rest] = path;
  if (key === undefined) return [];
  const entries = byName(from) && byName(to);
  const mapped = entries ? (entries.get(String(field(step(from, key), "name")))?.index ?? entries.size) : key;
  return [mapped, ...translate(rest, step(from, key), step(to, mapped))];
}

/** Sets a value where its parent exists. */
export function put(root: unknown, path: Path, value: unknown): void {
  const parent = valueAt(root, path.slice(0, -1));
  const key = path.at(-1);
  if (Array.isArray(parent)) parent[Math.min(Number(key), parent.length)] = value;
  else if (isJsonMap(parent) && key !== undefined) {
    Object.defineProperty(parent, key, { value, enumerable: true, writable: true, configurable: true });
  }
}

export function without<T>(object: T, paths: readonly Path[]): T {
  const copy = structuredClone(object);
  // Parents are looked up first, and list entries go from the end, since each removal shifts those after it.
  const unique = new Map(paths.map((path) => [JSON.stringify(path), path]));
  const places = [...unique.values()].map((path) => ({ parent: valueAt(copy, path.slice(0, -1)), key: path.at(-1) }));
  for (const { parent, key } of places) if (isJsonMap(parent)) delete parent[String(key)];
  const entries = places.filter(({ parent }) => Array.isArray(parent)).sort((a, b) => Number(b.key) - Number(a.key));
  for (const { parent, key } of entries) (parent as unknown[]).splice(Number(key), 1);
  return copy;
}
