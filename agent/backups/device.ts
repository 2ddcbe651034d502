// The bytes of a lent device. Without device-mapper, as in a sandbox, they are reached on the disks that hold them.

import { createReadStream } from "node:fs";
import { batchBytes, type Device, isZero, newBatchBuffers } from "../direct-io.ts";
import type { LentDevice } from "../volume-data.ts";

/** The smallest chunk of a thin pool. */
const blockBytes = 65_536;
/** Node.js has four threads for files, and a disk that stalls must not take them all. */
const writesAtOnce = 3;

export async function* readDevice({ devicePath, sizeBytes, extents }: LentDevice): AsyncGenerator<Buffer> {
  for (const { path, offset, length } of extents ?? [{ path: devicePath, offset: 0n, length: sizeBytes }])
    yield* createReadStream(path, { start: Number(offset), end: Number(offset + length) - 1 });
}

/**
 * What must be written of a piece, if the device was blanked. A thin one then reads as zeros, and stays sparse. But a pool
 * that does not zero its chunks shows old bytes in whatever part of one is left out.
 */
export function runsToWrite(piece: Buffer, thin: LentDevice["thin"]): [from: number, to: number][] {
  const stepBytes = thin && (thin.zeroes ? blockBytes : Number(thin.chunkBytes));
  if (!stepBytes || batchBytes % stepBytes !== 0) return [[0, piece.length]];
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

/** Writes a stream to the start of a device that was blanked, and syncs it. `onTaken` is told how far it has come. */
export async function writeDevice(
  { device, thin }: { device: Device; thin: LentDevice["thin"] },
  chunks: AsyncIterable<Buffer>,
  onTaken: (bytes: number) => void,
): Promise<void> {
  const write = async (buffer: Buffer, offset: number, length: number): Promise<Buffer> => {
    for (const [from, to] of runsToWrite(buffer.subarray(0, length), thin))
      await device.write({ offset: offset + from, bytes: buffer.subarray(from, to) });
    return buffer;
  };
  // Each gives its buffer back once that is written, or throws when the buffer's turn comes again.
  const writes = newBatchBuffers(writesAtOnce).map(async (buffer) => buffer);
  let buffer: Buffer | undefined;
  let [offset, filled] = [0, 0];
  for await (const chunk of chunks) {
    for (let at = 0; at < chunk.length; ) {
      buffer ??= (await writes.shift()) as Buffer;
      const copied = chunk.copy(buffer, filled, at);
      [at, filled] = [at + copied, filled + copied];
      if (filled < batchBytes) continue;
      writes.push(write(buffer, offset, filled));
      writes.at(-1)?.catch(() => {});
      [buffer, offset, filled] = [undefined, offset + filled, 0];
      onTaken(offset);
    }
  }
  // A stream that breaks off ends anywhere, and direct I/O takes only whole sectors.
  const paddedBytes = Math.min(Math.ceil(filled / blockBytes) * blockBytes, device.sizeBytes - offset);
  if (buffer) await write(buffer.fill(0, filled), offset, paddedBytes);
  await Promise.all(writes);
  await device.sync();
  onTaken(offset + filled);
}
