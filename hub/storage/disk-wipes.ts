import type { BlockDevice } from "../../api/kinds/block-device.ts";
import { blockDevices } from "../../api/resources.ts";
import { storageAnnotations } from "../../api/storage-names.ts";
import { diskWipeKind } from "../../proto/storage-messages.ts";
import type { HubContext } from "../context.ts";

export function wipeAskedOf(device: BlockDevice | undefined): string | undefined {
  return device?.metadata.annotations?.[storageAnnotations.wipe];
}

/** Sends each node the wipes that its BlockDevices ask for. The agent checks that the disk is still as it was shown. */
export function serveDiskWipes(
  { scope, informers, fleet }: HubContext,
  devicesOn: (node: string) => readonly BlockDevice[],
): void {
  const devices = informers.of(blockDevices);
  fleet.serve({
    kind: diskWipeKind,
    whenSynced: devices.whenSynced,
    names: (node) =>
      devicesOn(node)
        .filter(wipeAskedOf)
        .map(({ metadata }) => metadata.name),
    item(node, name) {
      const device = devices.get(name);
      const revision = wipeAskedOf(device);
      if (!revision || device?.status?.nodeName !== node) return undefined;
      const uid = device.metadata.uid ?? "";
      return { kind: diskWipeKind, name, uid, revision, intent: "Create", labels: {}, annotations: {} };
    },
  });
  scope.defer(
    devices.onChange((name, after, before) => {
      if (wipeAskedOf(after) !== wipeAskedOf(before))
        fleet.changed(diskWipeKind, (after ?? before)?.status?.nodeName ?? "", name);
    }),
  );
}
