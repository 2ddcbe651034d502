import { Agent as HttpAgent, type IncomingMessage, type OutgoingHttpHeaders } from "node:http";
import { Agent, type RequestOptions, request } from "node:https";
import { createSecureContext, type TLSSocket } from "node:tls";
import { urlToHttpOptions } from "node:url";
import { parseJson, stringifyJson } from "../api/json.ts";
import { ApiError, type FailureStatus } from "./api-error.ts";
import { type Clock, delay } from "./clock.ts";
import type { Credentials } from "./credentials.ts";

export interface ApiRequest {
  method: "GET" | "POST" | "PUT" | "PATCH" | "DELETE";
  /** Already escaped. */
  path: string;
  query?: Record<string, string | undefined>;
  body?: unknown;
  headers?: OutgoingHttpHeaders;
  /** For the whole request, retries included. Default 30 s. */
  timeoutMs?: number;
  /** Told each of the API server's warnings, also when it refuses the request. A warning can echo what was sent. */
  onWarning?: (text: string) => void;
}

interface Connection {
  options: RequestOptions;
  /** Watches hold their socket for minutes, so they stay out of the bounded pool. */
  agents: { requests: HttpAgent; watches: HttpAgent };
  tlsKey: string;
}

const credentialsMaxAgeMs = 60_000;
const maxAttempts = 8;

/** HTTPS to the API server on kept connections, with deadlines, Retry-After and credential refresh. */
export class Transport {
  readonly #credentials: Credentials;
  readonly #clock: Clock;
  readonly #userAgent: string;
  readonly #server: URL;
  readonly #maySend: () => boolean;
  #connection: Connection | undefined;
  #loading: Promise<Connection> | undefined;
  #loadedAt = Number.NEGATIVE_INFINITY;

  /** The API server takes the default field manager's name from `userAgent`. */
  constructor(credentials: Credentials, userAgent: string, clock: Clock, maySend = (): boolean => true) {
    this.#maySend = maySend;
    this.#credentials = credentials;
    this.#userAgent = userAgent;
    this.#clock = clock;
    this.#server = new URL(credentials.server);
  }

