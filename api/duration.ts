// Go takes both the micro sign and the Greek letter.
const unitMs: Record<string, number> = { ns: 1e-6, us: 1e-3, µs: 1e-3, μs: 1e-3, ms: 1, s: 1e3, m: 6e4, h: 36e5 };
const term = /(\d+(?:\.\d*)?|\.\d+)(ns|us|µs|μs|ms|s|m|h)/gy;

/** Reads a duration as Kubernetes writes it (`90s`, `1h30m`) into milliseconds. Negative ones are refused. */
export function parseDuration(text: string): number {
  if (text === "0") return 0;
  let totalMs = 0;
  let consumed = 0;
  for (const [whole, amount, unit = ""] of text.matchAll(term)) {
    totalMs += Number(amount) * (unitMs[unit] ?? Number.NaN);
    consumed += whole.length;
  }
  if (consumed === 0 || consumed !== text.length || totalMs > Number.MAX_SAFE_INTEGER) {
    throw new RangeError(`${JSON.stringify(text)} is not a duration: write it like 90s, 15m or 1h30m`);
  }
  return totalMs;
}

/** A duration, or `off`, which never ends. */
export function parseGracePeriod(text: string): number {
  return text === "off" ? Number.POSITIVE_INFINITY : parseDuration(text);
}

export function formatDuration(durationMs: number): string {
  if (durationMs < 1000) return `${Math.max(0, Math.round(durationMs))}ms`;
  const seconds = Math.round(durationMs / 1000);
  const parts: [number, string][] = [
    [Math.floor(seconds / 3600), "h"],
    [Math.floor(seconds / 60) % 60, "m"],
    [seconds % 60, "s"],
  ];
  return parts.map(([amount, unit]) => (amount > 0 ? `${amount}${unit}` : "")).join("");
}
