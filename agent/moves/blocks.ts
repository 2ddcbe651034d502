/** Which parts of a volume a round is about, and how thin_dump and thin_delta say so. */
import type { Programs } from "../programs.ts";
import type { LentDevice } from "../volume-data.ts";

/** In bytes. The largest volume is far below what a number holds exactly. */
export type Range = readonly [offset: number, length: number];

/** A thin pool's smallest chunk. Every chunk is a multiple of it. */
export const blockBytes = 64 * 1024;
/** 16 MiB of memory at most. Above 8 TiB a bit therefore stands for several blocks, and their neighbours are sent too. */
const maxBits = 2 ** 27;

/** A set of ranges whose memory does not depend on how scattered they are. It rounds outwards, and clips to the size. */
export class BlockSet {
  readonly #sizeBytes: number;
  readonly #bitBytes: number;
  readonly #words: Int32Array;

  constructor(sizeBytes: number) {
    this.#sizeBytes = sizeBytes;
    this.#bitBytes = blockBytes * Math.max(1, Math.ceil(sizeBytes / blockBytes / maxBits));
    this.#words = new Int32Array(Math.ceil(sizeBytes / this.#bitBytes / 32));
  }

  add([offset, length]: Range): this {
    const limit = Math.min(offset + length, this.#sizeBytes);
    if (!(offset >= 0 && offset < limit)) return this;
    const end = Math.ceil(limit / this.#bitBytes);
    for (let bit = Math.floor(offset / this.#bitBytes); bit < end; ) {
      const count = Math.min(32 - (bit & 31), end - bit);
      this.#words[bit >>> 5] = (this.#words[bit >>> 5] ?? 0) | ((-1 >>> (32 - count)) << (bit & 31));
      bit += count;
    }
    return this;
  }

  /** In order, and each as long as it can be. Nothing before `from` is given. */
  *ranges(from: number = 0): Generator<Range> {
    for (let first = this.#next(Math.floor(from / this.#bitBytes), 1); first !== undefined; ) {
      const end = this.#next(first, 0) ?? this.#words.length * 32;
      const offset = Math.max(from, first * this.#bitBytes);
      const length = Math.min(end * this.#bitBytes, this.#sizeBytes) - offset;
      if (length > 0) yield [offset, length];
      first = this.#next(end, 1);
    }
  }

  bytes(from: number = 0): number {
    let total = 0;
    for (const [, length] of this.ranges(from)) total += length;
    return total;
  }

  #next(start: number, value: 0 | 1): number | undefined {
    for (let bit = start; bit >>> 5 < this.#words.length; bit = (bit | 31) + 1) {
      const word = this.#words[bit >>> 5] ?? 0;
      const found = (value === 1 ? word : ~word) >>> (bit & 31);
      if (found !== 0) return bit + 31 - Math.clz32(found & -found);
    }
    return undefined;
  }
}

export interface Changes {
  /** What holds data, or other data than in the base. */
  written: BlockSet;
  /** What was discarded since the base, and must now read as zeros. */
  dropped: BlockSet;
}

/** The attributes with an element's first block and its number of blocks, and the set that they go to. */
const elements = new Map<string, readonly [first: string, count: string | undefined, set: keyof Changes]>([
  ["single_mapping", ["origin_block", undefined, "written"]],
  ["range_mapping", ["origin_begin", "length", "written"]],
  ["different", ["begin", "length", "written"]],
  ["right_only", ["begin", "length", "written"]],
  ["left_only", ["begin", "length", "dropped"]],
]);
/** A `def` holds mappings that several volumes share. A dump of one volume has only those that it refers to. */
const otherElements = new Set(["same", "def", "ref"]);

/** Takes the XML of `thin_dump --dev-id` or of `thin_delta`. A block that it missed would be lost, so it is strict. */
export class ThinListing {
  readonly #changes: Changes;
  #chunkBytes = 0;
  #subjects = 0;
  #unlisted = 0;
  #ended = false;
  #puzzle: string | undefined;

  constructor(sizeBytes: number) {
    this.#changes = { written: new BlockSet(sizeBytes), dropped: new BlockSet(sizeBytes) };
  }

  take(line: string): void {
    for (const [element, name = ""] of line.matchAll(/<(\/?\w+)[^>]*>/g)) this.#takeElement(name, element);
  }

  /** Throws unless the listing was whole. */
  changes(program: string): Changes {
    if (this.#puzzle) throw new Error(`${program}'s output has a part that is not understood: ${this.#puzzle}`);
    if (!this.#ended || this.#unlisted > 0) throw new Error(`${program}'s output is cut short`);
    if (this.#subjects !== 1 || this.#chunkBytes === 0) throw new Error(`${program} does not list the volume`);
    return this.#changes;
  }

  #takeElement(name: string, element: string): void {
    const number = (attribute: string): number => {
      const value = Number.parseInt(element.split(` ${attribute}="`)[1] ?? "", 10);
      if (Number.isNaN(value)) this.#puzzle ??= element;
      return value;
    };
    const mapping = elements.get(name);
    if (mapping) {
      const count = mapping[1] ? number(mapping[1]) : 1;
      this.#changes[mapping[2]].add([number(mapping[0]) * this.#chunkBytes, count * this.#chunkBytes]);
      this.#unlisted -= count;
    } else if (name === "superblock") this.#chunkBytes = number("data_block_size") * 512;
    else if (name === "device" || name === "diff") {
      this.#subjects++;
      if (name === "device") this.#unlisted += number("mapped_blocks");
    } else if (name.startsWith("/")) this.#ended = name === "/superblock";
    else if (!otherElements.has(name)) this.#puzzle ??= element;
  }
}

type ThinDevice = Pick<LentDevice, "thin" | "withPoolMetadata">;

/** The blocks of a thin volume: all that are mapped, or those that differ from `base`, an earlier snapshot. */
export async function thinChanges(
  programs: Programs,
  sizeBytes: number,
  device: ThinDevice,
  base?: ThinDevice,
): Promise<Changes> {
  const id = device.thin?.id ?? "";
  const [program, ...args] = base
    ? (["thin_delta", "--snap1", base.thin?.id ?? "", "--snap2", id] as const)
    : (["thin_dump", "--dev-id", id] as const);
  const listing = new ThinListing(sizeBytes);
  const options = { slow: true, onLine: (line: string) => listing.take(line) };
  await device.withPoolMetadata((path) => programs.run(program, ["--metadata-snap", ...args, path], options));
  return listing.changes(program);
}
