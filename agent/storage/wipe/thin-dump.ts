import type { Range } from "./wipe-job.ts";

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
