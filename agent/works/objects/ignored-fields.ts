import { createHash } from "node:crypto";
import { field, stringifyJson } from "../../../api/json.ts";
import type { IgnoreField } from "../../../api/kinds/manifest-work.ts";
import type { AnyObject } from "../../../api/object.ts";
import { messageOf } from "../../../kube/log.ts";
import { ExpressionError, naming } from "../rules/evaluation.ts";
import type { Evaluator } from "../rules/evaluator.ts";
import { childAt, itemsOf, type Match, type Path, pathOf, StepBudget, selectJsonPath } from "../rules/json-path.ts";
import { put, translate, valueAt, without } from "./fields.ts";
import { ManifestError } from "./manifest-error.ts";

function selectPointer(pointer: string, root: Match): Match[] {
  if (pointer !== "" && !pointer.startsWith("/")) throw new ExpressionError("it must start with /");
  if (/~(?![01])/.test(pointer)) throw new ExpressionError("write ~ as ~0, and a / within a key as ~1");
  const keys = pointer.split("/").map((token) => token.replaceAll("~1", "/").replaceAll("~0", "~"));
  const into = (parent: Match, key: string): Match[] =>
    childAt(parent, Array.isArray(parent.value) && /^(0|[1-9]\d*)$/.test(key) ? Number(key) : key);
  return keys.slice(1).reduce((matches, key) => matches.flatMap((parent) => into(parent, key)), [root]);
}

/** One of jq's paths, in which a slice stands for its items and an index after a slice counts within the slice. */
function resolveJqPath(path: readonly unknown[], root: Match, budget: StepBudget): Match[] {
  let matches = [root];
  let sliced = false;
  for (const part of path) {
    if (typeof part === "string" || typeof part === "number") {
      matches = sliced ? matches.slice(Number(part)).slice(0, 1) : matches.flatMap((parent) => childAt(parent, part));
      sliced = false;
    } else {
      const items = sliced ? matches : matches.flatMap(itemsOf);
      budget.spend(items.length);
      matches = items.slice(Number(field(part, "start")), Math.ceil(Number(field(part, "end") ?? items.length)));
      sliced = true;
    }
  }
  return matches;
}

/**
 * The locations in `object` that the rule selects, each once. One may lie inside another. A bad expression rejects with
 * an ExpressionError that names it; any other rejection is the evaluator's own failure, and worth a retry.
 */
export async function ignoredPaths(evaluator: Evaluator, rule: IgnoreField, object: AnyObject): Promise<Path[]> {
  const root = { value: object };
  const budget = new StepBudget();
  const selectors = {
    jsonPaths: async (expression: string) => selectJsonPath(expression, object, budget),
    jsonPointers: async (expression: string) => selectPointer(expression, root),
    jqPathExpressions: async (expression: string) =>
      (await evaluator.jqPaths(expression, object)).flatMap((path) => resolveJqPath(path, root, budget)),
  };
  const found = new Map<string, Path>();
  const add = (match: Match): void => {
    const path = pathOf(match);
    if (path.length === 0) throw new ExpressionError("it selects the whole object");
    const key = JSON.stringify(path);
    budget.spend(path.length + (key.length >> 4));
    found.set(key, path);
  };
  for (const language of ["jsonPaths", "jsonPointers", "jqPathExpressions"] as const) {
    for (const expression of rule[language] ?? []) {
      const selection = selectors[language](expression).then((matches) => matches.forEach(add));
      await naming(language, expression, selection);
    }
  }
  return [...found.values()];
}

const hashAnnotation = "open-cluster-management.io/config-spec-hash";

/** A manifest as it is to be sent to one live object. */
export interface Content {
  body: AnyObject;
  /** Hides the ignored fields of a version of the object, for judging drift. */
  comparable(object: AnyObject): Promise<AnyObject>;
}

/** The manifest with the live object's values, or their absence, in the ignored places. */
function withLiveValues(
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
