import { someOf } from "../../api/wording.ts";
import { isNotReady, type Node } from "../../kube/nodes.ts";
import { type Bounds, countOf, type MaintenanceLimit } from "../maintenance-limits.ts";

/** Upstream's CRD lets any string through. */
export function boundsProblem({ maxParallelOperations, maxUnavailable }: Bounds): string | undefined {
  const isValid = (bound: number | string): boolean => (typeof bound === "number" ? bound >= 0 : /^\d+%$/.test(bound));
  const [name, bound] =
    Object.entries({ maxParallelOperations, maxUnavailable }).find(([, each]) => !isValid(each ?? 0)) ?? [];
  return name && `${name} is ${JSON.stringify(bound)}, which is neither a number of nodes nor a percentage`;
}

export function whyUnavailable(node: Node): string | undefined {
  if (isNotReady(node)) return "not Ready";
  return node.spec?.unschedulable ? "cordoned" : undefined;
}

/** One limit, and how much of it is used. */
export class Budget {
  readonly #limit: Omit<MaintenanceLimit, "nodes">;
  readonly #nodes = new Set<string>();
  /** By node: the request that holds it, and why it is unavailable. */
  readonly #active = new Map<string, string>();
  readonly #unavailable = new Map<string, string>();
  /** The same for every request that waits, of which there can be thousands. */
  #refusals: { closed?: string; full?: string; noHeadroom?: string } | undefined;

  constructor(limit: Omit<MaintenanceLimit, "nodes">, nodes: Iterable<Node>) {
    this.#limit = limit;
    for (const node of nodes) {
      this.#nodes.add(node.metadata.name);
      const why = whyUnavailable(node);
      if (why) this.#unavailable.set(node.metadata.name, why);
    }
  }

  take(node: string, holder: string): void {
    if (!this.#nodes.has(node)) return;
    this.#active.set(node, holder);
    this.#unavailable.set(node, holder);
    this.#refusals = undefined;
  }

  /** Why the node cannot be admitted. One that has a slot needs no other, and one that is unavailable no headroom. */
  obstacle(node: string): string | undefined {
    if (!this.#nodes.has(node)) return undefined;
    this.#refusals ??= { closed: this.#whyClosed(), full: this.#whyFull(), noHeadroom: this.#whyNoHeadroom() };
    const { closed, full, noHeadroom } = this.#refusals;
    const why =
      closed ?? (this.#active.has(node) ? undefined : full) ?? (this.#unavailable.has(node) ? undefined : noHeadroom);
    return why && `${this.#limit.name} ${why}`;
  }

  #whyClosed(): string | undefined {
    const { paused, maxParallelOperations, maxUnavailable } = this.#limit;
    const problem = boundsProblem(this.#limit);
    if (problem) return `admits nothing: ${problem}`;
    if (paused) return "is paused";
    if (countOf(maxUnavailable, 100, Math.floor) === 0) return "is paused: maxUnavailable is 0";
    return countOf(maxParallelOperations, 100, Math.ceil) === 0
      ? "admits nothing: maxParallelOperations is 0"
      : undefined;
  }

  #whyFull(): string | undefined {
    const slots = countOf(this.#limit.maxParallelOperations, this.#nodes.size, Math.ceil);
    if (this.#active.size < slots) return undefined;
    return `allows ${slots} at a time (maxParallelOperations), held by ${described(this.#active)}`;
  }

  #whyNoHeadroom(): string | undefined {
    const { maxUnavailable } = this.#limit;
    const allowed = countOf(maxUnavailable, this.#nodes.size, Math.floor);
    if (this.#unavailable.size < allowed) return undefined;
    const used = this.#unavailable.size > 0 ? `, used by ${described(this.#unavailable)}` : "";
    return `allows ${allowed} of ${this.#nodes.size} nodes to be unavailable (maxUnavailable ${maxUnavailable})${used}`;
  }
}

function described(causes: ReadonlyMap<string, string>): string {
  return someOf([...causes].map(([node, cause]) => `${node} (${cause})`).sort(), 5);
}
