import { field, integerOf, isJsonMap } from "../../../api/json.ts";
import { ExpressionError } from "./evaluation.ts";
import { type Comparison, type Operand, parseJsonPath, type Step } from "./json-path-syntax.ts";

/** A location in an object: keys of maps and indexes of lists, from the root. */
export type Path = (string | number)[];

/** A value, and the way to it. */
export interface Match {
  value: unknown;
  from?: { parent: Match; key: string | number };
}

const maxSteps = 200_000;

/** JSONPath runs on the agent's own thread, so all the paths read from one object share a bound on their work. */
export class StepBudget {
  #left = maxSteps;

  spend(steps: number): void {
    this.#left -= steps;
    if (this.#left < 0) throw new ExpressionError(`the object's paths take more than ${maxSteps} steps`, "TooCostly");
  }
}

export function pathOf(match: Match): Path {
  const path: Path = [];
  for (let from = match.from; from; from = from.parent.from) path.push(from.key);
  return path.reverse();
}

/** The child under a key or an index, as a list of one or none. A negative index counts from the end. */
export function childAt(parent: Match, at: string | number): Match[] {
  const list = Array.isArray(parent.value) ? parent.value : [];
  const key = typeof at === "number" && at < 0 ? at + list.length : at;
  const value: unknown = typeof key === "string" ? field(parent.value, key) : list[key];
  return value === undefined ? [] : [{ value, from: { parent, key } }];
}

export function itemsOf(parent: Match): Match[] {
  return Array.isArray(parent.value) ? parent.value.map((value, key) => ({ value, from: { parent, key } })) : [];
}

function childrenOf(parent: Match, budget: StepBudget): Match[] {
  const { value } = parent;
  const children = isJsonMap(value) ? Object.keys(value).flatMap((key) => childAt(parent, key)) : itemsOf(parent);
  budget.spend(children.length);
  return children;
}

function itemsWithin(parent: Match, budget: StepBudget): Match[] {
  return Array.isArray(parent.value) ? childrenOf(parent, budget) : [];
}

/** The match and everything under it that has children, parents first. */
function descend(root: Match, budget: StepBudget): Match[] {
  const found: Match[] = [];
  const waiting = [root];
  for (let match = waiting.pop(); match; match = waiting.pop()) {
    const children = childrenOf(match, budget);
    if (children.length > 0) found.push(match);
    for (const child of children.reverse()) waiting.push(child);
  }
  return found;
}

type Ordered = string | number | bigint;

/** Undefined when the two have no order. */
function order(left: unknown, right: unknown): number | undefined {
  const isNumber = (value: unknown): boolean => typeof value === "number" || typeof value === "bigint";
  const ordered = (isNumber(left) && isNumber(right)) || (typeof left === "string" && typeof right === "string");
  if (!ordered) return undefined;
  return Number((left as Ordered) > (right as Ordered)) - Number((left as Ordered) < (right as Ordered));
}

function compare(left: unknown, comparison: Comparison, right: unknown): boolean {
  const sign = order(left, right);
  if (comparison === "==" || comparison === "!=") return (sign === 0 || left === right) === (comparison === "==");
  if (sign === undefined) return false;
  return sign === 0 ? comparison.endsWith("=") : comparison.startsWith(sign < 0 ? "<" : ">");
}

function valuesOf(operand: Operand, item: Match, budget: StepBudget): unknown[] {
  if ("literal" in operand) return [operand.literal];
  return follow(operand.steps, [item], budget).map(({ value }) => integerOf(value) ?? value);
}

function passes({ left, test }: Step & { is: "filter" }, item: Match, budget: StepBudget): boolean {
  const lefts = valuesOf(left, item, budget);
  if (!test || lefts.length === 0) return lefts.length > 0;
  const rights = valuesOf(test.right, item, budget);
  if (lefts.length > 1 || rights.length > 1) throw new ExpressionError("a filter can compare only single values");
  if (typeof lefts[0] === "string") budget.spend(lefts[0].length >> 8);
  return rights.length > 0 && compare(lefts[0], test.comparison, rights[0]);
}

function keyed({ name, parts }: Step & { is: "key" }, match: Match, budget: StepBudget): Match[] {
  const literal = childAt(match, name);
  if (literal.length > 0) return literal;
  budget.spend(parts.length);
  return parts.reduce((matches, part) => matches.flatMap((parent) => childAt(parent, part)), [match]);
}

function stepFrom(step: Exclude<Step, { is: "union" }>, match: Match, budget: StepBudget): Match[] {
  switch (step.is) {
    case "field":
      return childAt(match, step.name);
    case "key":
      return keyed(step, match, budget);
    case "index":
      return childAt(match, step.index);
    case "wildcard":
      return childrenOf(match, budget);
    case "descent":
      return descend(match, budget);
    case "slice":
      return itemsWithin(match, budget)
        .slice(step.start, step.end)
        .filter((_, at) => at % step.stride === 0);
    case "filter":
      return itemsWithin(match, budget).filter((item) => passes(step, item, budget));
  }
}

function advance(step: Step, matches: Match[], budget: StepBudget): Match[] {
  budget.spend(1 + matches.length);
  if (step.is === "union") return step.members.flatMap((member) => advance(member, matches, budget));
  return matches.flatMap((match) => stepFrom(step, match, budget));
}

function follow(steps: readonly Step[], start: Match[], budget: StepBudget): Match[] {
  return steps.reduce((matches, step) => advance(step, matches, budget), start);
}

/** What kubectl's JSONPath selects. What is missing selects nothing; a bad expression throws an ExpressionError. */
export function selectJsonPath(expression: string, root: unknown, budget: StepBudget = new StepBudget()): Match[] {
  budget.spend(expression.length);
  return follow(parseJsonPath(expression), [{ value: root }], budget);
}
