import { createServer as createListener, type Socket } from "node:net";
import {
  type ConnectionInjector,
  Server,
  ServerCredentials,
  ServerInterceptingCall,
  type ServerInterceptor,
} from "@grpc/grpc-js";
import { leaderHeader } from "../api/hub-names.ts";
import type { Term } from "../kube/leader-election.ts";
import { listenOn } from "../kube/listen.ts";
import type { Scope } from "../kube/scope.ts";
import { keepalive } from "../proto/load.ts";
import { asClientAnchors } from "./certificates/client-ca.ts";

/** In PEM. `clientCa` vouches for callers that show a certificate. */
export interface Tls {
  cert: string;
  key: string;
  clientCa: string | undefined;
}

/** Asks for a client certificate without insisting, which gRPC's own credentials cannot: most callers bring a token. */
class HubCredentials extends ServerCredentials {
  constructor({ cert, key, clientCa }: Tls) {
    super(
      { requestCert: clientCa !== undefined, rejectUnauthorized: false },
      { cert, key, ca: clientCa && asClientAnchors(clientCa) },
    );
  }

  override _equals(other: ServerCredentials): boolean {
    return this === other;
  }
}

/** Every message of every service passes here on its way out. */
function fence(term: Term, identity: string): ServerInterceptor {
  return (_, call) =>
    new ServerInterceptingCall(call, {
      sendMetadata(metadata, next) {
        metadata.set(leaderHeader, identity);
        next(metadata);
      },
      sendMessage(message, next) {
        if (term.holds()) next(message);
      },
    });
}

/** A server for one term. */
export function createServer(term: Term, identity: string): Server {
  return new Server({ ...keepalive, "grpc.enable_channelz": 0, interceptors: [fence(term, identity)] });
}

/** As long as Node gives a TLS handshake. */
const firstBytesTimeoutMs = 120_000;

/** Node's TLS keeps a buffer the size of its first read: 64 KiB from a socket, but 1 KiB if the hello is there already. */
function afterFirstBytes(socket: Socket, secure: () => void): void {
  const giveUp = (): void => void socket.destroy();
  socket.setTimeout(firstBytesTimeoutMs, giveUp);
  socket.once("readable", () => {
    socket.setTimeout(0, giveUp);
    if (socket.readableLength > 0 && !socket.destroyed) secure();
    else giveUp();
  });
}

/** The hub's port. A follower holds it too, so that a wrong address shows at start, but it resets every connection. */
export class HubPort {
  #accept: ((socket: Socket) => void) | undefined;

  /** Returns the port's number. */
  listen(scope: Scope, address: string): Promise<number> {
    const listener = createListener({ noDelay: true }, (socket) => {
      socket.on("error", () => socket.destroy());
      if (this.#accept) this.#accept(socket);
      else socket.resetAndDestroy();
    });
    scope.defer(() => listener.close());
    return listenOn(listener, "--listen", address, scope.log);
  }

  /**
   * Serves over TLS, the only way there is, until the term ends. `tls` is read for each connection.
   *
   * The sockets are ours to close. gRPC's graceful shutdown waits for every open stream, and its forced one can leave a
   * socket open that had a write under way: the process then never exits, and the agent goes on talking to nobody.
   */
  serve(term: Term, server: Server, tls: () => Tls): void {
    const sockets = new Set<Socket>();
    let latest: (Tls & { injector: ConnectionInjector }) | undefined;
    this.#accept = (socket) => {
      if (!term.holds()) return void socket.resetAndDestroy();
      sockets.add(socket);
      socket.once("close", () => sockets.delete(socket));
      afterFirstBytes(socket, () => {
        const now = tls();
        if (latest?.cert !== now.cert || latest.clientCa !== now.clientCa) {
          latest = { ...now, injector: server.createConnectionInjector(new HubCredentials(now)) };
        }
        latest.injector.injectConnection(socket);
      });
    };
    term.scope.defer(() => {
      this.#accept = undefined;
      for (const socket of sockets) socket.destroy();
      server.forceShutdown();
    });
  }
}
