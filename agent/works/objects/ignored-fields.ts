import { createHash } from "node:crypto";
import { field, isJsonMap, stringifyJson } from "../../../api/json.ts";
import type { IgnoreField } from "../../../api/kinds/manifest-work.ts";
import type { AnyObject } from "../../../api/object.ts";
import { messageOf } from "../../../kube/log.ts";
import { ExpressionError } from "../rules/evaluation.ts";
import type { Evaluator } from "../rules/evaluator.ts";
import { ignoredPaths } from "../rules/ignored-paths.ts";
import type { Path } from "../rules/json-path.ts";
import { byName } from "./fields.ts";
import { ManifestError } from "./manifest-error.ts";

const hashAnnotation = "open-cluster-management.io/config-spec-hash";

/** A manifest as it is to be sent to one live object. */
export interface Content {
  body: AnyObject;
  /** Hides the ignored fields of a version of the object, for judging drift. */
  comparable(object: AnyObject): Promise<AnyObject>;
}

function step(container: unknown, key: string | number): unknown {
  return Array.isArray(container) ? container[Number(key)] : field(container, String(key));
}

function valueAt(root: unknown, path: Path): unknown {
  return path.reduce(step, root);
}

/** The same place in another version of an object. List entries are matched by name where they have one. */
function translate(path: Path, from: unknown, to: unknown): Path {
  const [key, ...rest] = path;
  if (key === undefined) return [];
  const entries = byName(from) && byName(to);
  const mapped = entries ? (entries.get(String(field(step(from, key), "name")))?.index ?? entries.size) : key;
  return [mapped, ...translate(rest, step(from, key), step(to, mapped))];
}

/** Sets a value where its parent exists. */
function put(root: unknown, path: Path, value: unknown): void {
  const parent = valueAt(root, path.slice(0, -1));
  const key = path.at(-1);
  if (Array.isArray(parent)) parent[Math.min(Number(key), parent.length)] = value;
  else if (isJsonMap(parent) && key !== undefined) {
    Object.defineProperty(parent, key, { value, enumerable: true, writable: true, configurable: true });
  }
}

function without(object: AnyObject, paths: readonly Path[]): AnyObject {
  const copy = structuredClone(object);
  // Parents are looked up first, and list entries go from the end, since each removal shifts those after it.
  const unique = new Map(paths.map((path) => [JSON.stringify(path), path]));
  const places = [...unique.values()].map((path) => ({ parent: valueAt(copy, path.slice(0, -1)), key: path.at(-1) }));
  for (const { parent, key } of places) if (isJsonMap(parent)) delete parent[String(key)];
  const entries = places.filter(({ parent }) => Array.isArray(parent)).sort((a, b) => Number(b.key) - Number(a.key));
  for (const { parent, key } of entries) (parent as unknown[]).splice(Number(key), 1);
  return copy;
}

/** The manifest with the live object's values, or their absence, in the ignored places. */
export function withLiveValues(
  manifest: AnyObject,
  live: AnyObject,
  ignored: { inManifest: Path[]; inLive: Path[] },
): AnyObject {
  const body = structuredClone(manifest);
  const absent: Path[] = [];
  for (const path of ignored.inManifest) {
    const value = valueAt(live, translate(path, manifest, live));
    if (value === undefined) absent.push(path);
    else put(body, path, structuredClone(value));
  }
  for (const path of ignored.inLive) put(body, translate(path, live, body), structuredClone(valueAt(live, path)));
  return without(body, absent);
}

async function select(evaluator: Evaluator, rules: readonly IgnoreField[], object: AnyObject): Promise<Path[]> {
  try {
    const paths: Path[] = [];
    for (const rule of rules) paths.push(...(await ignoredPaths(evaluator, rule, object)));
    return paths;
  } catch (error) {
    const retry = error instanceof ExpressionError ? "rarely" : "soon";
    throw new ManifestError(messageOf(error), { reason: "AppliedManifestSSAIgnoreFieldError", retry });
  }
}

export async function contentFor(
  evaluator: Evaluator,
  { manifest, ignoreFields }: { manifest: AnyObject; ignoreFields: readonly IgnoreField[] },
  live: AnyObject | undefined,
): Promise<Content> {
  if (ignoreFields.length === 0) return { body: manifest, comparable: async (object) => object };
  const always = ignoreFields.filter(({ condition }) => condition !== "OnSpokeChange");
  const hashed = without(manifest, await select(evaluator, always, manifest));
  const hash = createHash("md5").update(stringifyJson(hashed)).digest("hex");
  const inForce = live?.metadata.annotations?.[hashAnnotation] === hash ? ignoreFields : always;
  const inManifest = await select(evaluator, live ? inForce : ignoreFields, manifest);
  const body = live
    ? withLiveValues(manifest, live, { inManifest, inLive: await select(evaluator, inForce, live) })
    : manifest;
  const { name, namespace } = manifest.metadata;
  const annotations = { ...body.metadata?.annotations, [hashAnnotation]: hash };
  return {
    body: { ...body, metadata: { ...body.metadata, name, namespace, annotations } },
    comparable: async (object) => without(object, await select(evaluator, ignoreFields, object)),
  };
}
