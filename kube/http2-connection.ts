import { type ClientHttp2Session, type ClientHttp2Stream, connect, constants } from "node:http2";
import { Readable } from "node:stream";
import type { TLSSocket } from "node:tls";
import type { Answer, Outgoing } from "./pool.ts";

/** In real time, whatever the scope's clock says, since that is what the other end lives in. */
export interface Patience {
  /** A connection this quiet is sent a ping, or is closed if nothing uses it. */
  quietMs: number;
  /** One whose ping has no answer for this long is dead. */
  pingMs: number;
  /** A request that is given up after this long without an answer casts doubt on its connection. */
  doubtMs: number;
}

/** The first two are client-go's. */
export const usualPatience: Patience = { quietMs: 30_000, pingMs: 15_000, doubtMs: 1000 };

/** As in Go. A watch that nobody reads fills its own window, and so can never fill the connection's. */
const windowBytes = { stream: 4 * 2 ** 20, connection: 2 ** 30 };
/** Half of the ids that there are. */
const lastStreamId = 2 ** 30;

/** The server did not take the request, or closed a kept connection under it. It may be sent again. */
export class NotAnswered extends Error {}

/** One HTTP/2 connection, and whether it can be trusted with a further request. */
export class Http2Connection {
  /** Resolves once the server has said how many streams it allows. */
  readonly ready: Promise<void>;
  readonly #socket: TLSSocket;
  readonly #session: ClientHttp2Session;
  readonly #patience: Patience;
  #quiet: NodeJS.Timeout | undefined;
  #streams = 0;
  #maxStreams = 0;
  #hasAnswered = false;
  #isDoubted = false;
  #pingDeadline: NodeJS.Timeout | undefined;

  constructor(origin: URL, socket: TLSSocket, patience: Patience) {
    this.#socket = socket;
    this.#patience = patience;
    const session = connect(origin, {
      createConnection: () => socket,
      settings: { enablePush: false, initialWindowSize: windowBytes.stream },
      // In MB. Past the default of 10, which a few large writes reach, Node refuses answers.
      maxSessionMemory: 4096,
    });
    this.#session = session;
    session.setLocalWindowSize(windowBytes.connection);
    session.on("remoteSettings", ({ maxConcurrentStreams = 100 }) => {
      this.#maxStreams = maxConcurrentStreams;
    });
    this.ready = new Promise((resolve, reject) => {
      session.once("remoteSettings", () => {
        // Until now nothing could use it, and the dial has a limit of its own.
        this.#quiet = setInterval(() => this.#check(), patience.quietMs).unref();
        resolve();
      });
      session.on("error", reject).once("close", () => reject(connectionLost()));
    });
    socket.once("close", () => {
      clearInterval(this.#quiet);
      clearTimeout(this.#pingDeadline);
    });
  }

  /** Node would queue a stream past the server's limit, behind watches that last for minutes. */
  get hasRoom(): boolean {
    const { closed, destroyed } = this.#session;
    return !closed && !destroyed && !this.#isDoubted && this.#streams < this.#maxStreams;
  }

  /** `onEnd` is called when the stream is over, however that came about. */
  send({ method, path, headers, body, signal }: Outgoing, authority: string, onEnd: () => void): Promise<Answer> {
    const session = this.#session;
    const stream = session.request(
      { ":method": method, ":path": path, ":authority": authority, ...headers },
      { endStream: body === undefined, signal },
    );
    if (body !== undefined) stream.end(body);
    if (this.#streams++ === 0) session.ref();
    if ((stream.id ?? 0) > lastStreamId) this.#maxStreams = 0;
    const [sentAt, wasKept] = [performance.now(), this.#hasAnswered];
    return new Promise((resolve, reject) => {
      let [isAnswered, failure]: [boolean, Error?] = [false];
      stream.on("error", (error: Error) => {
        failure = error;
      });
      stream.once("response", (answered) => {
        isAnswered = true;
        this.#hasAnswered = true;
        resolve({ code: answered[":status"] ?? 0, headers: answered, body: this.#bodyOf(stream) });
      });
      stream.once("close", () => {
        if (--this.#streams === 0) session.unref();
        onEnd();
        if (isAnswered) return;
        if (signal.aborted && performance.now() - sentAt >= this.#patience.doubtMs) this.#doubt();
        const cause = failure ?? connectionLost();
        const mayResend = stream.rstCode === constants.NGHTTP2_REFUSED_STREAM || (wasKept && session.destroyed);
        reject(mayResend && !signal.aborted ? new NotAnswered(cause.message, { cause }) : cause);
      });
    });
  }

  /** Without waiting for a peer that may be dead. */
  destroy(error?: Error): void {
    this.#session.destroy(error);
    this.#socket.destroy();
  }

  /** Node ends a stream whose connection was cut as if all had come. */
  #bodyOf(stream: ClientHttp2Stream): Readable {
    let isWhole = false;
    const body = new Readable({
      read: () => void stream.resume(),
      destroy(error, done) {
        if (!isWhole) stream.destroy();
        done(error);
      },
    });
    // Its reader comes a moment later, and then finds the error.
    body.on("error", () => {});
    stream.on("data", (chunk: Buffer) => {
      this.#quiet?.refresh();
      if (!body.push(chunk)) stream.pause();
    });
    // Where all of an answer comes at once, Node is listening already, to destroy the stream.
    stream.prependOnceListener("end", () => {
      isWhole = !stream.destroyed;
      if (isWhole) body.push(null);
      // A server that refuses a large request reads no more of it, and Node would wait for ever to send the rest.
      if (!stream.writableFinished) stream.destroy();
    });
    stream.once("error", (error: Error) => isWhole || body.destroy(error));
    stream.once("close", () => isWhole || body.destroy(connectionLost()));
    return body;
  }

  #check(): void {
    if (this.#streams === 0) this.destroy();
    else this.#ping();
  }

  /** The next request, which may be the Lease's renewal, goes on a new connection unless this one answers first. */
  #doubt(): void {
    this.#isDoubted = true;
    this.#ping();
  }

  #ping(): void {
    // After a GOAWAY Node sends no ping, and TCP's probes are all that is left.
    if (this.#pingDeadline || this.#session.closed || this.#session.destroyed) return;
    const { pingMs } = this.#patience;
    const giveUp = (): void => this.destroy(new Error(`the API server answered no ping within ${pingMs} ms`));
    this.#pingDeadline = setTimeout(giveUp, pingMs).unref();
    this.#session.ping(() => {
      clearTimeout(this.#pingDeadline);
      this.#pingDeadline = undefined;
      this.#isDoubted = false;
    });
  }
}

function connectionLost(): Error {
  return new Error("the connection to the API server was cut");
}
