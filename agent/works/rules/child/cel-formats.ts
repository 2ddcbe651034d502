import { type Environment, Optional } from "@marcbachmann/cel-js";
import { compare, define, defineNamespace, defineOrder, invalid, strictly } from "./cel-core.ts";
import { parseUrl } from "./cel-network.ts";

// Kubernetes' named string formats.

type Test = (text: string) => boolean;

class Format {
  readonly name: string;
  readonly test: Test;

  constructor(name: string, test: Test) {
    this.name = name;
    this.test = test;
  }
}

function matching(pattern: RegExp, maxLength = Number.POSITIVE_INFINITY): Test {
  return (text) => text.length <= maxLength && pattern.test(text);
}

/** A prefix gets a suffix later, so it may end in a dash. */
function prefixOf(test: Test): Test {
  return (text) => test(text.replace(/.-$/, "a"));
}

const dns1123Label = matching(/^[a-z0-9]([-a-z0-9]*[a-z0-9])?$/, 63);
const dns1035Label = matching(/^[a-z]([-a-z0-9]*[a-z0-9])?$/, 63);
const dns1123Subdomain = matching(/^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$/, 253);
const simpleName = matching(/^[A-Za-z0-9]([-\w.]*[A-Za-z0-9])?$/, 63);

function qualifiedName(text: string): boolean {
  const slash = text.indexOf("/");
  return simpleName(text.slice(slash + 1)) && (slash < 0 || dns1123Subdomain(text.slice(0, slash)));
}

function date(text: string): boolean {
  // An impossible day, such as 30 February, rolls over into the next month.
  return /^\d{4}-\d\d-\d\d$/.test(text) && new Date(text).getUTCDate() === Number(text.slice(8));
}

function datetime(text: string): boolean {
  return date(text.slice(0, 10)) && /^T([01]\d|2[0-3])(:[0-5]\d){2}(\.\d+)?(Z|[-+]\d\d:\d\d)$/i.test(text.slice(10));
}

const tests: Record<string, Test> = {
  dns1123Label,
  dns1123Subdomain,
  dns1035Label,
  dns1123LabelPrefix: prefixOf(dns1123Label),
  dns1123SubdomainPrefix: prefixOf(dns1123Subdomain),
  dns1035LabelPrefix: prefixOf(dns1035Label),
  qualifiedName,
  labelValue: (text) => text === "" || simpleName(text),
  uri: (text) => parseUrl(text) !== undefined,
  uuid: matching(/^[0-9a-f]{8}(-?[0-9a-f]{4}){3}-?[0-9a-f]{12}$/i),
  byte: (text) => text.length % 4 === 0 && /^[A-Za-z0-9+/]+={0,2}$/.test(text),
  date,
  datetime,
};

export function addFormats(environment: Environment): void {
  const formats = new Map(Object.entries(tests).map(([name, test]) => [name, new Format(name, test)]));
  environment.registerType("Format", Format);
  environment.registerOperator("Format == Format", (left: Format, right: Format) => left === right);
  defineNamespace(environment, "format");
  for (const [name, format] of formats) define(environment, { [`formatFunctions.${name}(): Format`]: () => format });
  define(environment, {
    "formatFunctions.named(string): optional<Format>": (_: unknown, name: string) => Optional.of(formats.get(name)),
    "Format.validate(string): optional<list<string>>": ({ name, test }: Format, text: string) =>
      test(text) ? Optional.none() : Optional.of([`does not match the format ${name}`]),
  });
}

// Kubernetes' quantities. Unlike the byte counts of api/quantity.ts, they have signs and fractions, as in `-250m`.

const nanosPerUnit = 10n ** 9n;
const quantityPattern = /^([-+]?)(\d*)(?:\.(\d*))?(?:([KMGTPE])i|([numkMGTPE])|[eE]([-+]?\d{1,3}))?$/;

class Quantity {
  readonly nanos: bigint;

  constructor(nanos: bigint) {
    this.nanos = nanos;
  }
}

/** What is finer than a nano rounds away from zero. */
function parseQuantity(text: string): Quantity | undefined {
  const match = text === "" ? null : quantityPattern.exec(text);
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
    "quantity(string): Quantity": strictly("a quantity", parseQuantity),
    "isQuantity(string): bool": (text: string) => parseQuantity(text) !== undefined,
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

// Kubernetes' semantic versions.

const number = "0|[1-9]\\d*";
const identifiers = "[-0-9A-Za-z]+(?:\\.[-0-9A-Za-z]+)*";
const semverPattern = new RegExp(
  `^(${number})\\.(${number})\\.(${number})(?:-(${identifiers}))?(?:\\+${identifiers})?$`,
);

class Semver {
  readonly release: bigint[];
  readonly prerelease: (bigint | string)[];

  constructor(release: bigint[], prerelease: (bigint | string)[]) {
    this.release = release;
    this.prerelease = prerelease;
  }
}

/** Drops a `v` and leading zeros, and fills in a missing minor or patch number. */
function normalized(text: string): string {
  const parts = text.replace(/^v/, "").split(".");
  const release = [0, 1, 2].map((at) => (parts[at] ?? "0").replace(/^0+(?=\d)/, ""));
  return [...release, ...parts.slice(3)].join(".");
}

function parseSemver(text: string, normalize = false): Semver | undefined {
  const match = semverPattern.exec(normalize ? normalized(text) : text);
  const prerelease = match?.[4]?.split(".") ?? [];
  if (!match || prerelease.some((part) => /^0\d+$/.test(part))) return undefined;
  return new Semver(
    match.slice(1, 4).map(BigInt),
    prerelease.map((part) => (/^\d+$/.test(part) ? BigInt(part) : part)),
  );
}

/** Numbers come before words, and a list before a longer one that starts with it. */
function compareParts(left: (bigint | string)[], right: (bigint | string)[]): number {
  const at = left.findIndex((part, index) => part !== right[index]);
  if (at < 0 || at >= right.length) return compare(left.length, right.length);
  return compare(typeof left[at], typeof right[at]) || compare(left[at], right[at]);
}

function compareSemver(left: Semver, right: Semver): number {
  return (
    compareParts(left.release, right.release) ||
    compare(left.prerelease.length === 0, right.prerelease.length === 0) ||
    compareParts(left.prerelease, right.prerelease)
  );
}

export function addSemver(environment: Environment): void {
  const semver = (text: string, normalize?: boolean): Semver =>
    strictly("a semantic version", () => parseSemver(text, normalize))(text);
  const isSemver = (text: string, normalize?: boolean): boolean => parseSemver(text, normalize) !== undefined;
  environment.registerType("Semver", Semver);
  defineOrder(environment, "Semver", compareSemver);
  define(environment, {
    "semver(string): Semver": semver,
    "semver(string, bool): Semver": semver,
    "isSemver(string): bool": isSemver,
    "isSemver(string, bool): bool": isSemver,
    "Semver.major(): int": ({ release }: Semver) => release[0],
    "Semver.minor(): int": ({ release }: Semver) => release[1],
    "Semver.patch(): int": ({ release }: Semver) => release[2],
  });
}
