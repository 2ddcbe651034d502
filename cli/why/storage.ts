import { awaitedBy } from "../../api/claim-names.ts";
import type { LvmLogicalVolume } from "../../api/kinds/lvm-logical-volume.ts";
import type { LvmVolumeGroup } from "../../api/kinds/lvm-volume-group.ts";
import { matchesSelector } from "../../api/label-selector.ts";
import { labelValueFor } from "../../api/names.ts";
import { nodeConditions } from "../../api/reasons/nodes.ts";
import { deviceConditions, groupConditions, volumeConditions } from "../../api/reasons/storage.ts";
import { blockDevices, lvmLogicalVolumeSnapshots, lvmLogicalVolumes, lvmVolumeGroups } from "../../api/resources.ts";
import { storageAnnotations } from "../../api/storage-names.ts";
import { aspects, objectTroubles, type Trouble, troublesOf } from "../../diagnosis/diagnosis.ts";
import { claimKeyOf, volumeNameIn } from "../../hub/inventory/inventory.ts";
import { ignoring } from "../../kube/api-error.ts";
import { claims, persistentVolumes } from "../../kube/volume-kinds.ts";
import { fanOut, type Inspection, nodeRef, type Ref, refAt, refTo } from "./link.ts";
import type { Reader } from "./reader.ts";

const { agentReady, vgReady, poolsHealthy, applied, ready, delivered } = groupConditions;
const storageReady = nodeConditions.storageReady.type;

/** A volume that works does so whatever befalls the group's other disks. */
function groupRef(name: string | undefined, troubles: readonly Trouble[], isThin: boolean): Ref[] {
  const bearing = [
    agentReady,
    ...(isThin ? [poolsHealthy] : []),
    ...(troubles.length > 0 ? [vgReady, applied, ready, delivered] : []),
  ];
  const only = [...bearing.map(({ type }) => type), ...(troubles.length > 0 ? [aspects.hub] : [])];
  return name ? [{ kind: "group", name, only }] : [];
}

function inactivity({ status }: LvmLogicalVolume): string[] {
  const found = volumeConditions.active.find(status?.conditions);
  return found?.status === "False" ? [`not active: ${found.message}`] : [];
}

/** A volume keeps the name of a claim that has let it go, and a later claim's data must not be replaced for it. */
async function claimOf(reader: Reader, volume: LvmLogicalVolume): Promise<string | undefined> {
  const key = claimKeyOf(volume);
  if (!key || awaitedBy(volume)) return key;
  const claim = await ignoring([403], reader.get(claims, refAt("claim", key)));
  const pv = await ignoring([403], reader.get(persistentVolumes, { name: claim?.spec.volumeName }));
  return volumeNameIn(pv) === volume.metadata.name ? key : undefined;
}

export async function explainVolume(reader: Reader, ref: Ref): Promise<Inspection | undefined> {
  const volume = await reader.get(lvmLogicalVolumes, ref);
  if (!volume) return undefined;
  const { lvmVolumeGroupName: group, source, type } = volume.spec;
  const claim = await claimOf(reader, volume);
  const troubles = objectTroubles("volume", volume, { group, claim });
  const next = groupRef(group, troubles, type === "Thin");
  if (source && volumeConditions.ready.find(volume.status?.conditions)?.reason === "SourceNotReady") {
    next.push({ kind: source.kind === "LVMLogicalVolume" ? "volume" : "snapshot", name: source.name });
  }
  return { claim, state: volume.status?.phase ?? "", troubles, details: inactivity(volume), next };
}

export async function explainSnapshot(reader: Reader, ref: Ref): Promise<Inspection | undefined> {
  const snapshot = await reader.get(lvmLogicalVolumeSnapshots, ref);
  if (!snapshot) return undefined;
  const { annotations = {} } = snapshot.metadata;
  const troubles = objectTroubles("snapshot", snapshot);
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
    const isAllGone = vgReady.find(status?.conditions)?.reason === "VGNotFound";
    const lost = devices.filter(({ path }) => isAllGone || !path);
    return lost.flatMap(({ blockDevice: name }) => (name ? [{ kind: "device" as const, name }] : []));
  }
  const labelSelector = `kubernetes.io/hostname=${labelValueFor(spec.local.nodeName)}`;
  return (await reader.lookFor(blockDevices, { labelSelector }))
    .filter(({ metadata }) => matchesSelector(spec.blockDeviceSelector, metadata.labels))
    .map((device) => refTo("device", device));
}

export async function explainGroup(reader: Reader, ref: Ref): Promise<Inspection | undefined> {
  const group = await reader.get(lvmVolumeGroups, ref);
  if (!group) return undefined;
  const troubles = objectTroubles("group", group);
  const needsDisks = troubles.some(({ type }) => type === vgReady.type) && (ref.only?.includes(vgReady.type) ?? true);
  const disks = needsDisks ? (await disksOf(reader, group)).slice(0, fanOut) : [];
  const next = [...disks, ...nodeRef(group.spec.local.nodeName, storageReady)];
  return { state: group.status?.phase ?? "", troubles, next };
}

export async function explainDevice(reader: Reader, ref: Ref): Promise<Inspection | undefined> {
  const status = (await reader.get(blockDevices, ref))?.status;
  if (!status) return undefined;
  const { nodeName, path, model, serial, lvmVolumeGroupName: group } = status;
  const state = [`${path} on ${nodeName}`, model, serial && `serial ${serial}`].filter(Boolean).join(", ");
  const next = ref.from ? [] : nodeRef(nodeName, storageReady);
  const found = deviceConditions.consumable.find(status.conditions);
  if (found?.reason === "InVolumeGroup" && group && !ref.from) {
    return { state: `${state}, in ${group}`, troubles: [], next: [{ kind: "group", name: group }] };
  }
  const troubles = troublesOf("device", status.conditions, { name: ref.name, group })
    // It was not consumable before it went either, so the condition's time is not that of the loss.
    .map((each) => (found?.reason === "Missing" ? { ...each, since: undefined } : each));
  return {
    state: deviceConditions.consumable.isTrue(status.conditions) ? `${state}, consumable` : state,
    troubles,
    next,
  };
}
