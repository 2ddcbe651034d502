/**
 * One round brings the target level with one view of the source. It copies what is expected to differ, and then has the
 * target read all that could differ back from its disk, and sends again whatever does. Only the second half is trusted.
 */
import type { Scope } from "../../kube/scope.ts";
import type { MoveStatus } from "../../proto/generated/agent.ts";
import type { Bandwidth } from "../bandwidth.ts";
import type { Device, Part } from "../direct-io.ts";
import type { BlockSet, Changes, Range } from "./blocks.ts";
import { type End, MoveError } from "./end.ts";
import { withProgress } from "./pacing.ts";
import { batchesOf, type Digests, rangeOf, splitZeros } from "./pieces.ts";
import type { Peer } from "./wire.ts";

const rangesPerCall = 256;

export interface RoundParts {
  scope: Scope;
  end: End;
  peer: Peer;
  digests: Digests;
  bandwidth: Bandwidth;
  /** One batch is under way for each. */
  buffers: readonly Buffer[];
}

export interface RoundPlan extends Changes {
  device: Device;
  /** The digest of the round that `written` and `dropped` are relative to. */
  base: string | undefined;
  /** The phase to report during the copy, and during the comparison. */
  phases: readonly [MoveStatus["phase"], MoveStatus["phase"]];
  /** Cuts short the comparison of a round that nothing will be built on. */
  isNeedless: () => boolean;
}

export class Round {
  readonly #parts: RoundParts;
  readonly #plan: RoundPlan;
  /** What the comparison has found to differ. */
  mendedBytes = 0;

  constructor(parts: RoundParts, plan: RoundPlan) {
    this.#parts = parts;
    this.#plan = plan;
  }

  async run(): Promise<void> {
    const { end, peer, digests } = this.#parts;
    const { base, written, dropped, phases } = this.#plan;
    await peer.ask("begin", { base });
    digests.beginRound();
    const from = base === undefined ? end.copiedTo : 0;
    end.say({ round: end.status.round + 1, problem: undefined });
    await this.#zero(dropped.ranges());
    if (written.bytes(from) > 0) await this.#pass(phases[0], written, from, (parts) => this.#copy(parts));
    end.copiedTo = Number.MAX_SAFE_INTEGER;

    for (const range of dropped.ranges()) written.add(range);
    if (base === undefined) await this.#addMapped(written);
    await this.#pass(phases[1], written, 0, (parts) => this.#compare(parts));
  }

  async #addMapped(blocks: BlockSet): Promise<void> {
    for (;;) {
      const { ranges } = await this.#parts.peer.ask("mapped", {});
      if (ranges.length === 0) return;
      for (const range of ranges) blocks.add(range);
    }
  }

  async #pass(
    phase: MoveStatus["phase"],
    blocks: BlockSet,
    from: number,
    handle: (parts: Part[]) => Promise<void>,
  ): Promise<void> {
    const { scope, end, buffers } = this.#parts;
    const { device, isNeedless } = this.#plan;
    const batches = batchesOf(blocks.ranges(from));
    const totalBytes = blocks.bytes();
    const work = async (buffer: Buffer, advance: (bytes: number) => void): Promise<void> => {
      for (let next = batches.next(); !next.done && !isNeedless(); next = batches.next()) {
        scope.signal.throwIfAborted();
        const parts = await device.read(next.value, buffer);
        await handle(parts);
        for (const { bytes } of parts) advance(bytes.length);
      }
    };
    const [bytes, startedAt] = [blocks.bytes(from), scope.clock.elapsed()];
    end.say({ phase });
    await withProgress(end, { totalBytes, doneBytes: totalBytes - bytes }, async (advance) => {
      await Promise.all(buffers.map((buffer) => work(buffer, advance)));
    });
    const tookMs = Math.round(scope.clock.elapsed() - startedAt);
    if (bytes > 0) scope.log.info({ round: end.status.round, phase, bytes, tookMs }, "pass over a moving volume");
  }

  async #copy(parts: readonly Part[]): Promise<void> {
    const { end } = this.#parts;
    await this.#send(splitZeros(parts).data);
    end.copiedTo = Math.max(end.copiedTo, parts[0]?.offset ?? 0);
  }

  /** What is sent again comes from the same buffer, so a pod that writes meanwhile cannot make it differ twice. */
  async #compare(parts: readonly Part[]): Promise<void> {
    const differing = await this.#check(parts);
    if (differing.length === 0) return;
    const { data, holes } = splitZeros(differing);
    await this.#zero(holes.map(rangeOf));
    await this.#send(data);
    for (const { bytes } of data) this.mendedBytes += bytes.length;
    const [still] = await this.#check(differing);
    if (!still) return;
    const message = `the target reads back other bytes than were written to it, from byte ${still.offset}; check its disks`;
    throw new MoveError("DigestMismatch", message);
  }

  async #check(parts: readonly Part[]): Promise<Part[]> {
    const { peer, digests } = this.#parts;
    const own = parts.map((part) => digests.of(part));
    const { differing } = await peer.ask("check", { pieces: parts.map(rangeOf), digests: own });
    for (const [at, digest] of own.entries()) if (!differing.includes(at)) digests.noteMatch(digest);
    return parts.filter((_, at) => differing.includes(at));
  }

  async #send(parts: readonly Part[]): Promise<void> {
    const { scope, end, peer, bandwidth } = this.#parts;
    for (const { offset, bytes } of parts) {
      await bandwidth.take(scope, bytes.length);
      await peer.write(offset, bytes);
      end.sentBytes += bytes.length;
    }
  }

  async #zero(all: Iterable<Range>): Promise<void> {
    const ranges: Range[] = [];
    const flush = (): Promise<unknown> => this.#parts.peer.ask("zero", { ranges: ranges.splice(0) });
    for (const range of all) if (ranges.push(range) === rangesPerCall) await flush();
    if (ranges.length > 0) await flush();
  }
}
