import type { ReactNode } from "react";
import type { ProblemRow } from "../../proto/page.ts";
import { Screen } from "../parts/frame.tsx";
import { Fix, ObjectLink, Time, To } from "../parts/marks.tsx";
import { type Columns, stateColumn, Table } from "../parts/table.tsx";
import { Why } from "../parts/why.tsx";

export const problemColumns: Columns<ProblemRow> = {
  object: ["Object", ({ object }) => <ObjectLink object={object} />],
  ...stateColumn,
  node: ["Node", ({ node }) => <To kind="node" name={node} />],
  since: ["Since", ({ since }) => <Time at={since} />],
  note: [
    "What is wrong",
    ({ note, fix }) => (
      <div>
        {note}
        <Fix text={fix} />
      </div>
    ),
  ],
};

export function Problems(): ReactNode {
  return (
    <Screen title="Problems">
      <Table table="problems" title="All problems" columns={problemColumns} empty="Nothing needs attention." />
    </Screen>
  );
}

export function WhyScreen({ object }: { object: string }): ReactNode {
  const [kind, ...names] = object.split("/");
  return (
    <Screen kind={kind} title={names.join("/")}>
      <Why object={object} isOpen />
    </Screen>
  );
}
