/** The source's end: it keeps the fence as the hub wants it, and sends round after round until the last. */

import { randomBytes } from "node:crypto";
import { limits } from "../../api/limits.ts";
import { formatQuantity } from "../../api/quantity.ts";
import type { Scope } from "../../kube/scope.ts";
import type { Wakeup } from "../../kube/wakeup.ts";
import type { MoveStatus } from "../../proto/generated/agent.ts";
import { Bandwidth } from "../bandwidth.ts";
import { Device, newBatchBuffers } from "../direct-io.ts";
import { VolumeError, type VolumeName } from "../node-volumes.ts";
import type { LentDevice, VolumeData } from "../volume-data.ts";
import { BlockSet, type Changes, thinChanges } from "./blocks.ts";
import { dial } from "./channel.ts";
import { type Attempt, attemptIn, type End, MoveError, nameOf, stopOnRecall, type Tools, untilStopped } from "./end.ts";
import { isCaughtUp, type RoundCost, restAfterMs } from "./pacing.ts";
import { Digests } from "./pieces.ts";
import { Round, type RoundParts, type RoundPlan } from "./round.ts";
import { Peer, wireVersion } from "./wire.ts";

/** What a round reads: a snapshot of a thin volume, or else the volume itself. */
interface View {
  scope: Scope;
  volume: LentDevice;
  isSnapshot: boolean;
}

/** The snapshot that the target is level with, and the digest of its round. */
type Base = View & { digest: string };

/** One connection. Nothing is assumed of the target at its start, so its first round compares everything. */
class Sending {
  readonly #attempt: Attempt;
  readonly #end: End;
  readonly #tools: Tools;
  readonly #source: VolumeName;
  readonly #parts: RoundParts;
  readonly #wakeup: Wakeup;
  #isThin = false;
  #targetBytes = 0;
  #base: Base | undefined;
  #cost: RoundCost | undefined;
  #isCaughtUp = false;
  #isLast = false;

