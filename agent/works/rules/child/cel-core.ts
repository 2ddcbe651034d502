import { type Environment, Optional } from "@marcbachmann/cel-js";
import type { Duration } from "@marcbachmann/cel-js/evaluator";
import { define, entriesOf, invalid } from "./cel-library.ts";
import { ownSuffix } from "./cel-rewrite.ts";

/** The parts of standard CEL and of optional types that cel-js lacks, and `hasConditions`. */

export function timestampText(time: Date): string {
  return time.toISOString().replace(/\.?0*Z$/, "Z");
}

/** CEL's `==`, for the functions that search. */
export function equalityIn(environment: Environment): (left: unknown, right: unknown) => boolean {
  let program: ((context: object) => boolean) | undefined;
  return (left, right) => {
    // Cloning freezes an environment, so it waits until all functions are registered.
    program ??= environment.clone().registerVariable("pair", "dyn").parse("pair[0] == pair[1]");
    return program({ pair: [left, right] });
  };
}

function sizeOf(value: unknown): number | undefined {
  return Array.isArray(value) || value instanceof Uint8Array ? value.length : entriesOf(value)?.size;
}

function hasField(value: unknown, name: string): boolean {
  if (value instanceof Optional) return value.hasValue() && hasField(value.value(), name);
  return entriesOf(value)?.has(name) ?? false;
}

export function addCore(environment: Environment): void {
  const equal = equalityIn(environment);
  const asList = (optional: Optional): unknown[] => (optional.hasValue() ? [optional.value()] : []);
  environment.registerOperator("optional<A> == optional<A>", (left: Optional, right: Optional) =>
    equal(asList(left), asList(right)),
  );
  define(environment, {
    [`has${ownSuffix}(dyn, string): bool`]: hasField,
    [`optional<A>.asList${ownSuffix}(): list<A>`]: asList,
    "OptionalNamespace.ofNonZeroValue(A): optional<A>": (_: unknown, value: unknown) =>
      !value || sizeOf(value) === 0 ? Optional.none() : Optional.of(value),
    "string(google.protobuf.Timestamp): string": timestampText,
    "string(google.protobuf.Duration): string": (duration: Duration) => String(duration),
    "int(google.protobuf.Timestamp): int": (time: Date) => BigInt(Math.floor(time.getTime() / 1000)),
    "int(uint): int": ({ value }: { value: bigint }) => (value < 2n ** 63n ? value : invalid("integer overflow")),
    "hasConditions(dyn): bool": (status: unknown) => {
      const conditions = entriesOf(status)?.get("conditions");
      return Array.isArray(conditions) && conditions.length > 0;
    },
  });
}
