import { truncate } from "../../api/conditions.ts";
import { objectKey } from "../../api/object.ts";
import { printable } from "../../api/printable.ts";
import { counted } from "../../api/wording.ts";
import { capacitiesOf, fillOf, totalOf } from "../../diagnosis/capacity.ts";
import { isRetired } from "../../diagnosis/nodes.ts";
import { type Fleet, folded, inService, type Problem } from "../../diagnosis/problems.ts";
import type { StatusItems, StatusKind } from "../../proto/status-service.ts";
import type { Colour, Screen } from "../output.ts";
import { type Columns, formatTable } from "../table.ts";
import * as columns from "./columns.ts";
import * as protection from "./protection-columns.ts";

export interface Line {
  text: string;
  colour?: Colour;
}

/** A part of the screen: a title that sums it up, and as much of a table as there is room for. */
interface Section {
  title: Line;
  rowCount: number;
  /** A few rows out of thousands would say nothing, so it is shown whole or not at all. */
  isInventory?: boolean;
  /** The heading and the first rows. */
  table(limit: number): Line[];
}

export interface View {
  fleet: Fleet;
  problems: readonly Problem[];
  nowMs: number;
  isWide: boolean;
}

function section<Row>(
  title: Line,
  rows: readonly Row[],
  shown: Columns<Row>,
  colourOf?: (row: Row) => Colour | undefined,
): Section {
  return {
    title,
    rowCount: rows.length,
    table(limit) {
      const [heading = "", ...lines] = formatTable(shown, rows.slice(0, limit)).split("\n");
      return [{ text: heading }, ...lines.map((text, at) => ({ text, colour: colourOf?.(rows[at] as Row) }))];
    },
  };
}

/** As in `5000 (4998 connected, 2 disconnected)`. A count of zero is left out. */
function tally(total: number, parts: Record<string, number> = {}): string {
  const said = Object.entries(parts).flatMap(([word, count]) => (count > 0 ? [`${count} ${word}`] : []));
  return `${total || "none"}${said.length > 0 ? ` (${said.join(", ")})` : ""}`;
}

function countsBy<Row>(rows: readonly Row[], wordOf: (row: Row) => string): Record<string, number> {
  const counts = new Map<string, number>();
  for (const word of rows.map(wordOf)) counts.set(word, (counts.get(word) ?? 0) + 1);
  return Object.fromEntries(counts);
}

function titleOf({ gaps }: Fleet, kind: StatusKind, name: string, summary: string): Line {
  const gap = gaps[kind];
  if (!gap) return { text: `${name}: ${summary}`, colour: "bold" };
  return { text: `${name}: unknown, as ${gap.message}`, colour: gap.isSwitchedOff ? undefined : "yellow" };
}

function listOf<Kind extends StatusKind>(
  { fleet }: View,
  [kind, name]: [Kind, string],
  shown: Columns<StatusItems[Kind]>,
  {
    parts = {},
    order,
  }: { parts?: Record<string, number>; order?: (left: StatusItems[Kind], right: StatusItems[Kind]) => number },
): Section {
  const rows: StatusItems[Kind][] = fleet.items[kind];
  const title = titleOf(fleet, kind, name, tally(rows.length, parts));
  return { ...section(title, order ? [...rows].sort(order) : rows, shown), isInventory: !order };
}

const colours = { error: "red", warning: "yellow" } as const;

/** With `room` rows or fewer, each problem has its own. */
function problemSection({ fleet, problems, nowMs, isWide }: View, room: number): Section {
  const errors = problems.filter(({ severity }) => severity === "error").length;
  const counts = [counted(errors, "error"), counted(problems.length - errors, "warning")].filter(
    (each) => each[0] !== "0",
  );
  const isPartial = Object.values(fleet.gaps).some(({ isSwitchedOff }) => !isSwitchedOff);
  const [worst] = problems;
  const title: Line = {
    text: `Problems: ${counts.join(", ") || "none"}${isPartial ? " in what could be read" : ""}`,
    colour: worst ? colours[worst.severity] : "green",
  };
  const rows = problems.length > room ? folded(problems) : problems;
  return section(title, rows, columns.problemColumns(nowMs, isWide), ({ severity }) => colours[severity]);
}

