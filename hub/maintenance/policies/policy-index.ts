import { parseDuration } from "../../../api/duration.ts";
import type { MaintenancePolicy, Spread } from "../../../api/kinds/maintenance-policy.ts";
import { matchesSelector } from "../../../api/label-selector.ts";
import { nextOpening, Schedule } from "../../../api/maintenance-windows.ts";
import { type KubeObject, timestamp } from "../../../api/object.ts";
import type { ClosureReason } from "../../../api/reasons/policies.ts";
import { boundsProblem } from "../../maintenance-limits.ts";

// Which policies bind which node. It is worked out when a policy or a label changes, so that a decision costs no more
// than one look-up for each node, however many policies there are.

/** Why a policy lets no request in, however much room there is. */
export interface Closure {
  reason: ClosureReason;
  policy: string;
  message: string;
  /** For a window or a freeze: when all the node's policies are next open, if they ever are. */
  opensAt?: number;
}

/** The nodes of one policy that have one value of a spread's label. */
export interface Domain {
  limit: SpreadLimit;
  /** Undefined for the nodes without the label. */
  value: string | undefined;
  size: number;
}

export interface SpreadLimit extends Spread {
  policy: string;
  domains: Map<string | undefined, Domain>;
}

export interface Policy {
  name: string;
  source: MaintenancePolicy;
  /** Exactly one of these two is set. */
  schedule?: Schedule;
  problem?: string;
  spreads: SpreadLimit[];
  /** How many nodes it selects. */
  size: number;
}

/** What the CRD refuses, in case the installed one does not. Throws a RangeError that names the field. */
function checkLimits({ spec: { spread = [], reboot } }: MaintenancePolicy): void {
  for (const [at, limit] of spread.entries()) {
    const problem = boundsProblem({ maxUnavailable: limit.maxUnavailable });
    if (problem) throw new RangeError(`spec.spread[${at}].${problem}`);
    if (limit.maxUnavailable === undefined && limit.maxDomains === undefined) {
      throw new RangeError(`spec.spread[${at}] has neither maxUnavailable nor maxDomains`);
    }
  }
  try {
    if (reboot?.timeout !== undefined) parseDuration(reboot.timeout);
  } catch (cause) {
    throw new RangeError(`spec.reboot.timeout: ${(cause as Error).message}`, { cause });
  }
}

function policyOf(source: MaintenancePolicy): Policy {
  const { name } = source.metadata;
  try {
    checkLimits(source);
    const spreads = source.spec.spread?.map((spread) => ({ ...spread, policy: name, domains: new Map() })) ?? [];
    return { name, source, schedule: new Schedule(source.spec), spreads, size: 0 };
  } catch (error) {
    if (!(error instanceof RangeError)) throw error;
    return { name, source, problem: error.message, spreads: [], size: 0 };
  }
}

/** The policies of a node. Nodes with the same ones share it, and so the answers about their times. */
export class PolicySet {
  readonly policies: readonly Policy[];
  readonly schedules: Schedule[];
  #known: { from: number; until: number; closure: Closure | undefined } | undefined;

  constructor(policies: readonly Policy[]) {
    this.policies = policies;
    this.schedules = policies.flatMap(({ schedule }) => schedule ?? []);
  }

  /** By their specs and the time alone. */
  closureAt(now: number): Closure | undefined {
    if (!this.#known || now < this.#known.from || now >= this.#known.until) {
      const until = Math.min(...this.schedules.map((schedule) => schedule.at(now).until));
      this.#known = { from: now, until, closure: this.#invalid() ?? this.#closed(now) };
    }
    return this.#known.closure;
  }

  #invalid(): Closure | undefined {
    const { name: policy, problem } = this.policies.find((each) => each.problem) ?? {};
    if (policy === undefined) return undefined;
    return { reason: "InvalidSpec", policy, message: `MaintenancePolicy ${policy} admits nothing: ${problem}` };
  }

  #closed(now: number): Closure | undefined {
    const { name: policy, schedule } = this.policies.find((each) => each.schedule?.at(now).isOpen === false) ?? {};
    if (policy === undefined || !schedule) return undefined;
    const { freeze } = schedule.at(now);
    const opensAt = nextOpening(this.schedules, now)?.start;
    const named = freeze?.name ? ` (${freeze.name})` : "";
    const state = freeze ? `is frozen until ${timestamp(freeze.end)}${named}` : "has no window open";
    const next =
      opensAt === undefined
        ? `the windows of ${this.policies.map(({ name }) => name).join(" and ")} are never open together`
        : `the next window opens at ${schedule.describe(opensAt)}`;
    const message = `MaintenancePolicy ${policy} ${state}; ${next}`;
    return { reason: freeze ? "Frozen" : "OutsideWindow", policy, message, opensAt };
  }
}

/** Shared by the nodes that no policy tells apart. */
export interface Placement {
  set: PolicySet;
  domains: Domain[];
  key: string;
  size: number;
}

export class PolicyIndex {
  /** In order of name. */
  readonly policies: readonly Policy[];
  readonly #sets = new Map<string, PolicySet>();
  readonly #placements = new Map<string, Placement>();
  readonly #byNode = new Map<string, Placement>();

  constructor(policies: Iterable<MaintenancePolicy>, nodes: Iterable<KubeObject>) {
    this.policies = [...policies].map(policyOf).sort((left, right) => (left.name < right.name ? -1 : 1));
    if (this.policies.length > 0) for (const node of nodes) this.setNode(node.metadata.name, node);
  }

  /** Undefined for a node that no policy selects. */
  placementOf(node: string): Placement | undefined {
    return this.#byNode.get(node);
  }

  policiesOf(node: string): readonly Policy[] {
    return this.#byNode.get(node)?.set.policies ?? [];
  }

  /** The first moment after `now` at which any window or freeze may begin or end. */
  nextChange(now: number): number {
    return Math.min(...this.policies.flatMap(({ schedule }) => schedule?.at(now).until ?? []));
  }

  /** For a Node that has come, gone or been labelled. */
  setNode(name: string, node: KubeObject | undefined): void {
    const former = this.#byNode.get(name);
    this.#byNode.delete(name);
    if (former) this.#count(former, -1);
    const placement = node && this.#place(node.metadata.labels ?? {});
    if (!placement) return;
    this.#byNode.set(name, placement);
    this.#count(placement, 1);
  }

  #count(placement: Placement, change: number): void {
    for (const counted of [placement, ...placement.domains, ...placement.set.policies]) counted.size += change;
    if (placement.size === 0) this.#placements.delete(placement.key);
    for (const { size, limit, value } of placement.domains) if (size === 0) limit.domains.delete(value);
  }

  #place(labels: Record<string, string>): Placement | undefined {
    const policies = this.policies.filter(({ source }) => matchesSelector(source.spec.nodeSelector ?? {}, labels));
    if (policies.length === 0) return undefined;
    const limits = policies.flatMap(({ spreads }) => spreads);
    const values = limits.map(({ topologyKey: key }) => (Object.hasOwn(labels, key) ? labels[key] : undefined));
    const names = policies.map(({ name }) => name).join();
    const key = names + JSON.stringify(values);
    const known = this.#placements.get(key);
    if (known) return known;
    const set = this.#sets.get(names) ?? new PolicySet(policies);
    const domains = limits.map((limit, at) => {
      const domain = limit.domains.get(values[at]) ?? { limit, value: values[at], size: 0 };
      limit.domains.set(domain.value, domain);
      return domain;
    });
    const placement = { set, domains, key, size: 0 };
    this.#sets.set(names, set);
    this.#placements.set(key, placement);
    return placement;
  }
}
