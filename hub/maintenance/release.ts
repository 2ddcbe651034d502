import type { LvmVolumeGroup } from "../../api/kinds/lvm-volume-group.ts";
import type { NodeMaintenance } from "../../api/kinds/node-maintenance.ts";
import { annotationOf, maintenanceFinalizer } from "../../api/maintenance.ts";
import { hasFinalizer, isDeleting, objectKey } from "../../api/object.ts";
import { groupConditions } from "../../api/reasons/storage.ts";
import { lvmVolumeGroups, nodeAgents } from "../../api/resources.ts";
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

/** Whether a node has come back from its maintenance. */
export class NodeHealth {
  readonly #context: HubContext;

  constructor(context: HubContext) {
    this.#context = context;
  }

  /** Calls the listener whenever a node's agent or groups may have changed, until the scope ends. */
  onChange(listener: (node: string) => void): void {
    const { scope, informers, fleet } = this.#context;
    const subscriptions = [
      fleet.onSession(listener),
      fleet.reports(groupKind).onChange(listener),
      fleet.reports(groupKind).onComplete(listener),
      informers.of(nodeAgents).onChange(listener),
      informers.of(lvmVolumeGroups).onChange((_, now, before) => {
        const node = (now ?? before)?.spec.local?.nodeName;
        if (node) listener(node);
      }),
    ];
    for (const unsubscribe of subscriptions) scope.defer(unsubscribe);
  }

  /** A group that is not Ready only because its agent is away was well when it was last seen, and so counts. */
  readyGroups(node: string): string[] {
    return this.#context.inventory
      .groupsOn(node)
      .filter(({ status }) => groupConditions.vgReady.isTrue(status?.conditions))
      .map(({ metadata }) => metadata.name);
  }

  /**
   * Empty if the node is well. A group that has been deleted since is not missed: somebody said so. If it is not known
   * which groups were Ready before, all of them must be.
   */
  problems(node: Node, readyBefore: readonly string[] | undefined): string[] {
    const { name } = node.metadata;
    const kubelet = isNotReady(node) ? [`node ${name} is not Ready`] : [];
    if (!this.expectsAgent(name)) return kubelet;
    if (!this.#context.fleet.sessions.has(name)) return [...kubelet, `the agent of node ${name} is not connected`];
    const groups = this.#context.inventory
      .groupsOn(name)
      .filter((each) => (readyBefore?.includes(each.metadata.name) ?? true) && !isDeleting(each));
    const fails = readyBefore ? "was Ready and no longer is" : "is not Ready";
    return [...kubelet, ...groups.flatMap((group) => this.#problemOf(group, name, fails) ?? [])];
  }

  expectsAgent(node: string): boolean {
    const agent = this.#context.informers.of(nodeAgents).get(node);
    return agent !== undefined && !isRetiring(agent);
  }

  /** Just after a reboot the status still tells of the time before, so the agent's word on this stream is needed too. */
  #problemOf(group: LvmVolumeGroup, node: string, fails: string): string | undefined {
    const { name } = group.metadata;
    const reports = this.#context.fleet.reports(groupKind);
    const reported = groupConditions.vgReady.find(reports.of(node).get(name)?.conditions);
    if (!reports.isComplete(node) || !reported) return `the agent has not yet read volume group ${name}`;
    if (reported.status === "True" && isReady(group)) return undefined;
    const cause = reported.status === "True" ? groupConditions.ready.find(group.status?.conditions) : reported;
    return `volume group ${name} ${fails} (${cause?.message})`;
  }
}

export interface ReleaseChecks {
  health: NodeHealth;
  rescans: Rescans;
}

function holdFor(request: NodeMaintenance, node: Node, { health, rescans }: ReleaseChecks): RequestOutcome | undefined {
  const [name, key] = [node.metadata.name, objectKey(request.metadata)];
  const readyBefore = annotationOf(request, "readyGroups") === undefined ? undefined : recorded(request, "readyGroups");
  const hold = releaseHold(request, health.problems(node, readyBefore));
  if (hold) rescans.withdraw(name, key);
  return hold;
}

/** The agent is asked last, so that its answer is the newest thing that the hub knows. */
function answerAwaited(request: NodeMaintenance, { health, rescans }: ReleaseChecks): RequestOutcome | undefined {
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
export async function release(
  context: HubContext,
  checks: ReleaseChecks,
  request: NodeMaintenance,
): Promise<RequestOutcome> {
  if (!hasFinalizer(request, maintenanceFinalizer)) return {};
  const name = request.spec.nodeName;
  // A retired node will never be healthy again, and the retirement keeps it cordoned.
  const mustCheck = isChecked(request) && !isRevoked(context.fleet.enrolmentOf(name));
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
  return releasedOutcome(request);
}
