// The bytes of a lent device. Without device-mapper, as in a sandbox, they are reached on the disks that hold them.

import { createReadStream } from "node:fs";
import { constants, type FileHandle, open } from "node:fs/promises";
import type { LentDevice, Range } from "../volume-data.ts";

type Device = Pick<LentDevice, "devicePath" | "sizeBytes" | "extents" | "thin">;

/** The smallest chunk of a thin pool. */
const blockBytes = 65_536;
const pieceBytes = 16 * blockBytes;
/** Twice this bounds the pages that wait to be written, which count against the agent's memory. */
const syncEveryBytes = 64 * 2 ** 20;

function rangesOf({ devicePath, sizeBytes, extents }: Device): Range[] {
  return extents ?? [{ path: devicePath, offset: 0n, length: sizeBytes }];
}

export async function* readDevice(device: Device): AsyncGenerator<Buffer> {
  for (const { path, offset, length } of rangesOf(device))
    yield* createReadStream(path, { start: Number(offset), end: Number(offset + length) - 1 });
}

/** Cuts a stream into pieces of one size, but for the last. Each is good only until the next is asked for. */
async function* piecesOf(chunks: AsyncIterable<Buffer>): AsyncGenerator<Buffer> {
  const piece = Buffer.allocUnsafe(pieceBytes);
  let filled = 0;
  for await (const chunk of chunks) {
    for (let at = 0; at < chunk.length; filled %= pieceBytes) {
      const copied = chunk.copy(piece, filled, at);
      at += copied;
      filled += copied;
      if (filled === pieceBytes) yield piece;
    }
  }
  if (filled > 0) yield piece.subarray(0, filled);
}

const zeros = Buffer.alloc(blockBytes);

/**
 * What must be written of a piece, if the device was blanked. A thin one then reads as zeros, and stays sparse. But a pool
 * that does not zero its chunks shows old bytes in whatever part of one is left out.
 */
export function runsToWrite(piece: Buffer, thin: Device["thin"]): [from: number, to: number][] {
  const stepBytes = thin && (thin.zeroes ? blockBytes : Number(thin.chunkBytes));
  if (!stepBytes || pieceBytes % stepBytes !== 0) return [[0, piece.length]];
  const runs: [number, number][] = [];
  for (let from = 0; from < piece.length; from += stepBytes) {
    const to = Math.min(piece.length, from + stepBytes);
    if (isZero(piece.subarray(from, to))) continue;
    const last = runs.at(-1);
    if (last?.[1] === from) last[1] = to;
    else runs.push([from, to]);
  }
  return runs;
}

export function isZero(bytes: Buffer): boolean {
  for (let at = 0; at < bytes.length; at += blockBytes) {
    const length = Math.min(blockBytes, bytes.length - at);
    if (zeros.compare(bytes, at, at + length, 0, length) !== 0) return false;
  }
  return true;
}

async function writeAt(ranges: (Range & { handle: FileHandle })[], bytes: Buffer, position: number): Promise<void> {
  let [rest, skip] = [bytes, position];
  for (const { handle, offset, length } of ranges) {
    const part = rest.subarray(0, Math.max(0, Number(length) - skip));
    if (part.length > 0) {
      const { bytesWritten } = await handle.write(part, 0, part.length, Number(offset) + skip);
      if (bytesWritten < part.length) break;
    }
    [rest, skip] = [rest.subarray(part.length), Math.max(0, skip - Number(length))];
  }
  if (rest.length > 0) throw new Error(`the volume took only part of a write at byte ${position}`);
}

/** Writes a stream to the start of a device that was blanked, and syncs it. `onWritten` is told how far it has come. */
export async function writeDevice(
  device: Device,
  chunks: AsyncIterable<Buffer>,
  onWritten: (bytes: number) => void,
): Promise<void> {
  const ranges: (Range & { handle: FileHandle })[] = [];
  const sync = (): Promise<unknown> => Promise.all(ranges.map(({ handle }) => handle.datasync()));
  // O_EXCL fails on a mounted volume. A disk is shared with other volumes.
  const flags = constants.O_WRONLY | (device.extents ? 0 : constants.O_EXCL);
  // One sync runs beside the writes that follow it. Its error is thrown when the next is due.
  let syncing: Promise<unknown> = Promise.resolve();
  try {
    let [offset, unsyncedBytes] = [0, 0];
    for await (const piece of piecesOf(chunks)) {
      // Only now, since a child's output that nobody reads yet is dropped when the child ends.
      for (const range of rangesOf(device).slice(ranges.length))
        ranges.push({ ...range, handle: await open(range.path, flags) });
      for (const [from, to] of runsToWrite(piece, device.thin)) {
        await writeAt(ranges, piece.subarray(from, to), offset + from);
        unsyncedBytes += to - from;
      }
      if (unsyncedBytes >= syncEveryBytes) {
        await syncing;
        [syncing, unsyncedBytes] = [sync(), 0];
        syncing.catch(() => {});
      }
      offset += piece.length;
      onWritten(offset);
    }
    await syncing;
    await sync();
  } finally {
    await Promise.all(ranges.map(({ handle }) => handle.close()));
  }
}
