import { once } from "node:events";
import type { AddressInfo, Server } from "node:net";
import { type Logger, messageOf } from "./log.ts";

/** Splits `host:port` or `[IPv6]:port`. */
export function splitAddress(address: string): { host: string; port: number } {
  const [, host = "", port] = /^\[?(.*?)\]?:(\d+)$/.exec(address) ?? [];
  return { host, port: Number(port) };
}

/** A whole fleet dials a new leader. Past Node's default of 511, the kernel drops attempts, and they wait for seconds. */
const backlog = 4096;

/** Binds the address that `flag` gave. Returns the port, which is a free one if the address has 0. */
export async function listenOn(server: Server, flag: string, address: string, log: Logger): Promise<number> {
  try {
    await once(server.listen({ ...splitAddress(address), backlog }), "listening");
  } catch (cause) {
    throw new Error(`cannot serve on ${flag} ${address}: ${messageOf(cause)}`, { cause });
  }
  server.on("error", (err) => log.warn({ err }, "connection not accepted"));
  return (server.address() as AddressInfo).port;
}
