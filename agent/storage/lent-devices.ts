/** What can be done with a volume or a temporary snapshot while it is lent. data-access.ts lends them. */

import { mkdir, realpath, stat } from "node:fs/promises";
import { roundDown, roundUp } from "../../api/quantity.ts";
import { poolRecallsAt } from "../../api/thin-pools.ts";
import { format } from "../mkfs.ts";
import { plainMounting } from "../mount-info.ts";
import { type FsType, VolumeError, type VolumeName } from "../node-volumes.ts";
import type { Programs } from "../programs.ts";
import type { Filled, FillTarget, LentDevice, Range, TemporarySnapshot } from "../volume-data.ts";
import { unmountAll } from "./devices/mapper.ts";
import { withPoolMetadata } from "./devices/pool-metadata.ts";
import { readTrimmed, sysfsOfNumber } from "./devices/sysfs.ts";
import { layoutOf, rangesOf, slice } from "./jobs/ranges.ts";
import type { Loan } from "./loans.ts";
import { type Located, type LvmState, poolOf } from "./lvm/state.ts";
import { tagOf } from "./lvm/tags.ts";
import { troubleOfLoan } from "./plan/temporary-plan.ts";
import { historyOf, obstacleTo, record, type VolumeAccess } from "./volume-access.ts";

export interface Lending extends Located {
  /** Of the volume, or of the snapshot's origin. */
  name: Required<VolumeName>;
  loan: Loan;
  /** The loan's own, so that its long commands hold up nothing else. */
  programs: Programs;
  access: Pick<VolumeAccess, "withLock">;
  /** Whether the node has device-mapper. */
  mapped: boolean;
}

/** Signatures lie within this distance of a device's start or end. */
const edgeBytes = 2n ** 20n;
/** A recall waits for at most one such piece. */
const pieceBytes = { zero: 256n * 2n ** 20n, discard: 64n * 2n ** 30n };

export function findByUuid({ groups }: LvmState, uuid: string): Located | undefined {
  return groups.flatMap((group) =>
    group.volumes.filter((each) => each.uuid === uuid).map((volume) => ({ group, volume })),
  )[0];
}

async function reread({ access, volume, loan }: Lending): Promise<Located> {
  const scan = await access.withLock((lvm) => lvm.reread());
  loan.signal.throwIfAborted();
  const found = findByUuid(scan, volume.uuid);
  if (found) return found;
  throw new VolumeError(scan.unread ? "Unknown" : "NotFound", scan.unread ?? `${volume.name} is no longer in LVM`);
}

async function assertWhole(lending: Lending): Promise<void> {
  const found = await reread(lending);
  // A pool that is nearly full has lost nothing yet.
  const isHarmed = found.volume.overflowed || poolOf(found.group, found.volume)?.health;
  const trouble = isHarmed ? troubleOfLoan(found) : undefined;
  if (trouble) throw new VolumeError(trouble.reason, trouble.message);
  const obstacle = obstacleTo(found);
  if (obstacle) throw new VolumeError("Unusable", obstacle);
}

export function lentDevice(lending: Lending): LentDevice {
  const { name, group, volume, loan, programs, mapped } = lending;
  const pool = poolOf(group, volume);
  return {
    volume: name,
    devicePath: volume.devicePath,
    sizeBytes: volume.sizeBytes,
    extents: mapped ? undefined : layoutOf(lending),
    thin: pool && { pool: pool.name, id: volume.thinId, chunkBytes: pool.chunkBytes, zeroes: pool.zeroes },
    signal: loan.signal,
    assertWhole: () => loan.use(() => assertWhole(lending)),
    withPoolMetadata: async (task) => {
      if (!pool) throw new VolumeError("Unusable", `volume ${name.id} is not thin`);
      return loan.use(() => withPoolMetadata(programs, pool, task));
    },
    release: () => loan.release(),
  };
}

function assertMapped({ mapped }: Lending): void {
  if (!mapped) throw new VolumeError("Unusable", "no filesystem can be mounted: the node has no device-mapper");
}

async function mount(lending: Lending, directory: string, fsType: FsType, mode: "ro" | "rw"): Promise<void> {
  const { programs, volume } = lending;
  assertMapped(lending);
  await mkdir(directory, { recursive: true, mode: 0o700 });
  // A snapshot has its origin's UUID, and xfs would refuse to mount both.
  const options = [mode, "nosuid,nodev,noexec,noatime", ...(fsType === "xfs" ? ["nouuid"] : [])].join();
  const how = [...plainMounting, `--types=${fsType}`, `--options=${options}`];
  await programs.run("mount", [...how, "--", volume.devicePath, await realpath(directory)], { writes: true });
}

