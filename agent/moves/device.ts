/** Reading and writing a volume past the page cache, in batches of pieces, and the digests of those pieces. */
import { createCipheriv, createHash } from "node:crypto";
import { constants } from "node:fs";
import { type FileHandle, open } from "node:fs/promises";
import type { Scope } from "../../kube/scope.ts";
import { alignedBuffer } from "../aligned-buffer.ts";
import type { LentDevice } from "../volume-data.ts";
import { blockBytes, type Range } from "./blocks.ts";

/** What has a digest of its own, and is sent again if that differs. */
const pieceBytes = 256 * 1024;
/** What is read, sent or compared at a time. */
export const batchBytes = 2 ** 20;

/** Shared, and never written to. */
let zeros: Buffer | undefined;

export function zerosOf(length: number): Buffer {
  zeros ??= alignedBuffer(batchBytes);
  return zeros.subarray(0, length);
}

export function isZero(bytes: Buffer): boolean {
  return bytes.equals(zerosOf(bytes.length));
}

export function newBatchBuffers(count: number): Buffer[] {
  const memory = alignedBuffer(count * batchBytes);
  return Array.from({ length: count }, (_, at) => memory.subarray(at * batchBytes, (at + 1) * batchBytes));
}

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

/** Some of a volume, in memory. */
export interface Part {
  offset: number;
  bytes: Buffer;
}

export function rangeOf({ offset, bytes }: Part): Range {
  return [offset, bytes.length];
}

/** Joins neighbours. Parts that are neighbours on the volume must be so in memory, as those of a batch are. */
function joined(parts: readonly Part[]): Part[] {
  const runs: Part[] = [];
  for (const { offset, bytes } of parts) {
    const run = runs.at(-1);
    if (run && run.offset + run.bytes.length === offset)
      run.bytes = Buffer.from(run.bytes.buffer, run.bytes.byteOffset, run.bytes.length + bytes.length);
    else runs.push({ offset, bytes });
  }
  return runs;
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

/** A run of a volume's bytes, and where it lies in an open file. */
interface Extent {
  handle: FileHandle;
  position: number;
  length: number;
}

export class Device {
  readonly sizeBytes: number;
  readonly #extents: readonly Extent[];

  private constructor(extents: readonly Extent[], sizeBytes: number) {
    this.#extents = extents;
    this.sizeBytes = sizeBytes;
  }

  /** Open until the scope ends. One that is written fails with EBUSY if it is mounted, and cannot be mounted meanwhile. */
  static async open(
    scope: Scope,
    { devicePath, sizeBytes, extents }: LentDevice,
    use: "read" | "write",
  ): Promise<Device> {
    // Without device-mapper nothing can be mounted, and the disks are shared with other volumes.
    const flags = use === "read" ? constants.O_RDONLY : constants.O_RDWR | (extents ? 0 : constants.O_EXCL);
    const handles = new Map<string, FileHandle>();
    const opened: Extent[] = [];
    for (const { path, offset, length } of extents ?? [{ path: devicePath, offset: 0n, length: sizeBytes }]) {
      const handle = handles.get(path) ?? (await open(path, flags | constants.O_DIRECT));
      handles.set(path, handle);
      scope.defer(() => handle.close());
      opened.push({ handle, position: Number(offset), length: Number(length) });
    }
    return new Device(opened, Number(sizeBytes));
  }

  /** Puts the pieces one after the other in the buffer. What lies past the end reads as zeros, as a larger copy must. */
  async read(pieces: readonly Range[], buffer: Buffer): Promise<Part[]> {
    let filled = 0;
    const parts = pieces.map(([offset, length]) => {
      filled += length;
      return { offset, bytes: buffer.subarray(filled - length, filled) };
    });
    if (filled > buffer.length) throw new RangeError("the pieces are more than a batch");
    for (const { offset, bytes } of joined(parts)) {
      const length = Math.max(0, Math.min(bytes.length, this.sizeBytes - offset));
      bytes.fill(0, length);
      await this.#transfer("read", { offset, bytes: bytes.subarray(0, length) });
    }
    return parts;
  }

  write(part: Part): Promise<void> {
    return this.#transfer("write", part);
  }

  async sync(): Promise<void> {
    for (const handle of new Set(this.#extents.map((extent) => extent.handle))) await handle.datasync();
  }

  /** A call that was cut short is followed by one that says why. */
  async #transfer(call: "read" | "write", { offset, bytes }: Part): Promise<void> {
    for (let done = 0; done < bytes.length; ) {
      const { handle, position, length } = this.#extentFrom(offset + done);
      const args = [bytes, done, Math.min(length, bytes.length - done), position] as const;
      const count =
        call === "read" ? (await handle.read(...args)).bytesRead : (await handle.write(...args)).bytesWritten;
      if (count === 0) throw new Error(`the device ends before byte ${offset + done} of the volume`);
      done += count;
    }
  }

  #extentFrom(offset: number): Extent {
    let rest = offset;
    for (const { handle, position, length } of this.#extents) {
      if (rest < length) return { handle, position: position + rest, length: length - rest };
      rest -= length;
    }
    throw new RangeError(`the volume has no byte ${offset}`);
  }
}
