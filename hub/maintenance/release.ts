import type { LvmVolumeGroup } from "../../api/kinds/lvm-volume-group.ts";
import type { NodeMaintenance } from "../../api/kinds/node-maintenance.ts";
import { annotationOf, maintenanceFinalizer } from "../../api/maintenance.ts";
import { rebootIdOf, rebootRecordOn } from "../../api/maintenance-reboots.ts";
import { hasFinalizer, isDeleting, objectKey } from "../../api/object.ts";
import { groupConditions } from "../../api/reasons/storage.ts";
import { isRetiring } from "../../api/retirement.ts";
import { isNotReady, type Node, nodes } from "../../kube/nodes.ts";
import { groupKind } from "../../proto/stream.ts";
import type { HubContext } from "../context.ts";
import { isRevoked } from "../streams/fleet.ts";
import { copyOf, isMarkedBy, keepCopy, restoreCordon } from "./cordon.ts";
import { answerHold, isChecked, releasedOutcome, releaseHold } from "./ready-plan.ts";
import { type RequestOutcome, recorded } from "./request-state.ts";
import type { Rescans } from "./rescans.ts";

function isReady({ status }: LvmVolumeGroup): boolean {
  return status?.phase === "Ready" && groupConditions.ready.isTrue(status.conditions);
}

/** A group that is not Ready only because its agent is away was well when it was last seen, and so counts. */
export function readyGroupsOn({ inventory }: HubContext, node: string): string[] {
  const ready = inventory.groupsOn(node).filter(({ status }) => groupConditions.vgReady.isTrue(status?.conditions));
  return ready.map(({ metadata }) => metadata.name);
}

function expectsAgent({ inventory }: HubContext, node: string): boolean {
  const agent = inventory.agents.get(node);
  return agent !== undefined && !isRetiring(agent);
}

/** Just after a reboot the status still tells of the time before, so the agent's word on this stream is needed too. */
function groupProblem({ fleet }: HubContext, group: LvmVolumeGroup, fails: string): string | undefined {
  const [{ name }, node] = [group.metadata, group.spec.local.nodeName];
  const reports = fleet.reports(groupKind);
  const reported = groupConditions.vgReady.find(reports.of(node).get(name)?.conditions);
  if (!reports.isComplete(node) || !reported) return `the agent has not yet read volume group ${name}`;
  if (reported.status === "True" && isReady(group)) return undefined;
  const cause = reported.status === "True" ? groupConditions.ready.find(group.status?.conditions) : reported;
  return `volume group ${name} ${fails} (${cause?.message})`;
}

/** Until its reboot begins, a node that has had the order looks as well as any. */
function rebootProblems(request: NodeMaintenance, node: Node): string[] {
  const record = rebootRecordOn(node);
  if (record?.request !== rebootIdOf(request) || record.backAt) return [];
  return [`node ${node.metadata.name} was told at ${record.orderedAt} to reboot, and has not come back from that`];
}

/**
 * Empty if the node is well. A group that has been deleted since is not missed: somebody said so. If it is not known
 * which groups were Ready before, all of them must be.
 */
function healthProblems(context: HubContext, request: NodeMaintenance, node: Node): string[] {
  const { name } = node.metadata;
  const kubelet = [...rebootProblems(request, node), ...(isNotReady(node) ? [`node ${name} is not Ready`] : [])];
  if (!expectsAgent(context, name)) return kubelet;
  if (!context.fleet.sessions.has(name)) return [...kubelet, `the agent of node ${name} is not connected`];
  const readyBefore = annotationOf(request, "readyGroups") === undefined ? undefined : recorded(request, "readyGroups");
  const groups = context.inventory
    .groupsOn(name)
    .filter((each) => (readyBefore?.includes(each.metadata.name) ?? true) && !isDeleting(each));
  const fails = readyBefore ? "was Ready and no longer is" : "is not Ready";
  return [...kubelet, ...groups.flatMap((group) => groupProblem(context, group, fails) ?? [])];
}

/** A request that was deleted before Nodes had copies gets one too. Once its cordon is off it must not. */
async function copyIfHeld(context: HubContext, request: NodeMaintenance, node: Node): Promise<void> {
  if (!isMarkedBy(request, node) || annotationOf(request, "nodeUid") !== node.metadata.uid) return;
  await keepCopy(context, node.metadata.name, copyOf(request));
}

/** Gives the node of a deleted request back, or says why not yet. */
export async function release(
  context: HubContext,
  rescans: Rescans,
  request: NodeMaintenance,
): Promise<RequestOutcome> {
  if (!hasFinalizer(request, maintenanceFinalizer)) return {};
  const [name, key] = [request.spec.nodeName, objectKey(request.metadata)];
  // A retired node will never be healthy again, and the retirement keeps it cordoned.
  const mustCheck = isChecked(request) && !isRevoked(context.fleet.enrolmentOf(name));

  function holdFor(node: Node): RequestOutcome | undefined {
    const hold = releaseHold(request, healthProblems(context, request, node));
    if (hold) rescans.withdraw(name, key);
    return hold;
  }
  function answerAwaited(): RequestOutcome | undefined {
    const unanswered = expectsAgent(context, name) && rescans.ask(name, key);
    return unanswered ? answerHold(request, unanswered) : undefined;
  }

  // The cache is good enough to keep the node, but not to give it back: it may not yet show that the node is down.
  const cached = mustCheck ? context.inventory.nodes.get(name) : undefined;
  const cachedHold = cached && holdFor(cached);
  if (cachedHold) {
    await copyIfHeld(context, request, cached);
    return cachedHold;
  }
  const live = await context.client.get(nodes, { name });
  // The agent is asked last, so that its answer is the newest thing that the hub knows.
  const hold = mustCheck && live && (holdFor(live) ?? answerAwaited());
  if (hold) return hold;
  await restoreCordon(context, request, live);
  return releasedOutcome(request);
}
