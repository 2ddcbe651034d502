import { setFlagsFromString } from "node:v8";
import type { Scope } from "../kube/scope.ts";

/** Undefined in a process that leaves its heap to V8. */
let transfers: number | undefined;

function setGrowth(): void {
  setFlagsFromString(`--heap-growing-percent=${transfers ? 400 : 25}`);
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
  const count = (change: number): void => {
    if (transfers === undefined) return;
    transfers += change;
    setGrowth();
  };
  count(1);
  scope.defer(() => count(-1));
}
