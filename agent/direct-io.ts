/** Reading and writing a lent volume past the page cache, which would cost a copy and count against the agent's memory. */
import { constants, type FileHandle, open } from "node:fs/promises";
import type { Scope } from "../kube/scope.ts";
import { alignedBuffer } from "./aligned-buffer.ts";
import type { LentDevice } from "./volume-data.ts";

/** What is read or written at a time. */
export const batchBytes = 2 ** 20;

/** Shared, and never written to. */
let zeros: Buffer | undefined;

/** Of at most a batch. */
export function zerosOf(length: number): Buffer {
  zeros ??= alignedBuffer(batchBytes);
  return zeros.subarray(0, length);
}

/** For at most a batch. More than that never counts as zeros. */
export function isZero(bytes: Buffer): boolean {
  return bytes.equals(zerosOf(bytes.length));
}

export function newBatchBuffers(count: number): Buffer[] {
  const memory = alignedBuffer(count * batchBytes);
  return Array.from({ length: count }, (_, at) => memory.subarray(at * batchBytes, (at + 1) * batchBytes));
}

/** Some of a volume, in memory. */
export interface Part {
  offset: number;
  bytes: Buffer;
}

/** Joins neighbours. Parts that are neighbours on the volume must be so in memory, as those of a batch are. */
export function joined(parts: readonly Part[]): Part[] {
  const runs: Part[] = [];
  for (const { offset, bytes } of parts) {
    const run = runs.at(-1);
    if (run && run.offset + run.bytes.length === offset)
      run.bytes = Buffer.from(run.bytes.buffer, run.bytes.byteOffset, run.bytes.length + bytes.length);
    else runs.push({ offset, bytes });
  }
  return runs;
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
  async read(pieces: readonly (readonly [offset: number, length: number])[], buffer: Buffer): Promise<Part[]> {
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
