import { randomFill } from "node:crypto";
import { constants } from "node:fs";
import { type FileHandle, open } from "node:fs/promises";
import { basename } from "node:path";
import { promisify } from "node:util";
import { backoffMs } from "../../../kube/clock.ts";
import { messageOf } from "../../../kube/log.ts";
import type { Scope } from "../../../kube/scope.ts";
import type { Programs } from "../../programs.ts";
import { alignedBuffer } from "../aligned-buffer.ts";
import { mapperUuidOf } from "../devices/mapper.ts";
import { readTrimmed, sysfsOfNumber } from "../devices/sysfs.ts";
import { rangesOf } from "./ranges.ts";
import { piecesOf, type Range, type WipeJob, type WipeProgress } from "./wipe-job.ts";

const fillBytes = 4 * 2 ** 20;
const discardBytes = 2 ** 30;
/** A disk that cannot zero by itself is written to, and a slow one must still keep to the deadline. */
const zeroBytes = 128 * 2 ** 20;
const maxWipes = 64;
/** Each checkpoint is a write to LVM's metadata and to the status. */
const checkpointEveryMs = 1000;

interface Running extends WipeProgress {
  scope: Scope;
  job: WipeJob;
}

/** The path was read a moment ago. This asks the kernel whether the device that is now open is that very volume. */
async function assertIsVolume(handle: FileHandle, { group, volume }: WipeJob): Promise<void> {
  const { rdev } = await handle.stat({ bigint: true });
  if ((await readTrimmed(`${sysfsOfNumber(rdev)}/dm/uuid`)) === mapperUuidOf(group.uuid, volume.uuid)) return;
  throw new Error(`${basename(volume.devicePath)} is no longer the volume to be wiped`);
}

/** Runs wipes beside everything else. They take turns piece by piece, so a long one holds up no short one. */
export class Wiper {
  readonly #scope: Scope;
  readonly #programs: Programs;
  readonly #onProgress: () => void;
  readonly #running = new Map<string, Running>();
  #buffer: Buffer | undefined;
  #turn: Promise<unknown> = Promise.resolve();

  constructor(scope: Scope, programs: Programs, onProgress: () => void) {
    this.#scope = scope;
    this.#programs = programs;
    this.#onProgress = onProgress;
  }

  /** By the volume's UUID. */
  get progress(): ReadonlyMap<string, WipeProgress> {
    return this.#running;
  }

  /** Runs these wipes. Any other has stopped writing when this returns. */
  async keepTo(jobs: readonly WipeJob[]): Promise<void> {
    const wanted = new Map(jobs.map((job) => [job.volume.uuid, job]));
    for (const [uuid, running] of this.#running) {
      const job = wanted.get(uuid);
      if (job?.method === running.method) {
        running.job = job;
        continue;
      }
      this.#running.delete(uuid);
      // Through its own device a wipe can reach nothing else, so one that hangs there need not be waited for.
      const closed = running.scope.close();
      if (!running.job.mapped) await closed;
    }
    for (const [uuid, job] of wanted) {
      if (!this.#running.has(uuid) && this.#running.size < maxWipes) this.#start(job);
    }
    if (this.#running.size === 0) this.#buffer = undefined;
  }

  #start(job: WipeJob): void {
    const scope = this.#scope.child({ volume: job.volume.name, method: job.method });
    const running: Running = { scope, job, method: job.method, percent: job.fromPercent };
    this.#running.set(job.volume.uuid, running);
    scope.log.info({ percent: running.percent }, "wiping volume");
    scope.spawn("wipe", async () => {
      for (let failures = 1; running.percent < 100; failures++) {
        await this.#wipe(running).catch((err: unknown) => {
          scope.signal.throwIfAborted();
          scope.log.warn({ err }, "wipe failed");
          this.#note(running, running.percent, messageOf(err));
          return scope.sleep(backoffMs({ baseMs: 1000, maxMs: 60_000 }, failures));
        });
      }
    });
  }

  #note(running: Running, percent: number, error?: string): void {
    Object.assign(running, { percent, error });
    this.#onProgress();
  }

  async #wipe(running: Running): Promise<void> {
    const { scope } = running;
    const job = { ...running.job, fromPercent: running.percent };
    const ranges = await this.#inTurn(scope, () => rangesOf(this.#programs, job));
    const handles = new Map<string, FileHandle>();
    const flush = (): Promise<unknown> => Promise.all([...handles.values()].map((handle) => handle.datasync()));
    try {
      let notedAt = scope.clock.elapsed();
      const { pieceBytes, write } = this.#meansFor(job);
      for (const piece of piecesOf(ranges, job, BigInt(pieceBytes))) {
        const handle = handles.get(piece.path) ?? (await this.#open(piece.path, job, handles));
        await this.#inTurn(scope, () => write(piece, handle));
        if (piece.percent <= running.percent || piece.percent === 100) continue;
        // At each percent, so that a disk's cache cannot merge one pass into the next.
        await flush();
        if (scope.clock.elapsed() - notedAt < checkpointEveryMs) continue;
        notedAt = scope.clock.elapsed();
        this.#note(running, piece.percent);
      }
      await flush();
    } finally {
      await Promise.all([...handles.values()].map((handle) => handle.close()));
    }
    this.#note(running, 100);
  }

  #meansFor({ method, keepsSpace }: WipeJob): {
    pieceBytes: number;
    write: (piece: Range, handle: FileHandle) => Promise<void>;
  } {
    if (method === "Zero" || (method === "Discard" && keepsSpace))
      return { pieceBytes: zeroBytes, write: (piece) => this.#blkdiscard(piece, "--zeroout") };
    if (method === "Discard") return { pieceBytes: discardBytes, write: (piece) => this.#blkdiscard(piece) };
    return { pieceBytes: fillBytes, write: (piece, handle) => this.#fill(handle, piece) };
  }

  /** O_EXCL fails on a mounted volume, and keeps it from being mounted. */
  async #open(path: string, job: WipeJob, handles: Map<string, FileHandle>): Promise<FileHandle> {
    const handle = await open(path, constants.O_WRONLY | constants.O_DIRECT | (job.mapped ? constants.O_EXCL : 0));
    handles.set(path, handle);
    if (job.mapped) await assertIsVolume(handle, job);
    return handle;
  }

  #inTurn<T>(scope: Scope, task: () => Promise<T>): Promise<T> {
    const result = this.#turn.then(() => {
      scope.signal.throwIfAborted();
      return task();
    });
    this.#turn = result.catch(() => {});
    return result;
  }

  async #fill(handle: FileHandle, { offset, length }: Range): Promise<void> {
    this.#buffer ??= alignedBuffer(fillBytes);
    const noise = this.#buffer.subarray(0, Number(length));
    await promisify(randomFill)(noise);
    const { bytesWritten } = await handle.write(noise, 0, noise.length, Number(offset));
    if (bytesWritten < noise.length) throw new Error(`the device took only part of a write at byte ${offset}`);
  }

  /** `--force` only because we hold the device ourselves. */
  async #blkdiscard({ path, offset, length }: Range, ...options: string[]): Promise<void> {
    const range = [`--offset=${offset}`, `--length=${length}`];
    await this.#programs.run("blkdiscard", ["--force", ...range, ...options, "--", path]);
  }
}
