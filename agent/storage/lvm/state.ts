/** What one LVM report showed. */

export interface Extents {
  diskUuid: string;
  first: bigint;
  count: bigint;
}

/** One copy of a mirror's data, with its superblock. */
export interface Leg {
  /** Of the hidden volumes that it consists of. */
  partUuids: string[];
  diskUuids: string[];
  /** Some of it lies on a missing disk. */
  missing: boolean;
  /** These two are the kernel's word, and false while the mirror is not active. */
  failed: boolean;
  inSync: boolean;
}

/** A volume of the type raid1, with two legs. */
export interface Raid {
  /** Without brackets. */
  name: string;
  active: boolean;
  sizeBytes: bigint;
  /** In LVM's order. */
  legs: Leg[];
  /** The kernel's: idle, resync, recover or check, and how far that has come. */
  action: string;
  percent: number;
  /** The sectors that differed in the last check since it was activated. */
  mismatches: number;
}

export interface Volume {
  uuid: string;
  /** The parts of a pool have theirs in brackets. */
  name: string;
  /** A "classic" snapshot's size is that of the space which holds its origin's overwritten blocks. */
  type: "thick" | "thin" | "classic" | "pool" | "part" | "other";
  sizeBytes: bigint;
  tags: string[];
  /** In seconds since 1970, or 0 if LVM did not record it. */
  createdAt: number;
  /** Of a thin volume. */
  pool: string;
  thinId: string;
  origin: string;
  active: boolean;
  open: boolean;
  /** The name of our LUKS mapping on it, if that is neither mounted nor bound, as a killed agent leaves it. */
  idleMapping?: string;
  /** Its device holds all I/O back, or was never given a table, as a command that was cut off leaves it. */
  suspended: boolean;
  /** Of a thin volume: its pool zeroes each block that it hands out. */
  zeroes: boolean;
  contiguous: boolean;
  /** Neither striped, mirrored nor thin: each of its extents is one extent of a disk. */
  linear: boolean;
  /** Removing it would remove old-style snapshots with it. */
  hasThickSnapshots: boolean;
  /** Of a classic snapshot: the kernel has given it up, and every read of it fails. */
  overflowed: boolean;
  /** Some of it lies on a missing disk, and no mirror has a current copy of that. */
  partial: boolean;
  /** Some of it lies on a missing disk, and a mirror keeps it whole. */
  degraded?: boolean;
  /** Of a mirrored thick volume, itself. Of a mirrored pool, its data and then its metadata. */
  raids?: Raid[];
  /** Of a pool: failed, needs_check, out_of_data or metadata_read_only. */
  health: string;
  /** Known only while it is active. */
  dataPercent: number;
  metadataPercent: number;
  metadataBytes: bigint;
  /** Of a pool: the unit in which it hands out space. */
  chunkBytes: bigint;
  devicePath: string;
  /** In the volume's own order. */
  extents: Extents[];
}

export interface Disk {
  uuid: string;
  /** Empty when LVM does not find the disk. */
  path: string;
  /** LVM goes on treating a disk as missing after its return if the group was changed in between. */
  missing: boolean;
  /** Its label says that it is in a group, whether or not LVM can read that group. */
  inUse: boolean;
  sizeBytes: bigint;
  deviceBytes: bigint;
  /** Where the first extent starts. */
  dataOffset: bigint;
  /** The metadata copy at the disk's end, if it has one. */
  trailerBytes: bigint;
  /** The hardware that it lies on. Known only in a group of several disks. */
  drives?: string[];
}

export interface Group {
  uuid: string;
  name: string;
  /** Another group has the same name, so a command could hit either. */
  ambiguous: boolean;
  /** LVM's own mark of the host that may use the group. Most groups have none. */
  systemId: string;
  tags: string[];
  sizeBytes: bigint;
  freeBytes: bigint;
  extentBytes: bigint;
  metadataPercent: number;
  disks: Disk[];
  volumes: Volume[];
  /** Not LVM's: the hub's record of the disks whose legs have missed writes, once the hub has given it. */
  staleDisks?: string[];
}

export interface Located {
  group: Group;
  volume: Volume;
}

export interface LvmState {
  groups: Group[];
  /** Physical volumes that are in no group. */
  looseDisks: Disk[];
  /** Why there may be further groups. Those listed are whole, but nothing follows from a group's absence. */
  unread?: string;
}

export function poolsOf(group: Group): Volume[] {
  return group.volumes.filter((volume) => volume.type === "pool");
}

export function poolOf(group: Group, volume: Volume): Volume | undefined {
  return volume.pool ? poolsOf(group).find(({ name }) => name === volume.pool) : undefined;
}

/** The hidden volumes that hold a pool's data and metadata. */
export function partsOf(group: Group, pool: string): Volume[] {
  const names = [`[${pool}_tdata]`, `[${pool}_tmeta]`];
  return group.volumes.filter(({ name }) => names.includes(name));
}

/** The disks that hold a volume's data. A thin volume is on all those of its pool. */
export function disksUnder(group: Group, volume: Volume): Disk[] {
  const pool = volume.type === "pool" ? volume.name : volume.pool;
  const parts = pool ? partsOf(group, pool) : [];
  const legs = (poolOf(group, volume) ?? volume).raids?.flatMap((raid) => raid.legs) ?? [];
  const uuids = [
    ...[volume, ...parts].flatMap(({ extents }) => extents.map(({ diskUuid }) => diskUuid)),
    ...legs.flatMap(({ diskUuids }) => diskUuids),
  ];
  return group.disks.filter(({ uuid }) => uuids.includes(uuid));
}
