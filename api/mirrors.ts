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
  /** On a group: the size of the largest mirrored thick volume that it has room for. The hub writes it. */
  room: "nodeward.dev/mirror-room",
  /** On a group: the thin pools that were seen to be mirrors. The hub writes it. */
  mirroredPools: "nodeward.dev/mirrored-thin-pools",
} as const;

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
