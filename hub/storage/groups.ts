import type { Finding } from "../../api/conditions.ts";
import type { LvmVolumeGroup } from "../../api/kinds/lvm-volume-group.ts";
import { matchesSelector, requirementsOf } from "../../api/label-selector.ts";
import { isDeleting, type KubeObject } from "../../api/object.ts";
import { groupConditions } from "../../api/reasons/storage.ts";
import {
  defaultAllocationLimit,
  deviceNameLabel,
  storageAnnotations,
  storageFinalizer,
} from "../../api/storage-names.ts";
import type { GroupSpec } from "../../proto/generated/agent.ts";
import { groupKind } from "../../proto/stream.ts";
import type { HubContext } from "../context.ts";
import { countsAsConnected, Delivery } from "../streams/delivery.ts";
import { groupOutcome, uuidOf } from "./group-status.ts";
import { watchMirrorUse } from "./mirror-use.ts";
import { DiskArbiter, onOwnerChange } from "./shared-disks.ts";

/** Another's finalizer, such as that of a volume's claim, says that the data is still needed. */
export function heldByOthers(object: KubeObject): Finding | undefined {
  const others = object.metadata.finalizers?.filter((name) => name !== storageFinalizer) ?? [];
  if (!isDeleting(object) || others.length === 0) return undefined;
  return groupConditions.delivered.make(
    false,
    "OtherFinalizers",
    `nothing is removed until these finalizers are: ${others.join(", ")}`,
  );
}

function reasonToHold(group: LvmVolumeGroup): Finding | undefined {
  const { deletionProtection } = storageAnnotations;
  if (!isDeleting(group) || group.metadata.annotations?.[deletionProtection] === undefined) return heldByOthers(group);
  return groupConditions.delivered.make(
    false,
    "DeletionProtected",
    `the group is kept until the annotation ${deletionProtection} is removed`,
  );
}

function pvUuidsOf({ status }: LvmVolumeGroup): string[] {
  const { devices = [], fileDevices = [] } = status?.nodes?.[0] ?? {};
  return [...devices, ...fileDevices].flatMap(({ pvUUID }) => pvUUID ?? []);
}

function specOf(group: LvmVolumeGroup, context: HubContext, arbiter: DiskArbiter): GroupSpec {
  const devices = context.inventory.devicesOn(group.spec.local.nodeName);
  const { actualVGNameOnTheNode, blockDeviceSelector: selector, thinPools = [], fileDevices = [] } = group.spec;
  const byName = requirementsOf(selector ?? {}).filter(
    ({ key, operator }) => key === deviceNameLabel && operator === "In",
  );
  const selected = devices.filter(({ metadata }) => matchesSelector(selector, metadata.labels));
  const contested = isDeleting(group) ? [] : selected.filter((device) => arbiter.isContested(device));
  return {
    vgName: actualVGNameOnTheNode,
    uuid: uuidOf(group) ?? "",
    selectedDevices: selected.map(({ metadata }) => metadata.name),
    contestedDevices: contested.map(({ metadata }) => metadata.name),
    ...arbiter.formerOwnerOf(group),
    pvUuids: isDeleting(group) ? pvUuidsOf(group) : [],
    namedDevices: byName.flatMap(({ values = [] }) => values),
    thinPools: thinPools.map(({ name, size, allocationLimit = defaultAllocationLimit }) => ({
      name,
      size: String(size),
      allocationLimit,
    })),
    fileDevices: fileDevices.map(({ name, size, directory = "" }) => ({ name, size, directory })),
  };
}

/** Sends each LVMVolumeGroup to its node, with the devices that its selector matches there. */
export function startGroups(context: HubContext): void {
  const { scope, inventory } = context;
  const { groups, devices, nodes, agents, volumes, classes } = inventory;
  const arbiter = new DiskArbiter(context, refresh);

  const delivery = new Delivery(context, {
    kind: groupKind,
    informer: groups,
    finalizer: storageFinalizer,
    after: Promise.all([devices, nodes, agents, volumes, classes].map(({ whenSynced }) => whenSynced)),
    describesHeld: true,
    nodeOf: (group) => group.spec.local.nodeName,
    holdReason: reasonToHold,
    specOf: (group) => specOf(group, context, arbiter),
    outcomeOf: (group, report) =>
      groupOutcome(group, report, countsAsConnected(context, group.spec.local.nodeName), mirrorsAreUsed()),
  });
  const mirrorsAreUsed = watchMirrorUse(context, () => {
    for (const name of groups.keys()) delivery.refresh(name);
  });

  function refresh(node: string | undefined): void {
    for (const group of inventory.groupsOn(node)) delivery.refresh(group.metadata.name);
  }

  scope.defer(devices.onChange((_, after, before) => refresh((after ?? before)?.status?.nodeName)));
  onOwnerChange(context, refresh);
}
