import type { NodeMaintenance } from "../../api/kinds/node-maintenance.ts";
import { isUrgent } from "../../api/maintenance.ts";
import { objectKey } from "../../api/object.ts";
import { isNotReady, type Node } from "../../kube/nodes.ts";
import { boundsProblem, countOf, type MaintenanceLimit, type NodeChooser } from "../maintenance-limits.ts";
import { unreleasedCopyOn } from "./cordon.ts";
import { type Obstacle, type Use, usedUp } from "./obstacle.ts";
import { PolicyBudget, type PolicyInput } from "./policies/policy-plan.ts";
import { hasBegun, holdsSlot, wasAdmitted } from "./request-state.ts";

export function whyUnavailable(node: Node): string | undefined {
  if (isNotReady(node)) return "not Ready";
  return node.spec?.unschedulable ? "cordoned" : undefined;
}

/** One limit, and how much of it is used. */
class Budget {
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

  get unavailable(): ReadonlyMap<string, Use> {
    return this.#unavailable;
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

/**
 * Upstream's order: requestors with something under way, then those with the fewest requests queued, then the oldest.
 * Urgent ones go before them. Before all goes one that had been admitted and lost its status, as its work may have begun.
 */
export function ranked(queued: readonly NodeMaintenance[], holders: readonly NodeMaintenance[]): NodeMaintenance[] {
  const underWay = new Set(holders.map(({ spec }) => spec.requestorID));
  const counts = new Map<string, number>();
  for (const { spec } of queued) counts.set(spec.requestorID, (counts.get(spec.requestorID) ?? 0) + 1);
  const entries = queued.map((request) => {
    const { requestorID, nodeName } = request.spec;
    const bonus =
      (wasAdmitted(request) ? 10_000 : 0) + (isUrgent(request) ? 5000 : 0) + (underWay.has(requestorID) ? 1000 : 0);
    return {
      request,
      score: bonus + 100 - Math.min(100, counts.get(requestorID) ?? 0),
      // A space sorts before every character of a name, so this compares field by field.
      tieBreak: [request.metadata.creationTimestamp, nodeName, requestorID, objectKey(request.metadata)].join(" "),
    };
  });
  entries.sort((left, right) => right.score - left.score || (left.tieBreak < right.tieBreak ? -1 : 1));
  return entries.map(({ request }) => request);
}

export interface AdmissionInput {
  holders: readonly NodeMaintenance[];
  queued: readonly NodeMaintenance[];
  nodes: { get(name: string): Node | undefined; values(): Iterable<Node> };
  clusterLimit: Omit<MaintenanceLimit, "nodes">;
  limits: readonly MaintenanceLimit[];
  /** Absent where there is no MaintenancePolicy. */
  policies?: PolicyInput;
  /** Why a request could not be carried out, so that no other cause is worth naming. */
  vetoOf?(request: NodeMaintenance): string | undefined;
  /** The disruption budgets of the pods pinned to the request's node, as far as they are known. */
  pinnedBudgetsOf(request: NodeMaintenance): readonly string[];
  /** What keeps a request out, whatever the budgets say. */
  problemOf(request: NodeMaintenance): string | undefined;
}

export interface AdmissionPlan {
  /** They fit all together, beside the holders. */
  admit: NodeMaintenance[];
  /** Why each of the others waits, by key and in the order of the queue. */
  waits: Map<string, Obstacle>;
}

/** A node keeps its slot if its request went without the checks. */
function leftBehindOn(node: Node): Use | undefined {
  const key = unreleasedCopyOn(node)?.request;
  if (!key) return undefined;
  const cure = `if it is well, run: kubectl uncordon ${node.metadata.name}`;
  return { cause: `${key}, which was removed before the node was checked; ${cure}` };
}

/** Whether windows, freezes and holds do not apply to it. Work that has begun is finished. */
export function isExempt(request: NodeMaintenance, node: Node | undefined): boolean {
  return isUrgent(request) || hasBegun(request) || unreleasedCopyOn(node)?.request === objectKey(request.metadata);
}

/** What the policies alone hold against a request. Urgency passes no mistake in one, since that may hide any limit. */
export function closureFor(
  budget: PolicyBudget | undefined,
  request: NodeMaintenance,
  node: Node,
): Obstacle | undefined {
  const closed = budget?.closureOn(node.metadata.name);
  if (!closed || !isExempt(request, node)) return closed;
  return closed.closure?.reason === "InvalidSpec" && !hasBegun(request) ? closed : undefined;
}

/** Walks the whole queue, so that a request that does not fit holds up none behind it. */
export function planAdmissions(input: AdmissionInput): AdmissionPlan {
  const { nodes, clusterLimit, limits, queued } = input;
  const plan: AdmissionPlan = { admit: [], waits: new Map() };
  if (queued.length === 0) return plan;
  const existing = (names: Iterable<string>): Node[] => [...names].flatMap((name) => nodes.get(name) ?? []);
  const cluster = new Budget(clusterLimit, nodes.values());
  const budgets = [cluster, ...limits.map((limit) => new Budget(limit, existing(limit.nodes)))];
  const policies = input.policies && new PolicyBudget(input.policies, cluster.unavailable);
  const holderOfNode = new Map<string, string>();
  const holderOfPinned = new Map<string, { node: string; key: string }>();

  function take(request: NodeMaintenance): void {
    const [node, key] = [request.spec.nodeName, objectKey(request.metadata)];
    holderOfNode.set(node, key);
    for (const budget of [...budgets, policies]) budget?.take(node, { cause: key, request: key });
    for (const name of input.pinnedBudgetsOf(request)) holderOfPinned.set(name, { node, key });
  }

  function sharedBudget(name: string): Obstacle | undefined {
    const holder = holderOfPinned.get(name);
    if (!holder) return undefined;
    const message = `pods pinned here and to ${holder.node} (${holder.key}) share disruption budget ${name}`;
    return { message, behind: [holder.key] };
  }

  function lackOfRoom(request: NodeMaintenance): Obstacle | undefined {
    const node = request.spec.nodeName;
    return (
      budgets.map((budget) => budget.obstacle(node)).find(Boolean) ??
      policies?.spreadObstacle(node) ??
      input.pinnedBudgetsOf(request).map(sharedBudget).find(Boolean)
    );
  }

  function obstacle(request: NodeMaintenance): Obstacle | undefined {
    const name = request.spec.nodeName;
    const [node, holder] = [nodes.get(name), holderOfNode.get(name)];
    if (!node) return { message: `node ${name} does not exist` };
    if (holder) return { message: `node ${name} is held by ${holder}`, behind: [holder] };
    return (
      saying(input.vetoOf?.(request)) ??
      closureFor(policies, request, node) ??
      lackOfRoom(request) ??
      saying(input.problemOf(request))
    );
  }

  for (const node of nodes.values()) {
    // Where the request is still there, that takes over below.
    const use = leftBehindOn(node);
    if (use) for (const budget of budgets) budget.take(node.metadata.name, use);
  }
  const holders = input.holders.filter(({ spec }) => nodes.get(spec.nodeName));
  holders.forEach(take);
  for (const request of ranked(queued, holders)) {
    const why = obstacle(request);
    if (why) {
      plan.waits.set(objectKey(request.metadata), why);
    } else {
      plan.admit.push(request);
      take(request);
    }
  }
  return plan;
}

function saying(message: string | undefined): Obstacle | undefined {
  return message ? { message } : undefined;
}

/** For a requestor that may take its nodes in any order. Only the policies are asked: other budgets favour no zone. */
export function chooserFor(
  policies: PolicyInput,
  { nodes, holders }: Pick<AdmissionInput, "nodes" | "holders">,
): NodeChooser {
  return (candidates, count, { isUrgent: passesClosures }) => {
    const budget = new PolicyBudget(policies, new Budget({ name: "all" }, nodes.values()).unavailable);
    const held = new Set(holders.filter(holdsSlot).map(({ spec }) => spec.nodeName));
    for (const { spec } of holders) budget.take(spec.nodeName, { cause: "under maintenance" });
    const chosen: string[] = [];
    for (const node of candidates) {
      if (chosen.length >= count) break;
      if (held.has(node) || (!passesClosures && budget.closureOn(node)) || budget.spreadObstacle(node)) continue;
      budget.take(node, { cause: "chosen" });
      chosen.push(node);
    }
    return chosen;
  };
}
