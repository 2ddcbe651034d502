import { basename } from "node:path";
import { formatQuantity } from "../../../api/quantity.ts";
import type { Programs } from "../../programs.ts";
import { poolsOf, type Volume } from "../lvm/inventory.ts";
import { poolRefusesAt } from "../plan/pool-space.ts";
import { ThinDump } from "./thin-dump.ts";
import type { Range, WipeJob } from "./wipe-job.ts";

/** Overwriting a block that a snapshot shares takes a new one from the pool. */
function assertRoom(listing: string, volume: Volume, pool: Volume): void {
  const shared = new RegExp(`^\\s*${volume.thinId}\\s+(\\d+)\\s*$`, "m").exec(listing)?.[1];
  if (shared === undefined) throw new Error("thin_ls does not list the volume");
  if (shared === "0" || pool.dataPercent + (100 * Number(shared)) / Number(pool.sizeBytes) < poolRefusesAt) return;
  throw new Error(
    `it shares ${formatQuantity(BigInt(shared))} with snapshots or clones, and overwriting that would fill the pool`,
  );
}

/** A pool has room for one snapshot of its metadata, so calls must not overlap. */
async function thinRanges(programs: Programs, { group, volume }: WipeJob): Promise<Iterable<Range>> {
  const pool = poolsOf(group).find(({ name }) => name === volume.pool);
  if (!pool) throw new Error(`thin pool ${volume.pool} is not in the group`);
  const metadata = `${pool.devicePath}_tmeta`;
  const tell = (message: string): Promise<string> =>
    programs.run("dmsetup", ["message", "--", `${basename(pool.devicePath)}-tpool`, "0", message], { writes: true });
  // One that a crash left behind is out of date.
  await tell("reserve_metadata_snap").catch(async () => {
    await tell("release_metadata_snap");
    await tell("reserve_metadata_snap");
  });
  try {
    const listing = ["-m", "--no-headers", "-o", "DEV,SHARED_BYTES", metadata];
    assertRoom(await programs.run("thin_ls", listing, { slow: true }), volume, pool);
    const dump = new ThinDump();
    const onLine = (line: string): void => dump.take(line);
    await programs.run("thin_dump", ["-m", "--dev-id", volume.thinId, metadata], { slow: true, onLine });
    return dump.ranges(volume.devicePath, volume.sizeBytes);
  } finally {
    await tell("release_metadata_snap");
  }
}

function extentRanges({ group, volume }: WipeJob): Range[] {
  const ranges = volume.extents.flatMap(({ diskUuid, first, count }) =>
    group.disks
      .filter(({ uuid }) => uuid === diskUuid)
      .map(({ path, dataOffset }) => ({
        path,
        offset: dataOffset + first * group.extentBytes,
        length: count * group.extentBytes,
      })),
  );
  if (ranges.reduce((sum, { length }) => sum + length, 0n) === volume.sizeBytes) return ranges;
  throw new Error("without device-mapper only a plain thick volume can be wiped");
}

/** Where the volume's data lies. */
export async function rangesOf(programs: Programs, job: WipeJob): Promise<Iterable<Range>> {
  const { volume, mapped } = job;
  if (!mapped) return extentRanges(job);
  if (!volume.active) throw new Error("the volume is not active");
  if (volume.type === "thin") return thinRanges(programs, job);
  return [{ path: volume.devicePath, offset: 0n, length: volume.sizeBytes }];
}
