import { once } from "node:events";
import { isIP } from "node:net";
import { type ConnectionOptions, connect } from "node:tls";
import { CallCredentials, ChannelCredentials, Client, type experimental } from "@grpc/grpc-js";
import { keepalive } from "./load.ts";

const channelOptions = {
  ...keepalive,
  "grpc.enable_channelz": 0,
  "grpc.enable_http_proxy": 0,
  "grpc.enable_retries": 0,
  "grpc.service_config_disable_resolution": 1,
  // A shared connection would bring its own, slower back-off.
  "grpc.use_local_subchannel_pool": 1,
};

/**
 * Credentials that do their own handshakes. gRPC's leave one running when the client closes, and its socket open: one
 * more for each abandoned attempt. They also send an IP address as the server name, which TLS forbids.
 */
class TlsCredentials extends ChannelCredentials {
  readonly #options: ConnectionOptions;

  constructor(options: ConnectionOptions) {
    super();
    this.#options = options;
  }

  override _isSecure(): boolean {
    return true;
  }

  override _equals(other: ChannelCredentials): boolean {
    return this === other;
  }

  override _createSecureConnector(): experimental.SecureConnector {
    const closing = new AbortController();
    return {
      waitForReady: () => Promise.resolve(),
      getCallCredentials: () => CallCredentials.createEmpty(),
      // gRPC destroys the socket when this rejects.
      connect: async (socket) => {
        const secured = connect({ ...this.#options, socket, ALPNProtocols: ["h2"] });
        // Covers the moments when neither the wait below nor gRPC listens.
        secured.on("error", () => {});
        await once(secured, "secureConnect", { signal: closing.signal });
        return { socket: secured, secure: true };
      },
      destroy: () => closing.abort(),
    };
  }
}

export interface ChannelOptions {
  /** A client certificate and its key, in PEM. */
  identity?: { cert: Buffer; key: Buffer };
  /** The address is a tunnel's near end, which no certificate names. Whoever made the tunnel knows where it leads. */
  tunnelled?: boolean;
}

/** A client of the hub at `host:port`, whose certificate must be for that host and come from `ca`. */
export function openChannel(address: string, ca: Buffer, { identity, tunnelled }: ChannelOptions = {}): Client {
  const host = address.replace(/:\d+$/, "").replace(/^\[(.*)\]$/, "$1");
  const tls: ConnectionOptions = {
    host,
    servername: isIP(host) ? undefined : host,
    ca,
    // `ca` need not be a root: an intermediate vouches for what it has signed, and for nothing else of its root's.
    allowPartialTrustChain: true,
    // Said outright, so that no environment variable turns it off.
    rejectUnauthorized: true,
    ...identity,
    ...(tunnelled && { checkServerIdentity: () => undefined }),
  };
  return new Client(address, new TlsCredentials(tls), channelOptions);
}

/** `source` names where the text came from. gRPC's own complaint about a bad value would quote it. */
export function checkedToken(text: string, source: string): string {
  const token = text.trim();
  if (!/^[!-~]+$/.test(token)) throw new Error(`${source} does not hold a token`);
  return token;
}
