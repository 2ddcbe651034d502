import { bytesOf } from "../../kube/volume-kinds.ts";
import type { Obstacle, VolumePlacer, VolumeShape } from "../volume-placer.ts";
import type { ClassOptions } from "./class-options.ts";
import type { NodeChanges } from "./node-changes.ts";
import { chooseCandidate, isCandidate, type Offer, type Space, specIn } from "./space.ts";

/** A volume that is wanted, and what one node offers it. */
export interface WantedVolume {
  sizeBytes: bigint;
  options: ClassOptions;
  offers: Offer[];
}

/** A place for each volume, in their order, and the least that one of those places has left. */
export interface Fit {
  shapes: VolumeShape[];
  leftBytes: bigint;
}

/** The largest goes first, each into the emptiest room that those before it have left. */
export function fitTogether(wanted: readonly WantedVolume[]): Fit | Obstacle {
  const taken = new Map<string, bigint>();
  const shapes: VolumeShape[] = [];
  let leftBytes: bigint | undefined;
  const bySize = [...wanted.entries()].sort(([, one], [, other]) => Number(other.sizeBytes - one.sizeBytes));
  for (const [at, { sizeBytes, options, offers }] of bySize) {
    const keyOf = (group: string): string => `${group}/${options.thinPool ?? ""}`;
    const takenIn = (group: string): bigint => taken.get(keyOf(group)) ?? 0n;
    const left = offers.map((each) =>
      isCandidate(each) ? { ...each, freeBytes: each.freeBytes - takenIn(each.group) } : each,
    );
    const room = chooseCandidate(left, sizeBytes);
    if (!isCandidate(room)) return room;
    shapes[at] = specIn(room, sizeBytes, options);
    const bytes = bytesOf(shapes[at].size);
    taken.set(keyOf(room.group), takenIn(room.group) + bytes);
    if (leftBytes === undefined || room.freeBytes - bytes < leftBytes) leftBytes = room.freeBytes - bytes;
  }
  return { shapes, leftBytes: leftBytes ?? 0n };
}

export function volumePlacer(space: Space, changes: NodeChanges): VolumePlacer {
  return {
    roomIn: (place) => space.offerForNew(place),
    create: (metadata, shape) => space.create(metadata, shape),
    onChange: (listener) => changes.gathered.add(listener),
  };
}
