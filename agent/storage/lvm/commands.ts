import type { Extents, Group, Volume } from "./state.ts";
import { type Tags, tagOptions, tagsOf } from "./tags.ts";

/**
 * Every LVM command that writes, as data. Options are joined to their values and operands follow `--`, so no name can
 * become an option. Only the commands on our own volumes carry `--yes`: any other stops where LVM would ask.
 */
export interface LvmCommand {
  name: string;
  options: string[];
  operands: string[];
  /** That of the group, which the command then runs under. Whose a group is, the planners have settled by its tags. */
  systemId?: string;
  /** Of lvm.conf, for this command alone. */
  settings?: string[];
}

/** Holds two copies of the metadata of 10,000 volumes with the longest names and tags. */
const metadataSize = "--metadatasize=32m";

/** Of what lies on a missing disk. The node's lvm.conf could have it read as zeros. */
const readsFail = 'activation/missing_stripe_filler="error"';

const reserved =
  /^(snapshot|pvmove)|_(cdata|cmeta|corig|cpool|cvol|[imr]image|imeta|iorig|mlog|pmspare|rmeta|[tv]data|tmeta|vorigin|wcorig)/;

/** Why LVM would not take the name for a group, or for a volume in that group. */
export function nameProblem(vgName: string, lvName?: string): string | undefined {
  const name = lvName ?? vgName;
  if (!/^[A-Za-z0-9_+][A-Za-z0-9_+.-]*$/.test(name)) {
    return "may hold only letters, digits and _+.- and must not start with . or -";
  }
  if (lvName !== undefined && reserved.test(lvName)) return "holds a word that LVM reserves";
  // device-mapper joins the two names, and doubles their dashes.
  const length = `${vgName}${lvName ?? ""}`.replaceAll("-", "--").length;
  return length > 120
    ? "is too long: a group's and a volume's name share 120 characters, and a dash counts twice"
    : undefined;
}

export function command({ systemId }: Group, name: string, options: string[], ...operands: string[]): LvmCommand {
  return { name, options, operands, systemId };
}

function pathOf(group: Group, volume: { name: string }): string {
  return `${group.name}/${volume.name}`;
}

/** LVM checks this under the group's lock, so the command cannot hit a volume that has since been replaced or retagged. */
function unchanged({ uuid, tags }: Volume): string {
  const ours = tags.filter((tag) => tag.startsWith("nodeward.dev/")).map((tag) => `lv_tags={"${tag}"}`);
  return `--select=${[`lv_uuid="${uuid}"`, ...ours].join(" && ")}`;
}

export interface NewVolume {
  name: string;
  sizeBytes: bigint;
  tags: Tags;
}

export function creation({ name, tags }: NewVolume): string[] {
  return ["--yes", `--name=${name}`, ...tagOptions(tags)];
}

export function createThick(group: Group, volume: NewVolume, contiguous: boolean): LvmCommand {
  const layout = [`--size=${volume.sizeBytes}b`, "--wipesignatures=y", ...(contiguous ? ["--contiguous=y"] : [])];
  return command(group, "lvcreate", [...creation(volume), ...layout], group.name);
}

export function createThin(group: Group, volume: NewVolume, pool: Volume): LvmCommand {
  const layout = ["--type=thin", `--virtualsize=${volume.sizeBytes}b`, `--thinpool=${pool.name}`];
  return command(group, "lvcreate", [...creation(volume), ...layout], group.name);
}

export function createCopy(group: Group, volume: NewVolume, source: Volume, permission: "r" | "rw"): LvmCommand {
  const layout = ["--snapshot", "--setactivationskip=n", `--permission=${permission}`];
  return command(group, "lvcreate", [...creation(volume), ...layout], pathOf(group, source));
}

/** Small enough that scattered writes copy little, and large enough that the kernel's table of them stays small. */
export const classicChunkBytes = 32_768n;

/** Its size is that of the space for the origin's overwritten blocks. */
export function createClassicSnapshot(group: Group, snapshot: NewVolume, origin: Volume): LvmCommand {
  const layout = ["--snapshot", `--size=${snapshot.sizeBytes}b`, `--chunksize=${classicChunkBytes}b`];
  return command(group, "lvcreate", [...creation(snapshot), ...layout], pathOf(group, origin));
}

/** No boot activates it. */
export function createThinSnapshot(group: Group, snapshot: NewVolume, origin: Volume, active: boolean): LvmCommand {
  const layout = ["--snapshot", "--setactivationskip=y", ...(active ? ["--ignoreactivationskip"] : [])];
  return command(group, "lvcreate", [...creation(snapshot), ...layout, "--permission=rw"], pathOf(group, origin));
}

export function extend(group: Group, volume: Volume, sizeBytes: bigint): LvmCommand {
  return command(group, "lvextend", [`--size=${sizeBytes}b`], pathOf(group, volume));
}

/** Such as `/dev/sda:0-9`. */
export function inNotation({ disks }: Group, { diskUuid, first, count }: Extents): string {
  return `${disks.find(({ uuid }) => uuid === diskUuid)?.path}:${first}-${first + count - 1n}`;
}

