import { field } from "../../../api/json.ts";
import type { IgnoreField } from "../../../api/kinds/manifest-work.ts";
import type { AnyObject } from "../../../api/object.ts";
import { ExpressionError, naming } from "./evaluation.ts";
import type { Evaluator } from "./evaluator.ts";
import { childAt, itemsOf, type Match, type Path, pathOf, StepBudget, selectJsonPath } from "./json-path.ts";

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
