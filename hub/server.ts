import { once } from "node:events";
import { readFile } from "node:fs/promises";
import { type AddressInfo, createServer as createListener, type Socket } from "node:net";
import { Server, ServerCredentials } from "@grpc/grpc-js";
import { messageOf } from "../kube/log.ts";
import type { Scope } from "../kube/scope.ts";
import { keepalive } from "../proto/load.ts";

export interface ListenOptions {
  /** `host:port`. Port 0 takes a free one. */
  listen: string;
  tlsCertFile: string;
  tlsKeyFile: string;
}

export function createServer(): Server {
  return new Server({ ...keepalive, "grpc.enable_channelz": 0 });
}

/**
 * Serves over TLS, the only way there is, until the scope ends. Returns the port.
 *
 * The sockets are ours to close. gRPC's graceful shutdown waits for every open stream, and its forced one can leave a
 * socket open that had a write under way: the process then never exits, and the agent goes on talking to nobody.
 */
export async function listen(scope: Scope, server: Server, options: ListenOptions): Promise<number> {
  const [cert_chain, private_key] = await Promise.all([readFile(options.tlsCertFile), readFile(options.tlsKeyFile)]);
  const injector = server.createConnectionInjector(ServerCredentials.createSsl(null, [{ cert_chain, private_key }]));
  const sockets = new Set<Socket>();
  const listener = createListener({ noDelay: true }, (socket) => {
    sockets.add(socket);
    socket.once("close", () => sockets.delete(socket));
    injector.injectConnection(socket);
  });
  scope.defer(() => {
    listener.close();
    for (const socket of sockets) socket.destroy();
    server.forceShutdown();
  });
  const [, host, port] = /^\[?(.*?)\]?:(\d+)$/.exec(options.listen) ?? [];
  try {
    await once(listener.listen(Number(port), host), "listening");
  } catch (cause) {
    throw new Error(`cannot serve on --listen ${options.listen}: ${messageOf(cause)}`, { cause });
  }
  listener.on("error", (err) => scope.log.warn({ err }, "connection not accepted"));
  return (listener.address() as AddressInfo).port;
}
