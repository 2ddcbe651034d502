import type { ReactNode } from "react";
import type { RolloutRow, Rows } from "../../proto/page.ts";
import { percent } from "../format.ts";
import { useView } from "../live.ts";
import { ActionButton } from "../parts/actions.tsx";
import { Absent, ByHand, Card, Facts, IfKnown, Screen } from "../parts/frame.tsx";
import { Badge, Command, None, Time, To, Unknown } from "../parts/marks.tsx";
import { type Columns, stateColumn, Table } from "../parts/table.tsx";
import { Why } from "../parts/why.tsx";

export function progressOf({ total, succeeded, inFlight, failed }: RolloutRow): ReactNode {
  return (
    <span className="meter">
      <span className="track" aria-hidden>
        {Object.entries({ ok: succeeded, busy: inFlight, error: failed }).map(([level, nodes]) => (
          <span key={level} className={level} style={{ width: `${percent(nodes, total)}%` }} />
        ))}
      </span>
      {succeeded} of {total} done{inFlight > 0 && `, ${inFlight} in flight`}
      {failed > 0 && `, ${failed} failed`}
    </span>
  );
}

export const rolloutColumns: Columns<RolloutRow> = {
  key: ["Rollout", ({ key }) => <To kind="rollout" name={key} />],
  ...stateColumn,
  pool: ["Pool", ({ pool }) => <To kind="pool" name={pool} />],
  revision: "Revision",
  succeeded: ["Progress", progressOf],
  note: "Note",
};

const nodeColumns: Columns<Rows["rolloutNodes"]> = {
  key: ["Node", ({ key }) => <To kind="node" name={key} />],
  ...stateColumn,
  revision: "Revision",
  since: ["Since", ({ since }) => <Time at={since} />],
  note: "Waits for",
};

export function Rollouts(): ReactNode {
  return (
    <Screen title="Rollouts">
      <Table
        table="rollouts"
        title="All rollouts"
        columns={rolloutColumns}
        empty="There is no rollout. Apply a NodeRollout to take one work across many nodes, a few at a time."
      />
    </Screen>
  );
}

export function Rollout({ name }: { name: string }): ReactNode {
  const known = useView("rollout", name);
  if (!known?.value) return <Absent kind="Rollout" name={name} it={known} />;
  const { row, steering } = known.value;
  const rollout = row.key;
  const actions = steering.value && (
    <>
      <ActionButton
        subject={rollout}
        action={{ type: steering.value.isPaused ? "resumeRollout" : "pauseRollout", rollout }}
      />
      {steering.value.isPromotable && <ActionButton subject={rollout} action={{ type: "promoteRollout", rollout }} />}
    </>
  );
  const step = steering.value ? steering.value.step || <None /> : <Unknown why={steering.unknown} />;
  return (
    <Screen kind="Rollout" title={rollout} standing={row} actions={actions}>
      <Facts of={{ Pool: <To kind="pool" name={row.pool} />, Revision: row.revision, Step: step }} />
      <Card title="Progress">
        <div className="wide">{progressOf(row)}</div>
        <p>{row.note}</p>
        <IfKnown it={steering}>
          {({ warnings }) =>
            warnings.map((warning) => (
              <p key={warning}>
                <Badge level="warning" state="Warning" /> {warning}
              </p>
            ))
          }
        </IfKnown>
      </Card>
      {(row.level === "error" || row.level === "warning") && <Why object={`rollout/${rollout}`} />}
      <Table
        table="rolloutNodes"
        of={rollout}
        title="Node by node"
        columns={nodeColumns}
        empty="It covers no node. Check its pool and its node selector."
      />
      <ByHand
        commands={{
          "Go back to the revision before": <Command args={`rollout undo ${rollout}`} />,
          "Delete it, with its works": <Command program="kubectl" args={`delete noderollout ${rollout}`} />,
        }}
      />
    </Screen>
  );
}
