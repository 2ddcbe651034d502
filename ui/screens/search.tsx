import type { ReactNode } from "react";
import { useSearchParams } from "wouter";
import { Screen } from "../parts/frame.tsx";
import { Table } from "../parts/table.tsx";
import { backupColumns } from "./backups.tsx";
import { claimColumns } from "./claims.tsx";
import { nodeColumns } from "./nodes.tsx";
import { problemColumns } from "./problems.tsx";
import { rolloutColumns } from "./rollouts.tsx";
import { workColumns } from "./works.tsx";

export function Search(): ReactNode {
  const search = (useSearchParams()[0].get("q") ?? "").slice(0, 200);
  const common = { search, size: 10, empty: "None matches. Try a part of the name." };
  return (
    <Screen kind="Search" title={search || "Everything"}>
      <Table {...common} table="claims" title="Claims" columns={claimColumns} />
      <Table {...common} table="nodes" title="Nodes" columns={nodeColumns} />
      <Table {...common} table="problems" title="Problems" columns={problemColumns} />
      <Table {...common} table="rollouts" title="Rollouts" columns={rolloutColumns} />
      <Table {...common} table="works" title="Works" columns={workColumns} />
      <Table {...common} table="backups" title="Backups" columns={backupColumns} />
    </Screen>
  );
}
