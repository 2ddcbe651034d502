import type { ReactNode } from "react";
import type { ClaimRow, ClaimView, Freshness, Level } from "../../proto/page.ts";
import { count, size } from "../format.ts";
import { useView } from "../live.ts";
import { ActionButton } from "../parts/actions.tsx";
import { Absent, ByHand, Card, Empty, Facts, Gaps, Screen } from "../parts/frame.tsx";
import { Timeline } from "../parts/late-charts.tsx";
import { Badge, Command, LevelIcon, Meter, None, Time, To, Unknown } from "../parts/marks.tsx";
import { type Columns, stateColumn, Table } from "../parts/table.tsx";
import { Why } from "../parts/why.tsx";
import { backupColumns, moveColumns } from "./backups.tsx";

export const freshnesses: Record<Freshness, { level: Level; words: string }> = {
  fresh: { level: "ok", words: "Fresh backup" },
  old: { level: "warning", words: "Old backup" },
  none: { level: "error", words: "No backup" },
};

function backupOf({ backup, backupAt, node }: ClaimRow): ReactNode {
  if (node === "" && !backupAt) return <None />;
  if (backup === null) return <Unknown />;
  const { level, words } = freshnesses[backup];
  return (
    <span className="inline">
      <Badge level={level} state={words} /> {backupAt && <Time at={backupAt} />}
    </span>
  );
}

function fillOf({ use, backupBytes, node }: ClaimRow): ReactNode {
  if (node === "") return <None />;
  if (!use?.value) return backupBytes > 0 ? `${size(backupBytes)} at its backup` : <Unknown why={use?.unknown} />;
  const { usedBytes, sizeBytes } = use.value;
  return (
    <Meter part={usedBytes} whole={sizeBytes}>
      {size(usedBytes)}
    </Meter>
  );
}

function namesOf(kind: string, claim: string, names: string[] | null): ReactNode {
  if (!names) return <Unknown />;
  if (names.length === 0) return <None />;
  return (
    <span className="inline">
      {names.map((name) => (
        <To key={name} kind={kind} name={`${claim.split("/")[0]}/${name}`}>
          {name}
        </To>
      ))}
    </span>
  );
}

function protectionsOf({ protections }: ClaimRow): ReactNode {
  if (!protections) return <Unknown />;
  if (protections.length === 0) return <None />;
  return (
    <span className="inline">
      {protections.map((each) => (
        <span key={each} className="chip">
          {each}
        </span>
      ))}
    </span>
  );
}

export const claimColumns: Columns<ClaimRow> = {
  key: ["Claim", ({ key }) => <To kind="claim" name={key} />],
  ...stateColumn,
  sizeBytes: ["Size", ({ sizeBytes }) => size(sizeBytes)],
  use: ["Use", fillOf],
  node: ["Node", ({ node }) => <To kind="node" name={node} />],
  pods: ["Pods", ({ key, pods }) => namesOf("pod", key, pods)],
  backupAt: ["Backup", backupOf],
  protections: ["Protection", protectionsOf],
};

export function NoClaims(): ReactNode {
  return "No claim uses Nodeward yet. Make a PersistentVolumeClaim with one of its StorageClasses, and a pod for it.";
}

export function Claims(): ReactNode {
  return (
    <Screen title="Claims">
      <Table table="claims" title="All claims" columns={claimColumns} empty={<NoClaims />} />
    </Screen>
  );
}

function History({ timeline, unknown }: ClaimView): ReactNode {
  const snapshots = timeline.filter(({ kind }) => kind === "Snapshot");
  const sums = `${count(snapshots.length, "snapshot")}, ${count(timeline.length - snapshots.length, "backup")}`;
  return (
    <Card title="Timeline" aside={unknown.length === 0 && <span className="faint">{sums}</span>}>
      <Gaps reasons={unknown} />
      {timeline.length > 0 && <Timeline moments={timeline} />}
      {timeline.length + unknown.length === 0 && (
        <Empty>It has no snapshot and no backup. A BackupPolicy in its namespace makes backups on a schedule.</Empty>
      )}
      {snapshots.length > 0 && (
        <details>
          <summary>Snapshots</summary>
          {snapshots.map(({ name, at, level }) => (
            <p key={name}>
              <LevelIcon level={level} /> <To kind="snapshot" name={name} />, <Time at={at} />
            </p>
          ))}
        </details>
      )}
    </Card>
  );
}

export function Claim({ name }: { name: string }): ReactNode {
  const known = useView("claim", name);
  if (!known?.value) return <Absent kind="Claim" name={name} it={known} />;
  const { row, volume, storageClass, createdAt, policies } = known.value;
  const claim = row.key;
  const [namespace, ownName] = claim.split("/");
  const actions = volume && (
    <>
      <ActionButton subject={claim} action={{ type: "backUp", claim }} />
      <ActionButton subject={claim} action={{ type: "move", claim }} />
    </>
  );
  return (
    <Screen kind="Claim" title={claim} standing={row} actions={actions}>
      <Facts
        of={{
          Size: size(row.sizeBytes),
          Use: fillOf(row),
          Node: <To kind="node" name={row.node} />,
          Pods: namesOf("pod", claim, row.pods),
          Class: storageClass || <None />,
          Volume: <To kind="volume" name={volume} />,
          Created: <Time at={createdAt} />,
          Backup: backupOf(row),
          "Backup policies": namesOf("backuppolicy", claim, policies),
          Protection: protectionsOf(row),
        }}
      />
      {row.level !== "ok" && <Why object={`claim/${claim}`} />}
      <History {...known.value} />
      <Table
        table="backups"
        title="Backups"
        where={{ claim }}
        size={10}
        columns={backupColumns}
        empty="It has no backup. Back it up now, or give its namespace a BackupPolicy."
      />
      <Table
        table="moves"
        title="Moves"
        where={{ claim }}
        size={10}
        columns={moveColumns}
        empty="It has not been moved. Move it to take its data to another node."
      />
      <ByHand
        commands={{
          "Replace its data with the last good backup": <Command args={`backup restore --latest ${claim}`} />,
          "Delete the claim": <Command program="kubectl" args={`delete pvc ${ownName} -n ${namespace}`} />,
        }}
      />
    </Screen>
  );
}
