import { isIP, type Socket } from "node:net";
import { checkServerIdentity, createSecureContext } from "node:tls";
import { type ChannelCredentials, Client, credentials } from "@grpc/grpc-js";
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

/** grpc-js leaves a handshake running when its client closes, and the socket open: one more for each abandoned attempt. */
function closingHandshakes(tls: ChannelCredentials): ChannelCredentials {
  const createConnector = tls._createSecureConnector.bind(tls);
  tls._createSecureConnector = (...parameters) => {
    const connector = createConnector(...parameters);
    const shaking = new Set<Socket>();
    let isClosed = false;
    return {
      waitForReady: () => connector.waitForReady(),
      getCallCredentials: () => connector.getCallCredentials(),
      connect(socket) {
        if (isClosed) return Promise.reject(new Error("the client has closed"));
        shaking.add(socket);
        return connector.connect(socket).finally(() => shaking.delete(socket));
      },
      destroy() {
        isClosed = true;
        for (const socket of shaking) socket.destroy();
        connector.destroy();
      },
    };
  };
  return tls;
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
  // `ca` need not be a root: an intermediate vouches for what it has signed, and for nothing else of its root's.
  const context = createSecureContext({ ca, ...identity, allowPartialTrustChain: true });
  if (!isIP(host))
    return new Client(address, closingHandshakes(credentials.createFromSecureContext(context)), channelOptions);
  // grpc-js always sends a TLS server name, which must not be an address. So it is given a stand-in to send, while
  // the certificate is still checked against the address.
  const checked = credentials.createFromSecureContext(context, {
    checkServerIdentity: (_, certificate) => (tunnelled ? undefined : checkServerIdentity(host, certificate)),
  });
  return new Client(address, closingHandshakes(checked), {
    ...channelOptions,
    "grpc.ssl_target_name_override": "nodeward.invalid",
  });
}

/** `source` names where the text came from. gRPC's own complaint about a bad value would quote it. */
export function checkedToken(text: string, source: string): string {
  const token = text.trim();
  if (!/^[!-~]+$/.test(token)) throw new Error(`${source} does not hold a token`);
  return token;
}
