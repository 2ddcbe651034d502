import { Check, CircleHelp, Clock, Copy, type LucideIcon, OctagonX, TriangleAlert } from "lucide-react";
import { type ReactNode, useState } from "react";
import { Link } from "wouter";
import type { Level, Standing } from "../../proto/page.ts";
import { dateAndTime, percent, relative, useNow } from "../format.ts";
import { useSession } from "../live.ts";

/** The worst first. Each has a shape and a word, so that no state is told by colour alone. */
export const levels: Record<Level, { Icon: LucideIcon; word: string }> = {
  error: { Icon: OctagonX, word: "Error" },
  warning: { Icon: TriangleAlert, word: "Warning" },
  unknown: { Icon: CircleHelp, word: "Unknown" },
  busy: { Icon: Clock, word: "Busy" },
  ok: { Icon: Check, word: "Healthy" },
};

export const spaceParts = [
  ["usedBytes", "Used", "var(--used)"],
  ["promisedBytes", "Promised", "var(--promised)"],
  ["freeBytes", "Free", "var(--free)"],
] as const;

export function LevelIcon({ level }: { level: Level }): ReactNode {
  const { Icon, word } = levels[level];
  return <Icon className={`icon ${level}`} role="img" aria-label={word} aria-hidden={false} strokeWidth={2.4} />;
}

export function Badge({ level, state }: Pick<Standing, "level" | "state">): ReactNode {
  return (
    <span className={`badge ${level}`}>
      <LevelIcon level={level} />
      {state}
    </span>
  );
}

export function Unknown({ why }: { why?: string }): ReactNode {
  return (
    <span className="unknown-value" title={why}>
      unknown
    </span>
  );
}

export function None(): ReactNode {
  return <span className="faint">–</span>;
}

export function Time({ at }: { at: string }): ReactNode {
  const nowMs = useNow();
  if (!at) return <None />;
  return (
    <time dateTime={at} title={dateAndTime(at)}>
      {relative(at, nowMs)}
    </time>
  );
}

const screens: Record<string, string> = { node: "nodes", claim: "claims", work: "works", rollout: "rollouts" };

/** `object` is KIND/NAME or KIND/NAMESPACE/NAME. A kind with no screen of its own leads to its explanation. */
export function pathOf(object: string): string {
  const [kind = "", ...names] = object.split("/").map(encodeURIComponent);
  return `/${Object.hasOwn(screens, kind) ? screens[kind] : `why/${kind}`}/${names.join("/")}`;
}

export function To({ kind, name, children }: { kind: string; name: string | null; children?: ReactNode }): ReactNode {
  if (name === null) return <Unknown />;
  return name ? <Link href={pathOf(`${kind}/${name}`)}>{children ?? name}</Link> : <None />;
}

export function ObjectLink({ object }: { object: string }): ReactNode {
  const [kind = "", ...names] = object.split("/");
  if (names.length === 0) return object;
  return (
    <Link href={pathOf(object)}>
      <span className="kind">{kind}</span> {names.join("/")}
    </Link>
  );
}

export function Meter({ part, whole, children }: { part: number; whole: number; children: ReactNode }): ReactNode {
  return (
    <span className="meter">
      <span className="track" aria-hidden>
        <span style={{ width: `${Math.min(100, percent(part, whole))}%` }} />
      </span>
      {children}
    </span>
  );
}

export function Copyable({ text }: { text: string }): ReactNode {
  const [copied, setCopied] = useState("");
  const copy = (): void => void navigator.clipboard.writeText(text).then(() => setCopied(text));
  return (
    <div className="copyable">
      <code>{text}</code>
      <button type="button" className="quiet" aria-label={copied === text ? "Copied" : `Copy: ${text}`} onClick={copy}>
        {copied === text ? <Check className="icon" /> : <Copy className="icon" />}
      </button>
    </div>
  );
}

/** It gets the flags that lead to the cluster on the screen, which need not be the shell's present one. */
export function Command({ program = "nodeward", args }: { program?: "nodeward" | "kubectl"; args: string }): ReactNode {
  const flags = useSession()?.flags[program];
  return flags !== undefined && <Copyable text={`${program} ${args} ${flags}`.trim()} />;
}

/** A fix is a sentence, in which a command follows a colon and runs to the end of its clause. Its words may be quoted. */
export function Fix({ text }: { text: string }): ReactNode {
  const parts = text.split(/(?<=:) (nodeward|kubectl) ((?:\\'|'[^']*'|,(?=\S)|[^;,'])+)[;,]? ?/);
  return parts.map((part, at) => {
    if (at % 3 === 0)
      return (
        part && (
          <p key={at} className="fix">
            {at === 0 && <strong>Fix: </strong>}
            {part}
          </p>
        )
      );
    return at % 3 === 2 && <Command key={at} program={parts[at - 1] as "nodeward" | "kubectl"} args={part} />;
  });
}