  constructor(attempt: Attempt, end: End, tools: Tools, { peer, digests }: Pick<RoundParts, "peer" | "digests">) {
    const { scope } = attempt;
    this.#attempt = attempt;
    this.#end = end;
    this.#tools = tools;
    this.#source = nameOf(end.order.spec.source);
    this.#wakeup = end.wakeup(scope);
    const bandwidth = new Bandwidth(() => (!this.#isLast && Number(end.order.spec.bandwidthLimit)) || Infinity);
    this.#parts = { scope, end, peer, digests, bandwidth, buffers: newBatchBuffers(4) };
  }

  async run({ isThin, targetBytes }: { isThin: boolean; targetBytes: number }): Promise<never> {
    const { scope, stop } = this.#attempt;
    const { volumes } = this.#tools;
    const end = this.#end;
    [this.#isThin, this.#targetBytes] = [isThin, targetBytes];
    while (!(await this.#restUntilClosed())) await this.#round();

    // Whatever could have let a pod in again voids the last round, even once it is over.
    const { revision } = end.order;
    end.watch(scope, () => (this.#isFenced && end.order.revision === revision) || stop());
    this.#isLast = true;
    end.say({ phase: "Finishing" });
    await this.#round();
    const { fence, isOpen, content = "", check = "" } = await volumes.describe(this.#source);
    if (fence !== end.order.uid || isOpen)
      throw new MoveError(
        "SourceUnusable",
        "the source was opened, or lost its fence, while its last changes were sent",
      );
    scope.signal.throwIfAborted();
    end.say({ phase: "Verified", digest: this.#parts.digests.total, contents: { content, check } });
    // The pod has not had to wait for this.
    await this.#replaceBase(undefined);
    // A receiver that starts again has forgotten, which the end of the connection shows.
    return untilStopped(scope);
  }

  get #isFenced(): boolean {
    return this.#end.order.spec.last && this.#end.status.fenced === true;
  }

  get #restingPhase(): MoveStatus["phase"] {
    return this.#isFenced ? "AwaitingClose" : "CaughtUp";
  }

  /** Waits until the next round is due, and gives whether that is the last. */
  async #restUntilClosed(): Promise<boolean> {
    const { clock } = this.#attempt.scope;
    if (!this.#isCaughtUp || !this.#cost) return this.#isClosedAlready();
    const dueAt = clock.elapsed() + restAfterMs(this.#cost);
    for (;;) {
      const leftMs = dueAt - clock.elapsed();
      this.#end.say({ phase: this.#restingPhase });
      // Without a base a round takes as long as the last one will, and the pod might stop just after it has begun.
      const waitsForPod = this.#isFenced && !this.#base;
      if (leftMs <= 0 && !waitsForPod) return false;
      if (!this.#isFenced) await this.#wakeup.pause(leftMs);
      else if (await this.#awaitClose(waitsForPod ? undefined : leftMs)) return true;
    }
  }

  /** The first copy keeps to the bandwidth limit even if no pod has the volume. */
  async #isClosedAlready(): Promise<boolean> {
    const mayEnd = this.#isFenced && this.#end.copiedTo >= this.#targetBytes;
    return mayEnd && !(await this.#tools.volumes.describe(this.#source)).isOpen && this.#awaitClose(undefined);
  }

  /** False if the time is up, or the hub has changed its mind. */
  async #awaitClose(timeoutMs: number | undefined): Promise<boolean> {
    const { revision } = this.#end.order;
    const stillHolds = (): boolean => this.#isFenced && this.#end.order.revision === revision;
    let isClosed = false;
    const error = await attemptIn(this.#attempt.scope, async ({ scope, stop }) => {
      this.#end.watch(scope, () => stillHolds() || stop());
      if (timeoutMs !== undefined) scope.defer(scope.clock.after(timeoutMs, stop));
      await this.#tools.volumes.whenClosed(this.#source, scope.signal);
      isClosed = !scope.signal.aborted;
    });
    this.#attempt.scope.signal.throwIfAborted();
    if (error !== undefined) throw error;
    return isClosed && stillHolds();
  }

  async #round(): Promise<void> {
    const { scope, end, peer, digests } = this.#parts;
    const [startedAt, sentBefore] = [scope.clock.elapsed(), end.sentBytes];
    const view = await this.#openView();
    // What is read from a volume in use is of no one instant, so no delta leads to it or from it.
    if (!view.isSnapshot && !this.#isLast) await this.#replaceBase(undefined);
    const isDelta = this.#base !== undefined;
    const reading = view.scope.child();
    const round = new Round(this.#parts, await this.#planRound(view, reading));
    await round.run().catch(async (error: unknown) => {
      // Storage may know why a read has failed.
      if (!(error instanceof MoveError || scope.signal.aborted)) await view.volume.assertWhole();
      throw error;
    });
    await reading.close();
    await Promise.all([view.volume.assertWhole(), peer.ask("commit", { digest: digests.total, last: this.#isLast })]);
    end.noteSuccess();
    await (view.isSnapshot ? this.#replaceBase({ ...view, digest: digests.total }) : view.scope.close());

    const deltaBytes = isDelta ? end.sentBytes - sentBefore : undefined;
    const changedBytes = view.isSnapshot ? deltaBytes : round.mendedBytes;
    const cost = { tookMs: scope.clock.elapsed() - startedAt, changedBytes };
    this.#isCaughtUp ||= isCaughtUp(cost, this.#cost);
    this.#cost = cost;
  }

  async #replaceBase(base: Base | undefined): Promise<void> {
    const spent = this.#base;
    this.#base = base;
    await spent?.scope.close();
  }

  /** A closed volume needs no snapshot. One in a pool too full for a snapshot must still be able to leave it. */
  async #openView(): Promise<View> {
    const scope = this.#attempt.scope.child();
    const unlessFull = (error: unknown): [] => {
      if (error instanceof VolumeError && error.reason === "NoRoom") return [];
      throw error;
    };
    const [snapshot] =
      this.#isThin && !this.#isLast ? await this.#tools.volumes.cut(scope, [this.#source]).catch(unlessFull) : [];
    const volume = snapshot ?? (await this.#tools.volumes.borrow(scope, this.#source));
    stopOnRecall(volume, scope, this.#attempt.stop);
    return { scope, volume, isSnapshot: snapshot !== undefined };
  }

  async #planRound({ volume, isSnapshot }: View, reading: Scope): Promise<RoundPlan> {
    const sizeBytes = this.#targetBytes;
    if (volume.sizeBytes > sizeBytes) {
      const sizes = `${formatQuantity(volume.sizeBytes)}, and the target only ${formatQuantity(BigInt(sizeBytes))}`;
      throw new MoveError("TargetTooSmall", `the source has ${sizes}`);
    }
    const changes: Changes = this.#isThin
      ? await thinChanges(this.#tools.programsIn(reading), sizeBytes, volume, this.#base?.volume)
      : { written: new BlockSet(sizeBytes).add([0, sizeBytes]), dropped: new BlockSet(sizeBytes) };
    const steady = this.#isLast ? "Finishing" : this.#isCaughtUp && this.#restingPhase;
    const isSpare = !isSnapshot && this.#isCaughtUp && !this.#isLast;
    return {
      ...changes,
      device: await Device.open(reading, volume, "read"),
      base: this.#base?.digest,
      phases: steady ? [steady, steady] : ["Copying", "Comparing"],
      isNeedless: () => isSpare && this.#end.order.spec.last,
    };
  }
}

async function send(attempt: Attempt, end: End, tools: Tools): Promise<never> {
  const { scope, stop } = attempt;
  const { name, spec } = end.order;
  // At once, and not when all has been let go.
  scope.signal.addEventListener("abort", () => end.say({ phase: "Waiting", digest: "", contents: undefined }));
  end.needTicket(attempt);
  end.watch(scope, () => end.order.spec.address === spec.address || stop());
  const { sizeBytes, isThin } = await tools.volumes.describe(nameOf(spec.source));
  if (sizeBytes > limits.copiedVolumeBytes) {
    const message = `the volume has ${formatQuantity(sizeBytes)}, and the limit for a move is ${formatQuantity(limits.copiedVolumeBytes)}`;
    throw new MoveError("TooLarge", message);
  }
  const peer = new Peer(attempt, await dial(scope, spec.address, name, end.requireKey()), spec.address);
  const digestKey = randomBytes(16);
  const target = await peer.ask("hello", { version: wireVersion, digestKey: digestKey.toString("hex") });
  // Twice the limit leaves room for rounding, and keeps another node from choosing how much is read here.
  if (!(target.sizeBytes <= 2n * limits.copiedVolumeBytes))
    throw new MoveError("TargetUnusable", "the target is too large");
  end.copiedTo = Math.max(end.copiedTo, target.copiedTo);
  const sending = new Sending(attempt, end, tools, { peer, digests: new Digests(digestKey) });
  return sending.run({ isThin, targetBytes: target.sizeBytes });
}

/** It needs neither a ticket nor a connection, so a pod gets its volume back when the target's node is gone. */
async function keepFence(end: End, volumes: VolumeData): Promise<never> {
  const wakeup = end.wakeup(end.scope);
  const set = async (): Promise<boolean> => {
    const { uid, spec } = end.order;
    await (spec.last ? volumes.fence(nameOf(spec.source), uid) : volumes.unfence(nameOf(spec.source), uid));
    return spec.last;
  };
  for (;;) {
    while (end.order.spec.last === end.status.fenced) await wakeup.pause();
    end.noteFence(undefined);
    let hasFailed = false;
    const isFenced = await end.scope.retry({ baseMs: 200, maxMs: 10_000 }, set, (error) => {
      hasFailed = true;
      end.complain(error, "SourceUnusable");
    });
    if (hasFailed) end.say({ problem: undefined });
    end.noteFence(isFenced);
  }
}

export function startSender(end: End, tools: Tools): void {
  end.scope.spawn("fence", () => keepFence(end, tools.volumes));
  end.scope.spawn("send", () => end.keepTrying("SourceUnusable", (attempt) => send(attempt, end, tools)));
}
