import { type Fleet, problemsOf } from "../../diagnosis/problems.ts";
import type { Connection } from "../connection.ts";
import { documentOf, screenOf, troubleExitCode } from "../output.ts";
import { formatTable } from "../table.ts";
import { evictionColumns, soonestFirst } from "./columns.ts";
import { allKinds, checkFilter, essentialKinds, type Filter, failuresOf, filtered, readFleet } from "./fleet.ts";
import { render } from "./layout.ts";
import { reportOf } from "./report.ts";
import type { View } from "./sections.ts";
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

export async function printEvictions(connection: Connection, node: string | undefined): Promise<void> {
  const evictions = await withHub(await connection.hub(), async (hub) => {
    // An empty table for a mistyped name would read as a healthy node. Whoever may see evictions may see agents.
    if (node !== undefined && (await hub.list("Agent", node)).length === 0) {
      throw new Error(`no node named ${JSON.stringify(node)} has enrolled with the hub`);
    }
    return hub.list("Eviction", node);
  });
  evictions.sort(soonestFirst);
  console.log(evictions.length === 0 ? "No eviction is pending." : formatTable(evictionColumns(Date.now()), evictions));
}