function agentSection(view: View): Section {
  const { Agent: agents, Node: nodes } = view.fleet.items;
  const byName = new Map(nodes.map((node) => [node.name, node]));
  const states = countsBy(agents, (agent) =>
    isRetired(agent) ? "retired" : agent.connected ? "connected" : "disconnected",
  );
  const parts = {
    connected: 0,
    ...states,
    retiring: agents.filter((agent) => agent.desiredState === "Delete" && !isRetired(agent)).length,
    cordoned: agents.filter(({ name }) => byName.get(name)?.unschedulable).length,
  };
  const shown = columns.agentColumns(view.nowMs, view.isWide ? byName : undefined);
  const listed = listOf(view, ["Agent", "Agents"], shown, { parts });
  const bare = view.fleet.gaps.Agent ? 0 : nodes.length - agents.filter(({ name }) => byName.has(name)).length;
  const text = `${listed.title.text}${bare > 0 ? `; ${counted(bare, "Node")} without one` : ""}`;
  return { ...listed, title: { ...listed.title, text } };
}

function capacitySection({ fleet }: View): Section {
  const groups = inService(fleet, fleet.items.Group);
  const total = totalOf(groups.map(fillOf));
  const amounts = `${columns.roughSize(total.usedBytes)} of ${columns.roughSize(total.sizeBytes)} allocated`;
  const summary =
    groups.length > 0 ? `${columns.bar(total)}, ${amounts} in ${counted(groups.length, "group")}` : "no groups";
  return section(titleOf(fleet, "Group", "Capacity", summary), capacitiesOf(groups), columns.capacityColumns);
}

function unwell({ problems }: View, kind: Problem["kind"]): Record<string, number> {
  return { "with a problem": problems.filter((problem) => problem.kind === kind).length };
}

type Named = { name: string; namespace?: string };

function troubledFirst({ problems }: View, kind: Problem["kind"]): (left: Named, right: Named) => number {
  const troubled = new Set(problems.map(({ object }) => object));
  const rank = (item: Named): number => Number(!troubled.has(`${kind}/${objectKey(item)}`));
  return (left, right) => rank(left) - rank(right);
}

/** A fleet that has none of a kind gets no line for it. */
function ifAny(...sections: Section[]): Section[] {
  return sections.filter(({ rowCount }) => rowCount > 0);
}

function protectionSections(view: View): Section[] {
  const { fleet, nowMs, isWide } = view;
  const { Backup: backups, Move: moves } = fleet.items;
  const hasEnded = ({ phase }: { phase: string }): number => Number(phase === "Succeeded" || phase === "Failed");
  const stores = listOf(view, ["BackupStore", "Backup stores"], protection.storeColumns(nowMs), {});
  return ifAny(
    ...(isWide ? [stores] : []),
    listOf(view, ["BackupPolicy", "Backup policies"], protection.backupPolicyColumns(nowMs), {
      parts: unwell(view, "backuppolicy"),
      order: troubledFirst(view, "backuppolicy"),
    }),
    listOf(view, ["Backup", "Backups"], protection.backupColumns(nowMs), {
      parts: countsBy(backups, ({ phase }) => phase || "Pending"),
    }),
    listOf(view, ["Move", "Moves"], protection.moveColumns(nowMs), {
      parts: countsBy(moves, ({ phase }) => phase || "Pending"),
      order: (left, right) => hasEnded(left) - hasEnded(right) || right.createdAt.localeCompare(left.createdAt),
    }),
  );
}

