import { noVolumesLabel } from "../../api/claim-names.ts";
import { topologyKey } from "../../api/csi-names.ts";
import type { NodeAgent } from "../../api/kinds/node-agent.ts";
import { epochMsOf } from "../../api/object.ts";
import { nodeConditions } from "../../api/reasons/nodes.ts";
import { isRetiring } from "../../api/retirement.ts";
import { storageAnnotations } from "../../api/storage-names.ts";
import { MultiMap } from "../../kube/multi-map.ts";
import type { Node } from "../../kube/nodes.ts";
import { orphanKind, storageHealthKind, volumeKind } from "../../proto/stream.ts";
import type { HubContext } from "../context.ts";
import type { Inventory } from "../inventory/inventory.ts";
import type { NodeChanges } from "./node-changes.ts";

/** In a new or rebuilt cluster, how long after the first agent the others are expected. */
const firstEnrolmentMs = 5 * 60_000;

interface Wait {
  why: string;
  recheckMs?: number;
}

/** Knows which nodes may hold orphans that the hub has not been told of. While there is one, no new volume is safe. */
export class UnreportedNodes {
  readonly #context: HubContext;
  readonly #inventory: Inventory;
  /** The nodes that have changed since they were last found to be accounted for. */
  readonly #unchecked = new Set<string>();
  /** The nodes that have listed their orphans to this hub. */
  readonly #reported = new Set<string>();
  /** By node, the volumes that it reports for an object that is gone. It has yet to call those orphans. */
  readonly #ownerless = new MultiMap();
  #firstEnrolledAt = Number.POSITIVE_INFINITY;

  constructor(context: HubContext, changes: NodeChanges) {
    const { scope, fleet, inventory } = context;
    this.#context = context;
    this.#inventory = inventory;
    for (const node of inventory.nodes.keys()) this.#unchecked.add(node);
    changes.atOnce.add((node) => {
      this.#unchecked.add(node);
      if (this.#hasListed(node)) this.#reported.add(node);
    });
    const reportedBy = new Map<string, string>();
    const reports = fleet.reports(volumeKind);
    scope.defer(
      reports.onChange((node, name) => {
        if (reports.of(node).has(name)) reportedBy.set(name, node);
        else if (reportedBy.get(name) === node) reportedBy.delete(name);
        this.#checkOwner(node, name);
      }),
    );
    scope.defer(inventory.volumes.onChange((name) => this.#checkOwner(reportedBy.get(name), name)));
    scope.defer(
      inventory.agents.onChange((_, agent) => {
        const createdAt = epochMsOf(agent?.metadata.creationTimestamp) ?? Number.POSITIVE_INFINITY;
        this.#firstEnrolledAt = Math.min(this.#firstEnrolledAt, createdAt);
      }),
    );
  }

  /** The first node that is still awaited. */
  first(): Wait | undefined {
    for (const node of this.#unchecked) {
      const found = this.#check(node);
      if (found) return { ...found, why: `node ${node} ${found.why}` };
      this.#unchecked.delete(node);
    }
    return undefined;
  }

  #checkOwner(node: string | undefined, name: string): void {
    if (node === undefined) return;
    const report = this.#context.fleet.reports(volumeKind).of(node).get(name);
    if (report?.status?.uuid && this.#inventory.volumes.get(name)?.metadata.uid !== report.uid) {
      this.#ownerless.add(node, name);
      this.#unchecked.add(node);
    } else {
      this.#ownerless.delete(node, name);
    }
  }

  /** An agent repeats its old list as soon as it connects, before it has learnt which objects are gone. */
  #hasListed(node: string): boolean {
    const { fleet } = this.#context;
    const health = fleet.reports(storageHealthKind);
    const reason = nodeConditions.storageReady.find(health.of(node).get(node)?.conditions)?.reason;
    if (health.isComplete(node) && (reason === undefined || reason === "LVMNotFound")) return true;
    const isComplete = [volumeKind, orphanKind].every((kind) => fleet.reports(kind).isComplete(node));
    return isComplete && this.#ownerless.get(node).size === 0;
  }

  #check(name: string): Wait | undefined {
    const { fleet } = this.#context;
    const [node, agent] = [this.#inventory.nodes.get(name), this.#inventory.agents.get(name)];
    if (!node || node.metadata.labels?.[noVolumesLabel] === "true") return undefined;
    // Its agent may be revoked, or dead. What it last listed is in its NodeAgent.
    if (isRetiring(agent)) return undefined;
    if (fleet.sessions.has(name)) return this.#checkConnected(node, agent);
    if (this.#reported.has(name)) return undefined;
    // After its own start, the hub leaves this condition as it was for a while.
    if (nodeConditions.connected.isTrue(agent?.status?.conditions))
      return { why: "has an agent that has yet to connect again" };
    return this.#checkRecord(node, agent);
  }

  #checkConnected(node: Node, agent: NodeAgent | undefined): Wait | undefined {
    const { name } = node.metadata;
    if (this.#hasListed(name)) {
      this.#reported.add(name);
      return undefined;
    }
    const health = this.#context.fleet.reports(storageHealthKind).of(name).get(name);
    const cannotRead = health !== undefined && !nodeConditions.storageReady.isTrue(health.conditions);
    return cannotRead ? this.#checkRecord(node, agent) : { why: "has yet to list its orphans" };
  }

  /** For a node that cannot tell now, the list in its NodeAgent stands, if there is one and it is whole. */
  #checkRecord(node: Node, agent: NodeAgent | undefined): Wait | undefined {
    const { orphans = [], orphanCount = 0, conditions, agentID } = agent?.status ?? {};
    if (orphanCount > orphans.length) return { why: "is out of reach, and has more orphans than its NodeAgent lists" };
    const hasReported = nodeConditions.storageReady.find(conditions) !== undefined;
    const hasUnreadGroup = this.#inventory
      .groupsOn(node.metadata.name)
      .some((group) => group.metadata.annotations?.[storageAnnotations.uuid] && !(hasReported && group.status?.vgUUID));
    if (hasUnreadGroup) return { why: "has a volume group that its agent has never reported to this cluster" };
    return agentID === undefined ? this.#checkNewcomer(node) : undefined;
  }

  /** Some nodes never get an agent, so this wait has an end. A later Node that no kubelet stands behind is not awaited. */
  #checkNewcomer({ metadata, status }: Node): Wait | undefined {
    const leftMs = this.#firstEnrolledAt + firstEnrolmentMs - this.#context.scope.clock.now();
    const isMachine = Boolean(status?.nodeInfo?.bootID || metadata.labels?.[topologyKey]);
    const wasThere = (epochMsOf(metadata.creationTimestamp) ?? Number.POSITIVE_INFINITY) <= this.#firstEnrolledAt;
    if (leftMs <= 0 || !(isMachine || wasThere)) return undefined;
    const why = "has never had an agent, and is awaited for 5 minutes after the cluster's first";
    return { why, recheckMs: Math.min(leftMs, firstEnrolmentMs) };
  }
}
