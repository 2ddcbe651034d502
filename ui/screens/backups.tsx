import type { ReactNode } from "react";
import type { BackupRow, Rows } from "../../proto/page.ts";
import { size } from "../format.ts";
import { ActionButton } from "../parts/actions.tsx";
import { Screen } from "../parts/frame.tsx";
import { Command, Time, To } from "../parts/marks.tsx";
import { type Columns, stateColumn, Table } from "../parts/table.tsx";

function restoreButton({ key, claim, isRestorable }: BackupRow): ReactNode {
  const newClaim = `${claim.split("/")[1]}-restored`;
  return isRestorable && <ActionButton subject={key} action={{ type: "restore", backup: key, newClaim }} />;
}

export const backupColumns: Columns<BackupRow> = {
  key: ["Backup", ({ key }) => <To kind="backup" name={key} />],
  ...stateColumn,
  claim: ["Claim", ({ claim }) => <To kind="claim" name={claim} />],
  at: ["Cut", ({ at }) => <Time at={at} />],
  store: ["Store", ({ store }) => <To kind="store" name={store} />],
  sizeBytes: ["Size", ({ sizeBytes }) => size(sizeBytes)],
  addedBytes: ["Added", ({ addedBytes }) => size(addedBytes)],
  actions: ["Actions", restoreButton],
};

export const moveColumns: Columns<Rows["moves"]> = {
  key: ["Move", ({ key }) => <To kind="move" name={key} />],
  ...stateColumn,
  claim: ["Claim", ({ claim }) => <To kind="claim" name={claim} />],
  node: ["From", ({ node }) => <To kind="node" name={node} />],
  toNode: ["To", ({ toNode }) => <To kind="node" name={toNode} />],
  progress: "Progress",
  since: ["Asked", ({ since }) => <Time at={since} />],
  note: "Note",
};

const policyColumns: Columns<Rows["backupPolicies"]> = {
  key: ["Policy", ({ key }) => <To kind="backuppolicy" name={key} />],
  ...stateColumn,
  schedule: ["Schedule", ({ schedule }) => <code>{schedule}</code>],
  store: ["Store", ({ store }) => <To kind="store" name={store} />],
  claims: "Claims",
  succeededAt: ["Last success", ({ succeededAt }) => <Time at={succeededAt} />],
  nextAt: ["Next", ({ nextAt }) => <Time at={nextAt} />],
  note: "Note",
};

const storeColumns: Columns<Rows["stores"]> = {
  key: ["Store", ({ key }) => <To kind="store" name={key} />],
  ...stateColumn,
  address: "Address",
  checkedAt: ["Checked", ({ checkedAt }) => <Time at={checkedAt} />],
  note: "Note",
};

export function Backups(): ReactNode {
  const noStore = (
    <>
      There is no BackupStore, so nothing can be backed up. This tells how to make one:{" "}
      <Command args="backup init --help" />
    </>
  );
  return (
    <Screen title="Backups">
      <Table table="stores" title="Stores" size={10} columns={storeColumns} empty={noStore} />
      <Table
        table="backupPolicies"
        title="Policies"
        size={10}
        columns={policyColumns}
        empty="Nothing is backed up on a schedule. Apply a BackupPolicy in each namespace that has claims."
      />
      <Table
        table="backups"
        title="All backups"
        columns={backupColumns}
        empty="There is no backup yet. Open a claim, and back it up now."
      />
      <Table
        table="moves"
        title="Moves"
        size={10}
        columns={moveColumns}
        empty="No claim has been moved. Open a claim to move it to another node."
      />
    </Screen>
  );
}
