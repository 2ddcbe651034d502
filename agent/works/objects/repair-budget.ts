/** How often one object has had to be repaired lately. */
export interface Repairs {
  count: number;
  lastAtMs: number;
}

/** A person making a few edits in a row sees each repaired at once. Only a controller gets past this. */
const freeRepairs = 10;
const longestWaitMs = 300_000;
const quietMs = 60_000;

function gapMs({ count }: Repairs): number {
  return count < freeRepairs ? 0 : Math.min(longestWaitMs, 1000 * 2 ** (count - freeRepairs));
}

export function repairWaitMs(repairs: Repairs | undefined, nowMs: number): number {
  return repairs ? Math.max(0, repairs.lastAtMs + gapMs(repairs) - nowMs) : 0;
}

export function afterRepair(repairs: Repairs | undefined, nowMs: number): Repairs {
  const wasQuiet = !repairs || nowMs - repairs.lastAtMs > gapMs(repairs) + quietMs;
  return { count: wasQuiet ? 1 : repairs.count + 1, lastAtMs: nowMs };
}
