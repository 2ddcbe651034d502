import type { NodeMaintenance } from "../../api/kinds/node-maintenance.ts";
import { objectKey } from "../../api/object.ts";
import type { Node } from "../../kube/nodes.ts";
import type { MaintenanceLimit } from "../maintenance-limits.ts";
import { Budget, type Obstacle } from "./budget.ts";
import { ranked } from "./ranking.ts";
import { handoverOf } from "./request-copy.ts";

export interface Situation {
  holders: readonly NodeMaintenance[];
  queued: readonly NodeMaintenance[];
  nodes: { get(name: string): Node | undefined; values(): Iterable<Node> };
  clusterLimit: Omit<MaintenanceLimit, "nodes">;
  limits: readonly MaintenanceLimit[];
  /** The disruption budgets of the pods pinned to the request's node, as far as they are known. */
  pinnedBudgetsOf(request: NodeMaintenance): readonly string[];
  /** What keeps a request out, whatever the budgets say. */
  problemOf(request: NodeMaintenance): string | undefined;
}

export interface AdmissionPlan {
  /** They fit all together, beside the holders. */
  admit: NodeMaintenance[];
  /** Why each of the others waits, by key and in the order of the queue. */
  waits: Map<string, Obstacle>;
}

/** Walks the whole queue, so that a request that does not fit holds up none behind it. */
export function planAdmissions(situation: Situation): AdmissionPlan {
  const { nodes, clusterLimit, limits, queued } = situation;
  const plan: AdmissionPlan = { admit: [], waits: new Map() };
  if (queued.length === 0) return plan;
  const existing = (names: Iterable<string>): Node[] => [...names].flatMap((name) => nodes.get(name) ?? []);
  const budgets = [
    new Budget(clusterLimit, nodes.values()),
    ...limits.map((limit) => new Budget(limit, existing(limit.nodes))),
  ];
  const holderOfNode = new Map<string, string>();
  const holderOfPinned = new Map<string, { node: string; key: string }>();

  function take(request: NodeMaintenance): void {
    const [node, key] = [request.spec.nodeName, objectKey(request.metadata)];
    holderOfNode.set(node, key);
    for (const budget of budgets) budget.take(node, { cause: key, request: key });
    for (const name of situation.pinnedBudgetsOf(request)) holderOfPinned.set(name, { node, key });
  }

  function sharedBudget(name: string): Obstacle | undefined {
    const holder = holderOfPinned.get(name);
    if (!holder) return undefined;
    const message = `pods pinned here and to ${holder.node} (${holder.key}) share disruption budget ${name}`;
    return { message, behind: [holder.key] };
  }

  function obstacle(request: NodeMaintenance): Obstacle | undefined {
    const node = request.spec.nodeName;
    if (!nodes.get(node)) return { message: `node ${node} does not exist` };
    const holder = holderOfNode.get(node);
    if (holder) return { message: `node ${node} is held by ${holder}`, behind: [holder] };
    const problem = situation.problemOf(request);
    return (
      budgets.map((budget) => budget.obstacle(node)).find(Boolean) ??
      situation.pinnedBudgetsOf(request).map(sharedBudget).find(Boolean) ??
      (problem ? { message: problem } : undefined)
    );
  }

  // A node keeps its slot if its request went without the checks. Where the request is still there, that takes over.
  for (const node of nodes.values()) {
    const [{ name }, key] = [node.metadata, handoverOf(node)?.request];
    if (!key) continue;
    const cause = `${key}, which was removed before the node was checked; if it is well, run: kubectl uncordon ${name}`;
    for (const budget of budgets) budget.take(name, { cause });
  }
  const holders = situation.holders.filter(({ spec }) => nodes.get(spec.nodeName));
  holders.forEach(take);
  for (const request of ranked(queued, holders)) {
    const why = obstacle(request);
    if (why) {
      plan.waits.set(objectKey(request.metadata), why);
    } else {
      plan.admit.push(request);
      take(request);
    }
  }
  return plan;
}
