import type { NodeAgent, PendingEviction, RecentEvictions } from "../../api/kinds/node-agent.ts";
import { annotations } from "../../api/names.ts";
import { nodeConditions } from "../../api/reasons/nodes.ts";
import { nodeAgents } from "../../api/resources.ts";
import type { Informer } from "../../kube/informer.ts";
import { WorkQueue } from "../../kube/work-queue.ts";
import { evictionKind } from "../../proto/stream.ts";
import type { HubContext } from "../context.ts";
import type { NodeStatusPart } from "../node-status-parts.ts";
import type { Reports } from "../streams/reports.ts";
import {
  type BrakeThresholds,
  brakeEngages,
  byDeadline,
  countEvictions,
  pendingEviction,
  recentForMs,
  stillRecent,
  withRecent,
} from "./brake-plan.ts";

const listedEvictions = 50;
/** Works go missing in bursts. Counting waits this long, so that the start of a burst is judged with its rest. */
const burstMs = 100;

interface WorkCount {
  whenSynced: Promise<unknown>;
  size(): number;
  onChange(listener: () => void): () => void;
}

/** No agent evicts without the hub's permission. The hub gives it unless too much of the fleet would go at once. */
export class EvictionBrake {
  readonly #context: HubContext;
  readonly #thresholds: BrakeThresholds;
  readonly #works: WorkCount;
  readonly #agents: Informer<NodeAgent>;
  readonly #reports: Reports<typeof evictionKind>;
  /**
   * Nodes that have reported in full to this hub process, with the latest start among their held evictions. For the
   * others, their NodeAgent's counts stand in.
   */
  readonly #heardFrom = new Map<string, string | undefined>();
  readonly #changedNodes = new Set<string>();
  /** Of the nodes that have pending evictions, which as a rule are none. */
  readonly #counts = new Map<string, { missing: number; deletingObjects: number }>();
  /** By node, the revision of each eviction that may go ahead. */
  readonly #permits = new Map<string, Map<string, string>>();
  /** Of the nodes that have any. An eviction joins them when it is first permitted. */
  readonly #recent = new Map<string, RecentEvictions[]>();
  /** The reports that are among the recent ones, and so no longer count as pending. By node, each one's revision. */
  readonly #counted = new Map<string, Set<string>>();
  #engaged = false;

