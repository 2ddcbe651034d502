import type { NodeAgent } from "../../api/kinds/node-agent.ts";
import type { NodePool } from "../../api/kinds/node-pool.ts";
import type { NodeRollout } from "../../api/kinds/node-rollout.ts";
import { matchesSelector } from "../../api/label-selector.ts";
import { isWorkNamespace, workNamespaceFor } from "../../api/names.ts";
import { isDeleting, type KubeObject } from "../../api/object.ts";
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
import { isUndo, type Settings, skippedNodes } from "./settings.ts";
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

/** What is read of the cluster. The hub has it in its caches, and `nodeward rollout` lists it. */
export interface RolloutSources extends Pick<OwnedObjects, "workNamedLike" | "requestOn"> {
  nodes: Lookup<Node>;
  agents: Lookup<NodeAgent>;
  pools: Lookup<NodePool>;
  namespaces: Lookup<KubeObject>;
  /** Of the rollout's pool. */
  members: ReadonlySet<string>;
  poolOf(node: string): string | undefined;
  isConnected(node: string): boolean;
}

type Lookup<T> = { get(name: string): T | undefined };

export function sourcesOf({ context: { informers, fleet }, owned, pool, directory }: PoolDependencies): RolloutSources {
  return {
    nodes: informers.of(nodes),
    agents: informers.of(nodeAgents),
    pools: informers.of(nodePools),
    namespaces: informers.of(namespaces),
    get members() {
      return pool.members;
    },
    poolOf: (node) => directory.poolOf(node),
    isConnected: (node) => fleet.sessions.has(node),
    workNamedLike: (rollout, node) => owned.workNamedLike(rollout, node),
    requestOn: (rollout, node) => owned.requestOn(rollout, node),
  };
}

/** Every node that the rollout may cover, or has a work or a request on. */
export function candidatesOf({ context, owned, pool }: PoolDependencies, { metadata, spec }: NodeRollout): string[] {
  return [
    ...(spec.poolName === undefined ? context.informers.of(nodes).keys() : pool.members),
    ...owned.worksOf(metadata.name).flatMap((work) => owned.nodeOf(work.metadata.namespace) ?? []),
    ...owned.requestsOf(metadata.name).map((request) => request.spec.nodeName),
  ];
}

/** Reads the cluster for one version of a rollout's spec. */
export class NodeReader {
  readonly #sources: RolloutSources;
  readonly #spec: NodeRollout["spec"];
  readonly #settings: Settings;
  readonly #skipped: Set<string>;
  readonly #namesByNode = new Map<string, string[]>();
  readonly #nodesByName = new MultiMap();

  constructor(sources: RolloutSources, rollout: NodeRollout, settings: Settings) {
    this.#sources = sources;
    this.#spec = rollout.spec;
    this.#settings = settings;
    this.#skipped = skippedNodes(rollout);
  }

  /** Whether the node is enrolled and selected now. */
  isPresent(name: string): boolean {
    const [node, agent] = [this.#sources.nodes.get(name), this.#sources.agents.get(name)];
    return node !== undefined && agent !== undefined && !isRetiring(agent) && this.#selects(node);
  }

  #coverageOf(name: string, checkpoint: Checkpoint): NodeView["coverage"] {
    const [node, agent] = [this.#sources.nodes.get(name), this.#sources.agents.get(name)];
    if (isRetiring(agent)) return "Retiring";
    if (!node || !agent) return "Unknown";
    if (this.#skipped.has(name)) return "Skipped";
    if (!this.#selects(node)) return this.#mayBeMember(node) ? "Unknown" : "Left";
    return this.#isPassedOver(name, checkpoint) ? "Unknown" : "Covered";
  }

  /** It came late to a `once` rollout, or else ran the good template, whose works then go, and never had the undone one. */
  #isPassedOver(name: string, checkpoint: Checkpoint): boolean {
    const settings = this.#settings;
    if (settings.once) return !checkpoint.wasPresent(name);
    if (!isUndo(settings) || settings.ttlMs === undefined) return false;
    return !checkpoint.hasFinished(name) && !this.#sources.workNamedLike(settings.name, name);
  }

  /** An undo changes the nodes' template and not the checkpoint's revision, so that this still says who was touched. */
  #isCheckpointed(name: string, checkpoint: Checkpoint): boolean {
    const { once, template, specTemplate } = this.#settings;
    return (
      checkpoint.hasFinished(name) &&
      (once || (checkpoint.finishedWith(name) ?? specTemplate.digest) === template.digest)
    );
  }

  #isInPool(node: string): boolean {
    return this.#spec.poolName === undefined || this.#sources.members.has(node);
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
    const { poolName, nodeSelector = {} } = this.#spec;
    const pool = poolName && this.#sources.pools.get(poolName);
    if (!pool || this.#sources.poolOf(name) !== undefined) return false;
    return [pool.spec.nodeSelector, nodeSelector].every((selector) => matchesSelector(selector, labels));
  }

  /** Notes the names that the node's labels give its objects. Gives the nodes with which it shared or shares one. */
  claimNames(name: string, checkpoint: Checkpoint): string[] {
    const { template } = this.#settings;
    if (template.labelledIdentities.length === 0) return [];
    const node = this.#sources.nodes.get(name);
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
    const sources = this.#sources;
    const rollout = this.#settings.name;
    const node = sources.nodes.get(name);
    const sameName = sources.workNamedLike(rollout, name);
    const work = sameName && isMadeBy(rollout, sameName) ? sameName : undefined;
    const coverage = this.#coverageOf(name, checkpoint);
    const taken = sameName && !work ? `its work namespace has another ManifestWork named ${rollout}` : undefined;
    return {
      name,
      coverage,
      whyLeft: coverage === "Left" ? this.#whyLeft(name) : undefined,
      node,
      work,
      request: sources.requestOn(rollout, name),
      isConnected: sources.isConnected(name),
      offlineSince: this.#offlineSince(name),
      isCheckpointed: this.#isCheckpointed(name, checkpoint),
      finishedWith: checkpoint.finishedWith(name),
      obstacle: taken ?? (coverage === "Covered" && node ? this.#obstacleOn(node) : undefined),
    };
  }

  #offlineSince(node: string): number | undefined {
    const agent = this.#sources.agents.get(node);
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
    const namespace = this.#sources.namespaces.get(workNamespaceFor(node));
    if (namespace && isWorkNamespace(namespace) && !isDeleting(namespace)) return undefined;
    const said = nodeConditions.workNamespaceReady.find(this.#sources.agents.get(node)?.status?.conditions);
    return said?.status === "False" ? said.message : "its work namespace is not ready";
  }
}
