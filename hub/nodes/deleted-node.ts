import { jsonEqual } from "../../api/json.ts";
import type { NodeAgent } from "../../api/kinds/node-agent.ts";
import { nodeConditions } from "../../api/reasons/nodes.ts";
import { manifestWorks, nodeAgents } from "../../api/resources.ts";
import { nodes } from "../../kube/nodes.ts";
import type { HubContext } from "../context.ts";
import { type DeletedNodePlan, listsLeftovers, planDeletedNode } from "./deleted-node-plan.ts";
import type { DrainRequests } from "./drain-requests.ts";
import { objectsOn, withoutRecords } from "./node-objects.ts";
import { dataOf, dropObjects, recordsOf, releaseRecords } from "./removal.ts";
import type { NodeOutcome } from "./retirement-plan.ts";

const { nodeDeleted } = nodeConditions;

function showing({ condition, recheckInMs }: DeletedNodePlan, shown: string | undefined): NodeOutcome {
  const { reason, message } = condition;
  const events = reason === shown ? [] : [{ type: "Warning" as const, reason: nodeDeleted.type, message }];
  return { conditions: [condition], events, requeueAfterMs: recheckInMs };
}

async function removeRecords(context: HubContext, requests: DrainRequests, agent: NodeAgent): Promise<NodeOutcome> {
  const { name } = agent.metadata;
  const held = objectsOn(context, name);
  const listed = withoutRecords(agent.status ?? {}, await dataOf(context, await recordsOf(context, name)));
  // The records are the only other note of that data, so it is listed before they go.
  if (!jsonEqual(listed.leftovers, agent.status?.leftovers)) return { status: listed, requeueAfterMs: 0 };
  await requests.finish(name, undefined);
  await releaseRecords(context, agent, { works: held.works, remove: true });
  await dropObjects(context, held);
  if (listed.leftovers?.some(({ kind }) => kind !== "VolumeGroup")) return showing(listsLeftovers, undefined);
  await context.client.delete(nodeAgents, agent.metadata);
  context.scope.log.info("records of a deleted Node removed");
  return {};
}

/** Says on a NodeAgent that its Node is gone, and removes the node's records when their time has come. */
export async function reconcileDeletedNode(
  context: HubContext,
  { requests, isMassDeletion }: { requests: DrainRequests; isMassDeletion: () => boolean },
  agent: NodeAgent,
): Promise<NodeOutcome> {
  const { scope, client, inventory } = context;
  const { name } = agent.metadata;
  const present = { removeConditions: [nodeDeleted.type] };
  if (inventory.nodes.get(name)) return present;
  const shown = nodeDeleted.find(agent.status?.conditions)?.reason;
  if (shown === "ListsLeftovers") return {};
  const plan = planDeletedNode(agent, objectsOn(context, name), scope.clock.now(), isMassDeletion);
  const isNews = plan.condition.reason !== shown;
  if (!isNews && shown !== "RemovingRecords") return showing(plan, shown);
  // The cache is not enough to say something new, or to remove anything.
  if (await client.get(nodes, { name })) return present;
  return isNews ? showing(plan, shown) : removeRecords(context, requests, agent);
}

/** Whether that many of all works are too many to go with nobody having said so. */
export type Brake = (going: number, all: number) => boolean;

/** Thousands of nodes can be due at once, and each count goes over them all. */
const countLastsMs = 1000;

/** Tells whether so many works are on nodes without a Node that it looks like an accident. */
export function massDeletionCheck(context: HubContext, brake: Brake): () => boolean {
  const { scope, informers, inventory } = context;
  let last = { atMs: Number.NEGATIVE_INFINITY, engages: false };
  return () => {
    const atMs = scope.clock.elapsed();
    if (atMs - last.atMs < countLastsMs) return last.engages;
    const missing = [...inventory.agents.keys()].filter((name) => !inventory.nodes.get(name));
    const going = missing.reduce((sum, name) => sum + objectsOn(context, name).works.length, 0);
    last = { atMs, engages: brake(going, informers.of(manifestWorks).size) };
    return last.engages;
  };
}
