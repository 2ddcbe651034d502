import { lvmVolumeGroups } from "../../api/resources.ts";
import { isRetired } from "../../diagnosis/nodes.ts";
import { folded, type Problem } from "../../diagnosis/problems.ts";
import { spaceOf, sumOf } from "../../diagnosis/space.ts";
import { standingOfProblem } from "../../diagnosis/standing.ts";
import type { MapCell, NodeRow, Overview, ProblemRow } from "../../proto/page.ts";
import { allKinds, failuresOf } from "../status/fleet.ts";
import { claimSources, claimsOf } from "./claims.ts";
import { groupedBy, type Listing, type Model, perModel, reasonsIn } from "./model.ts";
import { nodesOf } from "./nodes.ts";
import { inUsualOrder, naturalKey } from "./paging.ts";
import { maintenancesOf, rolloutsOf } from "./upkeep.ts";

const shown = { problems: 8, cells: 36, tiles: 240, pools: 6, underWay: 3 };

function problemRow(problem: Problem): ProblemRow {
  const { object, node, reason, since, fix = "", volume = "" } = problem;
  return { key: `${object} ${reason} ${volume}`, ...standingOfProblem(problem), object, node, since, fix };
}

export function problemsIn({ problems, fleet }: Model): Listing<ProblemRow> {
  return { rows: problems.map(problemRow), unknown: failuresOf(fleet, allKinds) };
}

function countsOf(rows: readonly NodeRow[]): Pick<MapCell, "counts" | "total"> {
  const counts: MapCell["counts"] = {};
  for (const { level } of rows) counts[level] = (counts[level] ?? 0) + 1;
  return { counts, total: rows.length };
}

/** In a large fleet each cell has only its worst nodes, and where there are too many cells only the worst of those stay. */
function mapOf(model: Model): Overview["nodes"] {
  const { rows, unknown } = nodesOf(model);
  if (unknown.length > 0) return { unknown: unknown[0] };
  // Nodes in no pool come last.
  const all = [...groupedBy(inUsualOrder(rows), ({ pool, zone }) => naturalKey(`${pool || "~"} ${zone}`))];
  const kept = all.slice(0, shown.cells).sort(([left], [right]) => (left < right ? -1 : 1));
  const share = rows.length <= shown.tiles ? shown.tiles : Math.floor(shown.tiles / kept.length);
  const cells = kept.map(([, members]): MapCell => {
    const { pool = "", zone = null } = members[0] ?? {};
    const nodes = members.slice(0, share).map(({ key, level, state }) => ({ key, level, state }));
    return { pool, zone, ...countsOf(members), nodes };
  });
  return { value: { ...countsOf(rows), cells, moreCells: all.length - kept.length } };
}

function capacityOf(model: Model): Overview["capacity"] {
  const { value, unknown = model.gapsIn("Agent")[0] } = model.sources.objects(lvmVolumeGroups);
  if (!value || unknown) return { unknown };
  const poolOf = new Map(
    model.fleet.items.Agent.filter((agent) => !isRetired(agent)).map(({ name, pool }) => [name, pool || "no pool"]),
  );
  const groups = [...value.values()].filter(({ spec }) => poolOf.has(spec.local.nodeName));
  const pools = [...groupedBy(groups, ({ spec }) => poolOf.get(spec.local.nodeName) ?? "")]
    .map(([name, members]) => spaceOf(name, members))
    .sort((left, right) => right.sizeBytes - left.sizeBytes);
  return { value: { total: sumOf(pools), pools: pools.slice(0, shown.pools) } };
}

/** A claim that has no volume yet has nothing to back up. */
function backupsIn(model: Model): Overview["backups"] {
  const { byVolume, unknown } = claimsOf(model);
  const { backups, policies } = claimSources(model.sources);
  const [why] = [...unknown, ...reasonsIn(backups, policies)];
  if (why) return { unknown: why };
  const counts = { fresh: 0, old: 0, none: 0 };
  for (const { backup } of byVolume.values()) if (backup) counts[backup]++;
  return { value: counts };
}

function underWayIn(model: Model): Overview["underWay"] {
  const requests = maintenancesOf(model).rows;
  const unfinished = inUsualOrder(rolloutsOf(model).rows.filter(({ succeeded, total }) => succeeded < total));
  const [maintenances, rollouts] = [requests.slice(0, shown.underWay), unfinished.slice(0, shown.underWay)];
  const more = requests.length + unfinished.length - maintenances.length - rollouts.length;
  return { maintenances, rollouts, more, unknown: failuresOf(model.fleet, ["Maintenance", "Rollout"]) };
}

export const overviewOf = perModel((model): Overview => {
  const all = folded(model.problems);
  return {
    problems: all.slice(0, shown.problems).map((problem) => ({ ...problemRow(problem), alike: problem.alike })),
    moreProblems: all.slice(shown.problems).reduce((sum, { alike }) => sum + 1 + alike, 0),
    unknown: failuresOf(model.fleet, allKinds),
    nodes: mapOf(model),
    capacity: capacityOf(model),
    backups: backupsIn(model),
    underWay: underWayIn(model),
  };
});