  async json(call: ApiRequest, signal: AbortSignal): Promise<unknown> {
    signal.throwIfAborted();
    const timeoutMs = call.timeoutMs ?? 30_000;
    const attempt = new AbortController();
    const abort = (): void => attempt.abort(signal.reason);
    signal.addEventListener("abort", abort);
    const cancelDeadline = this.#clock.after(timeoutMs, () =>
      attempt.abort(new Error(`${call.method} ${call.path}: no answer within ${timeoutMs} ms`)),
    );
    try {
      return parseJson(await readText(await this.#open(call, "requests", attempt.signal)));
    } catch (error) {
      throw attempt.signal.aborted ? attempt.signal.reason : error;
    } finally {
      cancelDeadline();
      signal.removeEventListener("abort", abort);
    }
  }

  /** Yields each line of a long response. The caller sets the deadline, through the signal. */
  async *lines(call: ApiRequest, signal: AbortSignal): AsyncGenerator<string> {
    const response = await this.#open(call, "watches", signal);
    let partial = "";
    for await (const chunk of response.setEncoding("utf8")) {
      const lines = (chunk as string).split("\n");
      lines[0] = partial + lines[0];
      partial = lines.pop() ?? "";
      yield* lines;
    }
  }

  close(): void {
    for (const agent of Object.values(this.#connection?.agents ?? {})) agent.destroy();
  }

  async #open(call: ApiRequest, pool: keyof Connection["agents"], signal: AbortSignal): Promise<IncomingMessage> {
    for (let attempt = 1; ; attempt++) {
      const { options, agents } = await this.#connect();
      const response = await this.#send(call, { ...options, agent: agents[pool], signal });
      const code = response.statusCode ?? 0;
      if (call.onWarning) for (const text of warningsOf(response)) call.onWarning(text);
      if (code < 300) return response;
      const error = new ApiError(`${call.method} ${call.path}`, code, parseStatus(await readText(response)));
      if (code === 401 && attempt === 1) {
        this.#loadedAt = Number.NEGATIVE_INFINITY;
        continue;
      }
      const waitMs = retryAfterMs(response, error);
      if (waitMs === undefined || attempt === maxAttempts) throw error;
      await delay(this.#clock, waitMs, signal);
    }
  }

  #send(call: ApiRequest, options: RequestOptions): Promise<IncomingMessage> {
    const body = call.body === undefined ? undefined : stringifyJson(call.body);
    const { hostname, port } = urlToHttpOptions(this.#server);
    const headers = {
      accept: "application/json",
      "user-agent": this.#userAgent,
      ...(body !== undefined && { "content-type": "application/json", "content-length": Buffer.byteLength(body) }),
      ...merged(options.headers as OutgoingHttpHeaders, call.headers),
    };
    const path = this.#server.pathname.replace(/\/$/, "") + call.path + queryString(call.query);
    return new Promise((resolve, reject) => {
      let answered = false;
      const outgoing = request({ ...options, hostname, port, path, method: call.method, headers }, (response) => {
        answered = true;
        resolve(response);
      });
      // Nothing is written before `end`, and the wait for a socket or its handshake can be long.
      const send = (): void => {
        if (this.#maySend()) outgoing.end(body);
        else outgoing.destroy(new Error(`${call.method} ${call.path}: not sent, as this process no longer leads`));
      };
      outgoing.once("socket", (socket) => {
        if (isSecured(socket as TLSSocket)) send();
        else socket.once("secureConnect", send);
        // TCP probes find a dead peer long before a quiet watch would be given up.
        if (!outgoing.reusedSocket) socket.setKeepAlive(true, 30_000);
      });
      outgoing.on("error", (error: NodeJS.ErrnoException) => {
        if (answered) return;
        // The server may close an idle connection just as we reuse it. Writes carry preconditions, so they can be resent.
        if (outgoing.reusedSocket && error.code === "ECONNRESET") resolve(this.#send(call, options));
        else reject(error);
      });
    });
  }

  async #connect(): Promise<Connection> {
    if (this.#connection && this.#clock.elapsed() - this.#loadedAt < credentialsMaxAgeMs) return this.#connection;
    this.#loading ??= this.#load().finally(() => {
      this.#loading = undefined;
    });
    return this.#loading;
  }

  async #load(): Promise<Connection> {
    const { ca, cert, key, pfx, agent: proxy, ...options } = await this.#credentials.load();
    const tlsKey = JSON.stringify([ca, cert, key, pfx]);
    const { allowPartialTrustChain } = options;
    let agents = this.#connection?.agents;
    if (proxy instanceof HttpAgent) {
      agents = { requests: proxy, watches: proxy };
      Object.assign(options, { ca, cert, key, pfx });
    } else if (!agents || tlsKey !== this.#connection?.tlsKey) {
      // One context for all sockets: building one per connection costs milliseconds and native memory.
      const secureContext = createSecureContext({ ca, cert, key, pfx, allowPartialTrustChain });
      agents = {
        requests: new Agent({ secureContext, keepAlive: true, maxSockets: 32, timeout: 60_000 }),
        watches: new Agent({ secureContext }),
      };
    }
    this.#connection = { options, agents, tlsKey };
    this.#loadedAt = this.#clock.elapsed();
    return this.#connection;
  }
}

/** A request that impersonates a user must not lend it the groups of the one that the kubeconfig impersonates. */
function merged(usual: OutgoingHttpHeaders = {}, own: OutgoingHttpHeaders = {}): OutgoingHttpHeaders {
  if (!own["impersonate-user"]) return { ...usual, ...own };
  return { ...Object.fromEntries(Object.entries(usual).filter(([name]) => !name.startsWith("Impersonate-"))), ...own };
}

/** One of the two is set when the handshake ends. */
function isSecured(socket: TLSSocket): boolean {
  return socket.authorized || Boolean(socket.authorizationError);
}

function queryString(query: ApiRequest["query"] = {}): string {
  const given = Object.entries(query).filter((entry): entry is [string, string] => entry[1] !== undefined);
  return given.length > 0 ? `?${new URLSearchParams(given).toString()}` : "";
}

function readText(response: IncomingMessage): Promise<string> {
  return new Promise((resolve, reject) => {
    const chunks: Buffer[] = [];
    response.on("data", (chunk: Buffer) => chunks.push(chunk));
    response.on("end", () => resolve(Buffer.concat(chunks).toString()));
    response.on("error", reject);
  });
}

/** Each has the form `299 - "text"`. Node reads a header as Latin-1, and the API server writes UTF-8. */
function warningsOf(response: IncomingMessage): string[] {
  const header = Buffer.from(response.headers.warning ?? "", "latin1").toString();
  return [...header.matchAll(/299 \S+ "((?:[^"\\]|\\.)*)"/g)].map(([, text = ""]) => text.replace(/\\(.)/g, "$1"));
}

function parseStatus(text: string): FailureStatus {
  try {
    return (JSON.parse(text) as FailureStatus | null) ?? {};
  } catch {
    return {};
  }
}

function retryAfterMs(response: IncomingMessage, error: ApiError): number | undefined {
  // A 429 with causes is a verdict, such as a disruption budget's, and not throttling.
  if ((error.code !== 429 && error.code < 500) || error.causes.length > 0) return undefined;
  const seconds = Number(response.headers["retry-after"]);
  return seconds >= 0 ? seconds * 1000 : undefined;
}
