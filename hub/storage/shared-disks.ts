/** What keeps two nodes that see one disk, as on a SAN, from both using it. */
import type { BlockDevice } from "../../api/kinds/block-device.ts";
import type { LvmVolumeGroup } from "../../api/kinds/lvm-volume-group.ts";
import type { NodeAgent } from "../../api/kinds/node-agent.ts";
import { matchesSelector } from "../../api/label-selector.ts";
import { isDeleting } from "../../api/object.ts";
import { storageAnnotations } from "../../api/storage-names.ts";
import type { GroupSpec } from "../../proto/generated/agent.ts";
import { taggedGroupKind } from "../../proto/stream.ts";
import type { HubContext } from "../context.ts";
import { uuidOf } from "./group-status.ts";

/** A node may be alive for as long as it has a Node or its agent has a stream. */
function hasDeparted({ fleet, inventory }: HubContext, node: string): boolean {
  return !inventory.nodes.get(node) && !fleet.sessions.has(node) && !fleet.parked.has(node);
}

/** Whether the groups of node `former` may go to node `heir`, which has their disks. */
type MayInherit = (heir: string, former: string) => boolean;

/**
 * A node that is merely absent, as one of another cluster or of one that is being rebuilt, may be running and writing.
 * So this cluster must have known it, or a person must say that the heir replaces it.
 */
export function watchInheritance(context: HubContext): MayInherit {
  const { nodes, agents } = context.inventory;
  const deleted = new Set<string>();
  // A NodeAgent that came back from a backup has no status, and its node may be yet to join.
  const wasSeen = (agent: NodeAgent | undefined): boolean => agent?.status?.agentID !== undefined;
  context.scope.defer(nodes.onChange((name, after) => after ?? deleted.add(name)));
  context.scope.defer(agents.onChange((name, after, before) => after ?? (wasSeen(before) && deleted.add(name))));
  return (heir, former) => {
    const replaced = agents.get(heir)?.metadata.annotations?.[storageAnnotations.replaces]?.split(/\s*,\s*/);
    const isSaid = deleted.has(former) || wasSeen(agents.get(former)) || replaced?.includes(former) === true;
    return isSaid && hasDeparted(context, former);
  };
}

/** Calls back with each node that sees a group which is not tagged as its own, when that group may have lost its owner. */
export function onOwnerChange({ scope, fleet, inventory }: HubContext, listener: (node: string) => void): void {
  const reports = fleet.reports(taggedGroupKind);
  const seeingOthers = new Set<string>();
  const note = (node: string): void => {
    if ([...reports.of(node).values()].every(({ status }) => status.node === node))
      return void seeingOthers.delete(node);
    seeingOthers.add(node);
    listener(node);
  };
  const tellAll = (): void => seeingOthers.forEach((node) => listener(node));
  const tellIfGone = (node: string): void => (inventory.nodes.get(node) ? undefined : tellAll());
  scope.defer(reports.onChange(note));
  scope.defer(inventory.nodes.onChange(tellIfGone));
  scope.defer(inventory.agents.onChange((node) => (seeingOthers.has(node) ? listener(node) : tellIfGone(node))));
  scope.defer(fleet.onSession(tellIfGone));
  scope.defer(fleet.onEnrolment(tellIfGone));
  // A departed node's object goes after its Node.
  scope.defer(inventory.groups.onChange((_, after) => after ?? tellAll()));
}

function diskOf({ status }: BlockDevice): string[] {
  return status?.wwn ? [`${status.wwn} ${status.partUUID ?? ""}`] : [];
}

/**
 * Gives a blank disk to one node at a time: the first that asks has it until it is blank there no more. After that each
 * agent's own look decides, so disks that only claim to have the same WWN are all taken in the end.
 */
export class DiskArbiter {
  readonly #context: HubContext;
  readonly #mayInherit: MayInherit;
  readonly #withUuid: (uuid: string) => readonly LvmVolumeGroup[];
  /** The BlockDevice through which a disk is being taken. */
  readonly #takers = new Map<string, string>();

  /** `onChange` is told of each node for which `isContested` may now answer otherwise. */
  constructor(context: HubContext, onChange: (node: string | undefined) => void) {
    const { scope, inventory } = context;
    const { devices, groups } = inventory;
    const viewsOf = devices.index(diskOf);
    this.#context = context;
    this.#mayInherit = watchInheritance(context);
    this.#withUuid = groups.index((group) => [uuidOf(group)]);
    const release = (device: BlockDevice | undefined): void => {
      for (const disk of device ? diskOf(device) : []) {
        const taker = this.#takers.get(disk);
        if (taker === undefined || this.#isBeingTaken(taker)) continue;
        this.#takers.delete(disk);
        for (const { status } of viewsOf(disk)) onChange(status?.nodeName);
      }
    };
    scope.defer(devices.onChange((_, after, before) => release(after ?? before)));
    scope.defer(
      groups.onChange((_, after, before) =>
        inventory.devicesOn((after ?? before)?.spec.local.nodeName).forEach(release),
      ),
    );
  }

  /** For a device that a group selects. If it is not contested, it is that node's from now on. */
  isContested(device: BlockDevice): boolean {
    const [disk] = diskOf(device);
    if (disk === undefined || !device.status?.consumable) return false;
    const taker = this.#takers.get(disk) ?? device.metadata.name;
    this.#takers.set(disk, taker);
    const node = this.#context.inventory.devices.get(taker)?.status?.nodeName;
    return node !== device.status.nodeName;
  }

  /** What lets the object's agent take over a group that is on its disks and is not tagged with its node. */
  formerOwnerOf(group: LvmVolumeGroup): Pick<GroupSpec, "departedNode" | "vacantUuid"> {
    const { local, actualVGNameOnTheNode } = group.spec;
    const [recorded, reports] = [uuidOf(group), this.#context.fleet.reports(taggedGroupKind).of(local.nodeName)];
    const { node = local.nodeName, uuid = "" } =
      [...reports.values()]
        .map(({ status }) => status)
        .find((found) => (recorded ? found.uuid === recorded : found.vgName === actualVGNameOnTheNode)) ?? {};
    const isAlive = (other: string): boolean => other !== local.nodeName && !hasDeparted(this.#context, other);
    const isVacant = node === "" && !recorded && !this.#withUuid(uuid).some(({ spec }) => isAlive(spec.local.nodeName));
    return {
      departedNode: node !== "" && this.#mayInherit(local.nodeName, node) ? node : "",
      vacantUuid: isVacant ? uuid : "",
    };
  }

  #isBeingTaken(name: string): boolean {
    const { metadata, status } = this.#context.inventory.devices.get(name) ?? {};
    const selects = (group: LvmVolumeGroup): boolean =>
      !isDeleting(group) && matchesSelector(group.spec.blockDeviceSelector, metadata?.labels);
    return status?.consumable === true && this.#context.inventory.groupsOn(status.nodeName).some(selects);
  }
}
