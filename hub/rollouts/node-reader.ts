import type { NodeRollout } from "../../api/kinds/node-rollout.ts";
import { matchesSelector } from "../../api/label-selector.ts";
import { isWorkNamespace, workNamespaceFor } from "../../api/names.ts";
import { isDeleting } from "../../api/object.ts";
import { nodeConditions } from "../../api/reasons/nodes.ts";
import { nodeAgents, nodePools } from "../../api/resources.ts";
import { isRetiring } from "../../api/retirement.ts";
import { namespaces } from "../../kube/built-in.ts";
import { MultiMap } from "../../kube/multi-map.ts";
import { type Node, nodes } from "../../kube/nodes.ts";
import type { HubContext } from "../context.ts";
import type { PoolContext, PoolDirectory } from "../pool-context.ts";
import type { Checkpoint } from "./checkpoint.ts";
import type { NodeView } from "./node-state.ts";
import { isMadeBy, type OwnedObjects } from "./owned-objects.ts";
import { type Settings, skippedNodes } from "./settings.ts";
import { labelledNamesOn, missingValue } from "./template.ts";

export interface PoolDependencies {
  context: HubContext;
  owned: OwnedObjects;
  pool: PoolContext;
  directory: PoolDirectory;
}

/** Whether the rollout's pool is paused, or the node's. */
export function isPoolPausedFor({ pool, directory }: PoolDependencies, node: string | undefined): boolean {
  const own = node && directory.poolOf(node);
  return pool.paused || (own !== undefined && directory.isPaused(own));
}

/** Reads the caches for one version of a rollout's spec. */
export class NodeReader {
  readonly #deps: PoolDependencies;
  readonly #spec: NodeRollout["spec"];
  readonly #settings: Settings;
  readonly #skipped: Set<string>;
  readonly #namesByNode = new Map<string, string[]>();
  readonly #nodesByName = new MultiMap();

  constructor(deps: PoolDependencies, rollout: NodeRollout, settings: Settings) {
    this.#deps = deps;
    this.#spec = rollout.spec;
    this.#settings = settings;
    this.#skipped = skippedNodes(rollout);
  }

  /** Every node that the rollout may cover, or has a work or a request on. */
  candidates(): string[] {
    const { context, owned, pool } = this.#deps;
    const { name } = this.#settings;
    return [
      ...(this.#spec.poolName === undefined ? context.informers.of(nodes).keys() : pool.members),
      ...owned.worksOf(name).flatMap((work) => owned.nodeOf(work.metadata.namespace) ?? []),
      ...owned.requestsOf(name).map(({ spec }) => spec.nodeName),
    ];
  }

  /** Whether the node is enrolled and selected now. */
  isPresent(name: string): boolean {
    const { informers } = this.#deps.context;
    const [node, agent] = [informers.of(nodes).get(name), informers.of(nodeAgents).get(name)];
    return node !== undefined && agent !== undefined && !isRetiring(agent) && this.#selects(node);
  }

  #coverageOf(name: string, checkpoint: Checkpoint): NodeView["coverage"] {
    const { informers } = this.#deps.context;
    const [node, agent] = [informers.of(nodes).get(name), informers.of(nodeAgents).get(name)];
    if (isRetiring(agent)) return "Retiring";
    if (!node || !agent) return "Unknown";
    if (this.#skipped.has(name)) return "Skipped";
    if (!this.#selects(node)) return this.#mayBeMember(node) ? "Unknown" : "Left";
    return this.#settings.once && !checkpoint.wasPresent(name) ? "Unknown" : "Covered";
  }

  #isInPool(node: string): boolean {
    return this.#spec.poolName === undefined || this.#deps.pool.members.has(node);
  }

  #selects({ metadata }: Node): boolean {
    return this.#isInPool(metadata.name) && matchesSelector(this.#spec.nodeSelector ?? {}, metadata.labels);
  }

  #whyLeft(node: string): string {
    if (this.#isInPool(node)) return "the rollout no longer selects the node";
    return `the node is not in pool ${this.#spec.poolName}`;
  }

