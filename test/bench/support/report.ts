import { mkdirSync, writeFileSync } from "node:fs";
import { cpus, loadavg } from "node:os";
import { basename, join } from "node:path";
import { type Figure, isMet, type Results, resultsFolder, tableOf } from "../../../scripts/bench-figures.ts";
import { cleanUpAll } from "../../support/clean-up.ts";

// Progress goes to stderr as it happens, and the table to stdout at the end.

const results: Results = {
  startedAt: new Date().toISOString(),
  machine: { cores: cpus().length, cpu: cpus()[0].model, node: process.versions.node, load: loadavg()[0] },
  isComplete: false,
  figures: [],
};

export function progress(step: string) {
  console.error(`${(performance.now() / 1000).toFixed(0).padStart(5)} s  ${step}`);
}

/** A figure past its limit fails the run. */
export function figure(measure: string, value: number, unit: string, more: Partial<Figure> = {}) {
  const taken = { measure, value, unit, ...more };
  results.figures.push(taken);
  progress(`${measure}: ${Number(value.toFixed(2))} ${unit}${more.detail ? ` (${more.detail})` : ""}`);
  if (!isMet(taken)) process.exitCode = 1;
}

/** The ratio of two amounts in one unit, which it keeps as its detail. */
export function ratio(measure: string, [ours, theirs]: number[], unit: string, more: Partial<Figure> = {}) {
  const detail = `${ours.toFixed(1)} ${unit} against ${theirs.toFixed(1)} ${unit}`;
  figure(measure, ours / theirs, "times", { detail, ...more });
}

/** A run that fails midway still leaves the figures that it has. */
export async function benchmark(measure: () => Promise<unknown>) {
  const file = join(resultsFolder, `${basename(process.argv[1], ".bench.ts")}.json`);
  try {
    await measure();
    results.isComplete = true;
  } finally {
    mkdirSync(resultsFolder, { recursive: true });
    writeFileSync(file, `${JSON.stringify(results, null, 2)}\n`);
    const { cores, cpu, node, load } = results.machine;
    console.log(`\n${tableOf(results.figures)}`);
    console.log(`${cores} cores of ${cpu}, Node.js ${node}, load ${load.toFixed(1)} at the start. Also in ${file}.`);
    progress("cleaning up");
    await cleanUpAll();
  }
}
