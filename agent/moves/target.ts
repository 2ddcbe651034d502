/** The volume that a receiver fills: its writes, its holes, and the room in its pool. */
import { formatQuantity } from "../../api/quantity.ts";
import type { Scope } from "../../kube/scope.ts";
import { batchBytes, Device, isZero, type Part, zerosOf } from "../direct-io.ts";
import { VolumeError, type VolumeName } from "../node-volumes.ts";
import type { Programs } from "../programs.ts";
import type { FillTarget } from "../volume-data.ts";
import { blockBytes, type Range, thinChanges } from "./blocks.ts";
import { MoveError, type Tools } from "./end.ts";
import { cutUp } from "./pieces.ts";

/** So much is written at most between two looks at the pool, which others fill too. */
const mostBetweenLooks = 4 * 2 ** 30;

export class Target {
  readonly lent: FillTarget;
  readonly device: Device;
  readonly #programs: Programs;
  /** Of a thick volume: the least that is worth having the disk zero by itself. */
  readonly #chunkBytes: number;
  #allowanceBytes = 0;

  private constructor(lent: FillTarget, device: Device, programs: Programs) {
    this.lent = lent;
    this.device = device;
    this.#programs = programs;
    this.#chunkBytes = Number(lent.thin?.chunkBytes ?? batchBytes);
  }

  /** Throws unless the volume is incomplete, and nothing else has it. */
  static async open(scope: Scope, tools: Tools, name: VolumeName): Promise<Target> {
    const inUse = new MoveError("TargetInUse", `volume ${name.id} is mounted or open, so nothing is written to it`);
    if ((await tools.volumes.describe(name)).isOpen) throw inUse;
    const lent = await tools.volumes.fill(scope, name);
    const device = await Device.open(scope, lent, "write").catch((error: NodeJS.ErrnoException) => {
      throw error.code === "EBUSY" ? inUse : error;
    });
    return new Target(lent, device, tools.programsIn(scope));
  }

  /** A pool that does not zero its chunks shows old bytes around the first write to each. */
  get showsOldBytes(): boolean {
    return this.lent.thin?.zeroes === false;
  }

  assertWithin([offset, length]: Range): void {
    if (
      offset % 512 === 0 &&
      length % 512 === 0 &&
      offset >= 0 &&
      length > 0 &&
      offset + length <= this.device.sizeBytes
    )
      return;
    throw new MoveError("Interrupted", `the source's agent named bytes ${offset}+${length}, which the target lacks`);
  }

  /** Where it may hold anything but zeros. */
  async mapped(): Promise<Iterable<Range>> {
    const { sizeBytes } = this.device;
    if (!this.lent.thin) return [[0, sizeBytes]];
    return (await thinChanges(this.#programs, sizeBytes, this.lent)).written.ranges();
  }

  /** Throws before a write could fill the pool, which would stall all of its volumes. */
  async reserve(length: number): Promise<void> {
    const { thin } = this.lent;
    if (!thin) return;
    const costBytes = Math.ceil(length / this.#chunkBytes) * this.#chunkBytes;
    if (this.#allowanceBytes < costBytes) {
      const roomBytes = Number((await this.lent.roomBytes()) ?? mostBetweenLooks);
      if (roomBytes < costBytes) throw this.#full(`has only ${formatQuantity(BigInt(roomBytes))} to spare`);
      this.#allowanceBytes = Math.max(costBytes, Math.min(roomBytes / 2, mostBetweenLooks));
    }
    this.#allowanceBytes -= costBytes;
  }

  /** For a pool that `showsOldBytes`: writes out the chunks that the range only cuts into, if they may be holes. */
  async fillAround([offset, length]: Range, scratch: Buffer): Promise<void> {
    const edges = [offset, offset + length].filter((edge) => edge % this.#chunkBytes !== 0);
    for (const start of new Set(edges.map((edge) => edge - (edge % this.#chunkBytes)))) {
      const chunk = [...cutUp([[start, Math.min(this.#chunkBytes, this.device.sizeBytes - start)]], batchBytes)];
      let isHole = true;
      for (const piece of chunk) isHole &&= isZero((await this.#read(piece, scratch)).bytes);
      if (isHole) for (const [at, count] of chunk) await this.device.write({ offset: at, bytes: zerosOf(count) });
    }
  }

  /** Whole chunks go back to the pool. Around them, zeros are written only over data, so that no hole is filled. */
  async zero([offset, length]: Range, scratch: Buffer): Promise<void> {
    const end = offset + length;
    const first = Math.min(end, Math.ceil(offset / this.#chunkBytes) * this.#chunkBytes);
    const last = Math.max(first, end - (end % this.#chunkBytes));
    if (last > first) await this.lent.zero(BigInt(first), BigInt(last - first));
    const edges: Range[] = [
      [offset, first - offset],
      [last, end - last],
    ];
    for (const piece of cutUp(edges, this.lent.thin ? blockBytes : batchBytes)) {
      const { bytes } = await this.#read(piece, scratch);
      if (!isZero(bytes)) await this.device.write({ offset: piece[0], bytes: zerosOf(bytes.length) });
    }
  }

  /** Gives the cause of an error, as far as storage knows it. */
  async explain(error: unknown): Promise<unknown> {
    if (error instanceof MoveError) return error;
    if ((error as NodeJS.ErrnoException).code === "ENOSPC") return this.#full("is out of space");
    const cause = error instanceof VolumeError ? error : await this.lent.assertWhole().catch((lost: unknown) => lost);
    if (cause instanceof VolumeError && cause.reason === "PoolFull") return new MoveError("TargetFull", cause.message);
    return cause ?? error;
  }

  async #read(range: Range, scratch: Buffer): Promise<Part> {
    return (await this.device.read([range], scratch))[0] as Part;
  }

  #full(how: string): MoveError {
    const { thin, volume } = this.lent;
    const what = thin ? `the target's thin pool ${thin.pool}` : `the device under volume ${volume.id}`;
    return new MoveError("TargetFull", `${what} ${how}; make room there, or move to another node`);
  }
}
