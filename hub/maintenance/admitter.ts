import { jsonEqual } from "../../api/json.ts";
import type { NodeMaintenance } from "../../api/kinds/node-maintenance.ts";
import { annotationOf, isUrgent } from "../../api/maintenance.ts";
import { objectKey } from "../../api/object.ts";
import { nodeMaintenances } from "../../api/resources.ts";
import { isSweptAway } from "../../kube/built-in.ts";
import { messageOf } from "../../kube/log.ts";
import { type Node, nodes } from "../../kube/nodes.ts";
import { WorkQueue } from "../../kube/work-queue.ts";
import { type DisruptionBudget, disruptionBudgets } from "../../kube/workload-kinds.ts";
import type { HubContext } from "../context.ts";
import type { NodeChooser } from "../maintenance-limits.ts";
import {
  type AdmissionInput,
  type AdmissionPlan,
  chooserFor,
  closureFor,
  isExempt,
  planAdmissions,
  whyUnavailable,
} from "./admission-plan.ts";
import { unreleasedCopyOn, withCopy } from "./cordon.ts";
import { budgetsOfPinned, type PinnedPod, type PodReader } from "./node-pods.ts";
import type { Obstacle } from "./obstacle.ts";
import type { OperatorConfig } from "./operator-config.ts";
import { podRulesOf } from "./pod-rules.ts";
import type { Policies } from "./policies/policies.ts";
import type { Policy } from "./policies/policy-index.ts";
import { PolicyBudget } from "./policies/policy-plan.ts";
import type { Reboots } from "./reboots/reboots.ts";
import { holdsSlot, isQueued, recorded } from "./request-state.ts";

interface AdmitterOptions {
  config: OperatorConfig;
  podReader: PodReader;
  policies: Policies;
  reboots: Reboots;
  /** Resolves when every cache that a decision reads has synced. */
  whenSynced: Promise<unknown>;
  /** Told of a request that has been admitted, or that waits for another cause than before. */
  notify(key: string): void;
}

/** What was found when it was a request's turn. An old one can keep a request out, but only a fresh one lets it in. */
interface Preflight {
  pinned: PinnedPod[];
  problem?: string;
}

const preflightsAtOnce = 16;
const preflightRetryMs = 5000;
/** How long after its queries were clear a request may still be admitted. */
const clearanceLastsMs = 10_000;
/** Each handover changes the message of the whole queue. Those writes are spread out, to leave room for the next node's. */
const messageSpacingMs = 50;
/** In a long queue they also stand back after an admission, for as long as an idle node may take to become Ready. */
const longQueue = 10;
const rightOfWayMs = 500;

function requestFacts(request: NodeMaintenance | undefined): string | undefined {
  if (!request) return undefined;
  const facts = [request.metadata.generation, holdsSlot(request), isQueued(request), isUrgent(request)];
  return [...facts, annotationOf(request, "skipStuckPodsAfter")].join();
}

function nodeFacts(node: Node | undefined): string | undefined {
  return node && [whyUnavailable(node), unreleasedCopyOn(node)?.request].join();
}

function budgetFacts(budget: DisruptionBudget | undefined): string {
  return [budget?.metadata.generation, budget?.status?.expectedPods].join();
}

/**
 * The one place where requests are admitted. It writes nothing. It grants a slot in memory, and counts that grant until
 * the cache shows the request past Pending or gone, so neither a late cache nor a lost answer frees a slot that is taken.
 */
export class Admitter {
  readonly #context: HubContext;
  readonly #options: AdmitterOptions;
  readonly #passes: WorkQueue;
  readonly #messages: WorkQueue;
  readonly #preflights = new Map<string, Preflight>();
  readonly #grants = new Map<string, { pinned: PinnedPod[]; grantedAt: number }>();
  #announced: ReadonlyMap<string, Obstacle> = new Map();
  #messagesResumeAt = 0;
  /** Undefined once something that it was made from has changed. */
  #plan: AdmissionPlan | undefined;

