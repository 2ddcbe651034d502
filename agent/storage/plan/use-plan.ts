import { volumeKind } from "../../../proto/storage-messages.ts";
import { type HeldVolume, VolumeError, type VolumeName } from "../../node-volumes.ts";
import type { Group, Inventory, Volume } from "../lvm/inventory.ts";
import { type Host, otherNodeOf, ownerOf, tagOf } from "../lvm/tags.ts";
import { describeFailure, failedPools } from "./outages.ts";
import { missingDisksOf } from "./volume-report.ts";

export interface Located {
  group: Group;
  volume: Volume;
}

type NodeInventory = Inventory & Pick<Host, "nodeName">;

function volumesOf(inventory: NodeInventory, id: string): Located[] {
  const groups = inventory.groups.filter((group) => !otherNodeOf(group, inventory));
  const isOwn = (volume: Volume): boolean => {
    const owner = ownerOf(volume);
    return owner?.kind === volumeKind && owner.name === id;
  };
  return groups.flatMap((group) => group.volumes.filter(isOwn).map((volume) => ({ group, volume })));
}

function obstacleTo({ group, volume }: Located): string | undefined {
  if (tagOf(volume, "wipe") !== undefined) return `volume ${volume.name} was deleted, and its wipe has begun`;
  const zeroed = tagOf(volume, "zero");
  if (zeroed !== undefined) return `volume ${volume.name} is still being zeroed: ${zeroed}% done`;
  if (tagOf(volume, "unfinished") !== undefined) return `volume ${volume.name} is still being made`;
  const failed = failedPools(group).get(volume.pool);
  return missingDisksOf(group, volume) ?? (failed && describeFailure(failed));
}

function absence({ unread }: Inventory, id: string, unmatchedUuid: string | undefined): VolumeError {
  if (unread) return new VolumeError("Unknown", `volume ${id} is in no group that LVM can read: ${unread}`);
  const other = unmatchedUuid ? `: the one of that name does not have the UUID ${unmatchedUuid}` : "";
  return new VolumeError("NotFound", `volume ${id} is not on this node${other}`);
}

/** Goes by tags and the UUID, so it needs no hub. Throws unless there is exactly one such volume, and it is whole. */
export function locate(inventory: NodeInventory, { id, uuid }: VolumeName): Located {
  const named = volumesOf(inventory, id);
  const [found, second] = named.filter(({ volume }) => uuid === undefined || volume.uuid === uuid);
  if (!found) throw absence(inventory, id, named.length > 0 ? uuid : undefined);
  if (second) throw new VolumeError("Unusable", `several volumes on this node are tagged as ${id}`);
  const { name, ambiguous } = found.group;
  const obstacle = ambiguous ? `several volume groups on the node are named ${name}` : obstacleTo(found);
  if (obstacle) throw new VolumeError("Unusable", obstacle);
  return found;
}

/** In a pool that does not zero its blocks, LVM itself writes to the start of each new volume. */
export function historyOf({ origin, type, zeroes, dataPercent }: Volume): HeldVolume["history"] {
  if (origin !== "") return "copied";
  return type === "thin" && zeroes && dataPercent > 0 ? "written" : undefined;
}

export function isThin(inventory: NodeInventory, id: string): boolean {
  const named = volumesOf(inventory, id);
  return named.length > 0 && named.every(({ volume }) => volume.type === "thin");
}

export function troubleOf(inventory: NodeInventory, id: string): string | undefined {
  const named = volumesOf(inventory, id);
  const found = named.find(({ volume }) => volume.open) ?? named[0];
  if (!found) return inventory.unread ?? `volume ${id} is no longer in LVM`;
  const pool = found.group.volumes.find(({ name }) => name === found.volume.pool);
  return obstacleTo(found) ?? (pool?.health ? `thin pool ${pool.name} reports ${pool.health}` : undefined);
}
