import type { LvmLogicalVolume } from "../../api/kinds/lvm-logical-volume.ts";
import { lvmLogicalVolumes, lvmVolumeGroups } from "../../api/resources.ts";
import type { Volume } from "../../proto/generated/status.ts";
import type { HubContext } from "../context.ts";
import { Catalog } from "./catalog.ts";
import { servedObject } from "./served-object.ts";

function served(volume: LvmLogicalVolume, node: string): Volume {
  const { lvmVolumeGroupName: volumeGroup, type, size } = volume.spec;
  const { actualSize = "", phase = "", reason = "" } = volume.status ?? {};
  const sizes = { size: String(size), actualSize: String(actualSize) };
  return { ...servedObject(volume, node), volumeGroup, type, ...sizes, phase, reason };
}

export function volumeCatalog({ scope, informers }: HubContext): Catalog<Volume> {
  const volumes = informers.of(lvmLogicalVolumes);
  const groups = informers.of(lvmVolumeGroups);
  const volumesIn = volumes.index((volume) => [volume.spec.lvmVolumeGroupName]);
  const catalog = new Catalog(scope.log, {
    kind: "Volume",
    resource: lvmLogicalVolumes,
    confine: (_, name) => ({ name }),
    whenSynced: Promise.all([volumes.whenSynced, groups.whenSynced]),
    keyOf: ({ name }) => name,
    read(name, node) {
      const volume = volumes.get(name);
      return volume && served(volume, node);
    },
  });
  const nodeOf = (group: string): string => groups.get(group)?.spec.local.nodeName ?? "";

  scope.defer(
    volumes.onChange((name, volume) => catalog.place(name, volume && nodeOf(volume.spec.lvmVolumeGroupName))),
  );
  scope.defer(
    groups.onChange((group, now, before) => {
      if (now?.spec.local.nodeName === before?.spec.local.nodeName) return;
      for (const volume of volumesIn(group)) catalog.place(volume.metadata.name, nodeOf(group));
    }),
  );
  return catalog;
}
