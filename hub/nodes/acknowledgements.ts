import type { NodeAgent } from "../../api/kinds/node-agent.ts";
import { nodeAgents } from "../../api/resources.ts";
import { isRetiring } from "../../api/retirement.ts";
import { evictionKind, type Observed, retirementKind, snapshotKind, volumeKind, workKind } from "../../proto/stream.ts";
import type { HubContext } from "../context.ts";
import type { FeedItem } from "../streams/fleet.ts";
import type { Switches } from "../switches.ts";

function emptyKindsFor({ spec }: NodeAgent, isForced: boolean, { works, storage }: Switches): string[] {
  return [
    ...(works ? [workKind] : []),
    // The records of an agent that was forced out are leftovers, and stay.
    ...(works && !isForced ? [evictionKind] : []),
    ...(storage && spec?.volumePolicy === "Delete" ? [volumeKind, snapshotKind] : []),
  ];
}

function desiredItem(
  agent: NodeAgent | undefined,
  { switches }: HubContext,
): FeedItem<typeof retirementKind> | undefined {
  if (!agent || !isRetiring(agent)) return undefined;
  const { step, ending } = agent.status?.retirement ?? {};
  const isForced = ending === "Forced";
  if (step !== "Acknowledging" && !isForced) return undefined;
  const { uid, generation } = agent.metadata;
  const spec = { emptyKinds: emptyKindsFor(agent, isForced, switches) };
  return { intent: "Delete", uid, revision: isForced ? "forced" : String(generation), spec };
}

/** Asks each agent whose retirement has come that far to acknowledge it. Gives the look-up of its answer. */
export function askForAcknowledgements(
  context: HubContext,
): (agent: NodeAgent) => Observed<typeof retirementKind> | undefined {
  const { scope, fleet, informers } = context;
  const agents = informers.of(nodeAgents);
  const reports = fleet.reports(retirementKind);
  const item = (node: string): FeedItem<typeof retirementKind> | undefined => desiredItem(agents.get(node), context);
  fleet.serve({
    kind: retirementKind,
    whenSynced: agents.whenSynced,
    names: (node) => (item(node) ? [node] : []),
    item,
  });
  scope.defer(
    agents.onChange((node, now, before) => {
      if (desiredItem(now, context)?.revision !== desiredItem(before, context)?.revision)
        fleet.changed(retirementKind, node, node);
    }),
  );
  return (agent) => {
    const { name } = agent.metadata;
    const [desired, report] = [desiredItem(agent, context), reports.of(name).get(name)];
    const isAnswer =
      desired && reports.isComplete(name) && report?.uid === desired.uid && report?.revision === desired.revision;
    return isAnswer ? report : undefined;
  };
}
