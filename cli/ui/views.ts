import { z } from "zod";
import { lvmVolumeGroups } from "../../api/resources.ts";
import type { Link } from "../../diagnosis/causes.ts";
import { standingOfTrouble } from "../../diagnosis/standing.ts";
import type {
  ChainLink,
  Known,
  Row,
  Rows,
  Session,
  TableName,
  TablePage,
  TableQuery,
  ViewName,
  Views,
  WhyView,
} from "../../proto/page.ts";
import { parseTarget } from "../why/target.ts";
import { explain } from "../why/why.ts";
import { backupPoliciesOf, backupsOf, movesOf, storesOf } from "./backups.ts";
import { claimSources, claimsOf, claimView } from "./claims.ts";
import { type Listing, Model } from "./model.ts";
import { lossesOn, nodesOf, nodeView } from "./nodes.ts";
import { overviewOf, problemsIn } from "./overview.ts";
import { pageOf, sortedBy } from "./paging.ts";
import { type Sources, tickMs } from "./sources.ts";
import * as upkeep from "./upkeep.ts";
import { withUse } from "./use.ts";

/** Each is given the object whose parts it lists, if it has one. */
const tables: { [Name in TableName]: (model: Model, of: string) => Listing<Rows[Name]> } = {
  problems: problemsIn,
  nodes: nodesOf,
  claims: claimsOf,
  losses: lossesOn,
  maintenances: upkeep.maintenancesOf,
  queue: upkeep.queueOf,
  maintenancePolicies: upkeep.maintenancePoliciesOf,
  rollouts: upkeep.rolloutsOf,
  rolloutNodes: upkeep.rolloutNodesOf,
  works: upkeep.worksOf,
  workObjects: upkeep.workObjectsOf,
  evictions: upkeep.evictionsOf,
  backups: backupsOf,
  backupPolicies: backupPoliciesOf,
  stores: storesOf,
  moves: movesOf,
};

const asListed = (rows: readonly Row[]): Row[] => [...rows];

/** Where it is not the worst first, and then by name. */
const orders: Partial<Record<TableName, (rows: readonly Row[]) => Row[]>> = {
  problems: asListed,
  maintenances: asListed,
  queue: asListed,
  evictions: asListed,
  backups: (rows) => sortedBy(rows, "-at"),
  moves: (rows) => sortedBy(rows, "-since"),
};

const tableQuery = z.object({
  table: z.enum(Object.keys(tables) as TableName[]),
  of: z.string().optional(),
  where: z.record(z.string(), z.string()).optional(),
  search: z.string().optional(),
  sort: z.string().optional(),
  page: z.number().transform(Math.trunc).optional(),
  size: z.int().min(1).max(100).optional(),
}) satisfies z.ZodType<TableQuery>;

function tableView(model: Model, query: TableQuery): TablePage {
  if (query.table !== "claims")
    return pageOf<Row>(tables[query.table](model, query.of ?? ""), query, orders[query.table]);
  const page = pageOf(claimsOf(model), query);
  return { ...page, rows: page.rows.map((row) => withUse(model.sources, row)) };
}

/** What `nodeward why` says. It is asked again whenever the object or a problem has changed. */
function whyView(model: Model, object: string): Known<WhyView> {
  const { sources, nowMs } = model;
  const [kind, key] = [object.split("/", 1)[0], object.slice(object.indexOf("/") + 1)];
  const own = kind === "claim" ? claimsOf(model).rows.find((row) => row.key === key) : undefined;
  const stamp = JSON.stringify([
    own,
    model.problems.length,
    model.problems.filter((each) => each.object === object || each.node === key),
  ]);
  const { value, unknown } = sources.lookUp(`why ${object}`, stamp, async () =>
    explain(sources.connection, parseTarget(object)),
  );
  if (!value) return { unknown };
  const linkOf = ({ object, state, details, troubles, because }: Link): ChainLink => {
    return {
      object,
      state,
      details,
      troubles: troubles.map((each) => standingOfTrouble(each, nowMs)),
      because: because.map(linkOf),
    };
  };
  const causes = value.causes.map((cause) => ({
    ...standingOfTrouble(cause, nowMs),
    object: cause.object,
    fix: cause.fix ?? "",
  }));
  const hub = value.hub.state === "down" ? [`the hub seems to be down: ${value.hub.message}`] : [];
  return { value: { chain: linkOf(value.chain), causes, unknown: [...hub, ...value.unread] } };
}

/** Gives the function that answers a subscription. */
export function viewer(
  sources: Sources,
  fixed: Pick<Session, "cluster" | "readOnly" | "flags">,
): (subscription: string) => unknown {
  const text = (argument: unknown): string => z.string().parse(argument);
  const views: { [Name in ViewName]: (model: Model, argument: unknown) => Views[Name][1] } = {
    session({ problems, nowMs }) {
      const errors = problems.filter(({ severity }) => severity === "error").length;
      const beat = Math.floor(nowMs / tickMs);
      return { ...fixed, beat, stale: sources.stale, errors, warnings: problems.length - errors };
    },
    overview: overviewOf,
    table: (model, argument) => tableView(model, tableQuery.parse(argument)),
    node: (model, argument) => nodeView(model, text(argument)),
    claim: (model, argument) => claimView(model, text(argument)),
    rollout: (model, argument) => upkeep.rolloutView(model, text(argument)),
    work: (model, argument) => upkeep.workView(model, text(argument)),
    calendar: upkeep.calendarView,
    why: (model, argument) => whyView(model, text(argument)),
  };
  const asked = z.tuple([z.enum(Object.keys(views) as ViewName[]), z.unknown()]);
  sources.readAhead(() => [claimSources(sources), sources.objects(lvmVolumeGroups)]);
  let last: { version: string; model: Model } | undefined;
  return (subscription) => {
    const [name, argument] = asked.parse(JSON.parse(subscription));
    const version = sources.fleetVersion;
    if (last?.version !== version) last = { version, model: new Model(sources) };
    return views[name](last.model, argument);
  };
}
