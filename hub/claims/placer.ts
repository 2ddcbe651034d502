import { roomTaken, type VolumePlace } from "../../api/mirrors.ts";
import { bytesOf } from "../../kube/volume-kinds.ts";
import type { Obstacle, VolumePlacer, VolumeShape } from "../volume-placer.ts";
import type { ClassOptions } from "./class-options.ts";
import type { NodeChanges } from "./node-changes.ts";
import { type Candidate, chooseCandidate, isCandidate, type Offer, type Space, specIn } from "./space.ts";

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
  const taken: { place: VolumePlace; bytes: bigint }[] = [];
  const takenFrom = (room: Candidate): bigint =>
    taken
      .filter(({ place }) => place.group === room.group && place.pool === room.pool)
      .reduce((sum, { place, bytes }) => sum + roomTaken(bytes, place, room, room.extentBytes), 0n);
  const shapes: VolumeShape[] = [];
  let leftBytes: bigint | undefined;
  const bySize = [...wanted.entries()].sort(([, one], [, other]) => Number(other.sizeBytes - one.sizeBytes));
  for (const [at, { sizeBytes, options, offers }] of bySize) {
    const left = offers.map((each) =>
      isCandidate(each) ? { ...each, freeBytes: each.freeBytes - takenFrom(each) } : each,
    );
    const room = chooseCandidate(left, sizeBytes);
    if (!isCandidate(room)) return room;
    shapes[at] = specIn(room, sizeBytes, options);
    const bytes = bytesOf(shapes[at].size);
    taken.push({ place: room, bytes });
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
