import type { Clock } from "../../kube/clock.ts";
import type { Failure, Note } from "./move-plan.ts";

const patienceMs = 60_000;

/** How long a move's stopped pods wait for a node or a connection, before they are let back on the source. */
export class Patience {
  readonly #clock: Clock;
  #sinceMs: number | undefined;

  constructor(clock: Clock) {
    this.#clock = clock;
  }

  /** It runs out for as long as there is a holdup. */
  leftMs(holdup: Note | undefined): number {
    if (!holdup) this.renew();
    else this.#sinceMs ??= this.#clock.elapsed();
    return this.#sinceMs === undefined ? patienceMs : this.#sinceMs + patienceMs - this.#clock.elapsed();
  }

  renew(): void {
    this.#sinceMs = undefined;
  }
}

export function gaveUp(holdup: Note): Failure {
  return { reason: "TargetFailed", message: `the stopped pods had waited for a minute: ${holdup.message}` };
}
