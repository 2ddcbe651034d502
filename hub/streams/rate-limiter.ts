import { limits } from "../../api/limits.ts";
import type { AgentMessage } from "../../proto/generated/agent.ts";

/** Several times what a node reports while it applies works as fast as it can. */
const reportsPerSecond = 500;
/** A token is reviewed by the API server, where a report costs the hub alone. */
const tokenCost = 250;
/** Each report of an item that flaps can become a write to etcd. */
const flapping = { pastPerSecond: 10, cost: 25 };

/** How often each stream has reported each item in the present second. Kept for all, so that a quiet one keeps nothing. */
export class RecentReports {
  readonly #byStream = new Map<RateLimiter, Map<string, number>>();
  #second = 0;

  of(stream: RateLimiter, nowMs: number): Map<string, number> {
    const second = Math.floor(nowMs / 1000);
    if (second !== this.#second) this.#byStream.clear();
    this.#second = second;
    const counts = this.#byStream.get(stream) ?? new Map<string, number>();
    this.#byStream.set(stream, counts);
    return counts;
  }
}

/** How fast one stream may talk. A full node's first report goes at once; beyond that, the hub reads more slowly. */
export class RateLimiter {
  readonly #burstMs = ((3 * limits.itemsPerNode) / reportsPerSecond) * 1000;
  /** When all that was read will have been paid for. */
  #paidAt = Number.NEGATIVE_INFINITY;
  readonly #recent: RecentReports;

  constructor(recent: RecentReports) {
    this.#recent = recent;
  }

  /** Gives how long to read nothing more. */
  spend({ items, token }: Pick<AgentMessage, "items" | "token">, nowMs: number): number {
    const cost = Math.max(1, this.#costOf(items, nowMs)) + (token === undefined ? 0 : tokenCost);
    this.#paidAt = Math.max(this.#paidAt, nowMs) + (cost / reportsPerSecond) * 1000;
    return Math.max(0, this.#paidAt - nowMs - this.#burstMs);
  }

  #costOf(items: AgentMessage["items"], nowMs: number): number {
    const counts = this.#recent.of(this, nowMs);
    let cost = 0;
    for (const { kind, name } of items) {
      const key = `${kind}/${name}`;
      const count = (counts.get(key) ?? 0) + 1;
      counts.set(key, count);
      cost += count > flapping.pastPerSecond ? flapping.cost : 1;
    }
    return cost;
  }
}
