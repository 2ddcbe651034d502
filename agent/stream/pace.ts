/** As in gRPC, each pause is 1.6 times the last, give or take a fifth. */
const [growth, jitter] = [1.6, 0.2];
/** A tenth of gRPC's, as it takes the place of the attempt that gRPC makes at once. */
const firstPauseMs = 100;
/** gRPC goes on to 120 s, but a hub that has just started waits only 30 s for its agents. */
const longestPauseMs = 20_000;
/** For so long after a change of leader, pauses stop growing at the third. */
const brisk = { forMs: 3000, pauseMs: firstPauseMs * growth ** 2 };

export const handshakeTimeoutMs = 45_000;

/** How an attempt at a stream ended. */
export interface Ending {
  lastedMs: number;
  /** Since the hub's welcome, if the connection was then cut. Absent if none came, or the hub itself ended the stream. */
  cutAfterMs?: number;
}

/** When the agent dials the hub, and how long it gives each attempt. */
export class Pace {
  readonly #nowMs: () => number;
  #movedAt = Number.NEGATIVE_INFINITY;
  #turnMs = 0;
  #pauseMs = firstPauseMs;

  constructor(nowMs: () => number) {
    this.#nowMs = nowMs;
  }

  /**
   * The Service follows a new leader a moment after we hear of it. Until then a connection is refused, or goes to the
   * old leader and hangs. So attempts are brisk at first, and grow more patient in case the hub is merely busy.
   */
  leaderMoved(turnMs = 0): void {
    this.#movedAt = this.#nowMs();
    this.#turnMs = Math.min(turnMs, longestPauseMs);
    this.#pauseMs = firstPauseMs;
  }

  /** Each agent dials a new leader at the turn that the last one gave it. All at once, most would give up unanswered. */
  untilTurnMs(): number {
    return Math.max(0, this.#movedAt + this.#turnMs - this.#nowMs());
  }

  /** For the handshakes of the attempt that begins now. A late turn may find many others still waiting. */
  connectMs(): number {
    return Math.min(handshakeTimeoutMs, Math.max(1000, 3 * (this.#nowMs() - this.#movedAt)) + 10 * this.#turnMs);
  }

  /**
   * A short stream that was cut shows that the hub was well, and the back-off starts afresh. One that the hub ended does
   * not: two agents of one node replace each other's streams, and must slow down.
   *
   * If the first attempt fails too, the hub is likely away for all. The next pause then grows to the node's turn, or a
   * large fleet would make its first few attempts, and their DNS lookups, all in one second. In a failover the node has
   * waited for its turn already.
   */
  pauseAfter({ lastedMs, cutAfterMs = 0 }: Ending, turnMs = 0): number {
    if (lastedMs > 10_000 || cutAfterMs >= 100) this.#pauseMs = firstPauseMs;
    const sinceMoveMs = this.#nowMs() - this.#movedAt;
    const pauseMs = Math.min(this.#pauseMs, sinceMoveMs < brisk.forMs ? brisk.pauseMs : longestPauseMs);
    const isFailingOver = sinceMoveMs < this.#turnMs + brisk.forMs;
    this.#pauseMs = Math.max(pauseMs * growth, isFailingOver ? 0 : turnMs);
    return pauseMs * (1 + jitter * (2 * Math.random() - 1));
  }
}
