import { randomFill } from "node:crypto";
import { constants } from "node:fs";
import { type FileHandle, open } from "node:fs/promises";
import { basename } from "node:path";
import { promisify } from "node:util";
import type { Scope } from "../../../kube/scope.ts";
import { alignedBuffer } from "../../aligned-buffer.ts";
import type { Programs } from "../../programs.ts";
import type { Range } from "../../volume-data.ts";
import { isDeviceOf } from "../devices/mapper.ts";
import type { Group, Volume } from "../lvm/state.ts";
import { checkpointEveryMs, type Job, type JobContext } from "./jobs.ts";
import { rangesOf } from "./ranges.ts";

const passesByMethod = { RandomFillSinglePass: 1n, RandomFillThreePass: 3n, Discard: 1n, Zero: 1n } as const;

export type WipeMethod = keyof typeof passesByMethod;

/** Of those that `volumeCleanup` may name. "Zero" is for new volumes. */
export function isCleanupMethod(method: string): method is WipeMethod {
  return method !== "Zero" && Object.hasOwn(passesByMethod, method);
}

/** Overwrites a volume: one that is deleted, or one that is new. Its percent is of all passes together. */
export interface WipeJob extends Job {
  method: WipeMethod;
  group: Group;
  volume: Volume;
  /** Whether the volume has a device. Without device-mapper, its extents are wiped on the disks themselves. */
  mapped: boolean;
  /** A discard would punch holes in a file under it, so zeros are written in its place. */
  keepsSpace: boolean;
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

const fillBytes = 4 * 2 ** 20;
const discardBytes = 2 ** 30;
/** A disk that cannot zero by itself is written to, and a slow one must still keep to the deadline. */
const zeroBytes = 128 * 2 ** 20;

interface Writer {
  pieceBytes: number;
  write: (piece: Range, handle: FileHandle) => Promise<void>;
}

/** O_EXCL fails on a mounted volume, and keeps it from being mounted. */
async function openForWipe(path: string, job: WipeJob, handles: Map<string, FileHandle>): Promise<FileHandle> {
  const handle = await open(path, constants.O_WRONLY | constants.O_DIRECT | (job.mapped ? constants.O_EXCL : 0));
  handles.set(path, handle);
  if (job.mapped && !(await isDeviceOf(job.group, job.volume, (await handle.stat({ bigint: true })).rdev)))
    throw new Error(`${basename(path)} is no longer the volume to be wiped`);
  return handle;
}

/** The worker of wipes. They take turns piece by piece, so a long one holds up no short one. */
export class Wiper {
  readonly #programs: Programs;
  /** Shared by all wipes, and freed when none runs. */
  #buffer: WeakRef<Buffer> | undefined;
  #turn: Promise<unknown> = Promise.resolve();

  constructor(programs: Programs) {
    this.#programs = programs;
  }

  async wipe(job: WipeJob, context: JobContext): Promise<void> {
    const { scope } = context;
    const ranges = await rangesOf(this.#programs, job);
    const handles = new Map<string, FileHandle>();
    const flush = (): Promise<unknown> => Promise.all([...handles.values()].map((handle) => handle.datasync()));
    try {
      let [flushedPercent, notedAt] = [job.fromPercent, scope.clock.elapsed()];
      const { pieceBytes, write } = this.#writerFor(job);
      for (const piece of piecesOf(ranges, job, BigInt(pieceBytes))) {
        const handle = handles.get(piece.path) ?? (await openForWipe(piece.path, job, handles));
        await this.#inTurn(scope, () => write(piece, handle));
        if (piece.percent <= flushedPercent || piece.percent === 100) continue;
        // At each percent, so that a disk's cache cannot merge one pass into the next.
        await flush();
        flushedPercent = piece.percent;
        if (scope.clock.elapsed() - notedAt < checkpointEveryMs) continue;
        notedAt = scope.clock.elapsed();
        context.checkpoint(piece.percent);
      }
      await flush();
    } finally {
      await Promise.all([...handles.values()].map((handle) => handle.close()));
    }
  }

  #writerFor({ method, keepsSpace }: WipeJob): Writer {
    if (method === "Zero" || (method === "Discard" && keepsSpace))
      return { pieceBytes: zeroBytes, write: (piece, handle) => this.#blkdiscard(handle, piece, "--zeroout") };
    if (method === "Discard")
      return { pieceBytes: discardBytes, write: (piece, handle) => this.#blkdiscard(handle, piece) };
    const buffer = this.#buffer?.deref() ?? alignedBuffer(fillBytes);
    this.#buffer = new WeakRef(buffer);
    return { pieceBytes: fillBytes, write: (piece, handle) => fill(handle, piece, buffer) };
  }

  #inTurn<T>(scope: Scope, task: () => Promise<T>): Promise<T> {
    const result = this.#turn.then(() => {
      scope.signal.throwIfAborted();
      return task();
    });
    this.#turn = result.catch(() => {});
    return result;
  }

  /**
   * It is given our exclusive handle, and `--force` for that reason alone. So one that outlives its deadline or the agent
   * keeps the next attempt out, and cannot write to a volume that has since been handed to a pod.
   */
  async #blkdiscard(handle: FileHandle, { offset, length }: Range, ...options: string[]): Promise<void> {
    const range = [`--offset=${offset}`, `--length=${length}`];
    await this.#programs.run("blkdiscard", ["--force", ...range, ...options, "/proc/self/fd/0"], { stdin: handle });
  }
}

async function fill(handle: FileHandle, { offset, length }: Range, buffer: Buffer): Promise<void> {
  const noise = buffer.subarray(0, Number(length));
  await promisify(randomFill)(noise);
  const { bytesWritten } = await handle.write(noise, 0, noise.length, Number(offset));
  if (bytesWritten < noise.length) throw new Error(`the device took only part of a write at byte ${offset}`);
}
