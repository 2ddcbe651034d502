import { printable } from "../../api/printable.ts";
import type {
  MaintenancePlan,
  MaintenancePlanClaim as PlannedClaim,
  MaintenancePlanPod as PlannedPod,
} from "../../proto/generated/status.ts";
import type { Connection } from "../connection.ts";
import { type OutputFlags, printResult } from "../output.ts";
import { maintenanceColumns, queuedLast } from "../status/columns.ts";
import { withHub } from "../status/status-client.ts";
import { type Columns, formatTable } from "../table.ts";
import { type SpecFlags, specOf } from "./maintenance.ts";

const planColumns: Columns<PlannedPod> = {
  POD: ({ namespace, name }) => `${namespace}/${name}`,
  ACTION: ({ action }) => action,
  "PINNED BY": ({ pinnedBy }) => pinnedBy.join(","),
  BUDGETS: ({ disruptionBudgets }) => disruptionBudgets.join(","),
  WHY: ({ reason }) => reason,
};

const claimColumns: Columns<PlannedClaim> = {
  CLAIM: ({ name }) => name,
  VOLUME: ({ persistentVolume }) => persistentVolume,
  SIZE: ({ size }) => size,
  "USED BY": ({ pods }) => pods.join(","),
};

export function describePlan({ node, waitsFor, pods, claims, degradedMirrors }: MaintenancePlan): string {
  const count = (action: PlannedPod["action"]): number => pods.filter((pod) => pod.action === action).length;
  const pinned = pods.filter(({ pinnedBy }) => pinnedBy.length > 0).length;
  const totals = `Evicted: ${count("Evict")}. Awaited: ${count("Wait")}. Staying: ${count("Stay")}. Blocking: ${count("Block")}.`;
  const lines = [
    printable(`A request for ${node} would ${waitsFor ? `wait: ${waitsFor}` : "be admitted at once"}.`),
    degradedMirrors && printable(`Warning: ${degradedMirrors}.`),
    pods.length > 0 ? `\n${formatTable(planColumns, pods)}\n\n${totals}` : "The node has no pods.",
    pinned > 0 && `Pinned: ${pinned}. Once stopped, a pinned pod stays down until the node returns.`,
    claims.length > 0 && `\nThese claims have their data on the node:\n${formatTable(claimColumns, claims)}`,
  ];
  return lines.filter(Boolean).join("\n");
}

export async function planOf(connection: Connection, node: string, flags: SpecFlags): Promise<MaintenancePlan> {
  const { requestorID: requestorId, drainSpec, waitForPodCompletion } = specOf(node, flags);
  const request = { node, requestorId, drainSpec, waitForPodCompletion, urgent: flags.urgent === true };
  return withHub(await connection.hub(), (hub) => hub.planMaintenance(request));
}

export async function printPlan(connection: Connection, node: string, flags: SpecFlags & OutputFlags): Promise<void> {
  printResult(flags, await planOf(connection, node, flags), describePlan);
}

export interface ListFlags extends OutputFlags {
  node?: string;
  namespace?: string;
}

export async function printMaintenances(connection: Connection, flags: ListFlags): Promise<void> {
  const all = await withHub(await connection.hub(), (hub) => hub.list("Maintenance", flags.node));
  const requests = all.filter(({ namespace }) => namespace === (flags.namespace ?? namespace)).sort(queuedLast);
  printResult(flags, { requests }, () =>
    requests.length === 0 ? "No maintenance is requested." : formatTable(maintenanceColumns(Date.now()), requests),
  );
}
