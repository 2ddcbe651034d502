import { type Jq, loadJq } from "jq-wasm/inline";
import { truncate } from "../../../../api/conditions.ts";
import { ExpressionError, type Request, withheld } from "../evaluation.ts";

const maxOutputLength = 1024 * 1024;
const stringOrIteration = /"(?:[^"\\]|\\.)*"|\[\s*\]/g;

let loaded: Jq | undefined;

/** The line break ends a trailing comment. */
function programFor(expression: string): string {
  return `[path(${expression}\n)]`;
}

/** Makes each `[]` a `[]?`. A `try` around the whole would lose the paths that come after a missing list. */
function skippingMissingLists(expression: string): string {
  return expression.replace(stringOrIteration, (token) => (token.startsWith('"') ? token : "[]? "));
}

function firstLine(stderr: string): string {
  const [line = ""] = stderr.trim().split("\n");
  return truncate(line.replace(/^jq: error(?: \(at [^)]*\))?:? /, "").replace(/ at <top-level>.*/, ""), 300);
}

function explain(jq: Jq, { question, confidential }: Request, stderr: string): string {
  // With no input the program is only compiled, so what jq then says cannot come from the object.
  const compiled = jq.raw("", programFor(question.expression));
  if (compiled.exitCode !== 0) return firstLine(compiled.stderr);
  return confidential ? `it failed; ${withheld}` : firstLine(stderr);
}

function parsePaths(stdout: string): unknown[][] {
  if (stdout.length > maxOutputLength) throw new ExpressionError("the paths it selects are past the limit of 1 MiB");
  try {
    const paths: unknown = JSON.parse(stdout);
    if (Array.isArray(paths) && paths.every(Array.isArray)) return paths;
  } catch {
    // The parser's message would quote the output.
  }
  throw new ExpressionError("it is not a path expression");
}

function selectPaths(jq: Jq, request: Request): unknown[][] {
  const run = (expression: string): ReturnType<Jq["raw"]> => jq.raw(request.objectJson, programFor(expression), ["-c"]);
  const { expression } = request.question;
  let outcome = run(expression);
  if (outcome.stderr.includes("Cannot iterate over null")) outcome = run(skippingMissingLists(expression));
  if (outcome.exitCode !== 0) throw new ExpressionError(explain(jq, request, outcome.stderr));
  return parsePaths(outcome.stdout);
}

export async function prepareJq(request: Request): Promise<() => unknown> {
  loaded ??= await loadJq();
  const jq = loaded;
  return () => {
    try {
      return selectPaths(jq, request);
    } catch (error) {
      if (error instanceof ExpressionError) throw error;
      // An instance that trapped or aborted is in no known state.
      loaded = undefined;
      throw new ExpressionError("jq ran out of memory or stack");
    }
  };
}
