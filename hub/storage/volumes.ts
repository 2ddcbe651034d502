import { handoverAnnotations } from "../../api/claim-names.ts";
import type { Finding } from "../../api/conditions.ts";
import { keySecretAnnotation, keySecretOf } from "../../api/encryption.ts";
import type { LvmLogicalVolume } from "../../api/kinds/lvm-logical-volume.ts";
import type { LvmLogicalVolumeSnapshot } from "../../api/kinds/lvm-logical-volume-snapshot.ts";
import { isDeleting } from "../../api/object.ts";
import { volumeConditions } from "../../api/reasons/storage.ts";
import { lvmVolumeGroups } from "../../api/resources.ts";
import { externalSource, groupOfSnapshot, storageAnnotations, storageFinalizer } from "../../api/storage-names.ts";
import type { Outcome } from "../../kube/controller.ts";
import { isReclaimable, type PersistentVolume } from "../../kube/volume-kinds.ts";
import type { VolumeSpec } from "../../proto/generated/agent.ts";
import { snapshotKind, volumeKind } from "../../proto/stream.ts";
import type { HubContext } from "../context.ts";
import { boundKeyOf, uuidOfVolume } from "../inventory/inventory.ts";
import { Delivery } from "../streams/delivery.ts";
import { swapOf } from "../volume-swap.ts";
import { heldByOthers } from "./groups.ts";
import { snapshotOutcome, unplacedOutcome, type VolumeOrSnapshot, volumeOutcome } from "./volume-status.ts";

function sourceOf({ metadata, spec }: LvmLogicalVolume): VolumeSpec["source"] {
  const filler = metadata.annotations?.[storageAnnotations.filledBy];
  return filler === undefined ? spec.source : { kind: externalSource, name: filler };
}

function volumeSpecOf(volume: LvmLogicalVolume): VolumeSpec {
  const { spec, status } = volume;
  return {
    group: spec.lvmVolumeGroupName,
    lvName: spec.actualLVNameOnTheNode,
    size: String(spec.size),
    thinPool: spec.thin?.poolName ?? "",
    contiguous: spec.thick?.contiguous ?? false,
    source: sourceOf(volume),
    cleanup: spec.volumeCleanup ?? "",
    existed: Boolean(status?.actualSize) && String(status?.actualSize) !== "0",
  };
}

function snapshotSpecOf(snapshot: LvmLogicalVolumeSnapshot): VolumeSpec {
  const { metadata, spec, status } = snapshot;
  return {
    size: "",
    thinPool: "",
    contiguous: false,
    cleanup: "",
    group: groupOfSnapshot(snapshot),
    lvName: spec.actualSnapshotNameOnTheNode || metadata.name,
    source: { kind: volumeKind, name: spec.lvmLogicalVolumeName },
    existed: Boolean(status?.size) && String(status?.size) !== "0",
  };
}

/** With its group's object gone, no node can be asked. The volume, if there is one, stays as an orphan. */
async function withoutGroup(
  { client }: HubContext,
  object: VolumeOrSnapshot,
  name: string,
): Promise<ReturnType<typeof unplacedOutcome>> {
  if (!isDeleting(object))
    return unplacedOutcome(object, "GroupNotFound", `waiting for LVMVolumeGroup ${name} to exist`);
  return name !== "" && (await client.get(lvmVolumeGroups, { name })) ? {} : { finalizer: "remove" };
}

/** Calls back when a group's object comes or goes, which places its volumes on a node or takes them off it. */
function onGroupPresence({ scope, inventory }: HubContext, listener: (group: string) => void): void {
  scope.defer(inventory.groups.onChange((name, after, before) => (after && before ? undefined : listener(name))));
}

/** A thick clone has its volume before its source is cut. */
function holdsCopy(volume: LvmLogicalVolume): boolean {
  return volume.spec.type === "Thin" ? Boolean(uuidOfVolume(volume)) : volume.status?.phase === "Created";
}

/** The source of a claim's clone that has yet to be made. */
function copiedBy(volume: LvmLogicalVolume | undefined): string[] {
  if (volume?.spec.source?.kind !== "LVMLogicalVolume" || isDeleting(volume)) return [];
  const isUnmade = volume.metadata.annotations?.[handoverAnnotations.unused] && !holdsCopy(volume);
  return isUnmade ? [volume.spec.source.name] : [];
}

/** Why a deleted volume must stay for now. Its users hold it with no finalizer, so none can be left behind. */
function heldBy(pvs: readonly PersistentVolume[], [clone]: readonly LvmLogicalVolume[]): Finding | undefined {
  const { delivered } = volumeConditions;
  const pv = pvs.find((each) => !isReclaimable(each));
  if (!pv) return clone && delivered.make(false, "BeingCloned", `waiting for the clone ${clone.metadata.name}`);
  const claim = pv.spec.claimRef ? ` of claim ${boundKeyOf(pv)}` : "";
  const message = `PersistentVolume ${pv.metadata.name}${claim} uses the volume, and nothing is removed until that is deleted`;
  return delivered.make(false, "UsedByPersistentVolume", message);
}

