import { nodeAgents } from "../../api/resources.ts";
import type { HubContext } from "../context.ts";

/** After it has opened its port, how long the hub waits for agents before it calls them disconnected. */
const reconnectGraceMs = 30_000;
/** A large fleet takes longer than that to be greeted. */
const gracePerNodeMs = 40;
/** An agent whose stream was merely cut is back within half of this. */
const blipMs = 5000;

/** How sure the hub is that an agent with no stream is away. */
export class Presence {
  readonly #context: HubContext;
  /** By node, when a stream last came or went. */
  readonly #heardAt = new Map<string, number>();

  constructor(context: HubContext) {
    const { scope, fleet } = context;
    this.#context = context;
    const note = (node: string): void => void this.#heardAt.set(node, scope.clock.elapsed());
    const parked = new Set<string>();
    scope.defer(fleet.onSession(note));
    scope.defer(
      fleet.onEnrolment((node) => {
        if (parked.delete(node) || fleet.parked.has(node)) note(node);
        if (fleet.parked.has(node)) parked.add(node);
      }),
    );
  }

  get #graceLeftMs(): number {
    const enrolled = this.#context.informers.of(nodeAgents).size;
    return Math.max(reconnectGraceMs, enrolled * gracePerNodeMs) - this.#context.fleet.reachableForMs;
  }

  /** Above zero while a hub that has just started cannot tell whether the agent is there. */
  unknownForMs(node: string): number {
    return this.#heardAt.has(node) ? 0 : this.#graceLeftMs;
  }

  /** How long until `force` counts. It is infinite while the agent has a stream. */
  untilAwayMs(node: string): number {
    const { scope, fleet } = this.#context;
    if (fleet.sessions.has(node) || fleet.parked.has(node)) return Number.POSITIVE_INFINITY;
    const heardAt = this.#heardAt.get(node);
    return heardAt === undefined ? this.#graceLeftMs : heardAt + blipMs - scope.clock.elapsed();
  }
}
