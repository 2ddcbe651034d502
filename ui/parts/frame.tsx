import { type ReactNode, useEffect, useId } from "react";
import type { Known, Standing } from "../../proto/page.ts";
import { Badge, LevelIcon } from "./marks.tsx";

interface ScreenProps {
  title: string;
  kind?: string;
  standing?: Standing;
  actions?: ReactNode;
  children: ReactNode;
}

export function Screen({ title, kind, standing, actions, children }: ScreenProps): ReactNode {
  useEffect(() => {
    document.title = `${title} · Nodeward`;
  }, [title]);
  return (
    <>
      <div className="heading">
        <div>
          {kind && <p className="kind">{kind}</p>}
          <h1>{title}</h1>
        </div>
        {standing && <Badge {...standing} />}
        <div className="buttons">{actions}</div>
      </div>
      {children}
    </>
  );
}

interface CardProps {
  title: string;
  aside?: ReactNode;
  children: ReactNode;
}

export function Card({ title, aside, children }: CardProps): ReactNode {
  const id = useId();
  return (
    <section className="card" aria-labelledby={id}>
      <div className="card-head">
        <h2 id={id}>{title}</h2>
        {aside}
      </div>
      {children}
    </section>
  );
}

export function Empty({ children }: { children: ReactNode }): ReactNode {
  return <div className="empty">{children}</div>;
}

export function Loading(): ReactNode {
  return <p className="empty">Loading…</p>;
}

/** Says why something is not shown, or not all of it. */
export function Gaps({ reasons }: { reasons: readonly string[] }): ReactNode {
  const [first, ...rest] = reasons;
  if (first === undefined) return null;
  return (
    <div className="gaps">
      <LevelIcon level="unknown" />
      <div>
        <strong>Unknown:</strong> {first}
        {rest.length > 0 && (
          <details>
            <summary>and {rest.length} more</summary>
            {rest.map((reason) => (
              <p key={reason}>{reason}</p>
            ))}
          </details>
        )}
      </div>
    </div>
  );
}

export function IfKnown<T>({ it, children }: { it?: Known<T>; children: (value: T) => ReactNode }): ReactNode {
  if (!it) return <Loading />;
  return it.value === undefined ? <Gaps reasons={[it.unknown ?? ""]} /> : children(it.value);
}

/** The screen of an object that is not shown: it is awaited, unknown, or known not to exist. */
export function Absent({ kind, name, it }: { kind: string; name: string; it?: Known<unknown> }): ReactNode {
  return (
    <Screen kind={kind} title={name}>
      {!it && <Loading />}
      {it?.unknown && <Gaps reasons={[it.unknown]} />}
      {it && !it.unknown && <Empty>There is no such {kind.toLowerCase()}. Search for it, or go back.</Empty>}
    </Screen>
  );
}

export function Facts({ of }: { of: Record<string, ReactNode> }): ReactNode {
  return (
    <dl className="card facts">
      {Object.entries(of).map(([name, value]) => (
        <div key={name}>
          <dt>{name}</dt>
          <dd>{value}</dd>
        </div>
      ))}
    </dl>
  );
}

/** What can destroy data is never a button. */
export function ByHand({ commands }: { commands: Record<string, ReactNode> }): ReactNode {
  return (
    <Card title="In a terminal">
      <p className="faint">These can destroy data, so this page does not run them.</p>
      {Object.entries(commands).map(([purpose, command]) => (
        <div key={purpose} className="by-hand">
          <span>{purpose}</span>
          {command}
        </div>
      ))}
    </Card>
  );
}
