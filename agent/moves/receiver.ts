/** The target's end: it lets its one sender in, does what that asks to the incomplete volume, and at last completes it. */
import type { TLSSocket } from "node:tls";
import type { Scope } from "../../kube/scope.ts";
import type { MoveContents } from "../../proto/generated/agent.ts";
import { newBatchBuffers } from "../direct-io.ts";
import { type Content, VolumeError } from "../node-volumes.ts";
import { leaveRoomForBuffers } from "../small-heap.ts";
import type { Range } from "./blocks.ts";
import type { Port } from "./channel.ts";
import { type Attempt, attemptIn, type End, MoveError, nameOf, stopOnRecall, type Tools, untilStopped } from "./end.ts";
import { Digests } from "./pieces.ts";
import { Target } from "./target.ts";
import { type Asked, heartbeatMs, type Request, Wire, wireVersion } from "./wire.ts";

const rangesPerAnswer = 4096;

function misspoke(what: string): MoveError {
  return new MoveError("Interrupted", `the source's agent ${what}; run the same release on both nodes`);
}

/** One connection. Writes and checks run beside each other, and each request waits for the writes before it. */
class Receiving {
  readonly #scope: Scope;
  readonly #end: End;
  readonly #wire: Wire;
  readonly #target: Target;
  readonly #digests: Digests;
  readonly #fail: (error: unknown) => Promise<void>;
  readonly #free: Buffer[];
  readonly #scratch: Buffer;
  readonly #writes = new Set<Promise<void>>();
  readonly #checks = new Set<Promise<void>>();
  /** Of the last round, if that was committed and no other has begun. */
  #base: string | undefined;
  #isInRound = false;
  #mapped: Iterator<Range> | undefined;
  #isVerified = false;

