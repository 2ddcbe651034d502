import type { Environment } from "@marcbachmann/cel-js";
import { compare, define, defineOrder, strictly } from "./cel-library.ts";

/** Kubernetes' semantic versions. */

const number = "0|[1-9]\\d*";
const identifiers = "[-0-9A-Za-z]+(?:\\.[-0-9A-Za-z]+)*";
const pattern = new RegExp(`^(${number})\\.(${number})\\.(${number})(?:-(${identifiers}))?(?:\\+${identifiers})?$`);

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

function parse(text: string, normalize = false): Semver | undefined {
  const match = pattern.exec(normalize ? normalized(text) : text);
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

function order(left: Semver, right: Semver): number {
  return (
    compareParts(left.release, right.release) ||
    compare(left.prerelease.length === 0, right.prerelease.length === 0) ||
    compareParts(left.prerelease, right.prerelease)
  );
}

export function addSemver(environment: Environment): void {
  const semver = (text: string, normalize?: boolean): Semver =>
    strictly("a semantic version", () => parse(text, normalize))(text);
  const isSemver = (text: string, normalize?: boolean): boolean => parse(text, normalize) !== undefined;
  environment.registerType("Semver", Semver);
  defineOrder(environment, "Semver", order);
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
