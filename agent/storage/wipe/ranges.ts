import { basename } from "node:path";
import { formatQuantity } from "../../../api/quantity.ts";
import { poolsOf, type Volume } from "../lvm/inventory.ts";
import { poolRefusesAt } from "../plan/pool-space.ts";
import type { Programs } from "../programs.ts";
import type { Range, WipeJob } from "./wipe-job.ts";

function attribute(xml: string, name: string): bigint {
  const digits = new RegExp(` ${name}="(\\d+)"`).exec(xml)?.[1];
  if (digits === undefined) throw new Error(`thin_dump's output lacks ${name}`);
  return BigInt(digits);
}

/** The parts of a thin volume that hold data, from `thin_dump`'s XML. Writing the rest would only fill the pool. */
export function parseThinDump(xml: string, path: string): Range[] {
  if (!xml.includes("</superblock>")) throw new Error("thin_dump's output is cut short");
  const blockBytes = attribute(xml, "data_block_size") * 512n;
  const ranges: Range[] = [];
  for (const [element, type] of xml.matchAll(/<(single|range)_mapping [^>]*>/g)) {
    const offset = attribute(element, "origin_(?:block|begin)") * blockBytes;
    const length = (type === "range" ? attribute(element, "length") : 1n) * blockBytes;
    const last = ranges.at(-1);
    if (last && last.offset + last.length === offset) last.length += length;
    else ranges.push({ path, offset, length });
  }
  if (ranges.reduce((sum, { length }) => sum + length, 0n) < attribute(xml, "mapped_blocks") * blockBytes) {
    throw new Error("thin_dump lists fewer blocks than it counts");
  }
  return ranges;
}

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
async function thinRanges(programs: Programs, { group, volume }: WipeJob): Promise<Range[]> {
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
    assertRoom(await programs.run("thin_ls", ["-m", "--no-headers", "-o", "DEV,SHARED_BYTES", metadata]), volume, pool);
    const ranges = parseThinDump(
      await programs.run("thin_dump", ["-m", "--dev-id", volume.thinId, metadata]),
      volume.devicePath,
    );
    // The last block may reach past the volume's end.
    const cut = (range: Range): bigint =>
      range.offset + range.length > volume.sizeBytes ? volume.sizeBytes - range.offset : range.length;
    return ranges.map((range) => ({ ...range, length: cut(range) }));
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
export async function rangesOf(programs: Programs, job: WipeJob): Promise<Range[]> {
  const { volume, mapped } = job;
  if (!mapped) return extentRanges(job);
  if (!volume.active) throw new Error("the volume is not active");
  if (volume.type === "thin") return thinRanges(programs, job);
  return [{ path: volume.devicePath, offset: 0n, length: volume.sizeBytes }];
}
