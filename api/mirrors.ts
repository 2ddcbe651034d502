import type { ObjectMeta } from "./object.ts";

/** How objects ask for mirrors, and what the hub records of them. The borrowed kinds have no fields for this. */

export const raid1 = "raid1";

export const mirrorAnnotations = {
  /**
   * On a volume, as "raid1": a thick one is made as a mirror, and a thin one only in a mirrored pool. The hub also
   * writes it on a thick volume that is found to be a mirror, so that a move keeps it one.
   */
  raid: "nodeward.dev/raid",
  /** On a group: the thin pools of its spec that are made as mirrors. Commas part them. */
  thinPools: "nodeward.dev/raid1-thin-pools",
  /** On a group: how often each of its mirrors is scrubbed, as a duration or "off". */
  scrubEvery: "nodeward.dev/scrub-every",
  /** On a group: from this time on, each mirror that has not been scrubbed since is due. */
  scrubAfter: "nodeward.dev/scrub-after",
  /** On a group: the UUIDs of disks whose legs have missed writes. Such a disk cannot know that. The hub writes it. */
  staleDisks: "nodeward.dev/stale-disks",
  /** On a group of two drives: the size of the largest thick mirror that fits, or `untrackedRoom`. The hub writes it. */
  room: "nodeward.dev/mirror-room",
  /** On a group: the thin pools that were seen to be mirrors. The hub writes it. */
  mirroredPools: "nodeward.dev/mirrored-thin-pools",
} as const;

/** While no class or volume asks for a mirror. The figure would cost a write for each thick volume. */
export const untrackedRoom = "untracked";

export function listedIn(annotation: string | undefined): string[] {
  return annotation?.split(",").flatMap((entry) => entry.trim() || []) ?? [];
}

export function wantsMirror(volume: { metadata: Pick<ObjectMeta, "annotations"> } | undefined): boolean {
  return volume?.metadata.annotations?.[mirrorAnnotations.raid] === raid1;
}

/** For a new volume's annotations. */
export function mirrorMark(isMirrored: boolean | undefined): Record<string, string> {
  return isMirrored ? { [mirrorAnnotations.raid]: raid1 } : {};
}

/** A group, or a thin pool in it, as a new volume asks for it. */
export interface VolumePlace {
  group: string;
  pool: string | undefined;
  mirrored?: boolean;
}

/**
 * What a volume of that size in `taker` takes from the room that `place` has, where both are the same group or pool. A
 * mirror's room is that of one leg, and each leg has an extent more than the data.
 */
export function roomTaken(bytes: bigint, taker: VolumePlace, place: VolumePlace, extentBytes: bigint): bigint {
  if (!taker.mirrored || taker.pool !== undefined || bytes === 0n) return bytes;
  return (bytes + extentBytes) * (place.mirrored ? 1n : 2n);
}

export function describePlace({ group, pool, mirrored }: VolumePlace): string {
  if (pool) return `thin pool ${pool} of LVMVolumeGroup ${group}`;
  return `LVMVolumeGroup ${group}${mirrored ? " (on two disks, for a mirror)" : ""}`;
}

/** Why a mirrored volume cannot be there, however much is free. `seen` is what the node's agent has reported. */
export function whyNoMirror(
  place: VolumePlace,
  seen: { hasTwoDisks: boolean; pools: readonly string[] },
): string | undefined {
  const { group, pool, mirrored } = place;
  if (!mirrored || (pool === undefined ? seen.hasTwoDisks : seen.pools.includes(pool))) return undefined;
  return pool === undefined
    ? `LVMVolumeGroup ${group} does not lie on two disks of a node with device-mapper, which raid: raid1 needs`
    : `${describePlace(place)} is no mirror, which raid: raid1 needs`;
}

/** The same, by what the hub has recorded on the group. */
export function whyNoMirrorIn({ annotations = {} }: ObjectMeta, place: VolumePlace): string | undefined {
  const pools = listedIn(annotations[mirrorAnnotations.mirroredPools]);
  return whyNoMirror(place, { hasTwoDisks: mirrorAnnotations.room in annotations, pools });
}