  constructor({ scope, stop }: Attempt, end: End, parts: { wire: Wire; target: Target; digests: Digests }) {
    this.#scope = scope;
    this.#end = end;
    this.#wire = parts.wire;
    this.#target = parts.target;
    this.#digests = parts.digests;
    [this.#scratch, ...this.#free] = newBatchBuffers(5) as [Buffer, ...Buffer[]];
    this.#fail = async (error) => stop(scope.signal.aborted ? error : await parts.target.explain(error));
    stopOnRecall(parts.target.lent, scope, (error) => void this.#fail(error));
    // The sender rests once it is Verified, and must learn that it has to begin again.
    end.watch(scope, () => this.#isVerified && end.status.phase !== "Verified" && stop());
  }

  async run(): Promise<void> {
    try {
      for (;;) {
        const frame = await this.#scope.until(this.#wire.next());
        await ("range" in frame ? this.#takeData(frame.range) : this.#takeRequest(frame.message as Request));
      }
    } catch (error) {
      await this.#fail(error);
      await Promise.all([...this.#writes, ...this.#checks]);
    }
  }

  async #takeData(range: Range): Promise<void> {
    const [target, [offset, length]] = [this.#target, range];
    if (!this.#isInRound) throw misspoke("sent data outside a round");
    target.assertWithin(range);
    await target.reserve(length);
    if (target.showsOldBytes) {
      await this.#drain(this.#writes);
      await target.fillAround(range, this.#scratch);
    }
    const buffer = await this.#takeBuffer();
    const bytes = buffer.subarray(0, length);
    await this.#scope.until(this.#wire.read(bytes));
    this.#beside(this.#writes, buffer, () => target.device.write({ offset, bytes }));
    this.#end.copiedTo = Math.max(this.#end.copiedTo, offset);
  }

  async #takeRequest(request: Request): Promise<void> {
    const answer = (reply: object = {}): void => void this.#wire.tell({ ...reply, id: request.id });
    if (this.#isInRound === (request.call === "begin")) throw misspoke(`asked for ${request.call} out of turn`);
    await this.#drain(this.#writes);
    switch (request.call) {
      case "begin":
        return answer(this.#begin(request));
      case "zero":
        return answer(await this.#zero(request));
      case "mapped":
        return answer({ ranges: await this.#nextMapped() });
      case "check": {
        const buffer = await this.#takeBuffer();
        return this.#beside(this.#checks, buffer, async () =>
          answer({ differing: await this.#check(request, buffer) }),
        );
      }
      case "commit":
        return answer(await this.#commit(request));
      default:
        throw misspoke("asked for something unknown");
    }
  }

  #begin({ base }: Asked<"begin">): undefined {
    if (this.#isVerified) throw misspoke("began a round after the last");
    if (base !== undefined && base !== this.#base)
      throw new MoveError("WrongBase", "the changes are relative to a state that the target does not have");
    [this.#base, this.#mapped, this.#isInRound] = [undefined, undefined, true];
    this.#digests.beginRound();
    this.#end.say({ problem: undefined });
  }

  async #zero({ ranges }: Asked<"zero">): Promise<undefined> {
    for (const range of ranges) {
      this.#scope.signal.throwIfAborted();
      this.#target.assertWithin(range);
      await this.#target.zero(range, this.#scratch);
    }
  }

  async #nextMapped(): Promise<Range[]> {
    this.#mapped ??= (await this.#target.mapped())[Symbol.iterator]();
    const ranges: Range[] = [];
    for (let next = this.#mapped.next(); !next.done; next = this.#mapped.next())
      if (ranges.push(next.value) === rangesPerAnswer) break;
    return ranges;
  }

  async #check({ pieces, digests }: Asked<"check">, buffer: Buffer): Promise<number[]> {
    this.#end.copiedTo = Number.MAX_SAFE_INTEGER;
    for (const piece of pieces) this.#target.assertWithin(piece);
    const differing: number[] = [];
    for (const [at, part] of (await this.#target.device.read(pieces, buffer)).entries()) {
      const digest = this.#digests.of(part);
      if (digest === digests[at]) this.#digests.noteMatch(digest);
      else differing.push(at);
    }
    return differing;
  }

  async #commit({ digest, last }: Asked<"commit">): Promise<undefined> {
    await this.#drain(this.#checks);
    if (digest !== this.#digests.total)
      throw new MoveError("DigestMismatch", "the digest of what the target has read back is not the source's");
    await Promise.all([this.#target.device.sync(), this.#target.lent.assertWhole()]);
    this.#scope.signal.throwIfAborted();
    [this.#base, this.#isInRound, this.#isVerified] = [digest, false, last];
    if (last) this.#end.say({ phase: "Verified", digest: this.#digests.total });
  }

  async #takeBuffer(): Promise<Buffer> {
    while (this.#free.length === 0) await Promise.race([...this.#writes, ...this.#checks]);
    this.#scope.signal.throwIfAborted();
    return this.#free.pop() as Buffer;
  }

  #beside(running: Set<Promise<void>>, buffer: Buffer, task: () => Promise<void>): void {
    const done: Promise<void> = task()
      .catch(this.#fail)
      .then(() => {
        running.delete(done);
        this.#free.push(buffer);
      });
    running.add(done);
  }

  /** Throws if one of them has failed. */
  async #drain(running: ReadonlySet<Promise<void>>): Promise<void> {
    await Promise.all(running);
    this.#scope.signal.throwIfAborted();
  }
}

async function receive(attempt: Attempt, end: End, tools: Tools, wire: Wire): Promise<void> {
  const { scope } = attempt;
  scope.spawn("heartbeat", async () => {
    for (;;) await scope.sleep(heartbeatMs).then(() => scope.until(wire.tell({})));
  });
  const frame = await scope.until(wire.next());
  const hello = ("message" in frame ? frame.message : undefined) as Request | undefined;
  if (hello?.call !== "hello" || hello.version !== wireVersion) throw misspoke("speaks another version");
  end.forgetVerified();
  leaveRoomForBuffers(scope);
  const target = await Target.open(scope, tools, nameOf(end.order.spec.target));
  const digests = new Digests(Buffer.from(hello.digestKey, "hex"));
  void wire.tell({ id: hello.id, sizeBytes: target.device.sizeBytes, copiedTo: end.copiedTo });
  await new Receiving(attempt, end, { wire, target, digests }).run();
}

async function serve(parent: Scope, end: End, tools: Tools, socket: TLSSocket): Promise<void> {
  const wire = new Wire(socket, "the source's agent");
  const error = await attemptIn(parent, (attempt) => receive(attempt, end, tools, wire));
  if (error === undefined || socket.destroyed) return;
  await parent.until(wire.sayLast({ refusal: end.complain(error, "TargetUnusable") }));
}

async function listen(attempt: Attempt, end: End, tools: Tools, port: Port): Promise<never> {
  const { scope, stop } = attempt;
  end.watch(scope, () => end.order.spec.finish && stop());
  scope.defer(() => end.say({ phase: "Waiting", host: "", port: 0, digest: "" }));
  end.needTicket(attempt);
  let present: Scope | undefined;
  const accept = (socket: TLSSocket): void => {
    // A sender that has lost its power leaves its old connection open here.
    const formerClosed = present?.close();
    const connection = scope.child();
    present = connection;
    connection.defer(() => formerClosed);
    connection.defer(() => socket.destroy());
    connection.spawn("receive", async () => {
      await formerClosed;
      if (!socket.destroyed) await serve(connection, end, tools, socket).finally(() => socket.destroy());
    });
  };
  const where = await port.admit(scope, end.order.name, {
    key: () => (scope.signal.aborted ? undefined : end.key),
    accept,
  });
  end.noteSuccess();
  end.say({ phase: "Listening", problem: undefined, ...where });
  return untilStopped(scope);
}

async function complete(scope: Scope, end: End, { volumes }: Tools, { content, check }: MoveContents): Promise<void> {
  try {
    const target = await volumes.fill(scope, nameOf(end.order.spec.target));
    // A later release's word is carried over as it is.
    const filled = { content: (content || "none") as Content | "none", check: check || undefined };
    await target.finish({ ...filled, writtenBytes: target.sizeBytes });
  } catch (error) {
    if (!(error instanceof VolumeError && error.reason === "Complete")) throw error;
  }
  end.say({ phase: "Complete", problem: undefined });
}

export function startReceiver(end: End, tools: Tools, port: Port): void {
  end.scope.spawn("receive", () =>
    end.keepTrying("TargetUnusable", (attempt) => {
      const { finish } = end.order.spec;
      return finish ? complete(attempt.scope, end, tools, finish) : listen(attempt, end, tools, port);
    }),
  );
}