  constructor(context: HubContext, options: AdmitterOptions) {
    const { scope } = context;
    this.#context = context;
    this.#options = options;
    this.#passes = new WorkQueue(scope, {
      name: "admission",
      workers: 1,
      after: options.whenSynced,
      handle: () => this.#pass(),
    });
    this.#messages = new WorkQueue(scope, {
      name: "admission messages",
      workers: 1,
      handle: async (key) => {
        while (this.#announced.size > longQueue && scope.clock.elapsed() < this.#messagesResumeAt) {
          await scope.sleep(this.#messagesResumeAt - scope.clock.elapsed());
        }
        if (!this.#announced.has(key)) return;
        options.notify(key);
        await scope.sleep(messageSpacingMs);
      },
    });
    this.#follow();
    context.maintenanceLimits.adviser = { chooser: () => this.#chooser() };
  }

  /** The pods pinned to the request's node, if it has been granted a slot. */
  grantOf(key: string): PinnedPod[] | undefined {
    return this.#grants.get(key)?.pinned;
  }

  /** Whether a grant that is yet to be written has outlived its window, or the answers to its holds. */
  hasLapsed(request: NodeMaintenance, node: Node): boolean {
    const { grantedAt = 0 } = this.#grants.get(objectKey(request.metadata)) ?? {};
    const isOld = this.#context.scope.clock.elapsed() - grantedAt > clearanceLastsMs;
    if (isOld && this.#holdsOver(request).length > 0) return true;
    const input = this.#options.policies.input(() => undefined);
    return closureFor(input && new PolicyBudget(input), request, node) !== undefined;
  }

  /** For a grant that is known not to have been written. */
  revoke(key: string): void {
    if (this.#grants.delete(key)) this.#changed();
  }

  waitOf(key: string): Obstacle | undefined {
    return this.#currentPlan().waits.get(key);
  }

  /** Why a request that does not exist would wait, if it were made now. */
  async wouldWait(request: NodeMaintenance, pinned: PinnedPod[]): Promise<string | undefined> {
    await this.#askHolds([request]);
    return this.#planFor({ request, pinned }).waits.get(objectKey(request.metadata))?.message;
  }

  #follow(): void {
    const { scope, informers, maintenanceLimits } = this.#context;
    const subscriptions = [
      maintenanceLimits.onChange(() => this.#changed()),
      this.#options.config.onChange(() => this.#changed()),
      this.#options.policies.onChange(() => this.#changed()),
      this.#options.reboots.onChange(() => this.#changed()),
      informers.of(nodes).onChange((name, after, before) => {
        if (!after) this.#revokeGrantsFor(name);
        if (nodeFacts(after) !== nodeFacts(before)) this.#changed();
      }),
      informers.of(nodeMaintenances).onChange((key, after, before) => {
        if (requestFacts(after) === requestFacts(before)) return;
        this.#preflights.delete(key);
        if (!after || !isQueued(after)) this.#grants.delete(key);
        this.#changed();
      }),
      informers.of(disruptionBudgets).onChange((name, after, before) => {
        if (budgetFacts(after) === budgetFacts(before)) return;
        for (const [key, preflight] of this.#preflights) {
          if (budgetsOfPinned(preflight.pinned).includes(name)) this.#forget(key, preflight);
        }
      }),
    ];
    for (const unsubscribe of subscriptions) scope.defer(unsubscribe);
  }

  #revokeGrantsFor(node: string): void {
    const requests = this.#context.informers.of(nodeMaintenances);
    for (const key of this.#grants.keys()) if (requests.get(key)?.spec.nodeName === node) this.#grants.delete(key);
  }

  #changed(): void {
    this.#plan = undefined;
    this.#passes.add("pass");
  }

  #forget(key: string, preflight: Preflight): void {
    if (this.#preflights.get(key) !== preflight) return;
    this.#preflights.delete(key);
    this.#changed();
  }

  #currentPlan(): AdmissionPlan {
    this.#plan ??= this.#planFor();
    return this.#plan;
  }

  #holds(request: NodeMaintenance): boolean {
    return holdsSlot(request) || this.#grants.has(objectKey(request.metadata));
  }

  /** A hold's last answer counts however old it is. Otherwise a node that was passed over would at once look free again. */
  #chooser(): NodeChooser | undefined {
    const { informers } = this.#context;
    const { policies } = this.#options;
    const input = policies.input((policy) => policies.holds.lastOn(policy));
    if (!input) return undefined;
    const holders = [...informers.of(nodeMaintenances).values()].filter((request) => this.#holds(request));
    return chooserFor(input, { nodes: informers.of(nodes), holders });
  }

  #planFor(imagined?: { request: NodeMaintenance; pinned: PinnedPod[] }): AdmissionPlan {
    const { informers, maintenanceLimits } = this.#context;
    const requests = [...informers.of(nodeMaintenances).values(), ...(imagined ? [imagined.request] : [])];
    const { config, policies, reboots } = this.#options;
    const holds = (request: NodeMaintenance): boolean => this.#holds(request);
    const preflightOf = (request: NodeMaintenance): Preflight | undefined =>
      request === imagined?.request ? imagined : this.#preflights.get(objectKey(request.metadata));
    const limits = maintenanceLimits.all();
    const unread = [!limits && "every pool's limits", !policies.synced && "the MaintenancePolicies"].find(Boolean);
    const input: AdmissionInput = {
      holders: requests.filter(holds),
      queued: requests.filter((request) => isQueued(request) && !holds(request)),
      nodes: informers.of(nodes),
      clusterLimit: config.clusterLimit,
      limits: limits ?? [],
      policies: policies.input(),
      vetoOf: reboots.vetoes(),
      pinnedBudgetsOf: (request) => [
        ...recorded(withCopy(request, informers.of(nodes).get(request.spec.nodeName)), "pinnedBudgets"),
        ...budgetsOfPinned((this.#grants.get(objectKey(request.metadata)) ?? preflightOf(request))?.pinned ?? []),
      ],
      problemOf: (request) => (unread ? `the hub has not yet read ${unread}` : preflightOf(request)?.problem),
    };
    return planAdmissions(input);
  }

  async #pass(): Promise<void> {
    const candidates = this.#currentPlan().admit.slice(0, preflightsAtOnce);
    if (candidates.length > 0) {
      await Promise.all(candidates.map((request) => this.#preflight(request)));
      const asked = await this.#askHolds(candidates);
      // Anything may have changed meanwhile, so the decision is made again, and acted on without a pause.
      const checked = new Set(candidates.map(({ metadata }) => objectKey(metadata)));
      for (const request of this.#planFor().admit) {
        const key = objectKey(request.metadata);
        if (checked.has(key) && this.#holdsOver(request).every((policy) => asked.has(policy))) this.#grant(key);
      }
      this.#changed();
    }
    const { waits } = this.#currentPlan();
    for (const [key, why] of waits) if (!jsonEqual(this.#announced.get(key), why)) this.#messages.add(key);
    this.#announced = waits;
    this.#keepAsking(waits);
    if (this.#options.policies.index.policies.length > 0) this.#context.maintenanceLimits.adviceChanges.emit();
  }

  /** The policies whose queries must be clear before the request is admitted. */
  #holdsOver(request: NodeMaintenance): Policy[] {
    const { nodeName } = request.spec;
    if (isExempt(request, this.#context.informers.of(nodes).get(nodeName))) return [];
    return this.#options.policies.index.policiesOf(nodeName).filter(({ source }) => source.spec.holdWhile?.length);
  }

  async #askHolds(requests: readonly NodeMaintenance[]): Promise<Set<Policy>> {
    const asked = new Set(requests.flatMap((request) => this.#holdsOver(request)));
    await Promise.all([...asked].map((policy) => this.#options.policies.holds.ask(policy)));
    return asked;
  }

  #keepAsking(waits: ReadonlyMap<string, Obstacle>): void {
    const { index, holds } = this.#options.policies;
    const awaited = new Set<string>();
    for (const { closure } of waits.values()) {
      if (closure?.reason === "Held" || closure?.reason === "QueryFailed") awaited.add(closure.policy);
    }
    holds.keepAsking(index.policies.filter(({ name }) => awaited.has(name)));
  }

  #grant(key: string): void {
    const preflight = this.#preflights.get(key);
    if (!preflight) return;
    this.#grants.set(key, { pinned: preflight.pinned, grantedAt: this.#context.scope.clock.elapsed() });
    this.#messagesResumeAt = this.#context.scope.clock.elapsed() + rightOfWayMs;
    this.#context.scope.log.info({ request: key }, "maintenance admitted");
    this.#options.notify(key);
  }

  async #preflight(request: NodeMaintenance): Promise<void> {
    const { scope, client, informers } = this.#context;
    const { podReader } = this.#options;
    const [key, node] = [objectKey(request.metadata), request.spec.nodeName];
    const preflight: Preflight = { pinned: [] };
    try {
      const [rules, isDoomed, pods] = await Promise.all([
        podRulesOf(request),
        // Such a sweep deletes requests one by one, and each would hand its slot to the next, which would start to evict.
        isSweptAway(client, nodeMaintenances, request.metadata.namespace),
        podReader.podsOn(node),
      ]);
      preflight.problem = isDoomed ? "its namespace or the NodeMaintenance CRD is being deleted" : rules.problem;
      if (!preflight.problem) preflight.pinned = await podReader.pinnedAmong(pods, node);
    } catch (err) {
      scope.signal.throwIfAborted();
      scope.log.warn({ err, request: key }, "node's pods not read");
      preflight.problem = `the hub cannot read the node's pods and their volumes: ${messageOf(err)}`;
      scope.spawn("preflight retry", () => scope.sleep(preflightRetryMs).then(() => this.#forget(key, preflight)));
    }
    const now = informers.of(nodeMaintenances).get(key);
    const isSame = now?.metadata.uid === request.metadata.uid && requestFacts(now) === requestFacts(request);
    if (isSame) this.#preflights.set(key, preflight);
  }
}