/** For a moment no PersistentVolume names it, and it carries the record from which the next one is made. */
function heldBySwap(volume: LvmLogicalVolume): Finding | undefined {
  const message =
    "a claim's PersistentVolume is being switched to the volume, and nothing is removed until that is done";
  return swapOf(volume) && volumeConditions.delivered.make(false, "UsedByPersistentVolume", message);
}

/** Sends each LVMLogicalVolume to the node of its group. */
export function startVolumes(context: HubContext): void {
  const { scope, inventory } = context;
  const { volumes, pvs } = inventory;
  const clonesOf = volumes.index(copiedBy);
  const delivery = new Delivery(context, {
    kind: volumeKind,
    informer: volumes,
    finalizer: storageFinalizer,
    after: Promise.all([inventory.groups.whenSynced, pvs.whenSynced]),
    describesHeld: true,
    nodeOf: (volume) => inventory.nodeOf(volume),
    unplaced: (volume) => withoutGroup(context, volume, volume.spec.lvmVolumeGroupName),
    holdReason(volume) {
      const { name } = volume.metadata;
      const held = isDeleting(volume)
        ? (heldBySwap(volume) ?? heldBy(inventory.pvsOf(name), clonesOf(name)))
        : undefined;
      return held ?? heldByOthers(volume);
    },
    specOf: volumeSpecOf,
    outcomeOf: volumeOutcome,
  });
  const refresh = ({ metadata }: LvmLogicalVolume): void => delivery.refresh(metadata.name);
  const release = (volume: LvmLogicalVolume | undefined): void =>
    volume && isDeleting(volume) ? refresh(volume) : undefined;
  onGroupPresence(context, (group) => inventory.volumesIn(group).forEach(refresh));
  scope.defer(pvs.onChange((_, now, before) => release(inventory.volumeOf(now ?? before))));
  scope.defer(
    volumes.onChange((_, now, before) => [now, before].flatMap(copiedBy).forEach((name) => release(volumes.get(name)))),
  );
}

/** Sends each snapshot to its origin's node. The group is first recorded on the snapshot, which may outlive the origin. */
export function startSnapshots(context: HubContext): void {
  const { scope, inventory } = context;
  const { groups, volumes, snapshots } = inventory;
  const unplacedOf = snapshots.index((snapshot) =>
    groupOfSnapshot(snapshot) ? [] : [snapshot.spec.lvmLogicalVolumeName],
  );
  const nodeOf = (snapshot: LvmLogicalVolumeSnapshot): string | undefined =>
    inventory.nodeOfGroup(groupOfSnapshot(snapshot));

  async function place(snapshot: LvmLogicalVolumeSnapshot): Promise<Outcome<LvmLogicalVolumeSnapshot>> {
    const name = snapshot.spec.lvmLogicalVolumeName;
    const origin = groupOfSnapshot(snapshot) ? undefined : volumes.get(name)?.spec;
    if (origin) {
      const { volumeGroup, thinPool } = storageAnnotations;
      const secret = inventory.pvsOf(name).map(keySecretOf).find(Boolean);
      const location = { [volumeGroup]: origin.lvmVolumeGroupName, [thinPool]: origin.thin?.poolName ?? "" };
      return { annotations: { ...location, ...(secret && { [keySecretAnnotation]: secret }) } };
    }
    if (groupOfSnapshot(snapshot) || isDeleting(snapshot))
      return withoutGroup(context, snapshot, groupOfSnapshot(snapshot));
    return unplacedOutcome(snapshot, "SourceNotReady", `waiting for LVMLogicalVolume ${name} to exist`);
  }

  const delivery = new Delivery<LvmLogicalVolumeSnapshot, typeof snapshotKind>(context, {
    kind: snapshotKind,
    informer: snapshots,
    finalizer: storageFinalizer,
    after: Promise.all([groups.whenSynced, volumes.whenSynced, inventory.pvs.whenSynced]),
    describesHeld: true,
    nodeOf,
    unplaced: place,
    holdReason: heldByOthers,
    specOf: snapshotSpecOf,
    outcomeOf: (snapshot, report) => snapshotOutcome(snapshot, report, nodeOf(snapshot)),
  });
  const refresh = ({ metadata }: LvmLogicalVolumeSnapshot): void => delivery.refresh(metadata.name);
  onGroupPresence(context, (group) => inventory.snapshotsIn(group).forEach(refresh));
  scope.defer(volumes.onChange((name) => unplacedOf(name).forEach(refresh)));
}
