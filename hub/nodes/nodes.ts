import { isTrue, type Stamp } from "../../api/conditions.ts";
import type { NodeAgent } from "../../api/kinds/node-agent.ts";
import { workNamespaceFor } from "../../api/names.ts";
import { nodeAgents } from "../../api/resources.ts";
import { isRetiring, retirementAnnotations, retirementConditions } from "../../api/retirement.ts";
import { hasCode } from "../../kube/api-error.ts";
import { namespaces } from "../../kube/built-in.ts";
import { Controller } from "../../kube/controller.ts";
import { messageOf } from "../../kube/log.ts";
import { type Node, nodes } from "../../kube/nodes.ts";
import { passIsAbout } from "../../kube/pass-context.ts";
import { retirementKind } from "../../proto/messages.ts";
import { orphanKind } from "../../proto/storage-messages.ts";
import { evictionKind } from "../../proto/work-messages.ts";
import type { HubContext } from "../context.ts";
import { mergeParts } from "../node-status-parts.ts";
import { askForAcknowledgements } from "./acknowledgements.ts";
import { connectionPart, workNamespacePart } from "./agent-status.ts";
import { followDeparture } from "./departure.ts";
import { DrainRequests } from "./drain-requests.ts";
import { startEnrolment } from "./enrolment.ts";
import { indexHoldings } from "./holdings.ts";
import { machineToRecord, presentMachine } from "./machine.ts";
import { type Brake, massDepartureCheck } from "./mass-departure.ts";
import { Presence } from "./presence.ts";
import { type Progress, saying } from "./retirement-status.ts";
import { Retirer, type RetirerParts } from "./retirer.ts";
import { followStandings } from "./standing.ts";

const retryMs = 2000;

function combined(parts: Progress[]): Progress {
  const delayMs = Math.min(...parts.map(({ requeueAfterMs }) => requeueAfterMs ?? Number.POSITIVE_INFINITY));
  return {
    annotations: Object.assign({}, ...parts.map((part) => part.annotations)),
    ...mergeParts(parts),
    requeueAfterMs: Number.isFinite(delayMs) ? delayMs : undefined,
  };
}

/** A failure is a wait like any other, and must not hold up the rest of the status. */
async function orTrouble({ scope }: HubContext, agent: NodeAgent, step: Promise<Progress>): Promise<Progress> {
  try {
    return await step;
  } catch (err) {
    if (hasCode(err, 409) || scope.signal.aborted) throw err;
    scope.log.warn({ err }, "retirement step failed");
    const isShown = isRetiring(agent) && !isTrue(agent.status?.conditions, retirementConditions.retired);
    const message = `the hub keeps trying after an error: ${messageOf(err)}`;
    return { ...(isShown && saying(agent, ["StepFailed", message])), requeueAfterMs: retryMs };
  }
}

/** Most changes to a Node are its kubelet's heartbeats. */
function factsOf(node: Node | undefined): string {
  return JSON.stringify([node?.metadata.uid, node?.metadata.annotations]);
}

/** Enrols and retires nodes, and is the one writer of NodeAgent status. It must start before what is delivered. */
export function startNodes(context: HubContext, brake: Brake): void {
  const { scope, client, informers, fleet, nodeStatus, hubHash } = context;
  const [agents, allNodes, allNamespaces] = [informers.of(nodeAgents), informers.of(nodes), informers.of(namespaces)];
  const agentsOfNamespace = agents.index((agent) => [workNamespaceFor(agent.metadata.name)]);
  const isLeaving = (node: string): boolean => isRetiring(agents.get(node)) || !allNodes.get(node);
  const lookIfLeaving = (node: string): void => (isLeaving(node) ? nodeStatus.changed(node) : undefined);

  followStandings(context);
  startEnrolment(context, agentsOfNamespace);
  const presence = new Presence(context);
  const holdings = indexHoldings(context, (name) =>
    agentsOfNamespace(name).forEach(({ metadata }) => lookIfLeaving(metadata.name)),
  );
  const parts: RetirerParts = {
    presence,
    holdings,
    isMassDeparture: massDepartureCheck(context, holdings, brake),
    requests: new DrainRequests(context, lookIfLeaving),
    answerOf: askForAcknowledgements(context),
  };
  const retirer = new Retirer(context, parts);
  nodeStatus.add((agent) =>
    presence.unknownForMs(agent.metadata.name) > 0 ? {} : connectionPart(agent, fleet, hubHash),
  );
  nodeStatus.add(({ metadata }) => {
    const name = workNamespaceFor(metadata.name);
    return workNamespacePart(name, allNamespaces.get(name));
  });

  async function reconcile(agent: NodeAgent, stamp: Stamp): Promise<Progress> {
    const { name } = agent.metadata;
    passIsAbout(name);
    const retirement = await orTrouble(context, agent, retirer.advance(agent, stamp));
    const departure = await orTrouble(context, agent, followDeparture(context, parts, agent));
    if (agents.get(name) !== agent) return {};
    const waitMs = presence.unknownForMs(name);
    const features = { ...nodeStatus.of(agent), requeueAfterMs: waitMs > 0 ? waitMs : undefined };
    const machine = machineToRecord(agent, allNodes.get(name), presentMachine(context, name));
    const identity = { annotations: { [retirementAnnotations.machine]: machine }, status: { machine } };
    return combined([identity, features, retirement, departure]);
  }

  const after = Promise.all([allNodes.whenSynced, parts.holdings.whenSynced]);
  const controller = new Controller(scope, client, { informer: agents, after, reconcile });
  const enqueue = (node: string): void => controller.enqueue(node);
  const reports = [retirementKind, evictionKind, orphanKind].map((kind) => fleet.reports(kind));
  const subscriptions = [
    nodeStatus.onChange(enqueue),
    fleet.onSession(enqueue),
    fleet.onStanding(enqueue),
    allNodes.onChange((node, now, before) => (factsOf(now) === factsOf(before) ? undefined : enqueue(node))),
    allNamespaces.onChange((name) => agentsOfNamespace(name).forEach(({ metadata }) => enqueue(metadata.name))),
    ...reports.flatMap((each) => [each.onChange(lookIfLeaving), each.onComplete(lookIfLeaving)]),
  ];
  for (const unsubscribe of subscriptions) scope.defer(unsubscribe);
}
