import { jsonEqual, mergePatch } from "../../api/json.ts";
import type { LvmVolumeGroup } from "../../api/kinds/lvm-volume-group.ts";
import type { NodeAgent } from "../../api/kinds/node-agent.ts";
import type { NodePool } from "../../api/kinds/node-pool.ts";
import { mirrorAnnotations } from "../../api/mirrors.ts";
import { isDeleting } from "../../api/object.ts";
import { groupNameFor } from "../../api/pool-names.ts";
import { lvmVolumeGroups, nodeAgents, nodePools } from "../../api/resources.ts";
import { isRetiring } from "../../api/retirement.ts";
import { hasCode } from "../../kube/api-error.ts";
import { recordEvent } from "../../kube/events.ts";
import { messageOf } from "../../kube/log.ts";
import { passIsAbout } from "../../kube/pass-context.ts";
import type { Scope } from "../../kube/scope.ts";
import { WorkQueue } from "../../kube/work-queue.ts";
import type { HubContext } from "../context.ts";
import { gatheringMs, type PoolContext, type PoolFeature } from "../pool-context.ts";
import { type EntryPlan, type GroupWrite, mirroredPoolsOf, planLayout, type Shortfall } from "./layout-plan.ts";

/** For each member that has been looked at, what each of its groups lacks. Null for one that is Ready. */
export type LayoutFindings = ReadonlyMap<string, readonly (Shortfall | null)[]>;

interface PoolLayout {
  context: PoolContext;
  pool: NodePool;
  findings: Map<string, (Shortfall | null)[]>;
  hasNews?: boolean;
}

function agentFacts(agent: NodeAgent | undefined): unknown {
  return agent && [agent.status?.pool, isRetiring(agent)];
}

/** Gives each member the LVMVolumeGroups of its pool's `volumeGroups`. They outlive the pool. */
export class Layout implements PoolFeature {
  readonly name = "disk layout";
  readonly #hub: HubContext;
  readonly #notify: (pool: string) => void;
  readonly #layouts = new Map<string, PoolLayout>();

  constructor(hub: HubContext, notify: (pool: string) => void) {
    this.#hub = hub;
    this.#notify = notify;
  }

  start(context: PoolContext): void {
    const { informers } = this.#hub;
    const { scope, members, name } = context;
    if (name === undefined) return;
    const pool = informers.of(nodePools).get(name);
    const entries = pool?.spec.volumeGroups ?? [];
    if (!pool || entries.length === 0) return;
    const groups = informers.of(lvmVolumeGroups);
    const handle = (node: string): Promise<void> => this.#reconcile(layout, node);
    const queue = new WorkQueue(scope, { name: this.name, workers: 4, after: groups.whenSynced, handle });
    const layout: PoolLayout = { context, pool, findings: new Map() };
    this.#layouts.set(name, layout);
    scope.defer(() => this.#layouts.delete(name));

    const look = (node?: string): void => (node && members.has(node) ? queue.add(node) : undefined);
    context.onMember((node) => queue.add(node));
    for (const node of members) queue.add(node);
    scope.defer(
      informers.of(nodeAgents).onChange((node, after, before) => {
        if (!jsonEqual(agentFacts(after), agentFacts(before))) look(node);
      }),
    );
    scope.defer(
      groups.onChange((key, after, before) => {
        look((after ?? before)?.spec.local.nodeName);
        // The group of another node may have held the name that a member's needs.
        const node = key.slice(0, key.lastIndexOf("."));
        if (!after && entries.some((entry) => groupNameFor(node, entry.name) === key)) look(node);
      }),
    );
  }

  /** Undefined unless the layout runs with the pool's present spec. */
  findingsOf(pool: string): LayoutFindings | undefined {
    const layout = this.#layouts.get(pool);
    return layout?.context.scope.signal.aborted ? undefined : layout?.findings;
  }

  async #reconcile(layout: PoolLayout, node: string): Promise<void> {
    passIsAbout(node);
    if (!layout.context.members.has(node)) return this.#note(layout, node, undefined);
    const plans = this.#plan(layout.pool, node);
    const shortfalls = plans.map(({ shortfall }) => shortfall ?? null);
    // One write at a time: it changes the cache, and so brings the node back for a fresh plan.
    const at = plans.findIndex(({ write }) => write);
    const write = plans[at]?.write;
    try {
      if (write) await this.#write(layout, write);
    } catch (error) {
      const message = `LVMVolumeGroup ${write?.wanted.metadata.name}: ${messageOf(error)}`;
      if (!hasCode(error, 409)) shortfalls[at] = { reason: "WriteFailed", message };
      throw error;
    } finally {
      this.#note(layout, node, shortfalls);
    }
  }

