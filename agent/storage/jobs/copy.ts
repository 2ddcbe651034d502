import { constants } from "node:fs";
import { type FileHandle, open } from "node:fs/promises";
import type { Scope } from "../../../kube/scope.ts";
import { alignedBuffer } from "../../aligned-buffer.ts";
import type { Range } from "../../volume-data.ts";
import { isDeviceOf } from "../devices/mapper.ts";
import type { Group, Volume } from "../lvm/state.ts";
import { checkpointEveryMs, type Job, type JobContext } from "./jobs.ts";
import { layoutOf, slice } from "./ranges.ts";

/** Copies something that does not change to the start of a thick volume. */
export interface CopyJob extends Job {
  group: Group;
  /** Of a classic snapshot, `sizeBytes` is its origin's. */
  source: Volume;
  target: Volume;
  /** Whether the rest of the target is zeroed. */
  zeroesRest: boolean;
  /** Whether the volumes have devices. Without device-mapper, their extents are copied on the disks themselves. */
  mapped: boolean;
}

const pieceBytes = 4n * 2n ** 20n;

/** One of the two volumes, as a run of bytes. */
class Side {
  readonly #layout: Range[];
  readonly #handles: ReadonlyMap<string, FileHandle>;

  private constructor(layout: Range[], handles: ReadonlyMap<string, FileHandle>) {
    this.#layout = layout;
    this.#handles = handles;
  }

  /** Adds what it opens to `opened`. O_EXCL fails on a mounted volume, and keeps it from being mounted. */
  static async open({ group, mapped }: CopyJob, volume: Volume, writes: boolean, opened: FileHandle[]): Promise<Side> {
    const layout = layoutOf({ group, volume, mapped });
    const mode = writes ? constants.O_WRONLY | (mapped ? constants.O_EXCL : 0) : constants.O_RDONLY;
    const handles = new Map<string, FileHandle>();
    for (const path of new Set(layout.map((range) => range.path))) {
      const handle = await open(path, mode | constants.O_DIRECT);
      opened.push(handle);
      handles.set(path, handle);
      if (mapped && !(await isDeviceOf(group, volume, (await handle.stat({ bigint: true })).rdev)))
        throw new Error(`${path} is no longer the device of volume ${volume.name}`);
    }
    return new Side(layout, handles);
  }

  /** Gives how many bytes there were, which is fewer at the volume's end. */
  async transfer(how: "read" | "write", buffer: Buffer, from: bigint): Promise<number> {
    let done = 0;
    for (const { path, offset, length } of slice(this.#layout, from, from + BigInt(buffer.length))) {
      const [handle, part] = [this.#handles.get(path), [buffer, done, Number(length), Number(offset)] as const];
      const count =
        how === "read" ? (await handle?.read(...part))?.bytesRead : (await handle?.write(...part))?.bytesWritten;
      if (count !== Number(length)) throw new Error(`${path} did only part of a ${how} at byte ${offset}`);
      done += count;
    }
    return done;
  }

  async flush(): Promise<void> {
    for (const handle of this.#handles.values()) await handle.datasync();
  }
}

/** The worker of copies. They take turns piece by piece, so together they have one request at the disks at a time. */
export class Copier {
  /** Shared by all copies, and freed when none runs. */
  #buffer: WeakRef<Buffer> | undefined;
  #turn: Promise<unknown> = Promise.resolve();

  async copy(job: CopyJob, context: JobContext): Promise<void> {
    const { scope } = context;
    const buffer = this.#buffer?.deref() ?? alignedBuffer(Number(pieceBytes));
    this.#buffer = new WeakRef(buffer);
    const totalBytes = (job.zeroesRest ? job.target : job.source).sizeBytes;
    const opened: FileHandle[] = [];
    try {
      const source = await Side.open(job, job.source, false, opened);
      const target = await Side.open(job, job.target, true, opened);
      let [notedPercent, notedAt] = [job.fromPercent, scope.clock.elapsed()];
      const doneBytes = (totalBytes * BigInt(job.fromPercent)) / 100n;
      for (let at = doneBytes - (doneBytes % pieceBytes); at < totalBytes; at += pieceBytes) {
        await this.#inTurn(scope, async () => {
          buffer.fill(0, await source.transfer("read", buffer, at));
          await target.transfer("write", buffer, at);
        });
        const percent = Number((at * 100n) / totalBytes);
        if (percent <= notedPercent || scope.clock.elapsed() - notedAt < checkpointEveryMs) continue;
        await target.flush();
        [notedPercent, notedAt] = [percent, scope.clock.elapsed()];
        context.checkpoint(percent);
      }
      await target.flush();
    } finally {
      await Promise.all(opened.map((handle) => handle.close()));
    }
  }

  #inTurn(scope: Scope, task: () => Promise<void>): Promise<void> {
    const result = this.#turn.then(() => {
      scope.signal.throwIfAborted();
      return task();
    });
    this.#turn = result.catch(() => {});
    return result;
  }
}