  /** A node that two pools select is in neither if the record of where it was is lost, as in a restore. */
  #mayBeMember({ metadata: { name, labels } }: Node): boolean {
    const { context, directory } = this.#deps;
    const { poolName, nodeSelector = {} } = this.#spec;
    const pool = poolName && context.informers.of(nodePools).get(poolName);
    if (!pool || directory.poolOf(name) !== undefined) return false;
    return [pool.spec.nodeSelector, nodeSelector].every((selector) => matchesSelector(selector, labels));
  }

  /** Notes the names that the node's labels give its objects. Gives the nodes with which it shared or shares one. */
  claimNames(name: string, checkpoint: Checkpoint): string[] {
    const { template } = this.#settings;
    if (template.labelledIdentities.length === 0) return [];
    const node = this.#deps.context.informers.of(nodes).get(name);
    const claims = node && this.#coverageOf(name, checkpoint) === "Covered" && !missingValue(template, node.metadata);
    const [before, after] = [this.#namesByNode.get(name) ?? [], claims ? labelledNamesOn(template, node.metadata) : []];
    if (before.join("\n") === after.join("\n")) return [];
    for (const identity of before) this.#nodesByName.delete(identity, name);
    for (const identity of after) this.#nodesByName.add(identity, name);
    if (after.length > 0) this.#namesByNode.set(name, after);
    else this.#namesByNode.delete(name);
    // Among three or more, one that comes or goes changes nothing for the others.
    const sharers = [...before, ...after].map((identity) => this.#nodesByName.get(identity));
    return sharers.flatMap((set) => (set.size <= 2 ? [...set] : []));
  }

  factsOf(name: string, checkpoint: Checkpoint): Omit<NodeView, "claimsAway" | "settings" | "now"> {
    const { context, owned } = this.#deps;
    const rollout = this.#settings.name;
    const node = context.informers.of(nodes).get(name);
    const sameName = owned.workNamedLike(rollout, name);
    const work = sameName && isMadeBy(rollout, sameName) ? sameName : undefined;
    const coverage = this.#coverageOf(name, checkpoint);
    const taken = sameName && !work ? `its work namespace has another ManifestWork named ${rollout}` : undefined;
    return {
      name,
      coverage,
      whyLeft: coverage === "Left" ? this.#whyLeft(name) : undefined,
      node,
      work,
      request: owned.requestOn(rollout, name),
      isConnected: context.fleet.sessions.has(name),
      offlineSince: this.#offlineSince(name),
      isCheckpointed: checkpoint.hasFinished(name),
      finishedWith: checkpoint.finishedWith(name),
      obstacle: taken ?? (coverage === "Covered" && node ? this.#obstacleOn(node) : undefined),
    };
  }

  #offlineSince(node: string): number | undefined {
    const agent = this.#deps.context.informers.of(nodeAgents).get(node);
    const said = nodeConditions.connected.find(agent?.status?.conditions);
    return said && said.status !== "True" ? Date.parse(said.lastTransitionTime) : undefined;
  }

  #obstacleOn(node: Node): string | undefined {
    const { template } = this.#settings;
    const { name } = node.metadata;
    const shared = this.#namesByNode.get(name)?.find((identity) => this.#nodesByName.get(identity).size > 1);
    if (shared) return `${shared} would collide between nodes; put \${{ node.name }} in its name or its namespace`;
    return missingValue(template, node.metadata) ?? this.#namespaceProblem(name);
  }

  #namespaceProblem(node: string): string | undefined {
    const { informers } = this.#deps.context;
    const namespace = informers.of(namespaces).get(workNamespaceFor(node));
    if (namespace && isWorkNamespace(namespace) && !isDeleting(namespace)) return undefined;
    const said = nodeConditions.workNamespaceReady.find(informers.of(nodeAgents).get(node)?.status?.conditions);
    return said?.status === "False" ? said.message : "its work namespace is not ready";
  }
}