  constructor(context: HubContext, thresholds: BrakeThresholds, works: WorkCount) {
    const { scope, fleet, informers, nodeStatus } = context;
    this.#context = context;
    this.#thresholds = thresholds;
    this.#works = works;
    this.#agents = informers.of(nodeAgents);
    this.#reports = fleet.reports(evictionKind);
    const whenSynced = Promise.all([works.whenSynced, this.#agents.whenSynced]);
    const handle = (): Promise<number | undefined> => scope.sleep(burstMs).then(() => this.#decide());
    const queue = new WorkQueue(scope, { name: "eviction brake", workers: 1, after: whenSynced, handle });
    const changed = (node: string): void => {
      this.#changedNodes.add(node);
      queue.add("fleet");
    };
    fleet.serve({ kind: evictionKind, whenSynced, names: () => [], item: (node, name) => this.#permit(node, name) });
    nodeStatus.add((agent) => this.#statusPart(agent));
    scope.defer(this.#reports.onChange(changed));
    scope.defer(this.#reports.onComplete(changed));
    scope.defer(this.#agents.onChange(changed));
    scope.defer(works.onChange(() => queue.add("fleet")));
    // A permit holds for one stream only.
    scope.defer(fleet.onSession((node) => this.#permits.delete(node)));
  }

  /** A node's pending evictions, soonest first. Of a node that has not reported, those its NodeAgent lists. */
  evictionsOf(node: string): PendingEviction[] {
    const agent = this.#agents.get(node);
    if (!this.#heardFrom.has(node)) return agent?.status?.evictions ?? [];
    const brake = {
      engaged: this.#engaged,
      heldUntil: this.#heardFrom.get(node),
      confirmedUntil: agent?.metadata.annotations?.[annotations.confirmEvictions],
    };
    return [...this.#reports.of(node).values()].map((report) => pendingEviction(report, brake)).sort(byDeadline);
  }

  /** Returns when the next of the recent evictions stops counting. */
  #decide(): number | undefined {
    for (const node of this.#changedNodes) {
      this.#noteHeard(node);
      this.#recount(node);
    }
    const recent = [...this.#recent.keys()].flatMap((node) => this.#recentOf(node));
    const total = recent.reduce((sum, { count }) => sum + count, 0);
    const counts = { present: this.#works.size(), missing: 0, deletingObjects: 0, recent: total };
    for (const { missing, deletingObjects } of this.#counts.values()) {
      counts.missing += missing;
      counts.deletingObjects += deletingObjects;
    }
    const engaged = brakeEngages(counts, this.#thresholds);
    const nodes = engaged === this.#engaged ? [...this.#changedNodes] : [...this.#heardFrom.keys()];
    if (engaged !== this.#engaged) this.#context.scope.log.warn({ engaged, ...counts }, "eviction brake changed");
    this.#engaged = engaged;
    this.#changedNodes.clear();
    for (const node of nodes) {
      if (this.#heardFrom.has(node)) this.#heardFrom.set(node, countEvictions(this.evictionsOf(node)).latestHeldStart);
      this.#grant(node);
      this.#context.nodeStatus.changed(node);
    }
    const oldestMs = recent.reduce((least, { time }) => Math.min(least, Date.parse(time)), Number.POSITIVE_INFINITY);
    return recent.length > 0 ? oldestMs + recentForMs - this.#context.scope.clock.now() : undefined;
  }

  #recentOf(node: string): RecentEvictions[] {
    const confirmedUntil = this.#agents.get(node)?.metadata.annotations?.[annotations.confirmEvictions];
    return stillRecent(this.#recent.get(node) ?? [], this.#context.scope.clock.now(), confirmedUntil);
  }

  #noteHeard(node: string): void {
    if (this.#heardFrom.has(node) || !this.#reports.isComplete(node)) return;
    this.#heardFrom.set(node, this.#agents.get(node)?.status?.evictionCounts?.latestHeldStart);
  }

  #recount(node: string): void {
    const { evictionCounts, recentEvictions } = this.#agents.get(node)?.status ?? {};
    if (recentEvictions && !this.#recent.has(node)) this.#recent.set(node, recentEvictions);
    const isUncounted = ({ record }: PendingEviction): boolean => {
      const report = this.#reports.of(node).get(record);
      return !(report && this.#counted.get(node)?.has(report.revision));
    };
    const counts = this.#heardFrom.has(node)
      ? countEvictions(this.evictionsOf(node).filter(isUncounted))
      : evictionCounts;
    if (counts?.pending) this.#counts.set(node, counts);
    else this.#counts.delete(node);
  }

  #grant(node: string): void {
    const reports = this.#reports.of(node);
    const before = this.#permits.get(node) ?? new Map<string, string>();
    const permits = new Map<string, string>();
    for (const { record, held } of this.#reports.isComplete(node) ? this.evictionsOf(node) : []) {
      const report = reports.get(record);
      if (report?.status.due && !held) permits.set(record, report.revision);
    }
    this.#permits.set(node, permits);
    this.#notePermitted(node, permits);
    for (const name of new Set([...before.keys(), ...permits.keys()])) {
      if (before.get(name) !== permits.get(name)) this.#context.fleet.changed(evictionKind, node, name);
    }
  }

  #notePermitted(node: string, permits: ReadonlyMap<string, string>): void {
    if (!this.#reports.isComplete(node)) return;
    const counted = new Set<string>();
    for (const { name, revision, status } of this.#reports.of(node).values()) {
      if (this.#counted.get(node)?.has(revision)) counted.add(revision);
      else if (permits.has(name) && status.deletesObjects) {
        counted.add(revision);
        this.#recent.set(node, withRecent(this.#recentOf(node), status.startTime, this.#context.scope.clock.now()));
        this.#changedNodes.add(node);
      }
    }
    if (counted.size > 0) this.#counted.set(node, counted);
    else this.#counted.delete(node);
  }

  #permit(node: string, name: string): { intent: "Delete"; revision: string } | undefined {
    const revision = this.#permits.get(node)?.get(name);
    return revision === undefined ? undefined : { intent: "Delete", revision };
  }

  #statusPart(agent: NodeAgent): NodeStatusPart {
    if (!this.#heardFrom.has(agent.metadata.name)) return {};
    const evictions = this.evictionsOf(agent.metadata.name);
    const counts = countEvictions(evictions);
    const status = {
      evictions: evictions.length > 0 ? evictions.slice(0, listedEvictions) : undefined,
      evictionCounts: counts,
      recentEvictions: this.#recent.get(agent.metadata.name),
    };
    if (counts.held === 0)
      return { status, conditions: [nodeConditions.evictionsHeld.make(false, "NoneHeld", "the brake holds nothing")] };
    const { evictionBrakeWorks: works, evictionBrakePercent: percent } = this.#thresholds;
    const message =
      `${counts.held} evictions are held, because across the fleet more than ${works} works and ${percent}% of all ` +
      "were to lose their objects, or have in the last day. Restore the works or the hub id, or run: nodeward evictions confirm";
    const isNews = !nodeConditions.evictionsHeld.isTrue(agent.status?.conditions);
    return {
      status,
      conditions: [nodeConditions.evictionsHeld.make(true, "BrakeEngaged", message)],
      events: isNews ? [{ type: "Warning", reason: "EvictionsHeld", message }] : [],
    };
  }
}
