import type { NodeMaintenance } from "../../api/kinds/node-maintenance.ts";
import type { NodeRollout } from "../../api/kinds/node-rollout.ts";
import { objectKey, timestamp } from "../../api/object.ts";
import { nameWithin, type Progress, rolloutRequestor } from "../../api/rollout.ts";
import type { NodeChooser } from "../maintenance-limits.ts";
import type { NodePlan } from "./node-state.ts";
import { NodePlans, nextActions } from "./schedule.ts";
import type { Settings } from "./settings.ts";
import { type CanaryStep, hasReached, promoted, stepOf } from "./steps.ts";

/** The admitter, played forward: `AdmissionForecast` in hub/maintenance/. */
export interface Admissions {
  now: number;
  readonly chooser: NodeChooser | undefined;
  readonly waits: ReadonlyMap<string, { message: string }>;
  add(request: NodeMaintenance): void;
  withdraw(request: NodeMaintenance): void;
  admit(): NodeMaintenance[];
  finishOldest(): NodeMaintenance | undefined;
  wait(): boolean;
}

export interface NodeTurn {
  node: string;
  notBefore: number;
  /** The step that ends with this node. */
  endsStep?: CanaryStep;
}

export interface RolloutStart {
  rollout: NodeRollout;
  settings: Settings;
  progress: Progress;
  /** Of each node, as `planNode` gives it now. */
  plans: ReadonlyMap<string, NodePlan & { isPoolPaused: boolean }>;
  /** The hub's. */
  namespace: string;
}

/** Plays `nextActions` forward. Every node succeeds, the oldest first, and a manual pause is ended at once. */
export class RolloutForecast {
  readonly turns: NodeTurn[] = [];
  readonly #start: RolloutStart;
  readonly #admissions: Admissions;
  readonly #plans = new NodePlans();
  /** By node. */
  readonly #queued = new Map<string, NodeMaintenance>();
  /** The nodes that have the work and no request in the forecast, oldest first. */
  readonly #running: string[];
  readonly #admitted = new Set<NodeMaintenance>();
  #progress: Progress;

  constructor(start: RolloutStart, admissions: Admissions, atMost: number) {
    this.#start = start;
    this.#admissions = admissions;
    this.#progress = start.progress;
    for (const [node, plan] of start.plans) this.#plans.set(node, plan);
    this.#running = this.#plans.first("InFlight", Number.POSITIVE_INFINITY).map(([node]) => node);
    while (this.turns.length < atMost && this.#goOn());
  }

  /** Why the node that is next would not be admitted, however long it waited. */
  get stuckOn(): string | undefined {
    const [request] = this.#queued.values();
    return request && this.#admissions.waits.get(objectKey(request.metadata))?.message;
  }

  #goOn(): boolean {
    if (this.#begin() || this.#admit() || this.#finish() || this.#endStep()) return true;
    return this.#queued.size > 0 && this.#admissions.wait();
  }

  #set(node: string, plan: NodePlan): void {
    this.#plans.set(node, { ...plan, isPoolPaused: false });
  }

  #step(): CanaryStep | undefined {
    return stepOf(this.#start.rollout, this.#progress, this.#plans.counts.total);
  }

  #begin(): boolean {
    const { rollout, settings, plans } = this.#start;
    const pace = { quota: this.#step()?.nodes, choose: settings.maintenance && this.#admissions.chooser };
    const actions = nextActions(this.#plans, rollout, plans.size, pace).filter(
      ({ node }) => this.#queued.has(node) || this.#plans.get(node)?.phase === "Waiting",
    );
    for (const { node, action } of actions) {
      const request = this.#queued.get(node);
      if (request) this.#withdraw(node, request);
      else if (action.type === "RequestMaintenance") this.#request(node);
      else this.#running.push(this.#give(node));
    }
    return actions.length > 0;
  }

  #request(nodeName: string): void {
    const { settings, namespace } = this.#start;
    const { name, maintenance } = settings;
    const creationTimestamp = timestamp(this.#admissions.now + this.turns.length * 1000);
    const metadata = {
      name: nameWithin(name, nodeName),
      namespace,
      creationTimestamp,
      annotations: maintenance?.notes,
    };
    const request = { metadata, spec: { nodeName, requestorID: rolloutRequestor } };
    this.#queued.set(nodeName, request);
    this.#admissions.add(request);
    this.#set(nodeName, { phase: "Draining", unused: "Queued" });
  }

  #withdraw(node: string, request: NodeMaintenance): void {
    this.#queued.delete(node);
    this.#admissions.withdraw(request);
    this.#set(node, this.#start.plans.get(node) as NodePlan);
  }

  #give(node: string): string {
    this.turns.push({ node, notBefore: this.#admissions.now });
    this.#set(node, { phase: "Progressing" });
    return node;
  }

  #admit(): boolean {
    if (this.#queued.size === 0) return false;
    const admitted = this.#admissions.admit();
    for (const request of admitted.filter((each) => this.#queued.get(each.spec.nodeName) === each)) {
      this.#queued.delete(this.#give(request.spec.nodeName));
      this.#admitted.add(request);
    }
    return admitted.length > 0;
  }

  #finish(): boolean {
    const running = this.#running.shift();
    const request = running === undefined ? this.#admissions.finishOldest() : undefined;
    const node = request && this.#admitted.delete(request) ? request.spec.nodeName : running;
    if (node !== undefined) this.#set(node, { phase: "Succeeded" });
    return running !== undefined || request !== undefined;
  }

  #endStep(): boolean {
    const [step, last] = [this.#step(), this.turns.at(-1)];
    if (!step || !hasReached(this.#plans, step)) return false;
    if (last) last.endsStep = step;
    const { pausedAt = this.#admissions.now } = this.#progress;
    if (Number.isFinite(step.pauseMs)) this.#admissions.now = Math.max(this.#admissions.now, pausedAt + step.pauseMs);
    this.#progress = promoted(this.#progress);
    return true;
  }
}
