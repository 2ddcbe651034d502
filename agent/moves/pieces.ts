/** How a move cuts a volume into batches of pieces, and the digests of those pieces. */
import { createCipheriv, createHash } from "node:crypto";
import { batchBytes, isZero, joined, type Part } from "../direct-io.ts";
import { blockBytes, type Range } from "./blocks.ts";

/** What has a digest of its own, and is sent again if that differs. */
const pieceBytes = 256 * 1024;

/** Cuts the ranges at the multiples of `unitBytes`. */
export function* cutUp(ranges: Iterable<Range>, unitBytes: number): Generator<Range> {
  for (const [offset, length] of ranges) {
    for (let at = offset; at < offset + length; ) {
      const end = Math.min(at - (at % unitBytes) + unitBytes, offset + length);
      yield [at, end - at];
      at = end;
    }
  }
}

export function* batchesOf(ranges: Iterable<Range>): Generator<Range[]> {
  let [batch, filled]: [Range[], number] = [[], 0];
  for (const piece of cutUp(ranges, pieceBytes)) {
    if (filled + piece[1] > batchBytes) {
      yield batch;
      [batch, filled] = [[], 0];
    }
    batch.push(piece);
    filled += piece[1];
  }
  if (filled > 0) yield batch;
}

export function rangeOf({ offset, bytes }: Part): Range {
  return [offset, bytes.length];
}

/** Tells the blocks that hold only zeros from the others, so that those are neither sent nor stored. */
export function splitZeros(parts: readonly Part[]): { data: Part[]; holes: Part[] } {
  const [data, holes]: [Part[], Part[]] = [[], []];
  for (const part of parts) {
    for (const [offset, length] of cutUp([rangeOf(part)], blockBytes)) {
      const bytes = part.bytes.subarray(offset - part.offset, offset - part.offset + length);
      (isZero(bytes) ? holes : data).push({ offset, bytes });
    }
  }
  return { data: joined(data), holes: joined(holes) };
}

/**
 * A piece's digest is its GMAC, under a random key that only the two agents know. Whatever a pod writes, two different
 * pieces then have one digest with a chance below 2^-113. It is several times as fast as SHA-256.
 */
export class Digests {
  readonly #key: Buffer;
  readonly #matched = Buffer.alloc(16);
  #round = 0;

  constructor(key: Buffer) {
    this.#key = key;
  }

  /** Of all the pieces that have matched, in whatever order. */
  get total(): string {
    return createHash("sha256").update(this.#key).update(this.#matched).update(`${this.#round}`).digest("hex");
  }

  beginRound(): void {
    this.#round++;
  }

  of({ offset, bytes }: Part): string {
    const nonce = Buffer.alloc(12);
    nonce.writeUInt32BE(this.#round, 0);
    nonce.writeDoubleBE(offset, 4);
    const mac = createCipheriv("aes-128-gcm", this.#key, nonce).setAAD(bytes);
    mac.final();
    return mac.getAuthTag().toString("base64");
  }

  noteMatch(digest: string): void {
    for (const [at, byte] of Buffer.from(digest, "base64").entries())
      this.#matched[at] = (this.#matched[at] ?? 0) ^ byte;
  }
}
