import { printable } from "../api/printable.ts";

/** How each column is filled, by its heading. An absent or empty cell shows as a dash. */
export type Columns<Row> = Record<string, (row: Row) => string | number | undefined>;

export function formatTable<Row>(columns: Columns<Row>, rows: readonly Row[]): string {
  const cellsOf = (row: Row): string[] =>
    Object.values(columns).map((cell) => printable(String(cell(row) ?? "")) || "-");
  const headings = Object.keys(columns);
  const lines = [headings, ...rows.map(cellsOf)];
  const widths = headings.map((_, at) => lines.reduce((widest, line) => Math.max(widest, line[at]?.length ?? 0), 0));
  const padded = (line: string[]): string => line.map((cell, at) => cell.padEnd(widths[at] ?? 0)).join("   ");
  return lines.map((line) => padded(line).trimEnd()).join("\n");
}
