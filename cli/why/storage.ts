import { findCondition } from "../../api/conditions.ts";
import type { LvmLogicalVolume } from "../../api/kinds/lvm-logical-volume.ts";
import type { LvmVolumeGroup } from "../../api/kinds/lvm-volume-group.ts";
import { matchesSelector } from "../../api/label-selector.ts";
import { conditionTypes, labelValueFor } from "../../api/names.ts";
import { blockDevices, lvmLogicalVolumeSnapshots, lvmLogicalVolumes, lvmVolumeGroups } from "../../api/resources.ts";
import { storageAnnotations, storageConditions } from "../../api/storage-names.ts";
import { type Account, type Fixable, fanOut, nodeRef, ownTroubles, type Ref, refTo, withFixes } from "./link.ts";
import type { Reader } from "./reader.ts";

const { agentReady, groupReady, poolsHealthy, applied, consumable, storageReady, active } = storageConditions;

function replacing(group: string): string {
  return `plug the disk back in, or give it up with: nodeward disk replace ${group}`;
}

/** A volume that works does so whatever befalls the group's other disks. */
function groupRef(name: string | undefined, troubles: readonly Fixable[], isThin: boolean): Ref[] {
  const always = [agentReady, ...(isThin ? [poolsHealthy] : [])];
  const only =
    troubles.length > 0 ? [...always, groupReady, applied, "Ready", "Hub", conditionTypes.delivered] : always;
  return name ? [{ kind: "group", name, only }] : [];
}

function inactivity({ status }: LvmLogicalVolume): string[] {
  const found = findCondition(status?.conditions, active);
  return found?.status === "False" ? [`not active: ${found.message}`] : [];
}

export async function explainVolume(reader: Reader, ref: Ref): Promise<Account | undefined> {
  const volume = await reader.get(lvmLogicalVolumes, ref);
  if (!volume) return undefined;
  const { lvmVolumeGroupName: group, source, type } = volume.spec;
  const troubles = ownTroubles("volume", volume);
  const next = groupRef(group, troubles, type === "Thin");
  if (source && troubles.some(({ reason }) => reason === "SourceNotReady")) {
    next.push({ kind: source.kind === "LVMLogicalVolume" ? "volume" : "snapshot", name: source.name });
  }
  const fixes = {
    Lost: "bring back the disk that held it; if its data is gone for good, delete it and restore from a backup",
    ThinPoolFailed: "scale the workloads that use the pool's volumes to zero, or drain the node",
    NotEnoughSpace: `give ${group} another disk, or delete a volume of it`,
  };
  return { state: volume.status?.phase ?? "", troubles: withFixes(troubles, fixes), details: inactivity(volume), next };
}

export async function explainSnapshot(reader: Reader, ref: Ref): Promise<Account | undefined> {
  const snapshot = await reader.get(lvmLogicalVolumeSnapshots, ref);
  if (!snapshot) return undefined;
  const { annotations = {} } = snapshot.metadata;
  const troubles = ownTroubles("snapshot", snapshot);
  // Once it has been taken, it outlives its origin.
  const next: Ref[] = annotations[storageAnnotations.uuid]
    ? groupRef(annotations[storageAnnotations.volumeGroup], troubles, true)
    : [{ kind: "volume", name: snapshot.spec.lvmLogicalVolumeName }];
  return { state: snapshot.status?.phase ?? "", troubles, next };
}

/** The disks that it has lost or, while it has none, those that it selects and may not take. */
async function disksOf(reader: Reader, { spec, status }: LvmVolumeGroup): Promise<Ref[]> {
  const devices = status?.nodes?.[0]?.devices ?? [];
  if (devices.length > 0) {
    const isAllGone = findCondition(status?.conditions, groupReady)?.reason === "VGNotFound";
    const lost = devices.filter(({ path }) => isAllGone || !path);
    return lost.flatMap(({ blockDevice: name }) => (name ? [{ kind: "device" as const, name }] : []));
  }
  const labelSelector = `kubernetes.io/hostname=${labelValueFor(spec.local.nodeName)}`;
  return (await reader.lookFor(blockDevices, { labelSelector }))
    .filter(({ metadata }) => matchesSelector(spec.blockDeviceSelector, metadata.labels))
    .map((device) => refTo("device", device));
}

export async function explainGroup(reader: Reader, ref: Ref): Promise<Account | undefined> {
  const group = await reader.get(lvmVolumeGroups, ref);
  if (!group) return undefined;
  const troubles = ownTroubles("group", group);
  const needsDisks = troubles.some(({ type }) => type === groupReady) && (ref.only?.includes(groupReady) ?? true);
  const disks = needsDisks ? (await disksOf(reader, group)).slice(0, fanOut) : [];
  const fixes = {
    DiskMissing: replacing(ref.name),
    VGNotFound: replacing(ref.name),
    NearlyFull: `add a disk to the group or delete volumes; with the annotation ${storageAnnotations.growThinPools}=false, raise the pool's size in spec.thinPools`,
  };
  const next = [...disks, ...nodeRef(group.spec.local.nodeName, storageReady)];
  return { state: group.status?.phase ?? "", troubles: withFixes(troubles, fixes), next };
}

export async function explainDevice(reader: Reader, ref: Ref): Promise<Account | undefined> {
  const status = (await reader.get(blockDevices, ref))?.status;
  if (!status) return undefined;
  const { nodeName, path, model, serial, lvmVolumeGroupName: group } = status;
  const state = [`${path} on ${nodeName}`, model, serial && `serial ${serial}`].filter(Boolean).join(", ");
  const next = ref.from ? [] : nodeRef(nodeName, storageReady);
  const found = findCondition(status.conditions, consumable);
  if (!found || found.status === "True") return { state: `${state}, consumable`, troubles: [], next };
  const { reason, message, lastTransitionTime } = found;
  if (reason === "InVolumeGroup" && group && !ref.from) {
    return { state: `${state}, in ${group}`, troubles: [], next: [{ kind: "group", name: group }] };
  }
  return { state, troubles: [deviceTrouble(reason, message, lastTransitionTime, group)], next };
}

function deviceTrouble(reason: string, message: string, since: string, group = "GROUP"): Fixable {
  // It was not consumable before it went either, so the condition's time is not that of the loss.
  if (reason === "Missing") return { gravity: "error", reason, message, fix: replacing(group) };
  return { gravity: reason === "Unreadable" ? "error" : "intended", reason, message, since };
}
