import { findCondition, isTrue } from "../../api/conditions.ts";
import type { LvmVolumeGroup } from "../../api/kinds/lvm-volume-group.ts";
import { isDeleting } from "../../api/object.ts";
import { lvmVolumeGroups, nodeAgents } from "../../api/resources.ts";
import { storageConditions } from "../../api/storage-names.ts";
import { isNotReady, type Node } from "../../kube/nodes.ts";
import { groupKind } from "../../proto/storage-messages.ts";
import type { HubContext } from "../context.ts";

function isReady({ status }: LvmVolumeGroup): boolean {
  return status?.phase === "Ready" && isTrue(status.conditions, "Ready");
}

/** Whether a node has come back from its maintenance. */
export class NodeHealth {
  readonly #context: HubContext;
  readonly #groupsOn: (node: string) => LvmVolumeGroup[];

  constructor(context: HubContext) {
    this.#context = context;
    this.#groupsOn = context.informers.of(lvmVolumeGroups).index((group) => [group.spec.local.nodeName]);
  }

  /** Calls the listener whenever a node's agent or groups may have changed, until the scope ends. */
  onChange(listener: (node: string) => void): void {
    const { scope, informers, fleet } = this.#context;
    const subscriptions = [
      fleet.onSession(listener),
      fleet.reports(groupKind).onChange(listener),
      fleet.reports(groupKind).onComplete(listener),
      informers.of(nodeAgents).onChange(listener),
      informers.of(lvmVolumeGroups).onChange((_, now, before) => listener((now ?? before)?.spec.local?.nodeName ?? "")),
    ];
    for (const unsubscribe of subscriptions) scope.defer(unsubscribe);
  }

  /** A group that is not Ready only because its agent is away was well when it was last seen, and so counts. */
  readyGroups(node: string): string[] {
    return this.#groupsOn(node)
      .filter(({ status }) => isTrue(status?.conditions, storageConditions.groupReady))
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
    const groups = this.#groupsOn(name).filter(
      (each) => (readyBefore?.includes(each.metadata.name) ?? true) && !isDeleting(each),
    );
    const fails = readyBefore ? "was Ready and no longer is" : "is not Ready";
    return [...kubelet, ...groups.flatMap((group) => this.#problemOf(group, name, fails) ?? [])];
  }

  expectsAgent(node: string): boolean {
    const agent = this.#context.informers.of(nodeAgents).get(node);
    return agent !== undefined && (agent.spec?.desiredState ?? "Create") === "Create";
  }

  /** Just after a reboot the status still tells of the time before, so the agent's word on this stream is needed too. */
  #problemOf(group: LvmVolumeGroup, node: string, fails: string): string | undefined {
    const { name } = group.metadata;
    const reports = this.#context.fleet.reports(groupKind);
    const reported = findCondition(reports.of(node).get(name)?.conditions, storageConditions.groupReady);
    if (!reports.isComplete(node) || !reported) return `the agent has not yet read volume group ${name}`;
    if (reported.status === "True" && isReady(group)) return undefined;
    const cause = reported.status === "True" ? findCondition(group.status?.conditions, "Ready") : reported;
    return `volume group ${name} ${fails} (${cause?.message})`;
  }
}
