/**
 * A node's life in the fleet: its enrolment, its retirement, and what follows when its Node is deleted.
 *
 * Begin with `startNodes`, whose one controller writes all NodeAgent status. On each pass `retirer.ts` takes the step
 * that `retirement-plan.ts` chooses, and `deleted-node.ts` the one from `deleted-node-plan.ts`. Both delete through
 * `removal.ts`, which keeps data, and `evacuation.ts` asks for moves.
 * `machine.ts` sees to it that a Delete never reaches another machine of the same name.
 */

import type { Stamp } from "../../api/conditions.ts";
import type { NodeAgent } from "../../api/kinds/node-agent.ts";
import { workNamespaceFor } from "../../api/names.ts";
import { nodeConditions } from "../../api/reasons/nodes.ts";
import { manifestWorks } from "../../api/resources.ts";
import { isRetiring, retirementAnnotations } from "../../api/retirement.ts";
import { hasCode } from "../../kube/api-error.ts";
import { namespaces } from "../../kube/built-in.ts";
import { Controller } from "../../kube/controller.ts";
import { messageOf } from "../../kube/log.ts";
import type { Node } from "../../kube/nodes.ts";
import { passIsAbout } from "../../kube/pass-context.ts";
import { evictionKind, orphanKind, retirementKind } from "../../proto/stream.ts";
import type { HubContext } from "../context.ts";
import { mergeParts } from "../node-status-parts.ts";
import { askForAcknowledgements } from "./acknowledgements.ts";
import { type Brake, massDeletionCheck, reconcileDeletedNode } from "./deleted-node.ts";
import { DrainRequests } from "./drain-requests.ts";
import { connectionPart, followEnrolments, startEnrolment, workNamespacePart } from "./enrolment.ts";
import { Evacuations } from "./evacuation.ts";
import { machineToRecord, presentMachine } from "./machine.ts";
import { Presence } from "./presence.ts";
import { type NodeOutcome, retiredAs } from "./retirement-plan.ts";
import { Retirer } from "./retirer.ts";

const retryMs = 2000;

function combined(parts: NodeOutcome[]): NodeOutcome {
  const delayMs = Math.min(...parts.map(({ requeueAfterMs }) => requeueAfterMs ?? Number.POSITIVE_INFINITY));
  return {
    annotations: Object.assign({}, ...parts.map((part) => part.annotations)),
    ...mergeParts(parts),
    requeueAfterMs: Number.isFinite(delayMs) ? delayMs : undefined,
  };
}

/** A failure is a wait like any other, and must not hold up the rest of the status. */
async function catchingFailure(
  { scope }: HubContext,
  agent: NodeAgent,
  step: Promise<NodeOutcome>,
): Promise<NodeOutcome> {
  try {
    return await step;
  } catch (err) {
    if (hasCode(err, 409) || scope.signal.aborted) throw err;
    scope.log.warn({ err }, "retirement step failed");
    const isShown = isRetiring(agent) && !nodeConditions.retired.isTrue(agent.status?.conditions);
    const message = `the hub keeps trying after an error: ${messageOf(err)}`;
    return { ...(isShown && retiredAs(agent, ["StepFailed", message])), requeueAfterMs: retryMs };
  }
}

/** Most changes to a Node are its kubelet's heartbeats. */
function factsOf(node: Node | undefined): string {
  return JSON.stringify([node?.metadata.uid, node?.metadata.annotations]);
}

/** Enrols and retires nodes, and is the one writer of NodeAgent status. It must start before what is delivered. */
export function startNodes(context: HubContext, brake: Brake): void {
  const { scope, client, informers, inventory, fleet, nodeStatus, hubHash } = context;
  const { agents, nodes: allNodes } = inventory;
  const [allNamespaces, works] = [informers.of(namespaces), informers.of(manifestWorks)];
  const nodesOf = (namespace: string | undefined): string[] =>
    inventory.agentsOfNamespace(namespace).map(({ metadata }) => metadata.name);
  const isLeaving = (node: string): boolean => isRetiring(agents.get(node)) || !allNodes.get(node);
  const lookIfLeaving = (node: string): void => (isLeaving(node) ? nodeStatus.changed(node) : undefined);

  followEnrolments(context);
  startEnrolment(context);
  const presence = new Presence(context);
  const parts = {
    presence,
    isMassDeletion: massDeletionCheck(context, brake),
    requests: new DrainRequests(context, lookIfLeaving),
    evacuations: new Evacuations(context, lookIfLeaving),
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

  async function reconcile(agent: NodeAgent, stamp: Stamp): Promise<NodeOutcome> {
    const { name } = agent.metadata;
    passIsAbout(name);
    const retirement = await catchingFailure(context, agent, retirer.advance(agent, stamp));
    const deletion = await catchingFailure(context, agent, reconcileDeletedNode(context, parts, agent));
    if (agents.get(name) !== agent) return {};
    const waitMs = presence.unknownForMs(name);
    const features = { ...nodeStatus.of(agent), requeueAfterMs: waitMs > 0 ? waitMs : undefined };
    const machine = machineToRecord(agent, allNodes.get(name), presentMachine(context, name));
    const identity = { annotations: { [retirementAnnotations.machine]: machine }, status: { machine } };
    return combined([identity, features, retirement, deletion]);
  }

  const after = Promise.all([
    allNodes.whenSynced,
    allNamespaces.whenSynced,
    works.whenSynced,
    inventory.whenStorageSynced(),
  ]);
  const controller = new Controller(scope, client, { informer: agents, after, reconcile });
  const enqueue = (node: string): void => controller.enqueue(node);
  const reports = [retirementKind, evictionKind, orphanKind].map((kind) => fleet.reports(kind));
  const subscriptions = [
    nodeStatus.onChange(enqueue),
    fleet.onSession(enqueue),
    fleet.onEnrolment(enqueue),
    allNodes.onChange((node, now, before) => (factsOf(now) === factsOf(before) ? undefined : enqueue(node))),
    allNamespaces.onChange((name) => nodesOf(name).forEach(enqueue)),
    works.onChange((_, now, before) => nodesOf((now ?? before)?.metadata.namespace).forEach(lookIfLeaving)),
    inventory.onStorageChange(lookIfLeaving),
    ...reports.flatMap((each) => [each.onChange(lookIfLeaving), each.onComplete(lookIfLeaving)]),
  ];
  for (const unsubscribe of subscriptions) scope.defer(unsubscribe);
}
