import { type Environment, Optional } from "@marcbachmann/cel-js";
import { Duration, UnsignedInt } from "@marcbachmann/cel-js/evaluator";
import { equalityIn } from "./cel-core.ts";
import { compare, define, defineNamespace, invalid } from "./cel-library.ts";

/** Kubernetes' list and set functions. */

function orderedKindOf(value: unknown): string {
  if (typeof value === "bigint" || typeof value === "number" || value instanceof UnsignedInt) return "number";
  if (typeof value === "string" || typeof value === "boolean") return typeof value;
  if (value instanceof Date) return "timestamp";
  return value instanceof Duration ? "duration" : invalid("the list's items have no order");
}

function order(left: unknown, right: unknown): number {
  return orderedKindOf(left) === orderedKindOf(right)
    ? compare(left, right)
    : invalid("the list's items differ in type");
}

function extreme(list: unknown[], sign: number): unknown {
  if (list.length === 0) invalid(`${sign < 0 ? "min" : "max"} called on an empty list`);
  return list.reduce((best, item) => (order(item, best) === sign ? item : best));
}

export function addLists(environment: Environment): void {
  const equal = equalityIn(environment);
  const within = (list: unknown[]) => (item: unknown) => list.some((other) => equal(item, other));
  let add: ((context: object) => unknown) | undefined;
  const sum = (list: unknown[]): unknown => {
    if (list.some((item) => !["number", "duration"].includes(orderedKindOf(item))))
      invalid("the items cannot be summed");
    add ??= environment.clone().registerVariable("pair", "dyn").parse("pair[0] + pair[1]");
    return list.length === 0 ? 0n : list.reduce((total, item) => add?.({ pair: [total, item] }));
  };
  defineNamespace(environment, "sets");
  define(environment, {
    "list.isSorted(): bool": (list: unknown[]) => list.every((item, at) => at === 0 || order(list[at - 1], item) <= 0),
    "list.sum(): dyn": sum,
    "list.min(): dyn": (list: unknown[]) => extreme(list, -1),
    "list.max(): dyn": (list: unknown[]) => extreme(list, 1),
    "list.indexOf(dyn): int": (list: unknown[], item: unknown) => BigInt(list.findIndex((other) => equal(other, item))),
    "list.lastIndexOf(dyn): int": (list: unknown[], item: unknown) =>
      BigInt(list.findLastIndex((other) => equal(other, item))),
    "list.first(): optional<dyn>": (list: unknown[]) => Optional.of(list[0]),
    "list.last(): optional<dyn>": (list: unknown[]) => Optional.of(list.at(-1)),
    "setsFunctions.contains(list, list): bool": (_: unknown, all: unknown[], some: unknown[]) =>
      some.every(within(all)),
    "setsFunctions.intersects(list, list): bool": (_: unknown, left: unknown[], right: unknown[]) =>
      right.some(within(left)),
    "setsFunctions.equivalent(list, list): bool": (_: unknown, left: unknown[], right: unknown[]) =>
      right.every(within(left)) && left.every(within(right)),
  });
}
