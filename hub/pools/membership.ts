import { jsonEqual } from "../../api/json.ts";
import type { NodeAgent } from "../../api/kinds/node-agent.ts";
import type { NodePool } from "../../api/kinds/node-pool.ts";
import { matchesSelector } from "../../api/label-selector.ts";
import { isDeleting, type KubeObject } from "../../api/object.ts";
import { nodeAgents, nodePools } from "../../api/resources.ts";
import { Listeners } from "../../kube/listeners.ts";
import { MultiMap } from "../../kube/multi-map.ts";
import { nodes } from "../../kube/nodes.ts";
import type { HubContext } from "../context.ts";
import type { NodeStatusPart } from "../node-status-parts.ts";
import type { PoolDirectory } from "../pool-context.ts";
import { isInForce, type Placement, placeNode } from "./membership-plan.ts";

/** A placement is undefined while there is no such Node. */
type Move = [node: string, after: Placement | undefined, before: Placement | undefined];

function poolFacts(pool: NodePool | undefined): unknown {
  return pool && [pool.spec, isDeleting(pool), isInForce(pool)];
}

/** Decides each node's pool. It is one decision for all pools, and does not depend on whether their controllers run. */
export class Membership implements PoolDirectory {
  readonly whenSynced: Promise<void>;
  readonly #context: HubContext;
  readonly #placements = new Map<string, Placement>();
  readonly #members = new MultiMap();
  readonly #contested = new MultiMap();
  readonly #unsettled = new Set<string>();
  readonly #moves: Listeners<Move>;
  readonly #changes: Listeners;
  #isSettling = false;
  #poolsChanged = false;

  constructor(context: HubContext) {
    const { scope, informers, nodeStatus } = context;
    this.#context = context;
    this.#moves = new Listeners(scope.log);
    this.#changes = new Listeners(scope.log);
    const caches = [nodePools, nodes, nodeAgents].map((kind) => informers.of<KubeObject>(kind).whenSynced);
    // It stays pending if the hub stops first, as an informer's does.
    this.whenSynced = new Promise((resolve) =>
      scope.spawn("pool membership", async () => {
        await scope.until(Promise.all(caches));
        this.#follow();
        this.#settle();
        resolve();
      }),
    );
    nodeStatus.add((agent) => this.#statusPart(agent));
  }

  poolOf(node: string): string | undefined {
    return this.#placements.get(node)?.pool;
  }

  exists(pool: string): boolean {
    return isInForce(this.#context.informers.of(nodePools).get(pool));
  }

  isPaused(pool: string): boolean {
    return this.#context.informers.of(nodePools).get(pool)?.spec.paused ?? false;
  }

  onChange(listener: () => void): () => void {
    return this.#changes.add(listener);
  }

  /** Good until the next move. Undefined is the default pool. */
  membersOf(pool: string | undefined): ReadonlySet<string> {
    return this.#members.get(pool ?? "");
  }

  /** The nodes that this pool and another select. */
  contestedOf(pool: string): ReadonlySet<string> {
    return this.#contested.get(pool);
  }

  placementOf(node: string): Placement | undefined {
    return this.#placements.get(node);
  }

  onMove(listener: (...move: Move) => void): () => void {
    return this.#moves.add(listener);
  }

  #follow(): void {
    const { scope, informers } = this.#context;
    const allNodes = informers.of(nodes);
    scope.defer(
      allNodes.onChange((name, after, before) => {
        if (after && before && jsonEqual(after.metadata.labels, before.metadata.labels)) return;
        this.#unsettled.add(name);
        this.#settleSoon();
      }),
    );
    scope.defer(
      informers.of(nodePools).onChange((_, after, before) => {
        if (jsonEqual(poolFacts(after), poolFacts(before))) return;
        for (const { metadata } of allNodes.values()) {
          const isSelected = [after, before].some((pool) => matchesSelector(pool?.spec.nodeSelector, metadata.labels));
          if (isSelected) this.#unsettled.add(metadata.name);
        }
        this.#poolsChanged = true;
        this.#settleSoon();
      }),
    );
  }

  /** A list reaches the cache object by object, and a replaced object as a deletion first. No node moves halfway. */
  #settleSoon(): void {
    if (this.#isSettling) return;
    this.#isSettling = true;
    queueMicrotask(() => this.#settle());
  }

  #settle(): void {
    const pools = [...this.#context.informers.of(nodePools).values()];
    const moves = [...this.#unsettled].flatMap((name) => this.#place(name, pools));
    const hasChanged = this.#poolsChanged || moves.length > 0;
    this.#unsettled.clear();
    this.#isSettling = false;
    this.#poolsChanged = false;
    for (const move of moves) {
      this.#context.nodeStatus.changed(move[0]);
      this.#moves.emit(...move);
    }
    if (hasChanged) this.#changes.emit();
  }

  #place(name: string, pools: readonly NodePool[]): Move[] {
    const { informers } = this.#context;
    const node = informers.of(nodes).get(name);
    const before = this.#placements.get(name);
    const was = before ?? informers.of(nodeAgents).get(name)?.status;
    const after = node && placeNode(node.metadata.labels, was?.pool, pools);
    if (jsonEqual(after, before)) return [];
    if (before) this.#index("delete", name, before);
    if (after) this.#index("add", name, after);
    return [[name, after, before]];
  }

  #index(verb: "add" | "delete", node: string, placement: Placement): void {
    if (verb === "add") this.#placements.set(node, placement);
    else this.#placements.delete(node);
    this.#members[verb](placement.pool ?? "", node);
    for (const rival of placement.rivals) this.#contested[verb](rival, node);
  }

  /** Before the caches have synced, and while the Node is away, the record of where it was is kept. */
  #statusPart({ metadata, status }: NodeAgent): NodeStatusPart {
    const placement = this.#placements.get(metadata.name);
    if (!placement || placement.pool === status?.pool) return {};
    const { pool } = placement;
    const message = `the node is now in ${pool ? `NodePool ${pool}` : "the default pool"}`;
    return { status: { pool }, events: [{ type: "Normal", reason: "PoolChanged", message }] };
  }
}
