import { basename } from "node:path";
import { readMountInfo } from "../../mount-info.ts";
import type { Inventory } from "../lvm/inventory.ts";
import { readTrimmed } from "./sysfs.ts";

/** The node is /dev/dm-N where udev runs, and /dev/mapper/NAME where it does not. */
async function boundMapperNames(): Promise<Set<string>> {
  const names = new Set<string>();
  for (const { root } of await readMountInfo()) {
    const [, kernelName, name] = /^\/(?:(dm-\d+)|mapper\/([^/]+))$/.exec(root) ?? [];
    if (name) names.add(name);
    if (kernelName) names.add(await readTrimmed(`/sys/block/${kernelName}/dm/name`));
  }
  return names;
}

/**
 * A raw volume is handed to a pod by binding its device node, which does not open it. LVM would remove such a volume,
 * and the node would then lead to whichever volume is next given its number. So it counts as open.
 */
export async function markBoundAsOpen({ groups }: Inventory): Promise<void> {
  const active = groups.flatMap((group) => group.volumes.filter((volume) => volume.active));
  if (active.length === 0) return;
  const bound = await boundMapperNames();
  for (const volume of active) volume.open ||= bound.has(basename(volume.devicePath));
}
