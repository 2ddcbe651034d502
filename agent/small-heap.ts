import { setFlagsFromString } from "node:v8";

/**
 * An agent runs on every node and mostly waits, so memory counts for more than the last bit of speed. V8 reads these
 * flags as it goes, so they work after start-up, with no wrapper around `node`.
 */
export function keepHeapSmall(): void {
  setFlagsFromString("--semi-space-growth-factor=1");
  // Threads cost more than they save on a young generation this small.
  setFlagsFromString("--no-parallel-scavenge");
  setFlagsFromString("--heap-growing-percent=25");
}
