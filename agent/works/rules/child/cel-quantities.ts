import type { Environment } from "@marcbachmann/cel-js";
import { compare, define, defineOrder, invalid, strictly } from "./cel-library.ts";

/** Kubernetes' quantities. Unlike the byte counts of api/quantity.ts, they have signs and fractions, as in `-250m`. */

const nanosPerUnit = 10n ** 9n;
const pattern = /^([-+]?)(\d*)(?:\.(\d*))?(?:([KMGTPE])i|([numkMGTPE])|[eE]([-+]?\d{1,3}))?$/;

class Quantity {
  readonly nanos: bigint;

  constructor(nanos: bigint) {
    this.nanos = nanos;
  }
}

/** What is finer than a nano rounds away from zero. */
function parse(text: string): Quantity | undefined {
  const match = text === "" ? null : pattern.exec(text);
  if (!match) return undefined;
  const [, sign, whole, fraction = "", binary, decimal, exponent = "0"] = match;
  const power = 9 - fraction.length + (decimal ? 3 * ("num kMGTPE".indexOf(decimal) - 3) : Number(exponent));
  const digits = BigInt(`${whole}${fraction}`) * 1024n ** BigInt(binary ? "KMGTPE".indexOf(binary) + 1 : 0);
  const scale = 10n ** BigInt(Math.abs(power));
  const nanos = power < 0 ? (digits + scale - 1n) / scale : digits * scale;
  return new Quantity(sign === "-" ? -nanos : nanos);
}

function isInteger({ nanos }: Quantity): boolean {
  return BigInt.asIntN(64, nanos / nanosPerUnit) * nanosPerUnit === nanos;
}

function nanosOf(value: Quantity | bigint): bigint {
  return typeof value === "bigint" ? value * nanosPerUnit : value.nanos;
}

export function addQuantities(environment: Environment): void {
  const add = (left: Quantity, right: Quantity | bigint): Quantity => new Quantity(left.nanos + nanosOf(right));
  const sub = (left: Quantity, right: Quantity | bigint): Quantity => new Quantity(left.nanos - nanosOf(right));
  const sign = ({ nanos }: Quantity): bigint => BigInt(compare(nanos, 0n));
  environment.registerType("Quantity", Quantity);
  defineOrder<Quantity>(environment, "Quantity", (left, right) => compare(left.nanos, right.nanos));
  define(environment, {
    "quantity(string): Quantity": strictly("a quantity", parse),
    "isQuantity(string): bool": (text: string) => parse(text) !== undefined,
    // Kubernetes documents the method and implements the function.
    "sign(Quantity): int": sign,
    "Quantity.sign(): int": sign,
    "Quantity.isInteger(): bool": isInteger,
    "Quantity.asInteger(): int": (quantity: Quantity) =>
      isInteger(quantity) ? quantity.nanos / nanosPerUnit : invalid("the quantity is not a 64-bit integer"),
    "Quantity.asApproximateFloat(): double": ({ nanos }: Quantity) => Number(`${nanos}e-9`),
    "Quantity.add(Quantity): Quantity": add,
    "Quantity.add(int): Quantity": add,
    "Quantity.sub(Quantity): Quantity": sub,
    "Quantity.sub(int): Quantity": sub,
  });
}
