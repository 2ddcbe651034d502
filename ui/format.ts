import { useSyncExternalStore } from "react";

const units = ["B", "KiB", "MiB", "GiB", "TiB", "PiB", "EiB"];

/** To about three digits. */
export function size(bytes: number): string {
  const power = Math.max(
    0,
    units.findLastIndex((_, at) => bytes >= 1024 ** at),
  );
  const amount = bytes / 1024 ** power;
  return `${Number(amount.toFixed(amount < 100 ? 1 : 0))}\u00a0${units[power]}`;
}

export function count(amount: number, noun: string): string {
  return `${amount.toLocaleString("en")} ${noun}${amount === 1 ? "" : "s"}`;
}

export function percent(part: number, whole: number): number {
  return whole > 0 ? (100 * part) / whole : 0;
}

const secondsPer = { d: 86_400, h: 3600, min: 60 };

export function relative(time: string, nowMs: number): string {
  const seconds = (Date.parse(time) - nowMs) / 1000;
  const [unit, length] = Object.entries(secondsPer).find(([, each]) => Math.abs(seconds) >= 2 * each) ?? ["min", 60];
  const amount = Math.floor(Math.abs(seconds) / length);
  if (amount === 0) return "now";
  return seconds < 0 ? `${amount}\u00a0${unit} ago` : `in ${amount}\u00a0${unit}`;
}

export function dateAndTime(time: string | number): string {
  return new Date(time).toLocaleString(undefined, { dateStyle: "medium", timeStyle: "short" });
}

const tickMs = 10_000;

function onTick(listener: () => void): () => void {
  const timer = setInterval(listener, tickMs);
  return () => clearInterval(timer);
}

/** The time, which moves in steps. */
export function useNow(): number {
  return useSyncExternalStore(onTick, () => Math.ceil(Date.now() / tickMs) * tickMs);
}
