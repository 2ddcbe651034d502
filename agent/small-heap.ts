import { setFlagsFromString } from "node:v8";

/**
 * An agent runs on every node and mostly waits, so memory counts for more than the last bit of speed. V8 reads these
 * two flags each time it would grow the heap, so they work after start-up, with no wrapper around `node`.
 */
export function keepHeapSmall(): void {
  setFlagsFromString("--semi-space-growth-factor=1");
  setFlagsFromString("--heap-growing-percent=25");
}
