import type { NodeMaintenance } from "../../api/kinds/node-maintenance.ts";
import { annotationOf, isUrgent, phaseOf } from "../../api/maintenance.ts";
import { nextOpening, type Schedule } from "../../api/maintenance-windows.ts";
import { objectKey, timestamp } from "../../api/object.ts";
import { printable } from "../../api/printable.ts";
import { policyConditions } from "../../api/reasons/policies.ts";
import { forecastQueue, type MaintenanceState } from "../../hub/maintenance/forecast.ts";
import { PolicyIndex } from "../../hub/maintenance/policies/policy-index.ts";
import { holdsSlot } from "../../hub/maintenance/request-state.ts";
import { withClient } from "../client.ts";
import type { Connection } from "../connection.ts";
import { documentOf } from "../output.ts";
import { type Columns, formatTable } from "../table.ts";
import { readFleet, readMaintenance } from "./fleet-state.ts";

export interface CalendarFlags {
  days: number;
  limit: number;
  output?: "json" | "yaml";
}

interface OpenTime {
  /** All of them are open then. */
  policies: string[];
  nodes: number;
  /** Absent if it is open now. */
  opensAt?: string;
  /** Absent if it does not close. */
  closesAt?: string;
  localTime?: string;
}

interface Entry {
  node: string;
  request: string;
  requestor: string;
  urgent: boolean;
  reason?: string;
}

export interface Calendar {
  now: string;
  windows: OpenTime[];
  freezes: { policy: string; name?: string; start: string; end: string }[];
  problems: string[];
  underWay: (Entry & { phase: string })[];
  /** In order. Those without a `position` come after `--limit`, or would not be admitted as things stand. */
  queue: (Entry & { position?: number; notBefore?: string; waitsFor?: string })[];
}

/** Those that begin before `until`, and always the next one. */
function openTimes(schedules: readonly Schedule[], now: number, until: number): Omit<OpenTime, "policies" | "nodes">[] {
  const found = [];
  for (let next = nextOpening(schedules, now); next && (next.start < until || found.length === 0); ) {
    const { start, end } = next;
    const [opensAt, closesAt] = [start, end].map((at) => (at > now && Number.isFinite(at) ? timestamp(at) : undefined));
    const localTime = opensAt && schedules.map((schedule) => schedule.localTime(start)).find(Boolean);
    found.push({ opensAt, closesAt, localTime });
    next = closesAt ? nextOpening(schedules, end) : undefined;
  }
  return found;
}

function entryOf(request: NodeMaintenance): Entry {
  const { nodeName: node, requestorID: requestor } = request.spec;
  const reason = annotationOf(request, "reason");
  return { node, request: objectKey(request.metadata), requestor, urgent: isUrgent(request), reason };
}

/** Nodes with the same policies have the same windows. */
function timesOf(state: MaintenanceState, days: number): Pick<Calendar, "windows" | "freezes" | "problems"> {
  const { now, nodes } = state;
  const index = new PolicyIndex(state.policies, nodes);
  const sets = nodes.flatMap(({ metadata }) => index.placementOf(metadata.name)?.set ?? []);
  const windows = [...new Set(sets)]
    .filter(({ policies }) => !policies.some(({ problem }) => problem))
    .flatMap((set) => {
      const bound = {
        policies: set.policies.map(({ name }) => name),
        nodes: sets.filter((each) => each === set).length,
      };
      return openTimes(set.schedules, now, now + days * 24 * 3_600_000).map((times) => ({ ...bound, ...times }));
    });
  const freezes = index.policies.flatMap(({ name: policy, schedule }) =>
    (schedule?.freezes ?? [])
      .filter(({ end }) => end > now)
      .map(({ name, start, end }) => ({ policy, name, start: timestamp(start), end: timestamp(end) })),
  );
  const shut = [...new Set(sets)]
    .flatMap((set) => set.closureAt(now) ?? [])
    .filter(({ opensAt }) => opensAt === undefined);
  const ignored = state.policies.flatMap(({ metadata, status }) => {
    const said = policyConditions.ready.find(status?.conditions);
    return said?.reason === "MaintenanceOff" ? [`MaintenancePolicy ${metadata.name}: ${said.message}`] : [];
  });
  const startOf = ({ opensAt = timestamp(now) }: OpenTime): number => Date.parse(opensAt);
  return {
    windows: windows.sort((left, right) => startOf(left) - startOf(right)),
    freezes: freezes.sort((left, right) => Date.parse(left.start) - Date.parse(right.start)),
    problems: [...new Set([...ignored, ...shut.map(({ message }) => message)])],
  };
}