export function temporarySnapshot(lending: Lending, origin: Located, cutAt: Date): TemporarySnapshot {
  const { volume, loan } = lending;
  return {
    ...lentDevice(lending),
    sizeBytes: origin.volume.sizeBytes,
    content: tagOf(volume, "content"),
    check: tagOf(volume, "check"),
    history: historyOf(origin.volume),
    cutAt,
    mount: (directory, fsType) => loan.use(() => mount(lending, directory, fsType, "ro")),
  };
}

/** `--force` is for the filler's own exclusive handle, and for the signatures that it has written. */
async function clear({ programs, loan }: Lending, how: "zero" | "discard", ranges: Iterable<Range>): Promise<void> {
  for (const { path, offset, length } of ranges) {
    for (let at = 0n; at < length; at += pieceBytes[how]) {
      loan.signal.throwIfAborted();
      const piece = [
        `--offset=${offset + at}`,
        `--length=${length - at < pieceBytes[how] ? length - at : pieceBytes[how]}`,
      ];
      await programs.run("blkdiscard", ["--force", ...piece, ...(how === "zero" ? ["--zeroout"] : []), "--", path]);
    }
  }
}

/** A pool may be set to ignore discards, and what a disk reads after one is its own affair. */
async function unmapsChunks({ volume }: Lending): Promise<boolean> {
  if (volume.type !== "thin") return false;
  const { rdev } = await stat(volume.devicePath, { bigint: true });
  return Number(await readTrimmed(`${sysfsOfNumber(rdev)}/queue/discard_max_bytes`)) > 0;
}

async function zero(lending: Lending, from: bigint, to: bigint): Promise<void> {
  const { group, volume } = lending;
  if (from < 0n || to > volume.sizeBytes) throw new RangeError(`bytes ${from} to ${to} are not all in ${volume.name}`);
  const layout = layoutOf(lending);
  const chunkBytes = poolOf(group, volume)?.chunkBytes ?? 1n;
  const [first, last] = [roundUp(from, chunkBytes), roundDown(to, chunkBytes)];
  if (first >= last || !(await unmapsChunks(lending))) return clear(lending, "zero", slice(layout, from, to));
  await clear(lending, "discard", slice(layout, first, last));
  await clear(lending, "zero", [...slice(layout, from, first), ...slice(layout, last, to)]);
}

async function blank(lending: Lending): Promise<void> {
  const { programs, volume } = lending;
  const { type, sizeBytes } = volume;
  await unmountAll(programs, lending);
  if (await unmapsChunks(lending)) return zero(lending, 0n, sizeBytes);
  if (type === "thin") return clear(lending, "zero", await rangesOf(programs, lending));
  const layout = layoutOf(lending);
  await clear(lending, "zero", [...slice(layout, 0n, edgeBytes), ...slice(layout, sizeBytes - edgeBytes, sizeBytes)]);
}

async function makeFilesystem(lending: Lending, directory: string, fsType: FsType): Promise<void> {
  assertMapped(lending);
  await blank(lending);
  await format(lending.programs, lending.volume, fsType);
  await mount(lending, directory, fsType, "rw");
}

async function roomBytes(lending: Lending): Promise<bigint | undefined> {
  if (lending.volume.type !== "thin") return undefined;
  const { group, volume } = await reread(lending);
  const pool = poolOf(group, volume);
  if (!pool || troubleOfLoan({ group, volume })) return 0n;
  return (pool.sizeBytes * BigInt(Math.floor((poolRecallsAt - pool.dataPercent) * 100))) / 10_000n;
}

async function finish(lending: Lending, { content, writtenBytes = 0n, check }: Filled): Promise<void> {
  const { name, volume, programs, access } = lending;
  await unmountAll(programs, lending);
  if (volume.type !== "thin" && content !== "ext4" && content !== "xfs")
    await zero(lending, writtenBytes, volume.sizeBytes);
  await programs.run("sync", ["--", ...new Set(layoutOf(lending).map(({ path }) => path))]);
  await assertWhole(lending);
  const tags = { incomplete: undefined, unpublished: "true", content: content === "none" ? undefined : content, check };
  await access.withLock((lvm) => record(lvm, name, tags));
}

export function fillTarget(lending: Lending): FillTarget {
  const { loan } = lending;
  return {
    ...lentDevice(lending),
    blank: () => loan.use(() => blank(lending)),
    zero: (offset, length) => loan.use(() => zero(lending, offset, offset + length)),
    roomBytes: () => loan.use(() => roomBytes(lending)),
    makeFilesystem: (directory, fsType) => loan.use(() => makeFilesystem(lending, directory, fsType)),
    async finish(filled) {
      await loan.use(() => finish(lending, filled));
      await loan.release();
    },
  };
}
