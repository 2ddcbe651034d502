import { status } from "@grpc/grpc-js";
import { sha256 } from "../../api/names.ts";
import { timestamp } from "../../api/object.ts";
import type { Fleet } from "../../diagnosis/problems.ts";
import { backoffMs } from "../../kube/clock.ts";
import { messageOf } from "../../kube/log.ts";
import type { Scope } from "../../kube/scope.ts";
import type { Change, StatusKind } from "../../proto/status-service.ts";
import { silentScope } from "../client.ts";
import type { Connection } from "../connection.ts";
import { documentOf, type Screen, screenOf } from "../output.ts";
import { interruption } from "../terminal.ts";
import { allKinds, checkFilter, fleetOf, gapsIn } from "./fleet.ts";
import { type Line, render, type View } from "./screen.ts";
import { reportOf, type StatusOptions, viewOf } from "./status.ts";
import { HubError, type StatusClient, withHub } from "./status-client.ts";

type Held = Map<StatusKind, Map<string, object>>;

/** Trying again would meet the same answer. */
function isFinal(error: unknown): boolean {
  return error instanceof HubError && [status.PERMISSION_DENIED, status.INVALID_ARGUMENT].includes(error.code);
}

/** As when a hub that has just started is still listing a large kind. */
function isPassing(error: unknown): boolean {
  return error instanceof HubError && [status.UNAVAILABLE, status.DEADLINE_EXCEEDED].includes(error.code);
}

/** The items of each kind that has not changed since they were sorted. */
const sorted = new WeakMap<Map<string, object>, object[]>();

function inOrder(items: Map<string, object> = new Map()): object[] {
  const all =
    sorted.get(items) ?? [...items].sort(([left], [right]) => (left < right ? -1 : 1)).map(([, item]) => item);
  sorted.set(items, all);
  return [...all];
}

function take(held: Held, change: Change): void {
  const { kind, name } = change;
  const items = held.get(kind);
  if (!items) return;
  sorted.delete(items);
  const item = change[(kind.charAt(0).toLowerCase() + kind.slice(1)) as Uncapitalize<StatusKind>];
  if (item) items.set(name, item);
  else items.delete(name);
}

/** The fleet as a watch of the hub tells it. While the hub is away it stays as it was, and says since when. */
export class LiveFleet {
  /** Counts the changes. Zero until the first whole state has come. */
  version = 0;
  lost: { sinceMs: number; why: string } | undefined;
  readonly #scope: Scope;
  readonly #node: string;
  #held: Held = new Map();
  #gaps: Fleet["gaps"] = {};

  constructor(scope: Scope, node = "") {
    this.#scope = scope;
    this.#node = node;
  }

