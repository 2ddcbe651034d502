import { once } from "node:events";
import { isIP } from "node:net";
import { connect, type SecureContext, type TLSSocket } from "node:tls";
import { Http1Pool } from "./http1-pool.ts";
import { Http2Connection, NotAnswered, usualPatience } from "./http2-connection.ts";
import { type Answer, maxInFlight, type Outgoing, type Pool } from "./pool.ts";

export interface Target {
  host: string;
  port: number;
  secureContext: SecureContext;
  servername?: string;
  rejectUnauthorized?: boolean;
}

const dialTimeoutMs = 30_000;
const maxResends = 8;

/**
 * Sends all requests and watches over one connection, and opens another only while that one is full, in doubt or going
 * away. It turns to HTTP/1.1 if that is all the server offers.
 */
export class Http2Pool implements Pool {
  readonly #server: URL;
  readonly #target: Target;
  readonly #patience: typeof usualPatience;
  readonly #sockets = new Map<TLSSocket, Http2Connection | undefined>();
  readonly #waiting = new Set<() => void>();
  #inFlight = 0;
  #dialing: Promise<void> | undefined;
  #http1: Pool | undefined;

  constructor(server: URL, target: Target, patience = usualPatience) {
    this.#server = server;
    this.#target = target;
    this.#patience = patience;
  }

  async send(outgoing: Outgoing): Promise<Answer> {
    for (let resends = 0; ; resends++) {
      try {
        return await this.#sendOnce(outgoing);
      } catch (error) {
        // Writes carry preconditions, so they can be resent.
        if (!(error instanceof NotAnswered) || resends === maxResends) throw error;
      }
    }
  }

  close(): void {
    for (const [socket, connection] of this.#sockets)
      (connection ?? socket).destroy(new Error("the client was closed"));
    this.#http1?.close();
  }

  async #sendOnce(outgoing: Outgoing): Promise<Answer> {
    const { signal, isLong } = outgoing;
    signal.throwIfAborted();
    if (this.#http1) return this.#http1.send(outgoing);
    const release = isLong ? (): void => {} : await this.#awaitTurn(signal);
    try {
      while (!this.#http1) {
        signal.throwIfAborted();
        const connection = [...this.#sockets.values()].find((each) => each?.hasRoom);
        const veto = outgoing.veto();
        if (veto) throw veto;
        if (connection) return connection.send(outgoing, this.#server.host, release);
        await this.#awaitDial(signal);
      }
    } catch (error) {
      release();
      throw error;
    }
    release();
    return this.#sendOnce(outgoing);
  }

  /** Gives the function that ends the turn. */
  async #awaitTurn(signal: AbortSignal): Promise<() => void> {
    if (this.#inFlight < maxInFlight) this.#inFlight++;
    else {
      await new Promise<void>((resolve, reject) => {
        const begin = (): void => {
          signal.removeEventListener("abort", leave);
          resolve();
        };
        const leave = (): void => {
          this.#waiting.delete(begin);
          reject(signal.reason);
        };
        this.#waiting.add(begin);
        signal.addEventListener("abort", leave, { once: true });
      });
    }
    return () => {
      const [next] = this.#waiting;
      if (next && this.#waiting.delete(next)) next();
      else this.#inFlight--;
    };
  }

  /** Callers share a dial, but none joins one that another has given up: it may have gone to a server that is dead. */
  #awaitDial(signal: AbortSignal): Promise<void> {
    this.#dialing ??= this.#dial();
    const dialing = this.#dialing;
    return new Promise((resolve, reject) => {
      const leave = (): void => {
        signal.removeEventListener("abort", abort);
        if (this.#dialing === dialing) this.#dialing = undefined;
      };
      const abort = (): void => {
        leave();
        reject(signal.reason);
      };
      signal.addEventListener("abort", abort);
      dialing.finally(leave).then(resolve, reject);
    });
  }

  async #dial(): Promise<void> {
    const { host } = this.#target;
    const socket = connect({
      servername: isIP(host) ? undefined : host,
      ...this.#target,
      ALPNProtocols: ["h2", "http/1.1"],
    });
    this.#sockets.set(socket, undefined);
    const timer = setTimeout(
      () => socket.destroy(new Error(`no connection to ${this.#server.host} within ${dialTimeoutMs} ms`)),
      dialTimeoutMs,
    ).unref();
    socket.once("close", () => this.#sockets.delete(socket));
    try {
      await once(socket, "secureConnect");
      if (socket.alpnProtocol !== "h2") {
        this.#http1 ??= new Http1Pool(this.#target);
        socket.destroy();
        return;
      }
      const connection = new Http2Connection(this.#server, socket.setKeepAlive(true, 60_000), this.#patience);
      this.#sockets.set(socket, connection);
      await connection.ready;
      if (!connection.hasRoom) throw new Error(`the server at ${this.#server.host} takes no requests`);
    } finally {
      clearTimeout(timer);
    }
  }
}
