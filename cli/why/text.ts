/** The explanation for people. Objects repeat what is wrong behind them, and here each thing is said once, at its root. */

import { printable } from "../../api/printable.ts";
import type { Cause, Link } from "../../diagnosis/causes.ts";
import type { Grade } from "../../diagnosis/rule.ts";
import type { HubHealth } from "../hub-health.ts";
import type { Colour, Screen } from "../output.ts";
import { age } from "../status/columns.ts";

export interface Explanation {
  chain: Link;
  causes: Cause[];
  hub: HubHealth;
  /** What the caller may not read. */
  unread: string[];
}

type Line = [text: string, colour?: Colour];

const colours: Record<Grade, Colour | undefined> = {
  error: "red",
  warning: "yellow",
  wait: "yellow",
  intended: undefined,
};

/** A shorter text may be part of another by chance. */
const leastRepeated = 16;

/** Remembers what has been said. Lines are made from the root up, so that it is the root that gets to say a thing. */
class Once {
  readonly #said: string[] = [];

  /** The text without its repeats. Empty if it has nothing new. */
  say(text: string): string {
    const known = this.#said.toSorted((one, other) => other.length - one.length);
    if (text.length >= leastRepeated) this.#said.push(text);
    if (text.length >= leastRepeated && known.some((each) => each.includes(text))) return "";
    return known.reduce((rest, each) => rest.replaceAll(each, "(see below)"), text);
  }

  /** A detail is worth a line only if all of it is new. */
  details(texts: readonly string[]): string[] {
    return texts.filter((text) => this.say(text) === text);
  }
}

function linksIn(link: Link): Link[] {
  return [link, ...link.because.flatMap(linksIn)];
}

function titleOf({ object, claim }: Pick<Link, "object" | "claim">): string {
  return claim ? `${object} of claim ${claim}` : object;
}

function causeLines({ chain, causes }: Explanation, once: Once): Line[] {
  const links = linksIn(chain);
  const alike = new Map<string, Cause[]>();
  for (const cause of causes) {
    const key = JSON.stringify([cause.reason, cause.message, cause.fix]);
    alike.set(key, [...(alike.get(key) ?? []), cause]);
  }
  for (const { message } of causes) once.say(message);
  return [...alike.values()].flatMap((all): Line[] => {
    const [{ object, grade, reason, message, fix }] = all as [Cause];
    const details = once.details(links.find((link) => link.object === object)?.details ?? []);
    return [
      [`Cause: ${all.map(titleOf).join(", ")}: ${reason}: ${message}`, colours[grade]],
      ...details.map((detail): Line => [`  ${detail}`]),
      ...(fix ? [[`  Fix: ${fix}`] satisfies Line] : []),
    ];
  });
}

function chainLines({ chain, causes }: Explanation, once: Once, nowMs: number): Line[] {
  const shown = new Set<string>();

  function linesOf(link: Link, depth: number): Line[] {
    const { object, state, troubles, details, because } = link;
    const title = `${"  ".repeat(depth)}${depth > 0 ? "-> " : ""}${titleOf(link)}`;
    const key = JSON.stringify(link);
    if (shown.has(key)) return [[`${title} (as above)`, "bold"]];
    shown.add(key);
    const behind = because.flatMap((each) => linesOf(each, depth + 1));
    const indent = "  ".repeat(depth) + (depth > 0 ? "   " : "  ");
    const cause = causes.find((each) => each.object === object);
    const own = troubles.map(({ grade, reason, message, since }): Line => {
      const text = cause?.message === message ? "" : once.say(message);
      return [`${indent}${reason}${since ? `, for ${age(since, nowMs)}` : ""}${text && `: ${text}`}`, colours[grade]];
    });
    const more = cause ? [] : once.details(details).map((detail): Line => [indent + detail]);
    return [[`${title}${state && ` (${state})`}`, "bold"], ...own, ...more, ...behind];
  }

  return linesOf(chain, 0);
}

function doubtsOf({ causes, hub, unread }: Explanation): Line[] {
  const lines: Line[] = [];
  const isSure = hub.state !== "down" && unread.length === 0;
  if (causes.length === 0)
    lines.push(isSure ? ["Nothing is wrong with it.", "green"] : ["Nothing is known to be wrong with it."]);
  if (hub.state === "down") {
    const why = causes.some(({ object }) => object === "hub") ? "." : `: ${hub.message}`;
    lines.push([`The hub seems to be down, so statuses are what it last wrote${why}`, "red"]);
  }
  if (hub.state === "unknown")
    lines.push([`Whether the hub runs, and so keeps statuses current, is not known: ${hub.message}`]);
  return [...lines, ...unread.map((message): Line => [`Not read: ${message}`, "yellow"])];
}

export function describeExplanation(explanation: Explanation, screen: Screen, nowMs: number): string {
  const once = new Once();
  const causes = causeLines(explanation, once);
  const lines: Line[] = [...chainLines(explanation, once, nowMs), [""], ...causes, ...doubtsOf(explanation)];
  return lines.map(([text, colour]) => screen.paint(colour, printable(text))).join("\n");
}
