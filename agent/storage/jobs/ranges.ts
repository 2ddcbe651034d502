import { formatQuantity } from "../../../api/quantity.ts";
import { poolRefusesAt } from "../../../api/thin-pools.ts";
import type { Programs } from "../../programs.ts";
import type { Range } from "../../volume-data.ts";
import { withPoolMetadata } from "../devices/pool-metadata.ts";
import { type Located, poolOf, type Volume } from "../lvm/state.ts";

interface Target extends Located {
  mapped: boolean;
}

const blocksPerPage = 2 ** 15;

function attribute(element: string, pattern: RegExp): number {
  return Number(pattern.exec(element)?.[1]);
}

/**
 * Takes `thin_dump`'s XML line by line, and gives the parts of the volume that hold data: writing the rest would only fill
 * the pool. A scattered volume has a line for each block, of which one bit is kept.
 */
export class ThinDump {
  readonly #pages = new Map<number, Uint8Array>();
  #blockBytes = Number.NaN;
  #counted = Number.NaN;
  #listed = 0;
  #ended = false;

  take(text: string): void {
    for (const [element, name] of text.matchAll(/<(\/?\w+)[^>]*>/g)) {
      if (name === "superblock") this.#blockBytes = attribute(element, / data_block_size="(\d+)"/) * 512;
      else if (name === "/superblock") this.#ended = true;
      else if (name === "device") this.#counted = attribute(element, / mapped_blocks="(\d+)"/);
      else if (name === "single_mapping") this.#add(attribute(element, / origin_block="(\d+)"/), 1);
      else if (name === "range_mapping")
        this.#add(attribute(element, / origin_begin="(\d+)"/), attribute(element, / length="(\d+)"/));
    }
  }

  /** Throws unless the dump was whole. The last block may reach past the volume's end, and is cut to `sizeBytes`. */
  ranges(path: string, sizeBytes: bigint): Iterable<Range> {
    if (!this.#ended) throw new Error("thin_dump's output is cut short");
    if (Number.isNaN(this.#blockBytes + this.#counted)) throw new Error("thin_dump's output lacks its heading");
    if (this.#listed < this.#counted) throw new Error("thin_dump lists fewer blocks than it counts");
    return { [Symbol.iterator]: () => this.#ranges(path, sizeBytes) };
  }

  #add(first: number, count: number): void {
    for (let block = first; block < first + count; block++) {
      const [number, at] = [Math.floor(block / blocksPerPage), block % blocksPerPage];
      const page = this.#pages.get(number) ?? new Uint8Array(blocksPerPage / 8);
      this.#pages.set(number, page);
      page[at >> 3] = (page[at >> 3] ?? 0) | (1 << (at & 7));
      this.#listed++;
    }
  }

  *#blocks(): Generator<number> {
    for (const [number, page] of [...this.#pages].sort(([left], [right]) => left - right)) {
      for (let at = 0; at < blocksPerPage; at++) {
        if ((page[at >> 3] ?? 0) & (1 << (at & 7))) yield number * blocksPerPage + at;
      }
    }
  }

  *#ranges(path: string, sizeBytes: bigint): Generator<Range> {
    const rangeOf = (first: number, end: number): Range => {
      const [offset, limit] = [BigInt(first * this.#blockBytes), BigInt(end * this.#blockBytes)];
      return { path, offset, length: (limit < sizeBytes ? limit : sizeBytes) - offset };
    };
    let [first, end] = [0, 0];
    for (const block of this.#blocks()) {
      if (block > end) {
        if (end > first) yield rangeOf(first, end);
        first = block;
      }
      end = block + 1;
    }
    if (end > first) yield rangeOf(first, end);
  }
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

async function thinRanges(programs: Programs, { group, volume }: Target): Promise<Iterable<Range>> {
  const pool = poolOf(group, volume);
  if (!pool) throw new Error(`thin pool ${volume.pool} is not in the group`);
  return withPoolMetadata(programs, pool, async (metadata) => {
    const listing = ["-m", "--no-headers", "-o", "DEV,SHARED_BYTES", metadata];
    assertRoom(await programs.run("thin_ls", listing, { slow: true }), volume, pool);
    const dump = new ThinDump();
    const onLine = (line: string): void => dump.take(line);
    await programs.run("thin_dump", ["-m", "--dev-id", volume.thinId, metadata], { slow: true, onLine });
    return dump.ranges(volume.devicePath, volume.sizeBytes);
  });
}

function extentRanges({ group, volume }: Target): Range[] {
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
  throw new Error("without device-mapper only a plain thick volume can be read or written");
}

/** Where all of the volume's bytes lie, in order. */
export function layoutOf(target: Target): Range[] {
  const { volume, mapped } = target;
  if (!mapped) return extentRanges(target);
  if (!volume.active) throw new Error("the volume is not active");
  return [{ path: volume.devicePath, offset: 0n, length: volume.sizeBytes }];
}

/** The part of a layout that holds these bytes of its volume. */
export function slice(layout: readonly Range[], from: bigint, to: bigint): Range[] {
  let end = 0n;
  return layout.flatMap(({ path, offset, length }) => {
    const start = end;
    end += length;
    const [first, last] = [from > start ? from : start, to < end ? to : end];
    return first < last ? [{ path, offset: offset + first - start, length: last - first }] : [];
  });
}

/** Where the volume's data lies. */
export async function rangesOf(programs: Programs, target: Target): Promise<Iterable<Range>> {
  const layout = layoutOf(target);
  return target.volume.type === "thin" ? thinRanges(programs, target) : layout;
}
