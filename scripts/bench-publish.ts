import { execFileSync } from "node:child_process";
import { existsSync, readFileSync, writeFileSync } from "node:fs";
import { chartOf, type Figure, type Results, resultsFolder, tableOf } from "./bench-figures.ts";

// Puts the headline figures of the last runs into the manual, as its first table and its chart.

const benchmarks = ["works", "claims", "maintenance", "scale", "ui"];
const [page, chart] = ["docs/performance.md", "docs/pictures/performance.svg"];

function headlinesOf(name: string): Figure[] {
  const file = `${resultsFolder}/${name}.json`;
  const results: Results | undefined = existsSync(file) ? JSON.parse(readFileSync(file, "utf8")) : undefined;
  const figures = results?.figures.flatMap(({ headline, ...rest }) => (headline ? { ...rest, measure: headline } : []));
  if (results?.isComplete && figures?.length) return figures;
  console.error(`${file} has no whole run at full size: run npm run bench ${name}`);
  return process.exit(1);
}

const figures = benchmarks.flatMap(headlinesOf);
writeFileSync(
  page,
  readFileSync(page, "utf8").replace(/(^\|.*\n)+/m, () => tableOf(figures)),
);
writeFileSync(chart, chartOf(figures));
execFileSync("node_modules/.bin/biome", ["format", "--write", page], { stdio: "inherit" });
