import { once } from "node:events";
import { readFile } from "node:fs/promises";
import type { IncomingMessage, ServerResponse } from "node:http";
import { Agent, createServer, request } from "node:https";
import type { AddressInfo } from "node:net";
import { Readable } from "node:stream";
import { text } from "node:stream/consumers";
import { atEnd } from "./clean-up.ts";
import type { TestControlPlane } from "./control-plane.ts";

export interface ProxiedCall {
  method: string;
  url: URL;
  isWatch: boolean;
  incoming: IncomingMessage;
  response: ServerResponse;
}

/** Returns true if it has dealt with the call. It may also wait first, or call `forward` itself. */
export type Fault = (call: ProxiedCall, forward: (onAnswer?: () => boolean) => void) => boolean | Promise<boolean>;

/** Reads a call's body, and leaves the call fit to be forwarded. Undefined if the caller went away first. */
export async function peekBody(call: ProxiedCall): Promise<string | undefined> {
  const { headers } = call.incoming;
  const body = await text(call.incoming).catch(() => undefined);
  call.incoming = Object.assign(Readable.from(body ?? ""), { headers }) as IncomingMessage;
  return body;
}

/** Stands before the real API server, to count requests and inject faults. */
export async function startApiProxy(plane: TestControlPlane) {
  const { certFile, keyFile } = await plane.issueCertificate();
  const upstream = new Agent({ ca: await readFile(plane.caFile), keepAlive: true });
  const calls: ProxiedCall[] = [];

  /** If `onAnswer` returns false the API server has acted, but the caller never hears of it. */
  function forward({ method, url, incoming, response }: ProxiedCall, onAnswer = () => true) {
    const outgoing = request(url, { method, headers: incoming.headers, agent: upstream }, (answer) => {
      if (!onAnswer()) return void answer.resume();
      response.writeHead(answer.statusCode, answer.headers).flushHeaders();
      answer.on("error", () => response.destroy()).pipe(response);
    });
    outgoing.on("error", () => response.destroy());
    response.on("close", () => response.writableFinished || outgoing.destroy());
    incoming.pipe(outgoing);
  }

  async function serve(incoming: IncomingMessage, response: ServerResponse) {
    const url = new URL(incoming.url, plane.server);
    const call = { method: incoming.method, url, isWatch: url.searchParams.has("watch"), incoming, response };
    calls.push(call);
    if (!(await proxy.fault?.(call, (onAnswer) => forward(call, onAnswer)))) forward(call);
  }

  const tls = { cert: await readFile(certFile), key: await readFile(keyFile) };
  const server = createServer(tls, (incoming, response) => void serve(incoming, response));
  await once(server.listen(0, "127.0.0.1"), "listening");
  const proxy = {
    server: `https://127.0.0.1:${(server.address() as AddressInfo).port}`,
    calls,
    fault: undefined as Fault | undefined,
    cutConnections: () => server.closeAllConnections(),
    stop: atEnd(async () => {
      server.close();
      server.closeAllConnections();
      upstream.destroy();
    }),
  };
  return proxy;
}
