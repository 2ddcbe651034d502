import { counted, someOf } from "../../../api/wording.ts";
import { countOf } from "../../maintenance-limits.ts";
import { type Obstacle, type Use, usedUp } from "../obstacle.ts";
import type { Closure, Domain, Placement, Policy, PolicyIndex, PolicySet, SpreadLimit } from "./policy-index.ts";

export interface PolicyInput {
  index: PolicyIndex;
  now: number;
  /** What the policy's queries last said, if that holds requests back. */
  holdOn(policy: Policy): Closure | undefined;
}

function nameOf({ limit, value }: Domain): string {
  return value === undefined ? `the nodes without ${limit.topologyKey}` : `${limit.topologyKey}=${value}`;
}

function append<Key, Value>(lists: Map<Key, Value[]>, key: Key, value: Value): number {
  const list = lists.get(key);
  if (!list) lists.set(key, [value]);
  return list ? list.push(value) : 1;
}

/** What the policies allow in one decision. Its answers are kept, as thousands of requests get the same few. */
export class PolicyBudget {
  readonly #input: PolicyInput;
  /** By node. */
  readonly #unavailable = new Map<string, Use>();
  readonly #unavailableIn = new Map<Domain, string[]>();
  readonly #touched = new Map<SpreadLimit, Domain[]>();
  /** Unavailable nodes that are not yet in the two above. Most decisions end at a window or at another budget. */
  readonly #uncounted: [string, Placement][] = [];
  readonly #closures = new Map<PolicySet, Obstacle | undefined>();
  readonly #refusals = new Map<Domain | SpreadLimit, Obstacle>();
  /** No room comes back within one decision, so a domain that was full stays full. */
  readonly #fullIn = new Map<Placement, Domain>();

  /** `unavailable` is by node. */
  constructor(input: PolicyInput, unavailable: Iterable<[string, Use]> = []) {
    this.#input = input;
    for (const [node, use] of unavailable) this.take(node, use);
  }

  /** The node is down, cordoned or under maintenance. */
  take(node: string, use: Use): void {
    const placement = this.#input.index.placementOf(node);
    if (!placement) return;
    if (!this.#unavailable.has(node)) this.#uncounted.push([node, placement]);
    this.#unavailable.set(node, use);
  }

  /** The window, freeze, hold or mistake that keeps the node's requests out. */
  closureOn(node: string): Obstacle | undefined {
    const set = this.#input.index.placementOf(node)?.set;
    if (!set) return undefined;
    if (!this.#closures.has(set)) {
      const closure =
        set.closureAt(this.#input.now) ?? set.policies.map((each) => this.#input.holdOn(each)).find(Boolean);
      this.#closures.set(set, closure && { message: closure.message, closure });
    }
    return this.#closures.get(set);
  }

  /** As with any budget, a node that is unavailable already needs no room. */
  spreadObstacle(node: string): Obstacle | undefined {
    const placement = this.#input.index.placementOf(node);
    if (!placement || this.#unavailable.has(node)) return undefined;
    this.#count();
    const full =
      this.#fullIn.get(placement) ?? placement.domains.find((each) => this.#isFull(each) || this.#isBarred(each));
    if (!full) return undefined;
    this.#fullIn.set(placement, full);
    const subject = this.#isFull(full) ? full : full.limit;
    const refusal =
      this.#refusals.get(subject) ?? (subject === full ? this.#whyFull(full) : this.#whyBarred(full.limit));
    this.#refusals.set(subject, refusal);
    return refusal;
  }

  #count(): void {
    for (let next = this.#uncounted.pop(); next; next = this.#uncounted.pop()) {
      const [node, { domains }] = next;
      for (const domain of domains) {
        if (append(this.#unavailableIn, domain, node) === 1) append(this.#touched, domain.limit, domain);
      }
    }
  }

  #isFull(domain: Domain): boolean {
    const used = this.#unavailableIn.get(domain)?.length ?? 0;
    return used >= countOf(domain.limit.maxUnavailable, domain.size, Math.floor);
  }

  /** While too many domains are touched already, none of them loses a further node either. */
  #isBarred(domain: Domain): boolean {
    const { maxDomains } = domain.limit;
    if (maxDomains === undefined) return false;
    const touched = this.#touched.get(domain.limit)?.length ?? 0;
    return touched + (this.#unavailableIn.has(domain) ? 0 : 1) > maxDomains;
  }

  #usesIn(domain: Domain): [string, Use][] {
    return (this.#unavailableIn.get(domain) ?? []).map((node) => [node, this.#unavailable.get(node) as Use]);
  }

  #whyFull(domain: Domain): Obstacle {
    const { policy, maxUnavailable } = domain.limit;
    const allowed = `${countOf(maxUnavailable, domain.size, Math.floor)} of ${counted(domain.size, "node")}`;
    const limit = `MaintenancePolicy ${policy} allows ${allowed} to be unavailable among ${nameOf(domain)} (maxUnavailable ${maxUnavailable})`;
    return usedUp(limit, "used", this.#usesIn(domain));
  }

  #whyBarred(limit: SpreadLimit): Obstacle {
    const { policy, topologyKey, maxDomains = 0 } = limit;
    const touched = this.#touched.get(limit) ?? [];
    const values = someOf(touched.map(({ value }) => value ?? "(no label)").sort());
    const allowed = `MaintenancePolicy ${policy} allows ${counted(maxDomains, "value")} of ${topologyKey} at a time (maxDomains)`;
    const uses = touched.flatMap((domain) => this.#usesIn(domain));
    return usedUp(allowed, `taken in ${values}`, uses);
  }
}
