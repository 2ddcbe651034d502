import type { NodeRollout, RolloutCounts } from "../../api/kinds/node-rollout.ts";
import { isRestored } from "../../api/rollout.ts";
import { MultiMap } from "../../kube/multi-map.ts";
import { boundsOf } from "./settings.ts";
import type { Action, Phase, Step } from "./step.ts";

/** A step, and whether the node's pool is paused. */
export interface Entry extends Step {
  isFrozen: boolean;
}

export interface Move {
  node: string;
  action: Action;
}

type Queue = "Urgent" | "Next" | "UrgentToLeave" | "NextToLeave" | "Acting" | "Unused" | "Frozen";
type Shelf = Phase | Queue | "InFlight" | "Withdrawing" | "AwaitsPods" | "Outdated";

const inFlight: Phase[] = ["Draining", "Progressing", "Releasing", "Soaking"];

/** Where `planMoves` looks for the node. */
function queuesOf({ phase, isFrozen, isUrgent, action, unused, withdrawal }: Entry): Queue[] {
  if (isFrozen) return inFlight.includes(phase) || phase === "Waiting" ? ["Frozen"] : [];
  if (phase === "Waiting") return [isUrgent ? "Urgent" : "Next"];
  if (withdrawal === "Queued") return [isUrgent ? "UrgentToLeave" : "NextToLeave"];
  return [...(action ? ["Acting" as const] : []), ...(unused ? ["Unused" as const] : [])];
}

function shelvesOf(entry: Entry): Shelf[] {
  const { phase, awaitsPods, withdrawal, isOutdated } = entry;
  const shelves: Shelf[] = [inFlight.includes(phase) ? "InFlight" : phase, ...queuesOf(entry)];
  if (awaitsPods && phase !== "Failed") shelves.push("AwaitsPods");
  if (withdrawal === "UnderWay") shelves.push("Withdrawing");
  if (isOutdated) shelves.push("Outdated");
  return shelves;
}

/** The step of every node of a rollout, kept so that a change to one node costs no look at the others. */
export class Board {
  readonly #entries = new Map<string, Entry>();
  readonly #shelves = new MultiMap();
  /** Shelves in reverse order of name. Nodes that have left one are dropped when they are met. */
  readonly #sorted = new Map<Shelf, string[]>();

  get(node: string): Entry | undefined {
    return this.#entries.get(node);
  }

  set(node: string, entry: Entry): void {
    const former = this.#entries.get(node);
    const [before, after] = [former ? shelvesOf(former) : [], shelvesOf(entry)];
    for (const shelf of before) if (!after.includes(shelf)) this.#shelves.delete(shelf, node);
    for (const shelf of after.filter((each) => !before.includes(each))) {
      this.#shelves.add(shelf, node);
      this.#sorted.delete(shelf);
    }
    this.#entries.set(node, entry);
    if (entry.phase !== "Out" || entry.action) return;
    this.#entries.delete(node);
    for (const shelf of after) this.#shelves.delete(shelf, node);
  }

  count(shelf: Shelf): number {
    return this.#shelves.get(shelf).size;
  }

  /** In order of name. */
  first(shelf: Shelf, count: number): [string, Entry][] {
    const members = this.#shelves.get(shelf);
    const sorted = this.#sorted.get(shelf) ?? [...members].sort().reverse();
    this.#sorted.set(shelf, sorted);
    const found: string[] = [];
    while (found.length < count && sorted.length > 0) {
      const node = sorted.pop() ?? "";
      if (members.has(node)) found.push(node);
    }
    sorted.push(...[...found].reverse());
    return found.map((node) => [node, this.#entries.get(node) as Entry]);
  }

  get counts(): RolloutCounts {
    const covered = {
      succeeded: this.count("Succeeded"),
      inFlight: this.count("InFlight"),
      waiting: this.count("Waiting"),
      failed: this.count("Failed"),
      blocked: this.count("Blocked"),
    };
    const total = Object.values(covered).reduce((sum, count) => sum + count);
    const outdated = this.count("Outdated") || undefined;
    return { total, ...covered, outdated, skipped: this.count("Skipped"), leaving: this.count("Leaving") };
  }
}

export function isHalted(rollout: NodeRollout, { total, failed }: RolloutCounts): boolean {
  return failed > boundsOf(rollout, total).failures;
}

export function isPaused(rollout: NodeRollout): boolean {
  return rollout.spec.paused === true || isRestored(rollout);
}

/**
 * Requests that would drain a node for nothing. Queued ones also step back while pinned pods are down, since the
 * budget that the returning node frees would admit them at once.
 */
function takenBack(board: Board, rollout: NodeRollout): Move[] {
  // An admitted request only looks unused while its work is yet to be restored.
  const halted = isHalted(rollout, board.counts) && !isRestored(rollout);
  if (!halted && !isPaused(rollout) && board.count("AwaitsPods") === 0) return [];
  return board
    .first("Unused", Number.POSITIVE_INFINITY)
    .filter(([, { phase, unused }]) => phase !== "Failed" && (halted || unused === "Queued"))
    .map(([node]) => ({ node, action: { type: "Release" } }));
}

function beginnings(board: Board, rollout: NodeRollout, atMost: number): [string, Entry][] {
  const { total, inFlight: taken } = board.counts;
  const room = board.count("AwaitsPods") > 0 ? 0 : Math.min(atMost, boundsOf(rollout, total).concurrency - taken);
  const urgent = board.first("Urgent", room);
  return [...urgent, ...board.first("Next", room - urgent.length)];
}

/** They have slots of their own, so that a node which cannot answer keeps the work from no other. */
function leavers(board: Board, rollout: NodeRollout, atMost: number): [string, Entry][] {
  const { total, leaving } = board.counts;
  const room = Math.min(atMost, boundsOf(rollout, total + leaving).concurrency - board.count("Withdrawing"));
  const urgent = board.first("UrgentToLeave", room);
  return [...urgent, ...board.first("NextToLeave", room - urgent.length)];
}

/** What to do now, across the nodes. The moves may be made in any order, and all at once. */
export function planMoves(board: Board, rollout: NodeRollout, atMost: number): Move[] {
  const withdrawals = takenBack(board, rollout);
  if (withdrawals.length > 0) return withdrawals.slice(0, atMost);
  const paused = isPaused(rollout);
  const mayAdvance = !paused && !isHalted(rollout, board.counts);
  const isAllowed = ({ phase, action, isAdvance }: Entry): boolean => {
    if (phase === "Blocked" && isRestored(rollout)) return false;
    return isAdvance ? mayAdvance : !paused || (action?.type !== "DeleteWork" && action?.type !== "PrepareDeletion");
  };
  const acting = board.first("Acting", mayAdvance ? atMost : Number.POSITIVE_INFINITY);
  return [...acting, ...beginnings(board, rollout, atMost), ...leavers(board, rollout, atMost)]
    .flatMap(([node, entry]) => (entry.action && isAllowed(entry) ? [{ node, action: entry.action }] : []))
    .slice(0, 2 * atMost);
}
