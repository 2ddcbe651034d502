import { awaitedBy } from "../../api/claim-names.ts";
import type { LvmLogicalVolume } from "../../api/kinds/lvm-logical-volume.ts";
import type { LvmVolumeGroup } from "../../api/kinds/lvm-volume-group.ts";
import { bytesOrZero } from "../../api/quantity.ts";
import { lvmLogicalVolumeSnapshots, lvmLogicalVolumes, lvmVolumeGroups } from "../../api/resources.ts";
import type { Group, Volume } from "../../proto/generated/status.ts";
import type { HubContext } from "../context.ts";
import { boundKeyOf, claimKeyOf, type Inventory } from "../inventory/inventory.ts";
import { Catalog, noNode, objectCatalog, servedObject } from "./catalog.ts";

function servedGroup(group: LvmVolumeGroup, node: string): Group {
  const { phase = "", vgSize, allocatedSize, thinPools = [] } = group.status ?? {};
  return {
    ...servedObject(group, node),
    vgName: group.spec.actualVGNameOnTheNode,
    phase,
    sizeBytes: String(bytesOrZero(vgSize)),
    allocatedBytes: String(bytesOrZero(allocatedSize)),
    thinPools: thinPools.map(({ name, actualSize, usedSize }) => ({
      name,
      sizeBytes: String(bytesOrZero(actualSize)),
      usedBytes: String(bytesOrZero(usedSize)),
    })),
  };
}

export function groupCatalog(context: HubContext): Catalog {
  const nodeOf = ({ spec }: LvmVolumeGroup): string => spec.local?.nodeName ?? noNode;
  return objectCatalog(context, { kind: "Group", resource: lvmVolumeGroups, nodeOf, served: servedGroup });
}

export function snapshotCatalog(context: HubContext): Catalog {
  return objectCatalog(context, {
    kind: "Snapshot",
    resource: lvmLogicalVolumeSnapshots,
    nodeOf: ({ status }) => status?.nodeName ?? noNode,
    served: (snapshot, node) => ({
      ...servedObject(snapshot, node),
      volume: snapshot.spec.lvmLogicalVolumeName,
      phase: snapshot.status?.phase ?? "",
    }),
  });
}

function claimOf(inventory: Inventory, volume: LvmLogicalVolume): Pick<Volume, "claim" | "released"> {
  const claim = claimKeyOf(volume) ?? "";
  const isBound = inventory
    .pvsOf(volume.metadata.name)
    .some((pv) => boundKeyOf(pv) === claim && !["Released", "Failed"].includes(pv.status?.phase ?? ""));
  return { claim, released: claim !== "" && !isBound && !awaitedBy(volume) };
}

function servedVolume(inventory: Inventory, volume: LvmLogicalVolume, node: string): Volume {
  const { lvmVolumeGroupName: volumeGroup, type, size } = volume.spec;
  const { actualSize = "", phase = "", reason = "" } = volume.status ?? {};
  const sizes = { size: String(size), actualSize: String(actualSize) };
  return { ...servedObject(volume, node), volumeGroup, type, ...sizes, phase, reason, ...claimOf(inventory, volume) };
}

export function volumeCatalog({ scope, inventory }: HubContext): Catalog<Volume> {
  const { volumes, groups, pvs } = inventory;
  const catalog = new Catalog(scope.log, {
    kind: "Volume",
    resource: lvmLogicalVolumes,
    confine: (_, name) => ({ name }),
    whenSynced: Promise.all([volumes.whenSynced, groups.whenSynced, pvs.whenSynced]),
    keyOf: ({ name }) => name,
    read(name, node) {
      const volume = volumes.get(name);
      return volume && servedVolume(inventory, volume, node);
    },
  });
  const nodeOf = (group: string): string => inventory.nodeOfGroup(group) ?? noNode;

  scope.defer(
    volumes.onChange((name, volume) => catalog.place(name, volume && nodeOf(volume.spec.lvmVolumeGroupName))),
  );
  scope.defer(
    pvs.onChange((_, now, before) => {
      const isAlike = now?.status?.phase === before?.status?.phase && boundKeyOf(now) === boundKeyOf(before);
      const volume = isAlike ? undefined : inventory.volumeOf(now ?? before);
      if (volume) catalog.place(volume.metadata.name, nodeOf(volume.spec.lvmVolumeGroupName));
    }),
  );
  scope.defer(
    groups.onChange((group, now, before) => {
      if (now?.spec.local.nodeName === before?.spec.local.nodeName) return;
      for (const volume of inventory.volumesIn(group)) catalog.place(volume.metadata.name, nodeOf(group));
    }),
  );
  return catalog;
}
