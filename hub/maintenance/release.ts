import type { NodeMaintenance } from "../../api/kinds/node-maintenance.ts";
import { annotationOf, maintenanceFinalizer } from "../../api/maintenance.ts";
import { hasFinalizer, objectKey } from "../../api/object.ts";
import { type Node, nodes } from "../../kube/nodes.ts";
import type { HubContext } from "../context.ts";
import { isRevoked } from "../streams/fleet.ts";
import { isMarkedBy, keepCopy, restoreCordon } from "./cordon.ts";
import type { NodeHealth } from "./node-health.ts";
import { answerHold, isChecked, releasedStep, releaseHold } from "./ready-plan.ts";
import { copyOf } from "./request-copy.ts";
import { recorded, type Step } from "./request-state.ts";
import type { Rescans } from "./rescans.ts";

export interface Checks {
  health: NodeHealth;
  rescans: Rescans;
}

function holdFor(request: NodeMaintenance, node: Node, { health, rescans }: Checks): Step | undefined {
  const [name, key] = [node.metadata.name, objectKey(request.metadata)];
  const readyBefore = annotationOf(request, "readyGroups") === undefined ? undefined : recorded(request, "readyGroups");
  const hold = releaseHold(request, health.problems(node, readyBefore));
  if (hold) rescans.withdraw(name, key);
  return hold;
}

/** The agent is asked last, so that its answer is the newest thing that the hub knows. */
function answerAwaited(request: NodeMaintenance, { health, rescans }: Checks): Step | undefined {
  const { nodeName } = request.spec;
  const unanswered = health.expectsAgent(nodeName) && rescans.ask(nodeName, objectKey(request.metadata));
  return unanswered ? answerHold(request, unanswered) : undefined;
}

/** A request that was deleted before Nodes had copies gets one too. Once its cordon is off it must not. */
async function copyIfHeld(context: HubContext, request: NodeMaintenance, node: Node): Promise<void> {
  if (!isMarkedBy(request, node) || annotationOf(request, "nodeUid") !== node.metadata.uid) return;
  await keepCopy(context, node.metadata.name, copyOf(request));
}

/** Gives the node of a deleted request back, or says why not yet. */
export async function release(context: HubContext, checks: Checks, request: NodeMaintenance): Promise<Step> {
  if (!hasFinalizer(request, maintenanceFinalizer)) return {};
  const name = request.spec.nodeName;
  // A retired node will never be healthy again, and the retirement keeps it cordoned.
  const mustCheck = isChecked(request) && !isRevoked(context.fleet.standingOf(name));
  // The cache is good enough to keep the node, but not to give it back: it may not yet show that the node is down.
  const cached = mustCheck ? context.informers.of(nodes).get(name) : undefined;
  const cachedHold = cached && holdFor(request, cached, checks);
  if (cachedHold) {
    await copyIfHeld(context, request, cached);
    return cachedHold;
  }
  const live = await context.client.get(nodes, { name });
  const hold = mustCheck && live && (holdFor(request, live, checks) ?? answerAwaited(request, checks));
  if (hold) return hold;
  await restoreCordon(context, request, live);
  return releasedStep(request);
}
