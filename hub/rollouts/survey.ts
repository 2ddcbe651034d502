import { findCondition } from "../../api/conditions.ts";
import type { NodeRollout } from "../../api/kinds/node-rollout.ts";
import { matchesSelector } from "../../api/label-selector.ts";
import { isWorkNamespace, workNamespaceFor } from "../../api/names.ts";
import { isDeleting } from "../../api/object.ts";
import { nodeAgents, nodePools } from "../../api/resources.ts";
import { isRetiring } from "../../api/retirement.ts";
import { namespaces } from "../../kube/built-in.ts";
import { MultiMap } from "../../kube/multi-map.ts";
import { type Node, nodes } from "../../kube/nodes.ts";
import type { HubContext } from "../context.ts";
import type { PoolContext, PoolDirectory } from "../pool-context.ts";
import { type Holdings, isMadeBy } from "./holdings.ts";
import type { Roll } from "./roll.ts";
import { type Settings, skippedNodes } from "./settings.ts";
import type { NodeFacts } from "./step.ts";
import { labelledNamesOn, missingValue } from "./template.ts";

export interface Surroundings {
  context: HubContext;
  holdings: Holdings;
  pool: PoolContext;
  directory: PoolDirectory;
}

/** Reads the caches for one version of a rollout's spec. */
export class Survey {
  readonly #around: Surroundings;
  readonly #spec: NodeRollout["spec"];
  readonly #settings: Settings;
  readonly #skipped: Set<string>;
  readonly #namesByNode = new Map<string, string[]>();
  readonly #nodesByName = new MultiMap();

  constructor(around: Surroundings, rollout: NodeRollout, settings: Settings) {
    this.#around = around;
    this.#spec = rollout.spec;
    this.#settings = settings;
    this.#skipped = skippedNodes(rollout);
  }

  /** Every node that the rollout may cover, or has a work or a request on. */
  candidates(): string[] {
    const { context, holdings, pool } = this.#around;
    const { name } = this.#settings;
    return [
      ...(this.#spec.poolName === undefined ? context.informers.of(nodes).keys() : pool.members),
      ...holdings.worksOf(name).flatMap((work) => holdings.nodeOf(work.metadata.namespace) ?? []),
      ...holdings.requestsOf(name).map(({ spec }) => spec.nodeName),
    ];
  }

  /** Whether the node is enrolled and selected now. */
  isPresent(name: string): boolean {
    const { informers } = this.#around.context;
    const [node, agent] = [informers.of(nodes).get(name), informers.of(nodeAgents).get(name)];
    return node !== undefined && agent !== undefined && !isRetiring(agent) && this.#selects(node);
  }

  #standingOf(name: string, roll: Roll): NodeFacts["standing"] {
    const { informers } = this.#around.context;
    const [node, agent] = [informers.of(nodes).get(name), informers.of(nodeAgents).get(name)];
    if (isRetiring(agent)) return "Retiring";
    if (!node || !agent) return "Unknown";
    if (this.#skipped.has(name)) return "Skipped";
    if (!this.#selects(node)) return this.#mayBeMember(node) ? "Unknown" : "Left";
    return this.#settings.once && !roll.wasPresent(name) ? "Unknown" : "Covered";
  }

  #selects({ metadata }: Node): boolean {
    const { poolName, nodeSelector = {} } = this.#spec;
    const isMember = poolName === undefined || this.#around.pool.members.has(metadata.name);
    return isMember && matchesSelector(nodeSelector, metadata.labels);
  }

  #whyLeft(node: string): string {
    const { poolName } = this.#spec;
    const isMember = poolName === undefined || this.#around.pool.members.has(node);
    return isMember ? "the rollout no longer selects the node" : `the node is not in pool ${poolName}`;
  }

  /** A node that two pools select is in neither if the record of where it was is lost, as in a restore. */
  #mayBeMember({ metadata: { name, labels } }: Node): boolean {
    const { context, directory } = this.#around;
    const { poolName = "", nodeSelector = {} } = this.#spec;
    const pool = context.informers.of(nodePools).get(poolName);
    if (!pool || directory.poolOf(name) !== undefined) return false;
    return [pool.spec.nodeSelector, nodeSelector].every((selector) => matchesSelector(selector, labels));
  }

  /** Notes the names that the node's labels give its objects. Gives the nodes with which it shared or shares one. */
  claimNames(name: string, roll: Roll): string[] {
    const { template } = this.#settings;
    if (template.labelledIdentities.length === 0) return [];
    const node = this.#around.context.informers.of(nodes).get(name);
    const claims = node && this.#standingOf(name, roll) === "Covered" && !missingValue(template, node.metadata);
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

  factsOf(name: string, roll: Roll): Omit<NodeFacts, "claimsAway"> {
    const { context, holdings } = this.#around;
    const rollout = this.#settings.name;
    const node = context.informers.of(nodes).get(name);
    const namesake = holdings.namesakeOn(rollout, name);
    const work = namesake && isMadeBy(rollout, namesake) ? namesake : undefined;
    const standing = this.#standingOf(name, roll);
    const taken = namesake && !work ? `its work namespace has another ManifestWork named ${rollout}` : undefined;
    return {
      name,
      standing,
      whyLeft: standing === "Left" ? this.#whyLeft(name) : undefined,
      node,
      work,
      request: holdings.requestOn(rollout, name),
      isConnected: context.fleet.sessions.has(name),
      offlineSince: this.#offlineSince(name),
      isOnRollAsFinished: roll.hasFinished(name),
      finishedWith: roll.finishedWith(name),
      obstacle: taken ?? (standing === "Covered" && node ? this.#obstacleOn(node) : undefined),
    };
  }

  #offlineSince(node: string): number | undefined {
    const agent = this.#around.context.informers.of(nodeAgents).get(node);
    const said = findCondition(agent?.status?.conditions, "Connected");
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
    const { informers } = this.#around.context;
    const namespace = informers.of(namespaces).get(workNamespaceFor(node));
    if (namespace && isWorkNamespace(namespace) && !isDeleting(namespace)) return undefined;
    const said = findCondition(informers.of(nodeAgents).get(node)?.status?.conditions, "WorkNamespaceReady");
    return said?.status === "False" ? said.message : "its work namespace is not ready";
  }
}
