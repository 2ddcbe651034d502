import type { ReactNode } from "react";
import { Link } from "wouter";
import type { Level, MapCell } from "../../proto/page.ts";
import { count } from "../format.ts";
import { LevelIcon, levels, pathOf } from "./marks.tsx";

/** Up to this many nodes, each is drawn with its name. */
const namedUpTo = 48;

function nodesWhere(filters: Record<string, string | null>): string {
  const known = Object.entries(filters).flatMap(([name, value]) => (value === null ? [] : [[`nodes.${name}`, value]]));
  return `/nodes?${new URLSearchParams(known).toString()}`;
}

export function Counts({ counts }: Pick<MapCell, "counts">): ReactNode {
  return (
    <span className="counts">
      {(Object.keys(levels) as Level[])
        .filter((level) => counts[level])
        .map((level) => (
          <Link key={level} href={nodesWhere({ level })}>
            <LevelIcon level={level} />
            <span aria-hidden>{levels[level].word}</span> <strong>{counts[level]?.toLocaleString("en")}</strong>
          </Link>
        ))}
    </span>
  );
}

function Zone({ cell: { pool, zone, nodes, total }, isNamed }: { cell: MapCell; isNamed: boolean }): ReactNode {
  const all = nodesWhere({ pool, zone });
  return (
    <div className="zone">
      <Link href={all} className="zone-name">
        {zone === null ? "Zone unknown" : zone || "No zone"} · {count(total, "node")}
      </Link>
      <div className={isNamed ? "tiles named" : "tiles"}>
        {nodes.map(({ key, level, state }) => (
          <Link
            key={key}
            href={pathOf(`node/${key}`)}
            className={`tile ${level}`}
            title={`${key}: ${state}`}
            aria-label={isNamed ? undefined : `${key}: ${state}`}
          >
            <LevelIcon level={level} />
            {isNamed && (
              <span>
                <strong>{key}</strong> <small>{state.replace(/(?<=[a-z])(?=[A-Z])/g, " ")}</small>
              </span>
            )}
          </Link>
        ))}
        {total > nodes.length && (
          <Link href={all} className="more">
            +{(total - nodes.length).toLocaleString("en")} more
          </Link>
        )}
      </div>
    </div>
  );
}

export function NodeMap({
  cells,
  total,
  moreCells,
}: {
  cells: MapCell[];
  total: number;
  moreCells: number;
}): ReactNode {
  return (
    <>
      {[...new Set(cells.map(({ pool }) => pool))].map((pool) => (
        <div key={pool} className="pool">
          <h3>{pool ? `Pool ${pool}` : "In no pool"}</h3>
          <div className="zones">
            {cells
              .filter((cell) => cell.pool === pool)
              .map((cell) => (
                <Zone key={cell.zone} cell={cell} isNamed={total <= namedUpTo} />
              ))}
          </div>
        </div>
      ))}
      {moreCells > 0 && <Link href="/nodes">{count(moreCells, "more zone")}</Link>}
    </>
  );
}