function calendarOf(state: MaintenanceState, { days, limit }: CalendarFlags): Calendar {
  return {
    now: timestamp(state.now),
    ...timesOf(state, days),
    underWay: state.requests.filter(holdsSlot).map((request) => ({ ...entryOf(request), phase: phaseOf(request) })),
    queue: forecastQueue(state, limit).map(({ request, notBefore, waitsFor }, at) => ({
      ...(notBefore !== undefined && { position: at + 1, notBefore: timestamp(notBefore) }),
      ...entryOf(request),
      waitsFor,
    })),
  };
}

const windowColumns: Columns<OpenTime> = {
  OPENS: ({ opensAt }) => opensAt ?? "open now",
  CLOSES: ({ closesAt }) => closesAt ?? "never",
  "LOCAL TIME": ({ localTime }) => localTime,
  NODES: ({ nodes }) => nodes,
  POLICIES: ({ policies }) => policies.join(","),
};

const freezeColumns: Columns<Calendar["freezes"][number]> = {
  "FROZEN FROM": ({ start }) => start,
  UNTIL: ({ end }) => end,
  POLICY: ({ policy }) => policy,
  NAME: ({ name }) => name,
};

function reasonOf({ urgent, reason }: Entry): string {
  return [urgent && "urgent", reason].filter(Boolean).join(": ");
}

const underWayColumns: Columns<Calendar["underWay"][number]> = {
  "UNDER WAY": ({ node }) => node,
  PHASE: ({ phase }) => phase,
  REQUESTOR: ({ requestor }) => requestor,
  REASON: reasonOf,
};

function describe({ now, windows, freezes, problems, underWay, queue }: Calendar, limit: number): string {
  const queueColumns: Columns<Calendar["queue"][number]> = {
    ORDER: ({ position }) => position,
    NODE: ({ node }) => node,
    "NOT BEFORE": ({ notBefore }) => (notBefore === now ? "now" : notBefore),
    REQUESTOR: ({ requestor }) => requestor,
    REASON: reasonOf,
    "WAITS FOR": ({ waitsFor }) => waitsFor,
  };
  const parts = [
    problems.map(printable).join("\n"),
    windows.length > 0 && formatTable(windowColumns, windows),
    windows.length + problems.length === 0 && "No MaintenancePolicy selects a node, so any time will do.",
    freezes.length > 0 && formatTable(freezeColumns, freezes),
    underWay.length > 0 && formatTable(underWayColumns, underWay),
    queue.length > 0 ? formatTable(queueColumns, queue.slice(0, limit)) : "No node is queued.",
    queue.length > limit && `${queue.length - limit} more are queued. Raise --limit to see their order.`,
  ];
  return parts.filter(Boolean).join("\n\n");
}

export async function readCalendar(connection: Connection, flags: CalendarFlags): Promise<Calendar> {
  const namespace = await connection.hubNamespace();
  const state = await withClient(connection.cluster(), async (client) =>
    readMaintenance(client, await readFleet(client), namespace),
  );
  return calendarOf(state, flags);
}

export async function printCalendar(connection: Connection, flags: CalendarFlags): Promise<void> {
  const calendar = await readCalendar(connection, flags);
  console.log(flags.output ? documentOf(calendar, flags.output) : describe(calendar, flags.limit));
}