  #note(layout: PoolLayout, node: string, shortfalls: (Shortfall | null)[] | undefined): void {
    const { context, pool, findings } = layout;
    if (jsonEqual(findings.get(node), shortfalls)) return;
    if (shortfalls) findings.set(node, shortfalls);
    else findings.delete(node);
    if (layout.hasNews) return;
    layout.hasNews = true;
    // The status is made from all members' findings, so a larger pool gathers news for longer.
    context.scope.spawn("layout status", async () => {
      await context.scope.sleep(gatheringMs(context.members.size));
      layout.hasNews = false;
      this.#notify(pool.metadata.name);
    });
  }

  #plan(pool: NodePool, node: string): EntryPlan[] {
    const { informers } = this.#hub;
    const agent = informers.of(nodeAgents).get(node);
    if (isRetiring(agent)) return [];
    const plans = planLayout({
      pool: pool.metadata.name,
      node,
      entries: pool.spec.volumeGroups ?? [],
      groups: this.#hub.inventory.groupsOn(node),
      isTaken: (name) => informers.of(lvmVolumeGroups).get(name) !== undefined,
    });
    const shortfall = this.#whyNoWrites(pool, node, agent);
    return plans.map((plan) => (plan.write && shortfall ? { shortfall } : plan));
  }

  #whyNoWrites({ metadata, spec }: NodePool, node: string, agent: NodeAgent | undefined): Shortfall | undefined {
    if (spec.paused) return { reason: "Paused", message: "no group is made or changed while spec.paused is set" };
    if (isDeleting(this.#hub.informers.of(nodePools).get(metadata.name) ?? { metadata })) {
      return { reason: "Paused", message: "no group is made or changed while the pool is being deleted" };
    }
    if (!agent) return { reason: "NotEnrolled", message: `node ${node} gets its groups once its agent has connected` };
    // Record, then act: the next hub must find the node in the pool whose layout it has.
    if (agent.status?.pool === metadata.name) return undefined;
    return { reason: "Pending", message: `waiting for NodeAgent ${node} to record its pool` };
  }

  async #write({ context: { scope }, pool }: PoolLayout, { wanted, existing }: GroupWrite): Promise<void> {
    const client = this.#hub.client.within(scope);
    const groups = this.#hub.informers.of(lvmVolumeGroups);
    if (!existing) {
      groups.wrote(await client.create(lvmVolumeGroups, wanted));
      return this.#announce(scope, pool, wanted);
    }
    const blockDeviceSelector = mergePatch(existing.spec.blockDeviceSelector, wanted.spec.blockDeviceSelector);
    const spec = { blockDeviceSelector, thinPools: wanted.spec.thinPools ?? null };
    const annotations = { [mirrorAnnotations.thinPools]: mirroredPoolsOf(wanted) ?? null };
    const metadata = { labels: wanted.metadata.labels, annotations };
    groups.wrote(await client.patchSeen(lvmVolumeGroups, existing, { metadata, spec }));
  }

  #announce(scope: Scope, pool: NodePool, { metadata, spec }: LvmVolumeGroup): Promise<void> {
    const message = `made LVMVolumeGroup ${metadata.name} for node ${spec.local.nodeName}`;
    const note = { type: "Normal", reason: "VolumeGroupCreated", message } as const;
    return recordEvent({ scope, client: this.#hub.client.within(scope) }, nodePools, pool, note);
  }
}