/** The sections after the problems, in the order in which they are shown. */
function fleetSections(view: View): Section[] {
  const { fleet, nowMs, isWide } = view;
  const { Maintenance: maintenances, Eviction: evictions, Rollout: rollouts } = fleet.items;
  const troubledRolloutsFirst = troubledFirst(view, "rollout");
  const onlyWide = (): Section[] => [
    listOf(view, ["Group", "Groups"], columns.groupColumns(nowMs), { parts: unwell(view, "group") }),
    listOf(view, ["Snapshot", "Snapshots"], columns.snapshotColumns(nowMs, fleet.items.Volume), {
      parts: unwell(view, "snapshot"),
    }),
  ];
  return [
    agentSection(view),
    capacitySection(view),
    listOf(view, ["Work", "Works"], columns.workColumns(nowMs, isWide), { parts: unwell(view, "work") }),
    listOf(view, ["Volume", "Volumes"], columns.volumeColumns(nowMs), { parts: unwell(view, "volume") }),
    ...(isWide ? onlyWide() : []),
    ...protectionSections(view),
    listOf(view, ["Pool", "Pools"], columns.poolColumns, { order: troubledFirst(view, "pool") }),
    listOf(view, ["Rollout", "Rollouts"], columns.rolloutColumns(nowMs), {
      parts: countsBy(rollouts, columns.rolloutState),
      order: (left, right) =>
        troubledRolloutsFirst(left, right) ||
        Number(left.succeeded === left.total) - Number(right.succeeded === right.total),
    }),
    ...ifAny(
      listOf(view, ["MaintenancePolicy", "Maintenance policies"], protection.maintenancePolicyColumns, {
        order: troubledFirst(view, "maintenancepolicy"),
      }),
    ),
    listOf(view, ["Maintenance", "Maintenance"], columns.maintenanceColumns(nowMs), {
      parts: countsBy(maintenances, ({ phase }) => phase),
      order: columns.queuedLast,
    }),
    listOf(view, ["Eviction", "Pending evictions"], columns.evictionColumns(nowMs), {
      parts: { held: evictions.filter(({ held }) => held).length },
      order: columns.soonestFirst,
    }),
  ];
}

/** A table's heading, and the empty line after it. */
const tableOverhead = 2;

/**
 * How many rows each section gets. The first, the problems, has half of the room before the others take turns.
 * Inventories get what is left.
 */
function rowsFor(sections: readonly Section[], lines: number): number[] {
  const rows = sections.map(() => 0);
  let left = lines;
  function give(at: number, count: number): boolean {
    const had = rows[at] ?? 0;
    const cost = count + (had === 0 ? tableOverhead : 0);
    if (count <= 0 || cost > left || had + count > (sections[at]?.rowCount ?? 0)) return false;
    rows[at] = had + count;
    left -= cost;
    return true;
  }
  while (left > lines / 2 && give(0, 1));
  // From the bottom, where what is due soonest is.
  const takingTurns = [...sections.keys()].filter((at) => !sections[at]?.isInventory).reverse();
  while (takingTurns.filter((at) => give(at, 1)).length > 0);
  for (const [at, { isInventory, rowCount }] of sections.entries()) if (isInventory) give(at, rowCount);
  return rows;
}

function linesOf(section: Section, rows: number): Line[] {
  const { title, rowCount } = section;
  if (rows === 0) return [title];
  const text = rows < rowCount ? `${title.text}; the first ${rows} of ${rowCount} rows` : title.text;
  return [{ ...title, text }, ...section.table(rows), { text: "" }];
}

/** Unless it is wide, it fits the screen with a line to spare, whatever the size of the fleet. */
export function render(view: View, screen: Screen, banner?: Line): string[] {
  const others = fleetSections(view);
  // The problems' title, the last line's hints, and the prompt.
  const spare = screen.rows - others.length - 3 - (banner ? 1 : 0);
  const room = view.isWide ? Number.MAX_SAFE_INTEGER : Math.max(spare, tableOverhead + 1);
  const problems = problemSection(view, room / 2 - tableOverhead);
  const sections = [problems, ...others];
  const rows = view.isWide ? sections.map(({ rowCount }) => rowCount) : rowsFor(sections, room);
  const isCut = problems.rowCount < view.problems.length || sections.some(({ rowCount }, at) => rows[at] !== rowCount);
  const hints = [
    view.problems.length > 0 && "nodeward why OBJECT follows a problem to its cause.",
    isCut && "-o wide shows every row.",
  ].filter(Boolean);
  const lines = [
    ...(banner ? [banner] : []),
    ...sections.flatMap((section, at) => linesOf(section, rows[at] ?? 0)),
    { text: hints.join(" ") },
  ];
  const columns = view.isWide ? Number.POSITIVE_INFINITY : screen.columns;
  return lines
    .slice(0, lines.findLastIndex(({ text }) => text !== "") + 1)
    .map(({ text, colour }) => screen.paint(colour, truncate(printable(text), columns)));
}
