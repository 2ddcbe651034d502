import type { NodeAgent } from "../api/kinds/node-agent.ts";
import type { Outcome } from "../kube/controller.ts";
import { Listeners } from "../kube/listeners.ts";
import type { Logger } from "../kube/log.ts";

export type NodeStatusPart = Pick<Outcome<NodeAgent>, "status" | "conditions" | "removeConditions" | "events">;

/** Features hand their parts of a NodeAgent's status in here, so that it has one writer. */
export class NodeStatusParts {
  readonly #sources: ((agent: NodeAgent) => NodeStatusPart)[] = [];
  readonly #listeners: Listeners<[node: string]>;

  constructor(log: Logger) {
    this.#listeners = new Listeners(log);
  }

  /** A source that has not heard from the node returns `{}`, which keeps what the status says. */
  add(source: (agent: NodeAgent) => NodeStatusPart): void {
    this.#sources.push(source);
  }

  changed(node: string): void {
    this.#listeners.emit(node);
  }

  onChange(listener: (node: string) => void): () => void {
    return this.#listeners.add(listener);
  }

  of(agent: NodeAgent): NodeStatusPart {
    const parts = this.#sources.map((source) => source(agent));
    return {
      status: Object.assign({}, ...parts.map((part) => part.status)),
      conditions: parts.flatMap((part) => part.conditions ?? []),
      removeConditions: parts.flatMap((part) => part.removeConditions ?? []),
      events: parts.flatMap((part) => part.events ?? []),
    };
  }
}
