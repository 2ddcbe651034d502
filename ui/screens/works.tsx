import type { ReactNode } from "react";
import type { Rows, WorkRow } from "../../proto/page.ts";
import { useView } from "../live.ts";
import { Absent, ByHand, Facts, Screen } from "../parts/frame.tsx";
import { Command, Time, To } from "../parts/marks.tsx";
import { type Columns, stateColumn, Table } from "../parts/table.tsx";
import { Why } from "../parts/why.tsx";

export const workColumns: Columns<WorkRow> = {
  name: [
    "Work",
    ({ key, name }) => (
      <To kind="work" name={key}>
        {name}
      </To>
    ),
  ],
  ...stateColumn,
  node: ["Node", ({ node }) => <To kind="node" name={node} />],
  objects: "Objects",
  rollout: ["Rollout", ({ rollout }) => <To kind="rollout" name={rollout} />],
  since: ["Created", ({ since }) => <Time at={since} />],
  note: "Note",
};

const evictionColumns: Columns<Rows["evictions"]> = {
  work: "Work",
  ...stateColumn,
  node: ["Node", ({ node }) => <To kind="node" name={node} />],
  deadline: ["Deadline", ({ deadline }) => <Time at={deadline} />],
  note: "Note",
};

const objectColumns: Columns<Rows["workObjects"]> = { name: "Object", kind: "Kind", ...stateColumn, note: "Note" };

export function Works(): ReactNode {
  return (
    <Screen title="Works">
      <Table
        table="evictions"
        title="Pending evictions"
        size={10}
        columns={evictionColumns}
        empty="None is pending. One begins when a work goes missing without having been deleted."
      />
      <Table
        table="works"
        title="All works"
        columns={workColumns}
        empty="There is no work. Apply a ManifestWork in a node's namespace, or a NodeRollout."
      />
      <ByHand commands={{ "Let the evictions go ahead that the brake holds": <Command args="evictions confirm" /> }} />
    </Screen>
  );
}

export function Work({ name }: { name: string }): ReactNode {
  const known = useView("work", name);
  if (!known?.value) return <Absent kind="Work" name={name} it={known} />;
  const row = known.value;
  const remove = <Command program="kubectl" args={`delete manifestwork ${row.name} -n ${row.key.split("/")[0]}`} />;
  return (
    <Screen kind="Work" title={row.key} standing={row}>
      <Facts
        of={{
          Node: <To kind="node" name={row.node} />,
          Rollout: <To kind="rollout" name={row.rollout} />,
          Objects: row.objects,
          Created: <Time at={row.since} />,
        }}
      />
      {row.level !== "ok" && <Why object={`work/${row.key}`} />}
      <Table
        table="workObjects"
        of={row.key}
        title="Objects"
        columns={objectColumns}
        empty="It has no manifest. Add some to its spec.workload."
      />
      <ByHand commands={{ "Delete it, with its objects": remove }} />
    </Screen>
  );
}
