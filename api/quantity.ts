const suffixes = ["K", "M", "G", "T", "P", "E"];
const quantityPattern = /^(\d{1,30})(?:\.(\d{1,30}))?(?:([KMGTPE])i|([kMGTPE])|[eE]\+?(\d{1,2}))?$/;

function multiplierOf(binary?: string, decimal?: string, exponent?: string): bigint {
  if (binary) return 1024n ** BigInt(suffixes.indexOf(binary) + 1);
  if (decimal) return 1000n ** BigInt(suffixes.indexOf(decimal.toUpperCase()) + 1);
  return 10n ** BigInt(exponent ?? 0);
}

/** Reads a byte count as Kubernetes writes it (`1.5Gi`, `500M`, `1e9`). A fraction of a byte rounds up. */
export function parseQuantity(quantity: string | number): bigint {
  const match = quantityPattern.exec(String(quantity));
  if (!match) throw new RangeError(`${JSON.stringify(quantity)} is not a size: write it like 512Mi, 10Gi or 1.5T`);
  const [, whole, fraction = "", binary, decimal, exponent] = match;
  const scale = 10n ** BigInt(fraction.length);
  return roundUp(BigInt(`${whole}${fraction}`) * multiplierOf(binary, decimal, exponent), scale) / scale;
}

/** For totals and listings. A status that another wrote can hold anything, which must not fail them, and counts as 0. */
export function bytesOrZero(quantity: string | number = 0): bigint {
  return quantityPattern.test(String(quantity)) ? parseQuantity(quantity) : 0n;
}

/** Exact, with the largest binary suffix that divides the count. */
export function formatQuantity(bytes: bigint): string {
  const power = suffixes.findLastIndex((_, at) => bytes !== 0n && bytes % 1024n ** BigInt(at + 1) === 0n);
  return power < 0 ? String(bytes) : `${bytes / 1024n ** BigInt(power + 1)}${suffixes[power]}i`;
}

/** The number in `150%`, or undefined if the text is not a percentage. */
export function percentOf(size: string | number): bigint | undefined {
  const digits = /^(\d{1,4})%$/.exec(String(size))?.[1];
  return digits === undefined ? undefined : BigInt(digits);
}

/** A quantity, or a percentage of `baseBytes`. */
export function resolveSize(size: string | number, baseBytes: bigint): bigint {
  const percent = percentOf(size);
  return percent === undefined ? parseQuantity(size) : (baseBytes * percent) / 100n;
}

export function roundUp(bytes: bigint, unit: bigint): bigint {
  return roundDown(bytes + unit - 1n, unit);
}

export function roundDown(bytes: bigint, unit: bigint): bigint {
  return bytes - (bytes % unit);
}

/** Rounded down to between two and five digits, so that a figure in a status does not change with every volume. */
export function formatRoundedDown(bytes: bigint): string {
  const power = suffixes.findLastIndex((_, at) => bytes >= 10n * 1024n ** BigInt(at + 1));
  return formatQuantity(roundDown(bytes, 1024n ** BigInt(power + 1)));
}
