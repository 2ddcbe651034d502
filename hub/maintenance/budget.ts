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

/** Why a request waits. */
export interface Obstacle {
  message: string;
  /** The keys of the first few requests that use up what it waits for. */
  behind?: string[];
}

/** What makes a node count against a limit, in words, and the key of the request if it is one. */
interface Use {
  cause: string;
  request?: string;
}

const usesNamed = 5;

/** One limit, and how much of it is used. */
export class Budget {
  readonly #limit: Omit<MaintenanceLimit, "nodes">;
  readonly #nodes = new Set<string>();
  /** Both by node. */
  readonly #active = new Map<string, Use>();
  readonly #unavailable = new Map<string, Use>();
  /** The same for every request that waits, of which there can be thousands. */
  #refusals: { closed?: Obstacle; full?: Obstacle; noHeadroom?: Obstacle } | undefined;

  constructor(limit: Omit<MaintenanceLimit, "nodes">, nodes: Iterable<Node>) {
    this.#limit = limit;
    for (const node of nodes) {
      this.#nodes.add(node.metadata.name);
      const cause = whyUnavailable(node);
      if (cause) this.#unavailable.set(node.metadata.name, { cause });
    }
  }

  take(node: string, use: Use): void {
    if (!this.#nodes.has(node)) return;
    this.#active.set(node, use);
    this.#unavailable.set(node, use);
    this.#refusals = undefined;
  }

  /** Why the node cannot be admitted. One that has a slot needs no other, and one that is unavailable no headroom. */
  obstacle(node: string): Obstacle | undefined {
    if (!this.#nodes.has(node)) return undefined;
    this.#refusals ??= { closed: this.#whyClosed(), full: this.#whyFull(), noHeadroom: this.#whyNoHeadroom() };
    const { closed, full, noHeadroom } = this.#refusals;
    return (
      closed ?? (this.#active.has(node) ? undefined : full) ?? (this.#unavailable.has(node) ? undefined : noHeadroom)
    );
  }

  #whyClosed(): Obstacle | undefined {
    const { name, paused, maxParallelOperations, maxUnavailable } = this.#limit;
    const problem = boundsProblem(this.#limit);
    if (problem) return { message: `${name} admits nothing: ${problem}` };
    if (paused) return { message: `${name} is paused` };
    if (countOf(maxUnavailable, 100, Math.floor) === 0) return { message: `${name} is paused: maxUnavailable is 0` };
    if (countOf(maxParallelOperations, 100, Math.ceil) > 0) return undefined;
    return { message: `${name} admits nothing: maxParallelOperations is 0` };
  }

  #whyFull(): Obstacle | undefined {
    const { name, maxParallelOperations } = this.#limit;
    const slots = countOf(maxParallelOperations, this.#nodes.size, Math.ceil);
    if (this.#active.size < slots) return undefined;
    return usedUp(`${name} allows ${slots} at a time (maxParallelOperations)`, "held", this.#active);
  }

  #whyNoHeadroom(): Obstacle | undefined {
    const { name, maxUnavailable } = this.#limit;
    const allowed = countOf(maxUnavailable, this.#nodes.size, Math.floor);
    if (this.#unavailable.size < allowed) return undefined;
    const limit = `${name} allows ${allowed} of ${this.#nodes.size} nodes to be unavailable (maxUnavailable ${maxUnavailable})`;
    return usedUp(limit, "used", this.#unavailable);
  }
}

function usedUp(limit: string, verb: string, uses: ReadonlyMap<string, Use>): Obstacle {
  const sorted = [...uses].sort(([left], [right]) => (left < right ? -1 : 1));
  const named = sorted.map(([node, { cause }]) => `${node} (${cause})`);
  return {
    message: uses.size > 0 ? `${limit}, ${verb} by ${someOf(named, usesNamed)}` : limit,
    behind: sorted.flatMap(([, { request }]) => request ?? []).slice(0, usesNamed),
  };
}
