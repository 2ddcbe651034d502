import { type Fleet, type Problem, problemsOf } from "../../diagnosis/problems.ts";
import { Standings } from "../../diagnosis/standing.ts";
import type { StatusKind } from "../../proto/status-service.ts";
import type { Sources } from "./sources.ts";

/** One moment of the hub's fleet, judged. */
export class Model {
  readonly sources: Sources;
  readonly fleet: Fleet;
  readonly nowMs: number;
  readonly problems: Problem[];
  readonly standings: Standings;

  constructor(sources: Sources) {
    this.sources = sources;
    this.fleet = sources.fleet;
    this.nowMs = sources.nowMs;
    this.problems = problemsOf(this.fleet, this.nowMs);
    this.standings = new Standings(this.problems, this.nowMs);
  }

  /** Why these kinds are unknown, if any is. */
  gapsIn(...kinds: StatusKind[]): string[] {
    return [...new Set(kinds.flatMap((kind) => this.fleet.gaps[kind]?.message ?? []))];
  }
}

/** Works something out once for each model, unless a watch has changed since. */
export function perModel<T>(make: (model: Model) => T): (model: Model) => T {
  let last: { model: Model; version: string; value: T } | undefined;
  return (model) => {
    const version = model.sources.objectsVersion;
    if (last?.model !== model || last.version !== version) last = { model, version, value: make(model) };
    return last.value;
  };
}

export function groupedBy<T>(items: Iterable<T>, keyOf: (item: T) => string): Map<string, T[]> {
  const groups = new Map<string, T[]>();
  for (const item of items) {
    const key = keyOf(item);
    const group = groups.get(key);
    if (group) group.push(item);
    else groups.set(key, [item]);
  }
  return groups;
}

/** Some rows, and why there may be more. */
export interface Listing<T> {
  rows: T[];
  unknown: string[];
}

export function reasonsIn(...all: { unknown?: string }[]): string[] {
  return [...new Set(all.flatMap(({ unknown }) => unknown ?? []))];
}
