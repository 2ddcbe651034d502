import { worstFirst } from "../../diagnosis/standing.ts";
import type { Row, TablePage, TableQuery } from "../../proto/page.ts";
import type { Listing } from "./model.ts";

function fieldOf(row: Row, name: string): unknown {
  return Object.hasOwn(row, name) ? row[name as keyof Row] : undefined;
}

function textOf(value: unknown): string {
  if (Array.isArray(value)) return value.join(" ");
  return typeof value === "string" ? value : "";
}

function matcher({ where = {}, search = "" }: TableQuery): (row: Row) => boolean {
  const conditions = Object.entries(where);
  const words = search.toLowerCase().match(/\S+/g) ?? [];
  return (row) => {
    if (!conditions.every(([name, value]) => fieldOf(row, name) === value)) return false;
    const text = words.length > 0 ? Object.values(row).map(textOf).join(" ").toLowerCase() : "";
    return words.every((word) => text.includes(word));
  };
}

/** The same names are sorted again at each change. */
const naturalKeys = new Map<string, string>();
const maxNaturalKeys = 100_000;

/** Text that sorts node-2 before node-10. A collator would do, but takes several times as long. */
export function naturalKey(text: string): string {
  const known = naturalKeys.get(text);
  if (known !== undefined) return known;
  if (naturalKeys.size >= maxNaturalKeys) naturalKeys.clear();
  const key = text.toLowerCase().replace(/\d+/g, (digits) => digits.padStart(12, "0"));
  naturalKeys.set(text, key);
  return key;
}

function rankOf(row: Row, field: string): string | number {
  if (field === "level") return worstFirst.indexOf(row.level);
  const value = fieldOf(row, field);
  return typeof value === "number" ? value : naturalKey(textOf(value));
}

/** What is empty or unknown comes before any number. */
function compare(left: string | number, right: string | number): number {
  if (typeof left !== typeof right) return typeof left === "string" ? -1 : 1;
  return Number(left > right) - Number(left < right);
}

/** Rows that are alike keep their order. */
export function sortedBy<T extends Row>(rows: readonly T[], sort: string): T[] {
  const [field, direction] = sort.startsWith("-") ? [sort.slice(1), -1] : [sort, 1];
  return rows
    .map((row) => ({ row, rank: rankOf(row, field) }))
    .sort((left, right) => direction * compare(left.rank, right.rank))
    .map(({ row }) => row);
}

/** The worst first, and then by name. */
export function inUsualOrder<T extends Row>(rows: readonly T[]): T[] {
  return sortedBy(sortedBy(rows, "key"), "level");
}

/** A page past the end is the last, since rows come and go. */
export function pageOf<T extends Row>(
  { rows, unknown }: Listing<T>,
  query: TableQuery,
  usualOrder = inUsualOrder<T>,
): TablePage<T> {
  const { sort, size = 25 } = query;
  const matching = rows.filter(matcher(query));
  const pages = Math.max(1, Math.ceil(matching.length / size));
  const page = Math.min(pages, Math.max(1, query.page ?? 1));
  const sorted = sort ? sortedBy(matching, sort) : usualOrder(matching);
  return { rows: sorted.slice((page - 1) * size, page * size), total: matching.length, page, pages, unknown };
}
