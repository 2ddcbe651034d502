import durations from "./test-durations.json" with { type: "json" };

/** Which test files make a suite, and how they are shared out among its mocha processes. */

export const suites = {
  quick: { lanes: 4, mochaOptions: [] },
  slow: { lanes: 4, mochaOptions: [] },
  drills: { lanes: 4, mochaOptions: [] },
  node: { lanes: 2, mochaOptions: ["--config", "test/node/support/mocharc.cjs"] },
};

export type SuiteName = keyof typeof suites;

export function suiteOf(file: string): SuiteName {
  if (file.startsWith("test/node/")) return "node";
  if (file.endsWith(".drill.test.ts")) return "drills";
  return file.endsWith(".slow.test.ts") ? "slow" : "quick";
}

/** What `--ci` leaves out. */
export const leftOutOfCi = [
  "backup",
  "move",
  "snapshots",
  ...["backup", "database", "empty", "kernel", "reboot", "volume-move"].map((name) => `cluster-${name}`),
].map((name) => `test/node/${name}.test.ts`);

/** The seconds that the longer files take. They only balance the lanes, so they need not be exact. */
const seconds: Record<string, number> = durations;
const secondsOf = (files: string[]): number => files.reduce((sum, file) => sum + (seconds[file] ?? 2), 0);
const sharesGuest = (file: string): boolean => file.startsWith("test/node/cluster-");

/** The longest file goes first, each to the shortest lane. The same files always make the same lanes. */
export function lanesOf(files: string[], count: number): string[][] {
  const units = [files.filter(sharesGuest), ...files.filter((file) => !sharesGuest(file)).map((file) => [file])];
  const lanes = Array.from({ length: count }, (): string[] => []);
  for (const unit of units.toSorted((a, b) => secondsOf(b) - secondsOf(a))) {
    lanes.reduce((shortest, lane) => (secondsOf(lane) < secondsOf(shortest) ? lane : shortest)).push(...unit);
  }
  return lanes.filter((lane) => lane.length > 0).map((lane) => lane.toSorted());
}