/** `extents` are in LVM's notation, or whole disks. */
export function extendOnto(
  group: Group,
  volume: { name: string },
  sizeBytes: bigint,
  extents: readonly string[],
): LvmCommand {
  return command(group, "lvextend", [`--size=${sizeBytes}b`], pathOf(group, volume), ...extents);
}

/** For a volume that was made a moment ago, and so has not been read yet. */
export function markFinished(group: Group, volume: NewVolume): LvmCommand {
  const options = tagOptions({ unfinished: undefined }, tagsOf({ unfinished: "true" }));
  return command(group, "lvchange", options, pathOf(group, volume));
}

export function retag(group: Group, volume: Volume, tags: Tags): LvmCommand {
  return command(group, "lvchange", [unchanged(volume), ...tagOptions(tags, volume.tags)], pathOf(group, volume));
}

export function retagReadOnly(group: Group, volume: Volume, tags: Tags): LvmCommand {
  const retagging = retag(group, volume, tags);
  return { ...retagging, options: [...retagging.options, "--permission=r"] };
}

export function remove(group: Group, volume: Volume): LvmCommand {
  const removal = command(group, "lvremove", ["--yes", unchanged(volume)], pathOf(group, volume));
  // LVM reloads the origin with its snapshot first, and by default refuses to if that lay on a missing disk.
  const isOfMirror = volume.partial && group.volumes.some(({ name, degraded }) => degraded && name === volume.origin);
  return isOfMirror ? { ...removal, settings: ['activation/activation_mode="partial"', readsFail] } : removal;
}

/** A discarded extent need not read as zeros, so these are freed with no discard whatever the node's lvm.conf says. */
export function removeKeepingZeros(group: Group, volume: Volume): LvmCommand {
  return { ...remove(group, volume), settings: ["devices/issue_discards=0"] };
}

/** LVM's mode "degraded" leaves out thin pools, so it is the planners that say whether a mirror can do without a disk. */
function mapping(group: Group, options: string[], volumes: readonly Volume[]): LvmCommand {
  const plain = command(group, "lvchange", options, ...volumes.map((volume) => pathOf(group, volume)));
  if (!volumes.some(({ degraded }) => degraded)) return plain;
  return { ...plain, options: [...options, "--activationmode=partial"], settings: [readsFail] };
}

export function setActive(group: Group, volumes: readonly Volume[], active: boolean): LvmCommand {
  return mapping(group, active ? ["--activate=y", "--ignoreactivationskip"] : ["--activate=n"], volumes);
}

export function refresh(group: Group, volumes: readonly Volume[]): LvmCommand {
  return mapping(group, ["--refresh"], volumes);
}

export interface NewPool {
  name: string;
  sizeBytes: bigint;
  metadataBytes: bigint;
  /** Whether discards stop at the pool, and do not reach the disks. */
  keepsSpace: boolean;
}

/** The pool zeroes each block as it hands it out, so no volume reads what another left there. */
export function createPool(group: Group, { name, sizeBytes, metadataBytes, keepsSpace }: NewPool): LvmCommand {
  const sizes = [`--size=${sizeBytes}b`, `--poolmetadatasize=${metadataBytes}b`];
  if (keepsSpace) sizes.push("--discards=nopassdown");
  return command(group, "lvcreate", ["--yes", "--type=thin-pool", "--zero=y", `--name=${name}`, ...sizes], group.name);
}

export function extendPoolMetadata(
  group: Group,
  pool: Volume,
  sizeBytes: bigint,
  paths: readonly string[] = [],
): LvmCommand {
  return command(group, "lvextend", [`--poolmetadatasize=${sizeBytes}b`], pathOf(group, pool), ...paths);
}

export function removeEmptyPool(group: Group, pool: Volume): LvmCommand {
  return command(group, "lvremove", [unchanged(pool)], pathOf(group, pool));
}

/** The agent activates the volumes, so that the LVM of another host that sees the disks does not. */
export function createGroup(name: string, paths: readonly string[], tags: Tags): LvmCommand {
  const options = [metadataSize, "--setautoactivation=n", ...tagOptions(tags)];
  return { name: "vgcreate", options, operands: [name, ...paths] };
}

export function extendGroup(group: Group, paths: readonly string[]): LvmCommand {
  return command(group, "vgextend", [metadataSize], group.name, ...paths);
}

export function retagGroup(group: Group, tags: Tags): LvmCommand {
  return command(group, "vgchange", [`--select=vg_uuid="${group.uuid}"`, ...tagOptions(tags, group.tags)], group.name);
}

export function removeEmptyGroup(group: Group): LvmCommand {
  return command(group, "vgremove", [`--select=vg_uuid="${group.uuid}"`], group.name);
}

export function resizeDisk(group: Group, path: string): LvmCommand {
  return command(group, "pvresize", [], path);
}

export function restoreDisks(group: Group, paths: readonly string[]): LvmCommand {
  return command(group, "vgextend", ["--restoremissing"], group.name, ...paths);
}

/** Removes every volume that has extents on a missing disk, too. */
export function dropMissingDisks(group: Group): LvmCommand {
  return command(group, "vgreduce", ["--removemissing", "--force"], group.name);
}
