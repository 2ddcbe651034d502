import { readFileSync } from "node:fs";
import { setTimeout as sleep } from "node:timers/promises";

export function percentile(values: number[], percent: number): number {
  return values.toSorted((a, b) => a - b)[Math.floor((values.length * percent) / 100)];
}

export function median(values: number[]): number {
  return percentile(values, 50);
}

export function slowest(times: number[], unit: string): string {
  return `slowest ${Math.max(...times).toFixed(0)} ${unit}`;
}

export async function timed(action: () => Promise<unknown>): Promise<number> {
  const startedAt = performance.now();
  await action();
  return performance.now() - startedAt;
}

/** The pause spreads the samples over whatever else goes on. */
export async function timedInTurn(actions: (() => Promise<unknown>)[]): Promise<number[]> {
  const times = [];
  for (const action of actions) {
    times.push(await timed(action));
    await sleep(20);
  }
  return times;
}

/** Of the process and the children it has waited for. The kernel counts in hundredths. */
export function cpuSeconds(pid: number): number {
  const fields = readFileSync(`/proc/${pid}/stat`, "utf8").split(") ")[1].split(" ");
  return fields.slice(11, 15).reduce((sum, ticks) => sum + Number(ticks), 0) / 100;
}

/** CPU time that a hypervisor has withheld from this machine, over all cores. */
export function stolenSeconds(): number {
  return Number(readFileSync("/proc/stat", "utf8").split(/\s+/, 9)[8]) / 100;
}

/** `VmHWM` is the most that the process has ever had. */
export function residentMiB(pid: number, field: "VmRSS" | "VmHWM" = "VmRSS"): number {
  return Number(new RegExp(`${field}:\\s+(\\d+)`).exec(readFileSync(`/proc/${pid}/status`, "utf8"))[1]) / 1024;
}
