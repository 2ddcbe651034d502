import { readFile } from "node:fs/promises";
import { promisify } from "node:util";
import { Server, ServerCredentials } from "@grpc/grpc-js";
import type { Scope } from "../kube/scope.ts";
import { keepalive } from "../proto/load.ts";

export interface ListenOptions {
  /** `host:port`. Port 0 takes a free one. */
  listen: string;
  tlsCertFile: string;
  tlsKeyFile: string;
}

export function createServer(scope: Scope): Server {
  const server = new Server({ ...keepalive, "grpc.enable_channelz": 0 });
  // A graceful shutdown would wait for every open stream, and agents reconnect anyway.
  scope.defer(() => server.forceShutdown());
  return server;
}

/** Serves over TLS, the only way there is, and returns the port. */
export async function listen(server: Server, options: ListenOptions): Promise<number> {
  const [cert_chain, private_key] = await Promise.all([readFile(options.tlsCertFile), readFile(options.tlsKeyFile)]);
  const credentials = ServerCredentials.createSsl(null, [{ cert_chain, private_key }]);
  return promisify(server.bindAsync.bind(server))(options.listen, credentials);
}
