import type { Agent as HttpAgent } from "node:http";
import { Agent, type RequestOptions, request } from "node:https";
import type { TLSSocket } from "node:tls";
import { type Answer, maxInFlight, type Outgoing, type Pool } from "./pool.ts";

/** For a proxy, or a front end that does not speak HTTP/2. Each watch takes a connection of its own. */
export class Http1Pool implements Pool {
  readonly #target: RequestOptions;
  readonly #agents: { short: HttpAgent; long: HttpAgent };

  constructor(target: RequestOptions, proxy?: HttpAgent) {
    this.#target = target;
    this.#agents = {
      short: proxy ?? new Agent({ keepAlive: true, maxSockets: maxInFlight, timeout: 60_000 }),
      long: proxy ?? new Agent(),
    };
  }

  send(outgoing: Outgoing): Promise<Answer> {
    const { method, path, headers, body, signal, isLong } = outgoing;
    const options = { ...this.#target, method, path, headers, signal, agent: this.#agents[isLong ? "long" : "short"] };
    return new Promise((resolve, reject) => {
      let answered = false;
      const sent = request(options, (response) => {
        answered = true;
        resolve({ code: response.statusCode ?? 0, headers: response.headers, body: response });
      });
      // Nothing is written before `end`, and the wait for a socket or its handshake can be long.
      const write = (): void => {
        const veto = outgoing.veto();
        if (veto) sent.destroy(veto);
        else sent.end(body);
      };
      sent.once("socket", (socket) => {
        if (isSecured(socket as TLSSocket)) write();
        else socket.once("secureConnect", write);
        // TCP probes find a dead peer long before a quiet watch would be given up.
        if (!sent.reusedSocket) socket.setKeepAlive(true, 30_000);
      });
      sent.on("error", (error: NodeJS.ErrnoException) => {
        if (answered) return;
        // The server may close an idle connection just as we reuse it. Writes carry preconditions, so they can be resent.
        if (sent.reusedSocket && error.code === "ECONNRESET") resolve(this.send(outgoing));
        else reject(error);
      });
    });
  }

  close(): void {
    for (const agent of Object.values(this.#agents)) agent.destroy();
  }
}

/** One of the two is set when the handshake ends. */
function isSecured(socket: TLSSocket): boolean {
  return socket.authorized || Boolean(socket.authorizationError);
}
