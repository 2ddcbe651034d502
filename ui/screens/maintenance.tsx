import { Snowflake } from "lucide-react";
import type { ReactNode } from "react";
import type { CalendarView, MaintenanceRow, QueueRow, Rows } from "../../proto/page.ts";
import { count, dateAndTime, percent, useNow } from "../format.ts";
import { useView } from "../live.ts";
import { ActionButton } from "../parts/actions.tsx";
import { Card, Empty, IfKnown, Screen } from "../parts/frame.tsx";
import { Badge, None, Time, To } from "../parts/marks.tsx";
import { type Columns, stateColumn, Table } from "../parts/table.tsx";

function finishButton({ node, requestor, isEnding }: MaintenanceRow): ReactNode {
  return !isEnding && <ActionButton subject={node} action={{ type: "finishMaintenance", node, requestor }} />;
}

export const maintenanceColumns: Columns<MaintenanceRow> = {
  node: ["Node", ({ node }) => <To kind="node" name={node} />],
  ...stateColumn,
  requestor: [
    "Requestor",
    ({ key, requestor }) => (
      <To kind="maintenance" name={key}>
        {requestor}
      </To>
    ),
  ],
  reason: "Reason",
  since: ["Asked", ({ since }) => <Time at={since} />],
  note: "Waits for",
  actions: ["Actions", finishButton],
};

const queueColumns: Columns<QueueRow> = {
  position: ["Order", ({ position }) => position ?? <None />],
  node: ["Node", ({ node }) => <To kind="node" name={node} />],
  notBefore: ["Not before", ({ notBefore }) => <Time at={notBefore} />],
  note: "Waits for",
};

const policyColumns: Columns<Rows["maintenancePolicies"]> = {
  key: ["Policy", ({ key }) => <To kind="maintenancepolicy" name={key} />],
  ...stateColumn,
  nodes: "Nodes",
  opensAt: ["Opens", ({ opensAt }) => <Time at={opensAt} />],
  closesAt: ["Closes", ({ closesAt }) => <Time at={closesAt} />],
  note: "Note",
};

interface Span {
  name: string;
  from: number;
  to: number;
  isFreeze?: boolean;
}

const days = 14;

function Day({ start, end, spans }: { start: Date; end: Date; spans: Span[] }): ReactNode {
  const [from, to] = [start.getTime(), end.getTime()];
  const clock = (time: number): string =>
    time >= to ? "24:00" : new Date(Math.max(from, time)).toTimeString().slice(0, 5);
  const share = (time: number): number => Math.min(100, Math.max(0, percent(time - from, to - from)));
  return (
    <li>
      <strong>{start.toLocaleDateString(undefined, { weekday: "short", day: "numeric", month: "short" })}</strong>
      {spans
        .filter((span) => span.from < to && span.to > from)
        .map((span) => (
          <div key={span.name + span.from} className={span.isFreeze ? "span freeze" : "span"}>
            <span className="track" aria-hidden>
              <span style={{ marginLeft: `${share(span.from)}%`, width: `${share(span.to) - share(span.from)}%` }} />
            </span>
            {span.isFreeze && <Snowflake className="icon" />} {clock(span.from)}–{clock(span.to)}
            <small>{span.name}</small>
          </div>
        ))}
    </li>
  );
}

function Calendar({ windows, freezes, problems }: CalendarView): ReactNode {
  const nowMs = useNow();
  const today = new Date(nowMs);
  const midnight = (day: number): Date => new Date(today.getFullYear(), today.getMonth(), today.getDate() + day);
  if (windows.length + freezes.length + problems.length === 0) {
    return (
      <Empty>No MaintenancePolicy selects a node, so any time will do. Apply one to give the nodes windows.</Empty>
    );
  }
  const spans: Span[] = [
    ...windows.map(({ policies, nodes, opensAt, closesAt }) => ({
      name: `${policies.join(", ")} (${count(nodes, "node")})`,
      from: opensAt ? Date.parse(opensAt) : nowMs,
      to: closesAt ? Date.parse(closesAt) : Number.POSITIVE_INFINITY,
    })),
    ...freezes.map(({ policy, name, start, end }) => ({
      name: `Frozen: ${name ?? policy}`,
      from: Date.parse(start),
      to: Date.parse(end),
      isFreeze: true,
    })),
  ];
  return (
    <>
      {problems.map((problem) => (
        <p key={problem}>
          <Badge level="warning" state="Closed" /> {problem}
        </p>
      ))}
      <ol className="calendar">
        {Array.from({ length: days }, (_, day) => (
          <Day key={day} start={midnight(day)} end={midnight(day + 1)} spans={spans} />
        ))}
      </ol>
      {spans
        .filter(({ from }) => from >= midnight(days).getTime())
        .map(({ name, from }) => (
          <p key={name + from} className="faint">
            Later: {name}, from {dateAndTime(from)}
          </p>
        ))}
    </>
  );
}

export function Maintenance(): ReactNode {
  const zone = Intl.DateTimeFormat().resolvedOptions().timeZone;
  return (
    <Screen title="Maintenance">
      <Table
        table="maintenances"
        title="Requests"
        size={10}
        columns={maintenanceColumns}
        empty="No maintenance is requested. Open a node to start one."
      />
      <Table table="queue" title="Queue" size={10} columns={queueColumns} empty="No node waits for its turn." />
      <Card title="Windows" aside={<span className="faint">In your time zone, {zone}</span>}>
        <IfKnown it={useView("calendar", null)}>{(calendar) => <Calendar {...calendar} />}</IfKnown>
      </Card>
      <Table
        table="maintenancePolicies"
        title="Policies"
        size={10}
        columns={policyColumns}
        empty="Apply a MaintenancePolicy to set windows, freezes and limits for zones."
      />
    </Screen>
  );
}
