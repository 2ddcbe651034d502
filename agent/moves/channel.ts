/**
 * The connection between two agents is TLS 1.3 with a pre-shared key and no certificates. The handshake ends only if both
 * hold the key, and each connection has keys of its own, so a ticket that leaks later opens no recorded traffic.
 */
import { constants } from "node:crypto";
import { once } from "node:events";
import type { AddressInfo, Socket } from "node:net";
import { connect, createServer, type Server, type TLSSocket } from "node:tls";
import { messageOf } from "../../kube/log.ts";
import type { Scope } from "../../kube/scope.ts";
import { MoveError } from "./end.ts";

const tls = { minVersion: "TLSv1.3", ciphers: "TLS_AES_128_GCM_SHA256" } as const;
const handshakeMs = 10_000;
/** Of those that have shown no ticket yet. The oldest makes way, so idle ones cannot keep a sender out. */
const maxStrangers = 64;

function unreachable(address: string, port: string, why: string): MoveError {
  const advice = `allow TCP port ${port} between the nodes, in their firewalls and in any NetworkPolicy`;
  return new MoveError("Unreachable", `cannot reach the target's agent at ${address} (${why}); ${advice}`);
}

/** Connects to the receiver of that name. The socket is destroyed when the scope ends. */
export async function dial(scope: Scope, address: string, name: string, key: Buffer): Promise<TLSSocket> {
  const [, bracketed, plain, port = ""] = /^(?:\[(.+)\]|([^:]+)):(\d{1,5})$/.exec(address) ?? [];
  if (!port) throw new MoveError("Unreachable", `the target's address ${JSON.stringify(address)} is not HOST:PORT`);
  const socket = connect({
    ...tls,
    host: bracketed ?? plain,
    port: Number(port),
    pskCallback: () => ({ identity: name, psk: key }),
    // Both are for a server that ignores the key and shows a certificate: none is good enough.
    rejectUnauthorized: true,
    checkServerIdentity: () => new Error("it shows a certificate instead of the ticket"),
  });
  socket.on("error", () => {});
  scope.defer(() => socket.destroy());
  const cancel = scope.clock.after(handshakeMs, () => socket.destroy(new Error(`no answer in ${handshakeMs / 1000}s`)));
  try {
    await once(socket, "secureConnect", { signal: scope.signal });
    return socket;
  } catch (error) {
    const { code } = error as NodeJS.ErrnoException;
    if (!code?.includes("_ALERT_")) throw unreachable(address, port, code ?? messageOf(error));
    throw new MoveError(
      "TicketRefused",
      `the agent at ${address} does not have this move's ticket; check that it reaches the hub`,
    );
  } finally {
    cancel();
  }
}

export interface Admission {
  /** Undefined admits nobody. */
  key(): Buffer | undefined;
  accept(socket: TLSSocket): void;
}

export interface ListenOptions {
  /** Undefined for all of the node's addresses. */
  host: string | undefined;
  port: number;
}

/** The node's one port for moves. It is open only while a receiver waits behind it. */
export class Port {
  readonly #options: ListenOptions;
  readonly #admissions = new Map<string, Admission>();
  /** By their address and port, which a TLS socket shares with the TCP socket under it. */
  readonly #strangers = new Map<string, Socket>();
  #open: { server: Server; listening: Promise<unknown> } | undefined;

  constructor(options: ListenOptions) {
    this.#options = options;
  }

  /** Lets the sender of that name in until the scope ends, and gives where it must connect. */
  async admit(scope: Scope, name: string, admission: Admission): Promise<{ host: string; port: number }> {
    const { host = "", port } = this.#options;
    this.#admissions.set(name, admission);
    this.#open ??= this.#listen();
    const open = this.#open;
    scope.defer(async () => {
      await open.listening.catch(() => {});
      if (this.#admissions.get(name) === admission) this.#admissions.delete(name);
      if (this.#admissions.size === 0) this.#close();
    });
    try {
      await open.listening;
    } catch (error) {
      if (this.#open === open) this.#close();
      const advice = "free it, or give the agent another with --move-port";
      throw new MoveError("CannotListen", `cannot listen on TCP port ${port} (${messageOf(error)}); ${advice}`);
    }
    return { host, port: (open.server.address() as AddressInfo).port };
  }

  #listen(): { server: Server; listening: Promise<unknown> } {
    const named = new WeakMap<TLSSocket, Admission | undefined>();
    const peerOf = ({ remoteAddress, remotePort }: Socket): string => `${remoteAddress} ${remotePort}`;
    const server = createServer({
      ...tls,
      handshakeTimeout: handshakeMs,
      // A session that could be resumed would be a way in without the ticket.
      secureOptions: constants.SSL_OP_NO_TICKET,
      pskCallback: (socket, name) => {
        const admission = this.#admissions.get(name);
        const key = admission?.key();
        named.set(socket, key && admission);
        return key ?? null;
      },
    });
    server.on("connection", (socket: Socket) => {
      const peer = peerOf(socket);
      if (this.#strangers.size >= maxStrangers) this.#strangers.values().next().value?.destroy();
      this.#strangers.set(peer, socket);
      socket.on("close", () => this.#strangers.delete(peer));
    });
    server.on("tlsClientError", (_, socket) => socket.destroy());
    server.on("secureConnection", (socket) => {
      socket.on("error", () => {});
      this.#strangers.delete(peerOf(socket));
      const admission = named.get(socket);
      if (admission?.key()) admission.accept(socket);
      else socket.destroy();
    });
    const listening = once(server.listen(this.#options), "listening");
    // A failed accept must not end the agent.
    server.on("error", () => {});
    return { server, listening };
  }

  #close(): void {
    this.#open?.server.close();
    this.#open = undefined;
    for (const socket of this.#strangers.values()) socket.destroy();
  }
}
