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

/** They share one lab, and run in this order, so that those which retire a node come last and need few new clusters. */
const labFiles = [
  "kernel",
  "reboot",
  "production",
  "volume-move",
  "backup",
  "chart",
  "contract",
  "database",
  "mirror",
].map(labFile);

/** Under emulation CI has time for one proof of each feature. `production` is that of backups, moves, encryption and limits. */
export const nodeFilesInCi = [
  ...["reboot", "production"].map(labFile),
  ...["storage", "csi", "mirrors", "sandbox-groups"].map((name) => `test/node/${name}.test.ts`),
];

function labFile(name: string): string {
  return `test/node/cluster-${name}.test.ts`;
}

/** The seconds that the longer files take. They only balance the lanes, so they need not be exact. */
const seconds: Record<string, number> = durations;
const secondsOf = (files: string[]): number => files.reduce((sum, file) => sum + (seconds[file] ?? 2), 0);
const longestFirst = (a: string[], b: string[]): number => secondsOf(b) - secondsOf(a);
const sharesLab = (file: string): boolean => file.startsWith("test/node/cluster-");

/** The files of each mocha process. The same files always make the same batches. */
export function batchesOf(suite: SuiteName, files: string[]): string[][] {
  const alone = files.filter((file) => !sharesLab(file)).map((file) => [file]);
  // Beside a guest a control plane costs little, so no file meets what another has left.
  if (suite === "node") {
    const inLab = files.filter(sharesLab).sort((a, b) => labFiles.indexOf(a) - labFiles.indexOf(b));
    return [inLab, ...alone].sort(longestFirst);
  }
  const lanes = Array.from({ length: suites[suite].lanes }, (): string[] => []);
  for (const unit of alone.sort(longestFirst))
    lanes.reduce((shortest, lane) => (secondsOf(lane) < secondsOf(shortest) ? lane : shortest)).push(...unit);
  return lanes.map((lane) => lane.toSorted());
}
