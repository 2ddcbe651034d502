import type { ReactNode } from "react";
import { Link } from "wouter";
import type { Freshness, Known, Space, Overview as View } from "../../proto/page.ts";
import { count, percent, size } from "../format.ts";
import { useSession, useView } from "../live.ts";
import { Card, Empty, Gaps, IfKnown, Loading, Screen } from "../parts/frame.tsx";
import { Ring, SpaceChart } from "../parts/late-charts.tsx";
import { Badge, Command, LevelIcon, ObjectLink, spaceParts, Time, Unknown } from "../parts/marks.tsx";
import { Counts, NodeMap } from "../parts/node-map.tsx";
import { Finding } from "../parts/why.tsx";
import { freshnesses, NoClaims } from "./claims.tsx";
import { NoNodes } from "./nodes.tsx";
import { progressOf } from "./rollouts.tsx";

interface FigureProps<T> {
  name: string;
  href: string;
  it: Known<T>;
  children: (value: T) => [figure: ReactNode, remark: string];
}

function Figure<T>({ name, href, it, children }: FigureProps<T>): ReactNode {
  const [figure, remark] = it.value === undefined ? [<Unknown key="" why={it.unknown} />, ""] : children(it.value);
  return (
    <Link href={href} className="card figure">
      <span>{name}</span> <strong>{figure}</strong> <small>{remark}</small>
    </Link>
  );
}

function sumOf({ fresh, old, none }: Record<Freshness, number>): number {
  return fresh + old + none;
}

function Figures({ nodes, capacity, backups, unknown }: View): ReactNode {
  const { errors = 0, warnings = 0 } = useSession() ?? {};
  const all = errors + warnings;
  const worst = errors > 0 ? "error" : "warning";
  return (
    <div className="figures">
      <Figure name="Problems" href="/problems" it={all === 0 && unknown.length > 0 ? {} : { value: all }}>
        {() => [
          <>
            <LevelIcon level={all > 0 ? worst : "ok"} /> {all.toLocaleString("en")}
          </>,
          `${count(errors, "error")}, ${count(warnings, "warning")}`,
        ]}
      </Figure>
      <Figure name="Healthy nodes" href="/nodes" it={nodes.value?.counts.unknown ? {} : nodes}>
        {({ counts, total }) => [(counts.ok ?? 0).toLocaleString("en"), `of ${count(total, "node")}`]}
      </Figure>
      <Figure name="Free space" href="/nodes?nodes.sort=-allocated" it={capacity}>
        {({ total }) => [size(total.freeBytes), `of ${size(total.sizeBytes)}`]}
      </Figure>
      <Figure name="Fresh backups" href="/claims?claims.sort=backupAt" it={backups}>
        {(counts) => [counts.fresh.toLocaleString("en"), `of ${count(sumOf(counts), "claim")}`]}
      </Figure>
    </div>
  );
}

function Attention({ problems, moreProblems, unknown }: View): ReactNode {
  const more = (
    <Link href="/problems">
      {moreProblems > 0 ? `${count(moreProblems, "more problem")}` : "All, with their fixes"}
    </Link>
  );
  return (
    <Card title="Needs attention" aside={more}>
      <Gaps reasons={unknown} />
      {problems.length + unknown.length === 0 && (
        <Empty>
          <LevelIcon level="ok" /> Nothing needs attention.
        </Empty>
      )}
      <ul className="findings brief">
        {problems.map(({ key, alike, since, object, level, state, note }) => (
          <Finding key={key} object={object} level={level} state={state} note={note}>
            {alike > 0 && <Link href={`/problems?problems.state=${encodeURIComponent(state)}`}>and {alike} more</Link>}
            <span className="since">{since && <Time at={since} />}</span>
          </Finding>
        ))}
      </ul>
    </Card>
  );
}

function Capacity({ total, pools }: { total: Space; pools: Space[] }): ReactNode {
  if (total.sizeBytes === 0) {
    return (
      <Empty>
        No node has a volume group. Give a NodePool a disk layout, and see first what it would take:
        <Command args="disk plan -f pool.yaml" />
      </Empty>
    );
  }
  return (
    <>
      <dl className="legend">
        {spaceParts.map(([field, name, background]) => (
          <div key={field}>
            <dt>
              <span className="swatch" style={{ background }} /> {name}
            </dt>
            <dd>{size(total[field])}</dd>
          </div>
        ))}
      </dl>
      <SpaceChart spaces={pools} />
      {total.overBytes > 0 && (
        <p className="faint">Thin volumes are promised {size(total.overBytes)} more than their pools hold.</p>
      )}
    </>
  );
}

function Protection(counts: Record<Freshness, number>): ReactNode {
  if (sumOf(counts) === 0) return <NoClaims />;
  const parts = (Object.keys(freshnesses) as Freshness[]).map((name) => ({ name, ...freshnesses[name] }));
  return (
    <div className="protection">
      <Ring parts={parts.map(({ name, level }) => ({ value: counts[name], fill: `var(--${level}-solid)` }))}>
        {`${Math.floor(percent(counts.fresh, sumOf(counts)))}%`}
      </Ring>
      <ul>
        {parts.map(({ name, level, words }) => (
          <li key={name}>
            <Link href={`/claims?claims.backup=${name}`}>
              <LevelIcon level={level} /> {words} <strong>{counts[name].toLocaleString("en")}</strong>
            </Link>
          </li>
        ))}
      </ul>
    </div>
  );
}

function UnderWay({ maintenances, rollouts, more, unknown }: View["underWay"]): ReactNode {
  return (
    <Card title="Under way" aside={more > 0 && <span className="faint">and {more.toLocaleString("en")} more</span>}>
      <Gaps reasons={unknown} />
      {maintenances.length + rollouts.length + unknown.length === 0 && <Empty>No maintenance and no rollout.</Empty>}
      <ul className="under-way">
        {rollouts.map((rollout) => (
          <li key={rollout.key}>
            <ObjectLink object={`rollout/${rollout.key}`} /> {progressOf(rollout)}{" "}
            <Badge level={rollout.level} state={rollout.state} />
          </li>
        ))}
        {maintenances.map(({ key, node, reason, requestor, level, state }) => (
          <li key={key}>
            <Link href="/maintenance">
              <span className="kind">maintenance</span> {node}
            </Link>
            <span>{reason || requestor}</span> <Badge level={level} state={state} />
          </li>
        ))}
      </ul>
    </Card>
  );
}

export function Overview(): ReactNode {
  const view = useView("overview", null);
  if (!view) return <Loading />;
  return (
    <Screen title="Overview">
      <Figures {...view} />
      <div className="columns">
        <div>
          <Attention {...view} />
        </div>
        <div>
          <Card title="Nodes" aside={view.nodes.value && <Counts {...view.nodes.value} />}>
            <IfKnown it={view.nodes}>
              {(map) =>
                map.total > 0 ? (
                  <NodeMap {...map} />
                ) : (
                  <Empty>
                    <NoNodes />
                  </Empty>
                )
              }
            </IfKnown>
          </Card>
          <div className="pair">
            <Card title="Capacity">
              <IfKnown it={view.capacity}>{(capacity) => <Capacity {...capacity} />}</IfKnown>
            </Card>
            <Card title="Backups of claims">
              <IfKnown it={view.backups}>{(counts) => <Protection {...counts} />}</IfKnown>
            </Card>
          </div>
          <UnderWay {...view.underWay} />
        </div>
      </div>
    </Screen>
  );
}
