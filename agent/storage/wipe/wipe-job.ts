import type { Group, Volume } from "../lvm/inventory.ts";

const passesByMethod = { RandomFillSinglePass: 1n, RandomFillThreePass: 3n, Discard: 1n, Zero: 1n } as const;

export type WipeMethod = keyof typeof passesByMethod;

/** Of those that `volumeCleanup` may name. "Zero" is for new volumes. */
export function isWipeMethod(method: string): method is WipeMethod {
  return method !== "Zero" && Object.hasOwn(passesByMethod, method);
}

export interface WipeJob {
  method: WipeMethod;
  group: Group;
  volume: Volume;
  /** Of all passes together. What lies before it is already wiped. */
  fromPercent: number;
  /** Whether the volume has a device. Without device-mapper, its extents are wiped on the disks themselves. */
  mapped: boolean;
  /** A discard would punch holes in a file under it, so zeros are written in its place. */
  keepsSpace?: boolean;
}

export interface WipeProgress {
  method: WipeMethod;
  /** What has reached the disk. */
  percent: number;
  error?: string;
}

export interface Range {
  path: string;
  offset: bigint;
  length: bigint;
}

/**
 * The pieces to write, pass after pass, each with the percent that is done after it. They are cut the same way every
 * time, so a wipe that resumes leaves no gap. `ranges` is gone through more than once.
 */
export function* piecesOf(
  ranges: Iterable<Range>,
  { method, fromPercent }: Pick<WipeJob, "method" | "fromPercent">,
  pieceBytes: bigint,
): Generator<Range & { percent: number }> {
  function* passes(): Generator<Range> {
    for (let pass = 0n; pass < passesByMethod[method]; pass++) yield* ranges;
  }
  let totalBytes = 0n;
  for (const { length } of ranges) totalBytes += length * passesByMethod[method];
  let doneBytes = 0n;
  for (const { path, offset, length } of passes()) {
    for (let at = 0n; at < length; at += pieceBytes) {
      const piece = { path, offset: offset + at, length: length - at < pieceBytes ? length - at : pieceBytes };
      doneBytes += piece.length;
      if (doneBytes * 100n > totalBytes * BigInt(fromPercent))
        yield { ...piece, percent: Number((doneBytes * 100n) / totalBytes) };
    }
  }
}
