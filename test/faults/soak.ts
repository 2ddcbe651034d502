import assert from "node:assert/strict";
import { randomInt } from "node:crypto";
import { readdirSync } from "node:fs";
import { median, residentMiB } from "../bench/support/measure.ts";
import { cleanUpAll } from "../support/clean-up.ts";
import { startFaultRun } from "./support/fault-run.ts";

// The fault run, for long. docs/testing.md gives the method.

const seed = Number(process.env.TEST_SEED ?? randomInt(2 ** 30));
const minutes = Number(process.env.SOAK_MINUTES ?? 30);
const allowed = { growth: 1.15, handles: 10 };

/** The middle third against the last. The first is the programs' warm-up. */
function middleAndLast(samples: number[]) {
  const third = Math.floor(samples.length / 3);
  return [median(samples.slice(-2 * third, -third)), median(samples.slice(-third))];
}

try {
  console.log(`TEST_SEED=${seed}`);
  const run = await startFaultRun(seed);
  const startedAt = performance.now();
  const shareDone = () => (performance.now() - startedAt) / (minutes * 60_000);
  const samples = run.stage.members.map((name) => ({ name, memory: [], handles: [] }));
  let rounds = 0;
  while (shareDone() < 1) {
    // A leak shows only in a process that stays alive.
    const killing = shareDone() < 0.4;
    await run.round({ killing });
    console.log(`Round ${++rounds} broke no law`);
    for (const { name, memory, handles } of killing ? [] : samples) {
      const { pid } = run.stage.daemon(name);
      memory.push(residentMiB(pid));
      handles.push(readdirSync(`/proc/${pid}/fd`).length);
    }
  }
  assert.ok(samples[0].memory.length >= 6, "too few rounds to tell a leak: raise SOAK_MINUTES");
  const figures = samples.map(({ name, memory, handles }) => ({
    name,
    mib: middleAndLast(memory).map(Math.round),
    handles: middleAndLast(handles),
  }));
  console.table(figures);
  for (const { name, mib, handles } of figures) {
    assert.ok(mib[1] <= mib[0] * allowed.growth, `TEST_SEED=${seed}: the memory of ${name} grows`);
    assert.ok(handles[1] <= handles[0] + allowed.handles, `TEST_SEED=${seed}: the handles of ${name} grow`);
  }
} finally {
  await cleanUpAll();
}
