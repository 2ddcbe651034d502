import type { NodeRollout, RolloutCounts } from "../../api/kinds/node-rollout.ts";
import { isUrgent as passesWindows } from "../../api/maintenance.ts";
import { isRestored } from "../../api/rollout.ts";
import { MultiMap } from "../../kube/multi-map.ts";
import type { NodeChooser } from "../maintenance-limits.ts";
import type { Action, NodePlan, Phase } from "./node-state.ts";
import { boundsOf } from "./settings.ts";

/** A plan, and whether the node's pool is paused. */
interface IndexedPlan extends NodePlan {
  isPoolPaused: boolean;
}

export interface NodeAction {
  node: string;
  action: Action;
}

type Queue = "Urgent" | "Next" | "UrgentToLeave" | "NextToLeave" | "Acting" | "Unused" | "PoolPaused";
type Bucket = Phase | Queue | "InFlight" | "Withdrawing" | "AwaitsPods" | "Outdated" | "Current" | "Unwell";

const inFlight: Phase[] = ["Draining", "Progressing", "Releasing", "Soaking"];

/** Where `nextActions` looks for the node. */
function queuesOf({ phase, isPoolPaused, isUrgent, action, unused, withdrawal }: IndexedPlan): Queue[] {
  if (isPoolPaused) return inFlight.includes(phase) || phase === "Waiting" ? ["PoolPaused"] : [];
  if (phase === "Waiting") return [isUrgent ? "Urgent" : "Next"];
  if (withdrawal === "Queued") return [isUrgent ? "UrgentToLeave" : "NextToLeave"];
  return [...(action ? ["Acting" as const] : []), ...(unused ? ["Unused" as const] : [])];
}

/** For a node that has succeeded. One with a message has lapsed since, and fails at its deadline. */
function verdictsOn({ isOutdated, message }: IndexedPlan): Bucket[] {
  return [...(isOutdated ? [] : ["Current" as const]), ...(message === undefined ? [] : ["Unwell" as const])];
}

function bucketsOf(plan: IndexedPlan): Bucket[] {
  const { phase, awaitsPods, withdrawal, isOutdated } = plan;
  const buckets: Bucket[] = [inFlight.includes(phase) ? "InFlight" : phase, ...queuesOf(plan)];
  if (awaitsPods && phase !== "Failed") buckets.push("AwaitsPods");
  if (withdrawal === "UnderWay") buckets.push("Withdrawing");
  if (isOutdated) buckets.push("Outdated");
  return phase === "Succeeded" ? [...buckets, ...verdictsOn(plan)] : buckets;
}

/** The plan of every node of a rollout, kept so that a change to one node costs no look at the others. */
export class NodePlans {
  readonly #plans = new Map<string, IndexedPlan>();
  readonly #buckets = new MultiMap();
  /** Buckets in reverse order of name. Nodes that have left one are dropped when they are met. */
  readonly #sorted = new Map<Bucket, string[]>();

  get(node: string): IndexedPlan | undefined {
    return this.#plans.get(node);
  }

  set(node: string, plan: IndexedPlan): void {
    const former = this.#plans.get(node);
    const [before, after] = [former ? bucketsOf(former) : [], bucketsOf(plan)];
    for (const bucket of before) if (!after.includes(bucket)) this.#buckets.delete(bucket, node);
    for (const bucket of after.filter((each) => !before.includes(each))) {
      this.#buckets.add(bucket, node);
      this.#sorted.delete(bucket);
    }
    this.#plans.set(node, plan);
    if (plan.phase !== "Out" || plan.action) return;
    this.#plans.delete(node);
    for (const bucket of after) this.#buckets.delete(bucket, node);
  }

  count(bucket: Bucket): number {
    return this.#buckets.get(bucket).size;
  }

