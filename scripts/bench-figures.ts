/** What a benchmark writes, and how its figures are shown as a table and a chart. */

export const resultsFolder = "bench-results";

export interface Figure {
  measure: string;
  value: number;
  unit: string;
  /** The most that the value may be. */
  limit?: number;
  /** The least that it may be. */
  least?: number;
  detail?: string;
  /** Its title in the manual's table and chart, if it is one of theirs. */
  headline?: string;
}

export interface Results {
  startedAt: string;
  machine: { cores: number; cpu: string; node: string; load: number };
  isComplete: boolean;
  figures: Figure[];
}

export function isMet({ value, limit = Number.POSITIVE_INFINITY, least = Number.NEGATIVE_INFINITY }: Figure): boolean {
  return value >= least && value <= limit;
}

function amount(value: number, unit: string): string {
  const digits = value >= 20 ? 0 : unit === "times" ? 2 : 1;
  return `${value.toLocaleString("en", { maximumFractionDigits: digits })} ${unit}`.trim();
}

function goalOf(figure: Figure): string {
  const { least, limit, unit } = figure;
  if (limit === undefined) return "";
  return `${least === undefined || least === limit ? "" : `${least} to `}${amount(limit, unit)}${isMet(figure) ? "" : ", **missed**"}`;
}

export function tableOf(figures: Figure[]): string {
  const rows = figures.map((each) => [each.measure, amount(each.value, each.unit), goalOf(each), each.detail ?? ""]);
  return [["Measure", "Result", "Goal", "Detail"], ["---", "---:", "---:", "---"], ...rows]
    .map((row) => `| ${row.join(" | ")} |\n`)
    .join("");
}

const asXml = (text: string): string => text.replace(/[&<>]/g, (special) => `&#${special.charCodeAt(0)};`);

/** One bar for each figure, as a share of its limit, so that all units fit one axis. */
export function chartOf(figures: Figure[]): string {
  const [left, span, rowHeight, top] = [400, 260, 30, 36];
  const shareOf = ({ value, limit = value }: Figure): number => value / limit;
  const widthOf = (share: number): number => Math.round((span * share) / Math.max(1, ...figures.map(shareOf)));
  const [width, height, goal] = [left + span + 150, top + figures.length * rowHeight + 8, left + widthOf(1)];
  const bars = figures.flatMap((each, at) => {
    const [y, length] = [top + at * rowHeight, widthOf(shareOf(each))];
    const label = `${amount(each.value, each.unit)}${isMet(each) ? "" : ", missed"}`;
    return [
      `<text x="${left - 10}" y="${y + 15}" text-anchor="end">${asXml(each.measure)}</text>`,
      `<rect x="${left}" y="${y}" width="${length}" height="20" rx="3" fill="${isMet(each) ? "#2a7ab9" : "#d9822b"}"/>`,
      `<text x="${Math.max(left + length, goal) + 8}" y="${y + 15}">${asXml(label)}</text>`,
    ];
  });
  return [
    `<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 ${width} ${height}" font-family="sans-serif" font-size="13">`,
    "<title>Each figure as a share of its goal. Shorter is better.</title>",
    `<rect width="${width}" height="${height}" rx="6" fill="#fff"/>`,
    ...bars,
    `<path d="M${goal} ${top - 8}V${height - 8}" stroke="#000" stroke-dasharray="4 3"/>`,
    `<text x="${goal}" y="${top - 14}" text-anchor="middle">goal</text>`,
    "</svg>\n",
  ].join("\n");
}
