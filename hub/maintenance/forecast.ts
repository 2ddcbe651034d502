import type { MaintenancePolicy } from "../../api/kinds/maintenance-policy.ts";
import type { NodeMaintenance } from "../../api/kinds/node-maintenance.ts";
import { annotationOf, maintenanceAnnotations } from "../../api/maintenance.ts";
import { objectKey } from "../../api/object.ts";
import { policyConditions } from "../../api/reasons/policies.ts";
import type { Node } from "../../kube/nodes.ts";
import type { MaintenanceLimit, NodeChooser } from "../maintenance-limits.ts";
import { type AdmissionInput, chooserFor, planAdmissions } from "./admission-plan.ts";
import type { Obstacle } from "./obstacle.ts";
import { type Closure, type Policy, PolicyIndex } from "./policies/policy-index.ts";
import { rebootStops, stopFor } from "./reboots/reboot-plan.ts";
import { holdsSlot, isQueued, recorded } from "./request-state.ts";

/** All that the admitter reads, as it is now. */
export interface MaintenanceState extends Pick<AdmissionInput, "clusterLimit"> {
  limits: readonly MaintenanceLimit[];
  nodes: readonly Node[];
  requests: readonly NodeMaintenance[];
  policies: readonly MaintenancePolicy[];
  now: number;
}

const maxIdleWaits = 32;

/** What the hub last heard from the policy's queries. */
function holdIn({ name, source }: Policy): Closure | undefined {
  const { reason, message = "" } = policyConditions.open.find(source.status?.conditions) ?? {};
  return reason === "Held" || reason === "QueryFailed" ? { reason, message, policy: name } : undefined;
}

function givenBack({ metadata }: Node, request: NodeMaintenance, wasCordoned: boolean): Node {
  const { [maintenanceAnnotations.copy]: _, ...annotations } = metadata.annotations ?? {};
  const noted = annotationOf(request, "wasUnschedulable");
  return { metadata: { ...metadata, annotations }, spec: { unschedulable: noted ? noted === "true" : wasCordoned } };
}

/**
 * Plays the admitter's own decisions forward. Nobody knows how long the work takes, so it takes none: each maintenance
 * ends well, the oldest first, and time passes only while all wait for a window. Each time is thus the earliest.
 */
export class AdmissionForecast {
  readonly index: PolicyIndex;
  now: number;
  /** Why each request that is still queued waited at the last `admit`, by key. */
  waits: ReadonlyMap<string, Obstacle> = new Map();
  readonly #state: MaintenanceState;
  readonly #nodes: Map<string, Node>;
  readonly #holders: NodeMaintenance[];
  readonly #queued: Set<NodeMaintenance>;
  /** Alerts and stopped reboots hold for as long as anything else can go on. */
  #areHoldsOver = false;
  /** How many windows have opened since the last admission. */
  #idleWaits = 0;

  constructor(state: MaintenanceState) {
    const age = ({ metadata }: NodeMaintenance): string => String(metadata.creationTimestamp);
    this.#state = state;
    this.now = state.now;
    this.index = new PolicyIndex(state.policies, state.nodes);
    this.#nodes = new Map(state.nodes.map((node) => [node.metadata.name, node]));
    this.#holders = state.requests.filter(holdsSlot).sort((left, right) => (age(left) < age(right) ? -1 : 1));
    this.#queued = new Set(state.requests.filter(isQueued));
  }

  get queued(): ReadonlySet<NodeMaintenance> {
    return this.#queued;
  }

  get chooser(): NodeChooser | undefined {
    const input = this.#input();
    return input.policies && chooserFor(input.policies, input);
  }

  add(request: NodeMaintenance): void {
    this.#queued.add(request);
  }

  withdraw(request: NodeMaintenance): void {
    this.#queued.delete(request);
  }

  /** Those that fit now. */
  admit(): NodeMaintenance[] {
    const { admit, waits } = planAdmissions(this.#input());
    this.waits = waits;
    if (admit.length > 0) this.#idleWaits = 0;
    for (const request of admit) this.#queued.delete(request);
    this.#holders.push(...admit);
    return admit;
  }

  /** Ends the oldest maintenance, and gives its request. */
  finishOldest(): NodeMaintenance | undefined {
    const request = this.#holders.shift();
    const node = request && this.#nodes.get(request.spec.nodeName);
    if (node) this.#nodes.set(node.metadata.name, givenBack(node, request, node.spec?.unschedulable === true));
    return request;
  }

  /** With nothing under way, lets the holds end or else the next window open. False if waiting would not help. */
  wait(): boolean {
    if (!this.#areHoldsOver) {
      this.#areHoldsOver = true;
      return true;
    }
    const openings = [...this.#queued].map(({ metadata }) => this.waits.get(objectKey(metadata))?.closure?.opensAt);
    const next = openings.reduce<number>((least, at) => Math.min(least, at ?? least), Number.POSITIVE_INFINITY);
    // Requests that no budget ever fits would otherwise go from one window to the next for good.
    if (!Number.isFinite(next) || ++this.#idleWaits > maxIdleWaits) return false;
    this.now = next;
    return true;
  }

  #input(): AdmissionInput {
    const { clusterLimit, limits, nodes, now } = this.#state;
    const stops = this.#areHoldsOver ? [] : rebootStops(nodes, now);
    const holdOn = (policy: Policy): Closure | undefined => (this.#areHoldsOver ? undefined : holdIn(policy));
    return {
      holders: this.#holders,
      queued: [...this.#queued],
      nodes: this.#nodes,
      clusterLimit,
      limits,
      policies: this.index.policies.length > 0 ? { index: this.index, now: this.now, holdOn } : undefined,
      vetoOf: (request) => stopFor(request, stops),
      pinnedBudgetsOf: (request) => recorded(request, "pinnedBudgets"),
      problemOf: () => undefined,
    };
  }
}

export interface Turn {
  request: NodeMaintenance;
  /** Undefined for one that nothing in sight would admit, or that lies past `atMost`. */
  notBefore?: number;
  /** Why it waits now, or why it has no turn. */
  waitsFor?: string;
}

/** The queued requests in the order in which they will go, as far as `atMost`, and then the rest. */
export function forecastQueue(state: MaintenanceState, atMost: number): Turn[] {
  const forecast = new AdmissionForecast(state);
  const turns: Turn[] = [];
  let first: ReadonlyMap<string, Obstacle> | undefined;
  const turnOf = (request: NodeMaintenance, waits = first): Turn => ({
    request,
    waitsFor: waits?.get(objectKey(request.metadata))?.message,
  });
  while (forecast.queued.size > 0 && turns.length < atMost) {
    const admitted = forecast.admit();
    first ??= forecast.waits;
    turns.push(...admitted.map((request) => ({ ...turnOf(request), notBefore: forecast.now })));
    if (!forecast.finishOldest() && !forecast.wait()) break;
  }
  const waits = turns.length < atMost ? forecast.waits : first;
  return [...turns, ...[...forecast.queued].map((request) => turnOf(request, waits))];
}
