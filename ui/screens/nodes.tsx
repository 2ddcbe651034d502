import type { ReactNode } from "react";
import type { LossRow, NodeRow, NodeView } from "../../proto/page.ts";
import { count, size } from "../format.ts";
import { useView } from "../live.ts";
import { ActionButton } from "../parts/actions.tsx";
import { Absent, ByHand, Card, Empty, Facts, IfKnown, Screen } from "../parts/frame.tsx";
import { drawnAs, Group, Strip, widthOf } from "../parts/layout.tsx";
import { Badge, Command, Meter, None, ObjectLink, Time, To, Unknown } from "../parts/marks.tsx";
import { type Columns, stateColumn, Table } from "../parts/table.tsx";
import { maintenanceColumns } from "./maintenance.tsx";
import { problemColumns } from "./problems.tsx";
import { workColumns } from "./works.tsx";

function Allocated({ allocated, sizeBytes }: Pick<NodeRow, "allocated" | "sizeBytes">): ReactNode {
  if (allocated === null || sizeBytes === null) return <Unknown />;
  if (sizeBytes === 0) return <None />;
  return (
    <Meter part={allocated} whole={100}>
      {allocated}% of {size(sizeBytes)}
    </Meter>
  );
}

export const nodeColumns: Columns<NodeRow> = {
  key: ["Node", ({ key }) => <To kind="node" name={key} />],
  ...stateColumn,
  pool: ["Pool", ({ pool }) => <To kind="pool" name={pool} />],
  zone: "Zone",
  volumes: "Volumes",
  allocated: ["Allocated", ({ allocated, sizeBytes }) => <Allocated allocated={allocated} sizeBytes={sizeBytes} />],
  note: "Note",
};

export function NoNodes(): ReactNode {
  return (
    <>
      No node has enrolled. See why the agents have not connected: <Command args="doctor" />
    </>
  );
}

export function Nodes(): ReactNode {
  return (
    <Screen title="Nodes">
      <Table table="nodes" title="All nodes" columns={nodeColumns} empty={<NoNodes />} />
    </Screen>
  );
}

const lossColumns: Columns<LossRow> = {
  key: ["Data", ({ object }) => <ObjectLink object={object} />],
  level: ["Would lose", ({ level, state }) => <Badge level={level} state={state} />],
  sizeBytes: ["Size", ({ sizeBytes }) => size(sizeBytes)],
  backupAt: ["Last good backup", ({ level, backupAt }) => (level === "unknown" ? <Unknown /> : <Time at={backupAt} />)],
};

function Loss({ whole, wholeBytes, partly, snapshots }: NonNullable<NodeView["loss"]["value"]>): ReactNode {
  if (whole + partly === 0 && !snapshots) return null;
  return (
    <p className="lead">
      {whole > 0 && <strong>{`${count(whole, "volume")} of ${size(wholeBytes)} would be lost for good. `}</strong>}
      {partly > 0 && `${count(partly, "volume")} could be restored, without what was written since the last backup. `}
      {snapshots !== 0 &&
        `${snapshots === null ? "Any snapshots" : count(snapshots, "snapshot")} would go with the node.`}
    </p>
  );
}

function Storage({ groups, spares }: NodeView): ReactNode {
  const spareBytes = (spares.value ?? []).map(({ sizeBytes }) => sizeBytes);
  const fullBytes = Math.max(...(groups.value ?? []).map(widthOf), ...spareBytes);
  return (
    <Card title="Storage, to scale">
      <IfKnown it={groups}>
        {(all) =>
          all.length === 0 ? (
            <Empty>
              The node has no volume group. Put it in a NodePool that has a disk layout, or make an LVMVolumeGroup.
            </Empty>
          ) : (
            all.map((group) => <Group key={group.name} group={group} fullBytes={fullBytes} />)
          )
        }
      </IfKnown>
      <IfKnown it={spares}>
        {(all) =>
          all.length > 0 && (
            <div className="group">
              <h3>Disks in no group</h3>
              {all.map((disk) => (
                <Strip key={disk.object} name={disk.note} blocks={drawnAs("free", [disk])} fullBytes={fullBytes} />
              ))}
            </div>
          )
        }
      </IfKnown>
    </Card>
  );
}

export function Node({ name }: { name: string }): ReactNode {
  const known = useView("node", name);
  if (!known?.value) return <Absent kind="Node" name={name} it={known} />;
  const { row, loss } = known.value;
  const node = row.key;
  const where = { node };
  return (
    <Screen
      kind="Node"
      title={node}
      standing={row}
      actions={<ActionButton subject={node} action={{ type: "startMaintenance", node }} />}
    >
      <Facts
        of={{
          Pool: <To kind="pool" name={row.pool} />,
          Zone: row.zone === null ? <Unknown /> : row.zone || <None />,
          Agent: row.version || <None />,
          Volumes: row.volumes ?? <Unknown />,
          Allocated: <Allocated allocated={row.allocated} sizeBytes={row.sizeBytes} />,
        }}
      />
      {(row.level === "error" || row.level === "warning") && (
        <Table table="problems" title="Problems" where={where} size={10} columns={problemColumns} empty="None." />
      )}
      <Storage {...known.value} />
      <Table
        table="losses"
        title="If it died now"
        of={node}
        size={10}
        columns={lossColumns}
        empty="It holds no volume."
      >
        {loss.value && <Loss {...loss.value} />}
      </Table>
      <Table
        table="maintenances"
        title="Maintenance"
        where={where}
        size={10}
        columns={maintenanceColumns}
        empty="None is requested. Start one before you work on the machine."
      />
      <Table
        table="works"
        title="Works"
        where={where}
        size={10}
        columns={workColumns}
        empty="It has no work. Apply a ManifestWork in its namespace, or a NodeRollout."
      />
      <ByHand commands={{ "Retire the node, after a forecast": <Command args={`retire ${node}`} /> }} />
    </Screen>
  );
}
