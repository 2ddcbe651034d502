/**
 * `nodeward status` and `nodeward evictions`: the fleet as the hub's StatusService tells it.
 *
 * Begin with `printStatus`. `fleet.ts` reads and filters the fleet, diagnosis/ finds its problems, and `screen.ts` fits
 * the tables of `columns.ts` on one screen. `watch.ts` keeps that current.
 */

import { timestamp } from "../../api/object.ts";
import { type Fleet, problemsOf } from "../../diagnosis/problems.ts";
import type { Connection } from "../connection.ts";
import { documentOf, screenOf, troubleExitCode } from "../output.ts";
import {
  allKinds,
  checkFilter,
  essentialKinds,
  type Filter,
  failuresOf,
  filtered,
  listNames,
  readFleet,
} from "./fleet.ts";
import { render, type View } from "./screen.ts";
import { withHub } from "./status-client.ts";

export interface StatusOptions extends Filter {
  output?: "json" | "yaml" | "wide";
  check?: boolean;
}

export function viewOf(whole: Fleet, options: StatusOptions, nowMs: number): View {
  const fleet = filtered(whole, options);
  return { fleet, problems: problemsOf(fleet, nowMs), nowMs, isWide: options.output === "wide" };
}

/** Prints what the caller may see, and then fails if that lacks something it should have. Gives the exit code. */
export async function printStatus(connection: Connection, options: StatusOptions): Promise<number> {
  const { output, check, node } = options;
  const view = viewOf(await withHub(await connection.hub(), (hub) => readFleet(hub, node)), options, Date.now());
  checkFilter(view.fleet, options);
  console.log(
    output === "json" || output === "yaml"
      ? documentOf(reportOf(view), output)
      : render(view, screenOf(process.stdout, process.env)).join("\n"),
  );
  const failures = failuresOf(view.fleet, check ? allKinds : essentialKinds);
  if (failures.length > 0) throw new Error(failures.join("\n"));
  return check && view.problems.some(({ severity }) => severity === "error") ? troubleExitCode : 0;
}

/** What `-o json` and `-o yaml` print. A list that is not known is null, and `unknown` says why. */
export function reportOf({ fleet: { items, gaps }, problems, nowMs }: View): object {
  const unknown = allKinds.flatMap((kind) => (gaps[kind] ? [[listNames[kind], gaps[kind].message]] : []));
  const lists = allKinds.map((kind) => [listNames[kind], gaps[kind] ? null : items[kind]]);
  return { time: timestamp(nowMs), problems, unknown: Object.fromEntries(unknown), ...Object.fromEntries(lists) };
}
