import { Agent as HttpAgent, type OutgoingHttpHeaders, validateHeaderValue } from "node:http";
import { finished, type Readable } from "node:stream";
import { createSecureContext } from "node:tls";
import { urlToHttpOptions } from "node:url";
import { parseJson, stringifyJson } from "../api/json.ts";
import { ApiError, type FailureStatus } from "./api-error.ts";
import { type Clock, delay } from "./clock.ts";
import type { Credentials } from "./credentials.ts";
import { Http1Pool } from "./http1-pool.ts";
import { Http2Pool, type Target } from "./http2-pool.ts";
import type { Answer, Outgoing, Pool } from "./pool.ts";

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

/** What the credentials gave when they were last read. */
interface Access {
  headers: OutgoingHttpHeaders;
  pool: Pool;
  tlsKey: string;
}

const credentialsMaxAgeMs = 60_000;
const maxAttempts = 8;

/** HTTPS to the API server on shared connections, with deadlines, Retry-After and credential refresh. */
export class Transport {
  readonly #credentials: Credentials;
  readonly #clock: Clock;
  readonly #userAgent: string;
  readonly #server: URL;
  readonly #maySend: () => boolean;
  #access: Access | undefined;
  #loading: Promise<Access> | undefined;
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
      return parseJson(await readText(await this.#open(call, false, attempt.signal)));
    } catch (error) {
      throw attempt.signal.aborted ? attempt.signal.reason : error;
    } finally {
      cancelDeadline();
      signal.removeEventListener("abort", abort);
    }
  }

  /** Yields each line of a long response. The caller sets the deadline, through the signal. */
  async *lines(call: ApiRequest, signal: AbortSignal): AsyncGenerator<string> {
    const body = await this.#open(call, true, signal);
    let partial = "";
    for await (const chunk of body.setEncoding("utf8")) {
      const lines = (chunk as string).split("\n");
      lines[0] = partial + lines[0];
      partial = lines.pop() ?? "";
      yield* lines;
    }
  }

  close(): void {
    this.#access?.pool.close();
  }

  async #open(call: ApiRequest, isLong: boolean, signal: AbortSignal): Promise<Readable> {
    for (let attempt = 1; ; attempt++) {
      const { headers, pool } = await this.#currentAccess();
      const answer = await pool.send({ ...this.#encode(call, headers), isLong, signal });
      if (call.onWarning) for (const text of warningsOf(answer)) call.onWarning(text);
      if (answer.code < 300) return answer.body;
      const error = new ApiError(`${call.method} ${call.path}`, answer.code, parseStatus(await readText(answer.body)));
      if (answer.code === 401 && attempt === 1) {
        this.#loadedAt = Number.NEGATIVE_INFINITY;
        continue;
      }
      const waitMs = retryAfterMs(answer, error);
      if (waitMs === undefined || attempt === maxAttempts) throw error;
      await delay(this.#clock, waitMs, signal);
    }
  }

  #encode(call: ApiRequest, usual: OutgoingHttpHeaders): Omit<Outgoing, "isLong" | "signal"> {
    const { method } = call;
    const body = call.body === undefined ? undefined : stringifyJson(call.body);
    const headers = {
      accept: "application/json",
      "user-agent": this.#userAgent,
      ...(body !== undefined && { "content-type": "application/json", "content-length": Buffer.byteLength(body) }),
      ...merged(usual, checked(call.headers)),
    };
    const path = this.#server.pathname.replace(/\/$/, "") + call.path + queryString(call.query);
    const veto = (): Error | undefined =>
      this.#maySend() ? undefined : new Error(`${method} ${call.path}: not sent, as this process no longer leads`);
    return { method, path, headers, body, veto };
  }

  async #currentAccess(): Promise<Access> {
    if (this.#access && this.#clock.elapsed() - this.#loadedAt < credentialsMaxAgeMs) return this.#access;
    this.#loading ??= this.#load().finally(() => {
      this.#loading = undefined;
    });
    return this.#loading;
  }

  /** A new certificate gets new connections. The old ones close when their last request has ended. */
  async #load(): Promise<Access> {
    const { headers, auth, agent: proxy, ...tls } = await this.#credentials.load();
    const { ca, cert, key, pfx, allowPartialTrustChain, ...checks } = tls;
    const { hostname, port = 443 } = urlToHttpOptions(this.#server);
    const address = { host: hostname ?? "", port: Number(port) };
    const tlsKey = JSON.stringify(tls);
    let pool = this.#access?.pool;
    if (proxy instanceof HttpAgent) {
      pool = new Http1Pool({ ...tls, ...address }, proxy);
    } else if (!pool || tlsKey !== this.#access?.tlsKey) {
      // One context for all sockets: building one per connection costs milliseconds and native memory.
      const secureContext = createSecureContext({ ca, cert, key, pfx, allowPartialTrustChain });
      pool = new Http2Pool(this.#server, { ...(checks as Target), ...address, secureContext });
    }
    const basic = auth && { authorization: `Basic ${Buffer.from(auth).toString("base64")}` };
    this.#access = { headers: { ...basic, ...checked(headers as OutgoingHttpHeaders) }, pool, tlsKey };
    this.#loadedAt = this.#clock.elapsed();
    return this.#access;
  }
}

/** With names in lower case. Node's HTTP/2 client would let a control character in a value through. */
function checked(headers: OutgoingHttpHeaders = {}): OutgoingHttpHeaders {
  for (const [name, value] of Object.entries(headers)) validateHeaderValue(name, String(value));
  return Object.fromEntries(Object.entries(headers).map(([name, value]) => [name.toLowerCase(), value]));
}

/** A request that impersonates a user must not lend it the groups of the one that the kubeconfig impersonates. */
function merged(usual: OutgoingHttpHeaders, own: OutgoingHttpHeaders): OutgoingHttpHeaders {
  if (!own["impersonate-user"]) return { ...usual, ...own };
  return { ...Object.fromEntries(Object.entries(usual).filter(([name]) => !name.startsWith("impersonate-"))), ...own };
}

function queryString(query: ApiRequest["query"] = {}): string {
  const given = Object.entries(query).filter((entry): entry is [string, string] => entry[1] !== undefined);
  return given.length > 0 ? `?${new URLSearchParams(given).toString()}` : "";
}

function readText(body: Readable): Promise<string> {
  return new Promise((resolve, reject) => {
    const chunks: Buffer[] = [];
    body.on("data", (chunk: Buffer) => chunks.push(chunk));
    finished(body, (error) => (error ? reject(error) : resolve(Buffer.concat(chunks).toString())));
  });
}

/** Each has the form `299 - "text"`. Node reads a header as Latin-1, and the API server writes UTF-8. */
function warningsOf({ headers }: Answer): string[] {
  const header = Buffer.from(headers.warning ?? "", "latin1").toString();
  return [...header.matchAll(/299 \S+ "((?:[^"\\]|\\.)*)"/g)].map(([, text = ""]) => text.replace(/\\(.)/g, "$1"));
}

function parseStatus(text: string): FailureStatus {
  try {
    return (JSON.parse(text) as FailureStatus | null) ?? {};
  } catch {
    return {};
  }
}

/** Up to half as long again as was asked for, or all who were turned away together would come back together. */
function retryAfterMs({ headers }: Answer, error: ApiError): number | undefined {
  // A 429 with causes is a verdict, such as a disruption budget's, and not throttling.
  if ((error.code !== 429 && error.code < 500) || error.causes.length > 0) return undefined;
  const seconds = Number(headers["retry-after"]);
  return seconds >= 0 ? seconds * 1000 * (1 + Math.random() / 2) : undefined;
}
