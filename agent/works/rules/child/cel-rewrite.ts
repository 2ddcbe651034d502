import type { ASTNode } from "@marcbachmann/cel-js";

/**
 * cel-js lets nobody replace a built-in, and its macros are not public. So where it differs from Kubernetes, the
 * expression's text is edited to call functions of ours, whose names end in this.
 */
export const ownSuffix = "__k8s";

/** Its `matches` takes JavaScript's syntax and backtracks, and its case conversions go beyond ASCII. */
const replacedMethods = new Set(["matches", "lowerAscii", "upperAscii"]);

/** An optional is mapped as a list of one or none. */
const optionalMacros = new Map([
  ["optMap", ".first()"],
  ["optFlatMap", ".first().orValue(optional.none())"],
]);

interface Edit {
  start: number;
  end: number;
  text: string;
}

function isNode(value: unknown): value is ASTNode {
  return typeof value === "object" && value !== null && "op" in value;
}

function nodesUnder(node: ASTNode): ASTNode[] {
  return [node, ...[node.args as unknown].flat(3).filter(isNode).flatMap(nodesUnder)];
}

function methodEdits(source: string, node: ASTNode & { op: "rcall" }): Edit[] {
  const [name, receiver] = node.args;
  const start = source.indexOf(name, receiver.end);
  const rename = (text: string): Edit => ({ start, end: start + name.length, text });
  if (replacedMethods.has(name)) return [rename(name + ownSuffix)];
  const ending = optionalMacros.get(name);
  return ending ? [rename(`asList${ownSuffix}().map`), { start: node.end, end: node.end, text: ending }] : [];
}

function isFieldChain(node: ASTNode): boolean {
  return node.op === "id" || ((node.op === "." || node.op === ".?") && isFieldChain(node.args[0]));
}

/** Its `has` takes only a chain of fields, so `has(list[0].name)` becomes a call with `list[0]` and `"name"`. */
function hasEdits(source: string, node: ASTNode & { op: "call" }): Edit[] {
  const [name, [selection]] = node.args;
  if (name !== "has" || selection?.op !== "." || isFieldChain(selection)) return [];
  const fieldName = selection.args[1];
  return [
    { start: node.start, end: node.start + name.length, text: name + ownSuffix },
    { start: source.lastIndexOf(".", selection.end - 1), end: selection.end, text: `, "${fieldName}"` },
  ];
}

export function rewrite(source: string, root: ASTNode): string {
  const edits = nodesUnder(root).flatMap((node) => {
    if (node.op === "rcall") return methodEdits(source, node);
    return node.op === "call" ? hasEdits(source, node) : [];
  });
  return edits
    .sort((left, right) => right.start - left.start || right.end - left.end)
    .reduce((text, edit) => text.slice(0, edit.start) + edit.text + text.slice(edit.end), source);
}
