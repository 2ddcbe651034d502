import { isIP } from "node:net";
import { checkServerIdentity } from "node:tls";
import { Client, credentials } from "@grpc/grpc-js";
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

/** A client of the hub at `host:port`, whose certificate must be for that host and come from `ca`. */
export function openChannel(address: string, ca: Buffer): Client {
  const host = address.replace(/:\d+$/, "").replace(/^\[(.*)\]$/, "$1");
  if (!isIP(host)) return new Client(address, credentials.createSsl(ca), channelOptions);
  // grpc-js always sends a TLS server name, which must not be an address. So it is given a stand-in to send, while
  // the certificate is still checked against the address.
  const checked = credentials.createSsl(ca, null, null, {
    checkServerIdentity: (_, certificate) => checkServerIdentity(host, certificate),
  });
  return new Client(address, checked, { ...channelOptions, "grpc.ssl_target_name_override": "nodeward.invalid" });
}

/** `source` names where the text came from. gRPC's own complaint about a bad value would quote it. */
export function checkedToken(text: string, source: string): string {
  const token = text.trim();
  if (!/^[!-~]+$/.test(token)) throw new Error(`${source} does not hold a token`);
  return token;
}
