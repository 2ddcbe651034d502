import { getHeapStatistics, setFlagsFromString } from "node:v8";
import type { Scope } from "../kube/scope.ts";

/** Undefined in a process that leaves its heap to V8. */
let transfers: number | undefined;

const usualGrowthPercent = 25;
/** With the agent's own heap, it must fit in what backups/limits.ts keeps for the agent. */
const bufferRoomBytes = 64 * 2 ** 20;
const heapCheckMs = 1000;

/** V8 takes the room between full collections only as a share of the heap that survived the last one. */
export function growthPercentInTransfer(heapBytes: number): number {
  return Math.max(usualGrowthPercent, Math.floor((100 * bufferRoomBytes) / heapBytes));
}

function setGrowth(): void {
  const percent = transfers ? growthPercentInTransfer(getHeapStatistics().used_heap_size) : usualGrowthPercent;
  setFlagsFromString(`--heap-growing-percent=${percent}`);
  // Otherwise V8 leaves at least 8 MiB of room, and lets the heap grow past it while it marks.
  setFlagsFromString(transfers ? "--no-optimize-for-size" : "--optimize-for-size");
}

/**
 * An agent runs on every node and mostly waits, so memory counts for more than the last bit of speed. V8 reads these
 * flags as it goes, so they work after start-up, with no wrapper around `node`.
 */
export function keepHeapSmall(): void {
  setFlagsFromString("--semi-space-growth-factor=1");
  // Threads cost more than they save on a young generation this small.
  setFlagsFromString("--no-parallel-scavenge");
  transfers = 0;
  setGrowth();
}

/**
 * For as long as a volume's bytes come in through sockets. V8 counts their buffers as growth of the heap, and would
 * collect all of it every few MiB. With room for them, the young generation's cheap collections free them first.
 */
export function leaveRoomForBuffers(scope: Scope): void {
  if (transfers === undefined) return;
  const count = (change: number): void => {
    transfers = (transfers ?? 0) + change;
    setGrowth();
  };
  count(1);
  scope.defer(() => count(-1));
  // Works and volumes may arrive meanwhile, and the same share of a larger heap would be too much.
  scope.spawn("heap check", async () => {
    for (;;) await scope.sleep(heapCheckMs).then(setGrowth);
  });
}
