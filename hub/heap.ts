import { setFlagsFromString } from "node:v8";

/** For a process that is a hub and nothing else. Most of its heap is caches and streams, which stay. */
export function boundHeapGrowth(): void {
  // Left alone, V8 lets garbage pile up to three times what is live before it collects.
  setFlagsFromString("--heap-growing-percent=10");
  // Each TLS socket keeps three bytes of a pool, and with them all of it.
  Buffer.poolSize = 1024;
}
