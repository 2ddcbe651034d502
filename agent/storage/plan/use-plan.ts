import { volumeKind } from "../../../proto/storage-messages.ts";
import { type HeldVolume, VolumeError, type VolumeName } from "../../node-volumes.ts";
import type { Group, Inventory, Volume } from "../lvm/inventory.ts";
import { ownerOf, tagOf } from "../lvm/tags.ts";
import { describeFailure, failedPools } from "./outages.ts";
import { missingDisksOf } from "./volume-report.ts";

export interface Located {
  group: Group;
  volume: Volume;
}

function volumesOf({ groups }: Inventory, id: string): Located[] {
  const isOwn = (volume: Volume): boolean => {
    const owner = ownerOf(volume);
    return owner?.kind === volumeKind && owner.name === id;
  };
  return groups.flatMap((group) => group.volumes.filter(isOwn).map((volume) => ({ group, volume })));
}

function obstacleTo({ group, volume }: Located): string | undefined {
  if (tagOf(volume, "wipe") !== undefined) return `volume ${volume.name} was deleted, and its wipe has begun`;
  const failed = failedPools(group).get(volume.pool);
  return missingDisksOf(group, volume) ?? (failed && describeFailure(failed));
}

/** Goes by tags and the UUID, so it needs no hub. Throws unless there is exactly one such volume, and it is whole. */
export function locate(inventory: Inventory, { id, uuid }: VolumeName): Located {
  const named = volumesOf(inventory, id);
  const [found, second] = named.filter(({ volume }) => uuid === undefined || volume.uuid === uuid);
  if (!found) {
    const other = named.length > 0 ? `: the one of that name does not have the UUID ${uuid}` : "";
    throw new VolumeError("NotFound", `volume ${id} is not on this node${other}`);
  }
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

export function isThin(inventory: Inventory, id: string): boolean {
  const named = volumesOf(inventory, id);
  return named.length > 0 && named.every(({ volume }) => volume.type === "thin");
}

export function troubleOf(inventory: Inventory, id: string): string | undefined {
  const named = volumesOf(inventory, id);
  const found = named.find(({ volume }) => volume.open) ?? named[0];
  if (!found) return `volume ${id} is no longer in LVM`;
  const pool = found.group.volumes.find(({ name }) => name === found.volume.pool);
  return obstacleTo(found) ?? (pool?.health ? `thin pool ${pool.name} reports ${pool.health}` : undefined);
}