  /** In order of name, as a list gives them. */
  get fleet(): Fleet {
    return fleetOf((kind) => inOrder(this.#held.get(kind)), this.#gaps);
  }

  /** Runs until the scope ends. It rejects if the hub cannot be had at the start, or takes the caller's right away. */
  async follow(connection: Connection): Promise<never> {
    for (let failures = 1; ; failures++) {
      // The way to the hub is worked out anew, since tokens expire and leaders change.
      const error: unknown = await connection
        .hub()
        .then((access) => withHub(access, (hub) => this.#watch(hub)))
        .catch((caught: unknown) => caught);
      this.#scope.signal.throwIfAborted();
      if (this.version === 0 || isFinal(error)) throw error;
      if (!this.lost) {
        failures = 1;
        this.version++;
      }
      this.lost = { sinceMs: this.lost?.sinceMs ?? this.#scope.clock.now(), why: messageOf(error) };
      await this.#scope.sleep(backoffMs({ baseMs: 250, maxMs: 5000 }, failures));
    }
  }

  /** Begins anew whenever a kind that the hub could not serve at first can be had. */
  async #watch(hub: StatusClient): Promise<never> {
    for (;;) {
      const late: StatusKind[] = [];
      const gaps = await gapsIn((kind) =>
        hub.probe(kind, this.#node).catch((error: unknown) => {
          if (isPassing(error)) late.push(kind);
          throw error;
        }),
      );
      const round = this.#scope.child({});
      try {
        await Promise.race([this.#receive(round, hub, gaps), ...late.map((kind) => this.#served(round, hub, kind))]);
      } finally {
        await round.close();
      }
    }
  }

  async #served(scope: Scope, hub: StatusClient, kind: StatusKind): Promise<void> {
    for (let failures = 1; ; failures++) {
      await scope.sleep(backoffMs({ baseMs: 250, maxMs: 30_000 }, failures));
      const [answer] = await Promise.allSettled([hub.probe(kind, this.#node)]);
      if (answer.status === "fulfilled") return;
    }
  }

  /** What it holds replaces the earlier state only once it is whole, so nothing seems to have gone meanwhile. */
  async #receive({ signal }: Scope, hub: StatusClient, gaps: Fleet["gaps"]): Promise<never> {
    const kinds = allKinds.filter((kind) => !gaps[kind]);
    const held: Held = new Map(kinds.map((kind) => [kind, new Map()]));
    const incomplete = new Set(kinds);
    for await (const { items, completeKinds } of hub.watch({ kinds, node: this.#node }, signal)) {
      for (const change of items) take(held, change);
      for (const kind of completeKinds) incomplete.delete(kind);
      if (incomplete.size > 0) continue;
      [this.#held, this.#gaps, this.lost] = [held, gaps, undefined];
      this.version++;
    }
    throw new Error("the hub ended the watch");
  }
}

const leastPauseMs = 200;
/** Countdowns move, and waits turn into warnings, with no word from the hub. */
const tickMs = { terminal: 1000, other: 30_000 };

function bannerOf({ lost }: LiveFleet, nowMs: number): Line {
  if (!lost) return { text: `As of ${timestamp(nowMs)}` };
  return { text: `OUT OF DATE since ${timestamp(lost.sinceMs)}, trying again: ${lost.why}`, colour: "red" };
}

/**
 * A line that wrapped, as wide characters make one do, or a line too many would scroll the problems out of sight.
 * Each row is cleared before it is written: afterwards, that would take the last character of a full one.
 */
function drawnOver(lines: readonly string[], { rows }: Screen): string {
  const [home, clearRow, clearBelow, noWrap, wrap] = ["H", "K", "J", "?7l", "?7h"].map((code) => `\x1b[${code}`);
  const drawn = lines.slice(0, Math.max(1, rows - 1)).map((line) => `${clearRow}${line}\n`);
  return `${home}${noWrap}${drawn.join("")}${wrap}${clearBelow}`;
}

/** A terminal is drawn over. Anything else gets a further screen or document, and only when there is news. */
function frameOf(live: LiveFleet, view: View, { output }: StatusOptions, isNews: boolean): string {
  if (output === "json" || output === "yaml") {
    const outOfDateSince = live.lost && timestamp(live.lost.sinceMs);
    return isNews ? `${documentOf({ ...reportOf(view), outOfDateSince }, output, true)}\n` : "";
  }
  const screen = screenOf(process.stdout, process.env);
  const lines = (): string[] => render(view, screen, bannerOf(live, view.nowMs));
  if (screen.isTerminal && !view.isWide) return drawnOver(lines(), screen);
  return isNews ? `${lines().join("\n")}\n\n` : "";
}

async function show(scope: Scope, live: LiveFleet, options: StatusOptions): Promise<never> {
  const { clock } = scope;
  const idleMs = tickMs[process.stdout.isTTY ? "terminal" : "other"];
  let shown = { version: 0, news: "", at: 0 };
  for (let pauseMs = 0; ; await scope.sleep(Math.max(leastPauseMs, pauseMs))) {
    const { version, lost } = live;
    const at = clock.elapsed();
    if (version === 0 || (version === shown.version && at - shown.at < idleMs)) continue;
    const view = viewOf(live.fleet, options, clock.now());
    if (shown.version === 0) checkFilter(view.fleet, options);
    // A change to a node that the filters leave out is no news.
    const news = sha256(JSON.stringify([view.fleet, view.problems, lost?.sinceMs]));
    const frame = frameOf(live, view, options, news !== shown.news);
    shown = { version, news, at };
    // A large fleet is drawn less often, and a reader that stalls is sent nothing more.
    pauseMs = 3 * (clock.elapsed() - at);
    if (frame) await scope.until(new Promise((written) => process.stdout.write(frame, written)));
  }
}

/** Runs until it is interrupted, which is no failure. */
export async function watchStatus(connection: Connection, options: StatusOptions): Promise<void> {
  const scope = silentScope();
  const interrupted = interruption();
  interrupted.addEventListener("abort", () => scope.abort());
  const live = new LiveFleet(scope, options.node);
  try {
    await scope.until(Promise.race([live.follow(connection), show(scope, live, options)]));
  } catch (error) {
    if (!interrupted.aborted) throw error;
  } finally {
    await scope.close();
  }
}
