import type { ReactNode } from "react";
import type { ChainLink, Standing } from "../../proto/page.ts";
import { useView } from "../live.ts";
import { Card, Empty, Gaps, IfKnown } from "./frame.tsx";
import { Badge, Fix, LevelIcon, ObjectLink } from "./marks.tsx";

interface FindingProps extends Standing {
  object: string;
  fix?: string;
  children?: ReactNode;
}

export function Finding({ level, state, note, object, fix, children }: FindingProps): ReactNode {
  return (
    <li className={`finding ${level}`}>
      <LevelIcon level={level} />
      <div>
        <div className="finding-head">
          <ObjectLink object={object} />
          <span className="reason">{state}</span>
          {children}
        </div>
        <p className="note">{note}</p>
        {fix && <Fix text={fix} />}
      </div>
    </li>
  );
}

function Chain({ link: { object, state, troubles, details, because } }: { link: ChainLink }): ReactNode {
  return (
    <li>
      <ObjectLink object={object} /> <span className="faint">{state}</span>
      {troubles.map((trouble) => (
        <p key={trouble.state + trouble.note}>
          <Badge {...trouble} /> {trouble.note}
        </p>
      ))}
      {details.map((detail) => (
        <p key={detail} className="faint">
          {detail}
        </p>
      ))}
      {because.length > 0 && (
        <ul>
          {because.map((link) => (
            <Chain key={link.object} link={link} />
          ))}
        </ul>
      )}
    </li>
  );
}

/** What `nodeward why` says. */
export function Why({ object, isOpen }: { object: string; isOpen?: boolean }): ReactNode {
  return (
    <Card title="Why">
      <IfKnown it={useView("why", object)}>
        {({ causes, chain, unknown }) => (
          <>
            <Gaps reasons={unknown} />
            {causes.length + unknown.length === 0 && <Empty>Nothing is wrong with it.</Empty>}
            <ul className="findings">
              {causes.map((cause) => (
                <Finding key={cause.object} {...cause} />
              ))}
            </ul>
            <details open={isOpen}>
              <summary>From here to the cause</summary>
              <ul className="chain">
                <Chain link={chain} />
              </ul>
            </details>
          </>
        )}
      </IfKnown>
    </Card>
  );
}
