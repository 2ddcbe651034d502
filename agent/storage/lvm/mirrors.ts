/** LVM's RAID1: what a report shows of it, and the commands that write it. */

import { command, creation, type LvmCommand, type NewVolume } from "./commands.ts";
import { type Disk, type Group, type Leg, poolOf, type Raid, type Volume } from "./state.ts";
import { ownerOf } from "./tags.ts";

export const legName = /^\[?(.+)_r(image|meta)_(\d+)(_extracted)?\]?$/;

/** What the report has on a volume of the segment type raid1. */
export type RaidRow = Pick<Raid, "action" | "percent" | "mismatches">;

function legOf(image: Volume, meta: Volume | undefined, imagesInSync: ReadonlySet<string>): Leg {
  const parts = meta ? [image, meta] : [image];
  return {
    partUuids: parts.map(({ uuid }) => uuid),
    diskUuids: [...new Set(parts.flatMap(({ extents }) => extents.map(({ diskUuid }) => diskUuid)))],
    // A forced vgreduce leaves a leg that is mapped to errors. One under a pvmove has no extents either, but is linear.
    missing: parts.some(({ partial, linear, extents }) => partial || (!linear && extents.length === 0)),
    failed: image.health === "refresh needed",
    inSync: imagesInSync.has(image.uuid),
  };
}

/** Whether the leg is there and has every write. While no leg is ahead, as in a new mirror, each gets them all. */
export function isCurrent({ legs }: Raid, leg: Leg): boolean {
  return !leg.missing && !leg.failed && (leg.inSync || !legs.some(({ inSync }) => inSync));
}

function raidsByName(
  volumes: readonly Volume[],
  rows: ReadonlyMap<string, RaidRow>,
  imagesInSync: ReadonlySet<string>,
): Map<string, Raid> {
  const raids = new Map<string, Raid>();
  for (const { uuid, name: shown, active, sizeBytes } of volumes) {
    const [row, name] = [rows.get(uuid), shown.replace(/^\[|\]$/g, "")];
    if (row) raids.set(name, { ...row, name, active, sizeBytes, legs: [] });
  }
  const parts = new Map(volumes.filter(({ type }) => type === "part").map((part) => [part.name, part]));
  const legParts = [...parts.values()].filter(({ name }) => legName.test(name));
  legParts.sort((left, right) => (left.name < right.name ? -1 : 1));
  for (const part of legParts) {
    const [, name = "", role, number] = legName.exec(part.name) ?? [];
    // Of a leg with an integrity layer, the report says neither where it lies nor whether it is in sync.
    if (parts.has(`[${name}_rimage_${number}_iorig]`)) raids.delete(name);
    if (role === "image") raids.get(name)?.legs.push(legOf(part, parts.get(`[${name}_rmeta_${number}]`), imagesInSync));
  }
  return new Map([...raids].filter(([, { legs }]) => legs.length === 2));
}

/**
 * Gives each mirrored thick volume and pool its `raids`. LVM calls all partial that has anything on a missing disk, so
 * what a mirror keeps whole becomes `degraded` instead.
 */
export function noteMirrors(group: Group, rows: ReadonlyMap<string, RaidRow>, imagesInSync: ReadonlySet<string>): void {
  const byName = raidsByName(group.volumes, rows, imagesInSync);
  for (const volume of group.volumes.filter(({ type }) => type === "thick" || type === "pool")) {
    const names = volume.type === "pool" ? [`${volume.name}_tdata`, `${volume.name}_tmeta`] : [volume.name];
    const raids = names.flatMap((name) => byName.get(name) ?? []);
    if (raids.length === names.length) volume.raids = raids;
  }
  const missing = new Set(group.disks.filter((disk) => disk.missing).map(({ uuid }) => uuid));
  const mirrors = new Map(mirrorsOf(group).map(({ name, raids }) => [name, raids]));
  for (const volume of group.volumes.filter(({ partial }) => partial)) {
    const raids = mirrors.get(volume.type === "classic" ? volume.origin : volume.pool || volume.name);
    if (!raids || volume.extents.some(({ diskUuid }) => missing.has(diskUuid))) continue;
    if (raids.every((raid) => raid.legs.some((leg) => isCurrent(raid, leg))))
      Object.assign(volume, { partial: false, degraded: true });
  }
}

export type Mirror = Volume & { raids: Raid[] };

export function isMirror(volume: Volume | undefined): volume is Mirror {
  return volume?.raids !== undefined;
}

export function mirrorsOf({ volumes }: Group): Mirror[] {
  return volumes.filter(isMirror);
}

/** Those that the agent starts and looks after: the pools, and the volumes that are ours. */
export function keptMirrorsOf(group: Group): Mirror[] {
  return mirrorsOf(group).filter((mirror) => mirror.type === "pool" || ownerOf(mirror));
}

/** The volume itself, or its pool. */
export function mirrorUnder(group: Group, volume: Volume): Mirror | undefined {
  const top = poolOf(group, volume) ?? volume;
  return isMirror(top) ? top : undefined;
}

export function disksOfLegs({ disks }: Group, legs: readonly Pick<Leg, "diskUuids">[]): Disk[] {
  return disks.filter(({ uuid }) => legs.some(({ diskUuids }) => diskUuids.includes(uuid)));
}

function pathsOf(disks: readonly Disk[]): string[] {
  return disks.map(({ path }) => path);
}

/** `runs` has the extents for each leg, in LVM's notation. */
export function createMirror(group: Group, volume: NewVolume, runs: readonly string[]): LvmCommand {
  const layout = ["--type=raid1", "--mirrors=1", "--alloc=normal", `--size=${volume.sizeBytes}b`, "--wipesignatures=y"];
  return command(group, "lvcreate", [...creation(volume), ...layout], group.name, ...runs);
}

/** With no spare for its metadata, which would lie on one disk. */
export function joinAsPool(
  group: Group,
  pool: { name: string; metadataName: string; chunkBytes: bigint; keepsSpace: boolean },
): LvmCommand {
  const layout = [`--poolmetadata=${pool.metadataName}`, "--poolmetadataspare=n", `--chunksize=${pool.chunkBytes}b`];
  if (pool.keepsSpace) layout.push("--discards=nopassdown");
  return command(
    group,
    "lvconvert",
    ["--yes", "--type=thin-pool", "--zero=y", ...layout],
    `${group.name}/${pool.name}`,
  );
}

/** Gives up the missing leg, and makes another on those disks. */
export function replaceLeg(group: Group, raid: Raid, disks: readonly Disk[]): LvmCommand {
  return command(group, "lvconvert", ["--yes", "--repair"], `${group.name}/${raid.name}`, ...pathsOf(disks));
}

/** Compares the legs, and changes neither. */
export function scrub(group: Group, { raids }: Mirror): LvmCommand {
  return command(group, "lvchange", ["--syncaction=check"], ...raids.map(({ name }) => `${group.name}/${name}`));
}

/** LVM refuses this if anything lies on them. */
export function dropEmptyMissingDisks(group: Group): LvmCommand {
  return command(group, "vgreduce", ["--removemissing"], group.name);
}
