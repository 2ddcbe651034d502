/** What two agents say to each other. The sender asks and the receiver answers, in JSON. Data has frames of its own. */
import { once } from "node:events";
import type { Socket } from "node:net";
import type { Scope } from "../../kube/scope.ts";
import type { MoveProblem } from "../../proto/generated/agent.ts";
import { batchBytes } from "../direct-io.ts";
import type { Range } from "./blocks.ts";
import { type Attempt, MoveError } from "./end.ts";

export const wireVersion = 1;
/** The receiver sends an empty message this often, so that silence means that it is gone. */
export const heartbeatMs = 5000;
const silenceMs = 60_000;

type Nothing = Record<never, never>;

export interface Calls {
  hello(asked: { version: number; digestKey: string }): { sizeBytes: number; copiedTo: number };
  /** A delta names the digest of the round that it follows. A round without a `base` compares everything. */
  begin(asked: { base?: string }): Nothing;
  zero(asked: { ranges: Range[] }): Nothing;
  /** The next of the ranges where the target may hold anything but zeros. None ends the list. */
  mapped(asked: Nothing): { ranges: Range[] };
  /** Gives the indexes of the pieces that read otherwise from the target's disk. */
  check(asked: { pieces: Range[]; digests: string[] }): { differing: number[] };
  /** Syncs the target. `digest` is of all pieces that have matched. */
  commit(asked: { digest: string; last: boolean }): Nothing;
}

export type Asked<Call extends keyof Calls> = Parameters<Calls[Call]>[0];
export type Request = { [Call in keyof Calls]: { id: number; call: Call } & Asked<Call> }[keyof Calls];

interface Reply {
  id?: number;
  refusal?: MoveProblem;
}

/** The bytes of a frame of data are still to be read. */
export type Frame = { range: Range } | { message: unknown };

/** A length, and an offset that is -1 for a message. */
const headerBytes = 12;
const maxUnreadBytes = 256 * 1024;

export class Wire {
  readonly #socket: Socket;
  readonly #header = Buffer.alloc(headerBytes);
  readonly #unread: Buffer[] = [];
  #unreadBytes = 0;
  #reading: { rest: Buffer; done: () => void; fail: (error: Error) => void } | undefined;
  #ended: Error | undefined;
  #writing: Promise<unknown> = Promise.resolve();

  /** `peer` names the other end in errors. */
  constructor(socket: Socket, peer: string) {
    this.#socket = socket.setNoDelay().setKeepAlive(true, 10_000);
    socket.on("data", (chunk: Buffer) => {
      this.#unread.push(chunk);
      this.#unreadBytes += chunk.length;
      this.#fill();
      if (this.#unreadBytes > maxUnreadBytes) socket.pause();
    });
    socket.on("close", () => {
      this.#ended = new MoveError("Interrupted", `the connection to ${peer} was lost`);
      this.#fill();
    });
  }

  async next(): Promise<Frame> {
    await this.read(this.#header);
    const [length, offset] = [this.#header.readUInt32BE(0), this.#header.readDoubleBE(4)];
    if (length > batchBytes) throw new MoveError("Interrupted", "the other agent sent a frame that is too long");
    if (offset !== -1) return { range: [offset, length] };
    const text = Buffer.allocUnsafe(length);
    await this.read(text);
    return { message: JSON.parse(text.toString()) };
  }

  /** Fills the buffer. */
  read(buffer: Buffer): Promise<void> {
    return new Promise((done, fail) => {
      this.#reading = { rest: buffer, done, fail };
      this.#fill();
      if (this.#unreadBytes <= maxUnreadBytes) this.#socket.resume();
    });
  }

  /** The bytes may be used again once it returns. It never fails: the reader learns of a lost connection. */
  write(offset: number, bytes: Buffer): Promise<unknown> {
    const header = Buffer.alloc(headerBytes);
    header.writeUInt32BE(bytes.length, 0);
    header.writeDoubleBE(offset, 4);
    // One at a time, since TLS copies writes that have queued up into one buffer.
    const put = (part: Buffer): Promise<unknown> => new Promise((written) => this.#socket.write(part, written));
    this.#writing = this.#writing.then(() => put(header)).then(() => put(bytes));
    return this.#writing;
  }

  tell(message: object): Promise<unknown> {
    return this.write(-1, Buffer.from(JSON.stringify(message)));
  }

  /** Closing on unread data would reset the connection, and the peer might never see the message. */
  async sayLast(message: object): Promise<void> {
    this.#socket.removeAllListeners("data").resume();
    await this.tell(message);
    if (!this.#ended) await once(this.#socket.end(), "close").catch(() => {});
  }

  #fill(): void {
    const reading = this.#reading;
    if (!reading) return;
    for (let chunk = this.#unread[0]; chunk && reading.rest.length > 0; chunk = this.#unread[0]) {
      const copied = chunk.copy(reading.rest);
      reading.rest = reading.rest.subarray(copied);
      this.#unreadBytes -= copied;
      if (copied < chunk.length) this.#unread[0] = chunk.subarray(copied);
      else this.#unread.shift();
    }
    if (reading.rest.length === 0) reading.done();
    else if (this.#ended) reading.fail(this.#ended);
    else return;
    this.#reading = undefined;
  }
}

/** Those that a receiver has cause for. Another node's word is not taken for anything else. */
const refusals: readonly string[] = ["TargetFull", "TargetInUse", "TargetUnusable", "WrongBase", "DigestMismatch"];

/** The receiver, as the sender sees it. A refusal, silence or a lost connection stops the attempt. */
export class Peer {
  readonly #wire: Wire;
  readonly #scope: Scope;
  readonly #waiting = new Map<number | undefined, (reply: unknown) => void>();
  #lastId = 0;

  constructor({ scope, stop }: Attempt, socket: Socket, address: string) {
    const title = `the target's agent at ${address}`;
    this.#wire = new Wire(socket, title);
    this.#scope = scope;
    const silent = (): void => stop(new MoveError("Interrupted", `${title} has been silent for a minute`));
    scope.spawn("replies", () => this.#listen(silent).catch(stop));
  }

  ask<Call extends keyof Calls>(call: Call, asked: Asked<Call>): Promise<ReturnType<Calls[Call]>> {
    const id = ++this.#lastId;
    void this.#wire.tell({ ...asked, id, call });
    return this.#scope.until(new Promise((resolve) => this.#waiting.set(id, resolve as (reply: unknown) => void)));
  }

  write(offset: number, bytes: Buffer): Promise<unknown> {
    return this.#scope.until(this.#wire.write(offset, bytes));
  }

  async #listen(onSilence: () => void): Promise<never> {
    for (;;) {
      const cancel = this.#scope.clock.after(silenceMs, onSilence);
      const frame = await this.#scope.until(this.#wire.next()).finally(cancel);
      if (!("message" in frame)) throw new MoveError("Interrupted", "the target's agent sent data");
      const { id, refusal } = frame.message as Reply;
      if (refusal)
        throw new MoveError(refusals.includes(refusal.reason) ? refusal.reason : "Interrupted", refusal.message);
      this.#waiting.get(id)?.(frame.message);
      this.#waiting.delete(id);
    }
  }
}
