import { findCondition } from "../../api/conditions.ts";
import { jsonEqual } from "../../api/json.ts";
import type { NodeAgent } from "../../api/kinds/node-agent.ts";
import { nodeAgents } from "../../api/resources.ts";
import { retirementConditions } from "../../api/retirement.ts";
import { nodes } from "../../kube/nodes.ts";
import type { HubContext } from "../context.ts";
import { type Departure, keptAsNote, planDeparture } from "./departure-plan.ts";
import { withoutRecords } from "./leftovers.ts";
import { dataOf, dropHoldings, recordsOf, releaseRecords } from "./release.ts";
import type { Progress } from "./retirement-status.ts";
import type { RetirerParts } from "./retirer.ts";

const { nodeDeleted } = retirementConditions;

function showing({ condition, recheckInMs }: Departure, shown: string | undefined): Progress {
  const { reason, message } = condition;
  const events = reason === shown ? [] : [{ type: "Warning" as const, reason: nodeDeleted, message }];
  return { conditions: [condition], events, requeueAfterMs: recheckInMs };
}

async function removeRecords(
  context: HubContext,
  { holdings, requests }: RetirerParts,
  agent: NodeAgent,
): Promise<Progress> {
  const { name } = agent.metadata;
  const held = holdings.of(name);
  const listed = withoutRecords(agent.status ?? {}, await dataOf(context, await recordsOf(context, name)));
  // The records are the only other note of that data, so it is listed before they go.
  if (!jsonEqual(listed.leftovers, agent.status?.leftovers)) return { status: listed, requeueAfterMs: 0 };
  await requests.finish(name, undefined);
  await releaseRecords(context, agent, { works: held.works, remove: true });
  await dropHoldings(context, held);
  if (listed.leftovers?.some(({ kind }) => kind !== "VolumeGroup")) return showing(keptAsNote, undefined);
  await context.client.delete(nodeAgents, agent.metadata);
  context.scope.log.info("records of a deleted Node removed");
  return {};
}

/** Says on a NodeAgent that its Node is gone, and removes the node's records when their time has come. */
export async function followDeparture(context: HubContext, parts: RetirerParts, agent: NodeAgent): Promise<Progress> {
  const { scope, client, informers } = context;
  const { name } = agent.metadata;
  if (informers.of(nodes).get(name) || (await client.get(nodes, { name }))) return { removeConditions: [nodeDeleted] };
  const shown = findCondition(agent.status?.conditions, nodeDeleted)?.reason;
  if (shown === keptAsNote.condition.reason) return {};
  const plan = planDeparture(agent, parts.holdings.of(name), scope.clock.now(), parts.isMassDeparture);
  const isDue = shown === "RemovingRecords" && plan.condition.reason === shown;
  return isDue ? removeRecords(context, parts, agent) : showing(plan, shown);
}
