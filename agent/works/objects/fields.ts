import { field, isJsonMap, type JsonMap, stringifyJson } from "../../../api/json.ts";
import { sha256 } from "../../../api/names.ts";
import type { AnyObject } from "../../../api/object.ts";
import type { Path } from "../rules/json-path.ts";

/**
 * The fields that a manifest names, without their values: 0 for a value, and `[map]` for a list of named entries,
 * in which a name that is repeated has 0.
 */
export type Shape = 0 | ShapeMap | [ShapeMap];
interface ShapeMap {
  [key: string]: Shape;
}

/** The part of a manifest that is kept in step. Finalizers are not: their controllers remove them. */
export function namedContent({ manifest }: { manifest: AnyObject }): JsonMap {
  const { apiVersion: _version, kind: _kind, metadata, ...content } = manifest;
  return { metadata: { labels: metadata.labels ?? {}, annotations: metadata.annotations ?? {} }, ...content };
}

interface ListEntry {
  index: number;
  entry: unknown;
}

/** The entries of a list by name, if each has one. In `env` and `volumeMounts` a name may be repeated. */
function groupedByName(list: unknown): Map<string, [ListEntry, ...ListEntry[]]> | undefined {
  if (!Array.isArray(list)) return undefined;
  const groups = new Map<string, [ListEntry, ...ListEntry[]]>();
  for (const [index, entry] of list.entries()) {
    const name = field(entry, "name");
    if (typeof name !== "string") return undefined;
    const group = groups.get(name);
    if (group) group.push({ index, entry });
    else groups.set(name, [{ index, entry }]);
  }
  return groups;
}

/** The entries of a list by name, if each has a name of its own. */
export function byName(list: unknown): Map<string, ListEntry> | undefined {
  const groups = groupedByName(list);
  if (!groups || groups.size < (list as unknown[]).length) return undefined;
  return new Map([...groups].map(([name, [only]]) => [name, only]));
}

export function shapeOf(value: unknown): Shape {
  if (isJsonMap(value)) return Object.fromEntries(Object.entries(value).map(([key, part]) => [key, shapeOf(part)]));
  const groups = groupedByName(value);
  if (!groups) return 0;
  return [Object.fromEntries([...groups].map(([name, all]) => [name, all.length > 1 ? 0 : shapeOf(all[0].entry)]))];
}

function uniteMaps(earlier: ShapeMap, later: ShapeMap): ShapeMap {
  const united = Object.entries(later).map(([key, shape]) => [
    key,
    uniteShapes(field(earlier, key) as Shape | undefined, shape),
  ]);
  return Object.fromEntries([...Object.entries(earlier), ...united]);
}

export function uniteShapes(earlier: Shape | undefined, later: Shape): Shape {
  if (Array.isArray(earlier) && Array.isArray(later)) {
    const repeated = Object.entries(earlier[0]).filter(([, shape]) => shape === 0);
    return [{ ...uniteMaps(earlier[0], later[0]), ...Object.fromEntries(repeated) }];
  }
  return isJsonMap(earlier) && isJsonMap(later) ? uniteMaps(earlier as ShapeMap, later as ShapeMap) : later;
}

/** Of the live entries of one name. Where it is repeated, only their content tells them apart. */
function droppedOfName(present: ListEntry[], before: Shape, wanted: ListEntry[], whole: boolean): Path[] {
  if (before !== 0 && present.length === 1 && wanted.length === 1) {
    return present.flatMap(({ index, entry }) =>
      droppedFields(entry, before, wanted[0]?.entry, whole).map((path) => [index, ...path]),
    );
  }
  // A second entry of a name that the manifest never repeated is someone else's.
  if (present.length <= wanted.length || (before !== 0 && wanted.length > 0)) return [];
  return present.filter(({ entry }) => !wanted.some((each) => matches(entry, each.entry))).map(({ index }) => [index]);
}

function droppedEntries(live: unknown, before: ShapeMap, now: unknown, whole: boolean): Path[] {
  const wanted = now === undefined ? new Map<string, ListEntry[]>() : groupedByName(now);
  if (!wanted) return [];
  const paths = [...(groupedByName(live) ?? [])].flatMap(([name, present]) => {
    const shape = field(before, name) as Shape | undefined;
    return shape === undefined ? [] : droppedOfName(present, shape, wanted.get(name) ?? [], whole);
  });
  // From the end, so that each removal leaves the indexes of the next ones as they are.
  return paths.sort(([left], [right]) => Number(right) - Number(left));
}

/**
 * Where `live` still has a field that a manifest named `before` and does not name `now`. Inside a map that was dropped,
 * what others added stays, unless `whole` is set.
 */
export function droppedFields(live: unknown, before: Shape, now: unknown, whole: boolean): Path[] {
  if (live === undefined) return [];
  if (now === undefined && (before === 0 || whole)) return [[]];
  if (before === 0) return [];
  if (Array.isArray(before)) return droppedEntries(live, before[0], now, whole);
  return Object.entries(before).flatMap(([key, shape]) =>
    droppedFields(field(live, key), shape, field(now, key), whole).map((path) => [key, ...path]),
  );
}

export function jsonPointer(path: Path): string {
  return path.map((step) => `/${String(step).replaceAll("~", "~0").replaceAll("/", "~1")}`).join("");
}

function project(live: unknown, manifest: unknown): unknown {
  if (!isJsonMap(manifest)) return live ?? null;
  return Object.keys(manifest).map((key) => project(field(live, key), manifest[key]));
}

/** Stands for what `live` has in the fields that `manifest` names. A list counts whole, since it may be atomic. */
export function fingerprint(live: unknown, manifest: JsonMap): string {
  return sha256(stringifyJson(project(live, manifest))).slice(0, 24);
}

/** Whether `live` has every value of `manifest`, letter for letter. A value that the server normalised does not count. */
export function matches(live: unknown, manifest: unknown): boolean {
  if (isJsonMap(manifest)) return Object.keys(manifest).every((key) => matches(field(live, key), manifest[key]));
  if (!Array.isArray(manifest)) return (live ?? null) === manifest;
  const list = live ?? [];
  return (
    Array.isArray(list) && list.length === manifest.length && manifest.every((entry, at) => matches(list[at], entry))
  );
}

// Reading and editing an object by path.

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