  /** In order of name. */
  first(bucket: Bucket, count: number): [string, IndexedPlan][] {
    const members = this.#buckets.get(bucket);
    const sorted = this.#sorted.get(bucket) ?? [...members].sort().reverse();
    this.#sorted.set(bucket, sorted);
    const found: string[] = [];
    while (found.length < count && sorted.length > 0) {
      const node = sorted.pop();
      if (node && members.has(node)) found.push(node);
    }
    sorted.push(...[...found].reverse());
    return found.map((node) => [node, this.#plans.get(node) as IndexedPlan]);
  }

  get counts(): RolloutCounts {
    const covered = {
      succeeded: this.count("Succeeded"),
      inFlight: this.count("InFlight"),
      waiting: this.count("Waiting"),
      failed: this.count("Failed"),
      blocked: this.count("Blocked"),
    };
    const total = Object.values(covered).reduce((sum, count) => sum + count);
    const outdated = this.count("Outdated") || undefined;
    return { total, ...covered, outdated, skipped: this.count("Skipped"), leaving: this.count("Leaving") };
  }
}

export function isHalted(rollout: NodeRollout, { total, failed }: RolloutCounts): boolean {
  return failed > boundsOf(rollout, total).failures;
}

export function isPaused(rollout: NodeRollout): boolean {
  return rollout.spec.paused === true || isRestored(rollout);
}

/**
 * Requests that would drain a node for nothing. Queued ones also step back while pinned pods are down, since the
 * budget that the returning node frees would admit them at once.
 */
function cancellations(plans: NodePlans, rollout: NodeRollout): NodeAction[] {
  // An admitted request only looks unused while its work is yet to be restored.
  const halted = isHalted(rollout, plans.counts) && !isRestored(rollout);
  if (!halted && !isPaused(rollout) && plans.count("AwaitsPods") === 0) return [];
  return plans
    .first("Unused", Number.POSITIVE_INFINITY)
    .filter(([, { phase, unused }]) => phase !== "Failed" && (halted || unused === "Queued"))
    .map(([node]) => ({ node, action: { type: "EndMaintenance" } }));
}

/** What holds a rollout back beside its `maxConcurrency`. */
export interface Pace {
  /** How many nodes may have the present template, in a canary step. */
  quota?: number;
  /** For a rollout that drains, where there are MaintenancePolicies. */
  choose?: NodeChooser;
}

type Entry = [node: string, plan: IndexedPlan];

/**
 * Nodes that the policies would admit go first, and take the place of queued requests that they would not. Where there
 * are too few of them the others still queue, so that the wait is seen and explained.
 */
function chosenToStart(plans: NodePlans, room: number, choose: (nodes: string[], count: number) => string[]): Entry[] {
  const all = (bucket: Bucket): Entry[] => plans.first(bucket, Number.POSITIVE_INFINITY);
  const queued = all("Unused").filter(([, { unused, phase }]) => unused === "Queued" && phase !== "Failed");
  if (room + queued.length <= 0) return [];
  const waiting = [...all("Urgent"), ...all("Next")];
  const asks = ([, { action }]: Entry): boolean => action?.type === "RequestMaintenance";
  const drained = waiting.filter((entry) => !asks(entry));
  const candidates = [...queued, ...waiting.filter(asks)].map(([node]) => node);
  const chosen = new Set(choose(candidates, room + queued.length - drained.length));
  const preferred = [...drained, ...waiting.filter(([node]) => chosen.has(node))];
  const free = Math.max(0, room);
  const others = waiting.filter((entry) => asks(entry) && !chosen.has(entry[0]));
  const displaced = queued.filter(([node]) => !chosen.has(node)).slice(0, Math.max(0, preferred.length - free));
  return [
    ...[...preferred, ...others].slice(0, free),
    ...displaced.map(([node, plan]): Entry => [node, { ...plan, action: { type: "EndMaintenance" } }]),
  ];
}

function nextToStart(plans: NodePlans, rollout: NodeRollout, atMost: number, pace: Pace): Entry[] {
  const { quota = Number.POSITIVE_INFINITY, choose } = pace;
  const { total, inFlight: taken, waiting } = plans.counts;
  if (plans.count("AwaitsPods") > 0 || waiting === 0) return [];
  const room = Math.min(atMost, boundsOf(rollout, total).concurrency - taken, quota - plans.count("Current") - taken);
  const terms = { isUrgent: passesWindows(rollout) };
  if (choose) return chosenToStart(plans, room, (nodes, count) => choose(nodes, count, terms));
  const urgent = plans.first("Urgent", room);
  return [...urgent, ...plans.first("Next", room - urgent.length)];
}

/** They have slots of their own, so that a node which cannot answer keeps the work from no other. */
function nextToLeave(plans: NodePlans, rollout: NodeRollout, atMost: number): [string, IndexedPlan][] {
  const { total, leaving } = plans.counts;
  const room = Math.min(atMost, boundsOf(rollout, total + leaving).concurrency - plans.count("Withdrawing"));
  const urgent = plans.first("UrgentToLeave", room);
  return [...urgent, ...plans.first("NextToLeave", room - urgent.length)];
}

/** What to do now, across the nodes. The actions may be taken in any order, and all at once. */
export function nextActions(plans: NodePlans, rollout: NodeRollout, atMost: number, pace: Pace = {}): NodeAction[] {
  const withdrawals = cancellations(plans, rollout);
  if (withdrawals.length > 0) return withdrawals.slice(0, atMost);
  const paused = isPaused(rollout);
  const mayAdvance = !paused && !isHalted(rollout, plans.counts);
  const isAllowed = ({ phase, action, isAdvance }: IndexedPlan): boolean => {
    if (phase === "Blocked" && isRestored(rollout)) return false;
    return isAdvance ? mayAdvance : !paused || (action?.type !== "DeleteWork" && action?.type !== "PrepareDeletion");
  };
  const acting = plans.first("Acting", mayAdvance ? atMost : Number.POSITIVE_INFINITY);
  const starting = mayAdvance ? nextToStart(plans, rollout, atMost, pace) : [];
  const actions = [...acting, ...starting, ...nextToLeave(plans, rollout, atMost)].flatMap(([node, plan]) =>
    plan.action && isAllowed(plan) ? [{ node, action: plan.action }] : [],
  );
  // A node has one action at a time, and the later one counts.
  return [...new Map(actions.map((each) => [each.node, each])).values()].slice(0, 2 * atMost);
}
