/** A test file's folder or suffix names its suite. */

export interface Suite {
  /** How many mocha processes run at once. */
  lanes: number;
  mochaOptions?: string[];
}

export const suites = {
  quick: { lanes: 4 },
  slow: { lanes: 4 },
  drills: { lanes: 4 },
  node: { lanes: 2, mochaOptions: ["--config", "test/node/support/mocharc.cjs"] },
} satisfies Record<string, Suite>;

export function suiteOf(file: string): keyof typeof suites {
  if (file.startsWith("test/node/")) return "node";
  if (file.endsWith(".drill.test.ts")) return "drills";
  return file.endsWith(".slow.test.ts") ? "slow" : "quick";
}
