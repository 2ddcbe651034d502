import { Agent as HttpAgent, request as httpRequest, type IncomingMessage } from "node:http";
import { Agent as HttpsAgent, request as httpsRequest } from "node:https";
import { pipeline } from "node:stream/promises";
import type { TLSSocket } from "node:tls";
import { messageOf } from "../../kube/log.ts";
import type { Scope } from "../../kube/scope.ts";
import { lockOwnerHeader } from "../../proto/backup.ts";
import type { SignedRequest, SignRequest } from "../../proto/generated/backup.ts";
import { elementOf, parsePage } from "../../proto/s3-xml.ts";
import { JobError } from "./job-error.ts";
import { type HubAccess, Signer } from "./signer.ts";

export type FileType = SignRequest["type"];
type Body = AsyncIterable<Buffer> | Iterable<Buffer>;

interface Request extends Pick<SignRequest, "action" | "type"> {
  file?: string;
  range?: string;
  continuationToken?: string;
  sizeBytes?: number;
}

export interface StoreOptions {
  hub: HubAccess;
  /** On whose behalf the hub is asked. */
  item: Pick<SignRequest, "kind" | "name" | "repository">;
  /** How long the hub or the store may fail to answer. */
  patienceMs: number;
  /** Told when that begins, and with undefined when it has passed. */
  onTrouble(trouble: JobError | undefined): void;
}

/** The store failed a write whose body cannot be read again, and the writer should repeat it. */
export class RepeatWrite extends Error {}

const methods = { Stat: "HEAD", Read: "GET", List: "GET", Write: "PUT", Remove: "DELETE" } as const;
/** Beside success, the statuses that answer a request. 412 says that the file is there already. */
const answers = { Stat: [404], Read: [404, 416], List: [], Write: [412], Remove: [404] } as Record<string, number[]>;
const silenceMs = 120_000;
const reuseMs = 50_000;
const maxPageLength = 4 * 2 ** 20;

async function textOf(response: IncomingMessage): Promise<string> {
  let text = "";
  try {
    for await (const chunk of response.setEncoding("utf8")) {
      text += chunk;
      if (text.length > maxPageLength) break;
    }
  } catch {
    // What came is judged as it is.
  }
  return text;
}

/** Only the error's code is taken, since the rest of the document can repeat the signature. */
async function failureOf(response: IncomingMessage, what: string): Promise<JobError> {
  const { statusCode = 0 } = response;
  const code = /^\w{1,64}$/.exec(elementOf(await textOf(response), "Code") ?? "")?.[0];
  const mayPass = [408, 409, 429, 500, 502, 503, 504].includes(statusCode) || code === "RequestTimeout";
  const message = `${what} with ${statusCode}${code ? ` ${code}` : ""}`;
  return new JobError(mayPass ? "StoreUnavailable" : "StoreRefused", message);
}

/** One repository in an S3 store, reached with requests that the hub signs. It waits out short failures of both. */
export class Store {
  readonly #scope: Scope;
  readonly #options: StoreOptions;
  readonly #signer: Signer;
  readonly #agents = { http: new HttpAgent({ keepAlive: true }), https: new HttpsAgent({ keepAlive: true }) };
  /** A device is read blob by blob, many from one file. */
  readonly #signedReads = new Map<string, { signed: SignedRequest; at: number }>();
  /** By action and type, so that a lock that is refreshed does not hide data that is never taken. */
  readonly #failingSince = new Map<string, number>();

  constructor(scope: Scope, options: StoreOptions) {
    this.#scope = scope;
    this.#options = options;
    this.#signer = new Signer(options.hub);
    scope.defer(() => {
      this.#signer.close();
      for (const agent of Object.values(this.#agents)) agent.destroy();
    });
  }

  /** The caller must read the answer to its end, or destroy it. */
  fetch(request: Request & { action: "Stat" | "Read" | "Remove" }): Promise<IncomingMessage> {
    return this.#patiently(request, async () => this.#exchange(request, await this.#sign(request)));
  }

  /**
   * The body of a file that was fetched. restic repeats a read that is cut short, but in the end takes the file for
   * damaged. So that must become the store's failure before then.
   */
  async *bodyOf(file: string, answer: IncomingMessage): AsyncGenerator<Buffer> {
    const key = `Body ${file}`;
    try {
      yield* answer;
      this.#notePassed(key);
    } catch (error) {
      this.#noteFailure(
        key,
        new JobError("StoreUnavailable", `a download from the store was cut: ${messageOf(error)}`),
      );
      throw error;
    }
  }

  async write(type: FileType, file: string, content: Buffer | { sizeBytes: number; body: Body }): Promise<void> {
    const isWhole = Buffer.isBuffer(content);
    const { sizeBytes, body } = isWhole ? { sizeBytes: content.length, body: [content] } : content;
    const request = { action: "Write", type, file, sizeBytes } as const;
    let isSpent = false;
    await this.#patiently(request, async () => {
      if (isSpent) throw new RepeatWrite();
      const signed = await this.#sign(request);
      isSpent = !isWhole;
      (await this.#exchange(request, signed, body)).resume();
    });
  }

  async *list(type: FileType): AsyncGenerator<{ name: string; size: number }> {
    for (let continuationToken: string | undefined = ""; continuationToken !== undefined; ) {
      const request: Request = { action: "List", type, continuationToken };
      const page = await this.#patiently(request, async () => {
        const answer = await this.#exchange(request, await this.#sign(request));
        const whole = parsePage(await textOf(answer), request.continuationToken);
        if (!whole) throw new JobError("StoreUnavailable", "the store's answer is not a whole listing");
        return whole;
      });
      for (const { key, sizeBytes } of page.objects) {
        const name = /\/([0-9a-f]{64})$/.exec(key)?.[1];
        if (name) yield { name, size: sizeBytes };
      }
      continuationToken = page.next;
    }
  }

  /** Removes the locks that bear this node's mark. No restic of this node may be running in the repository. */
  async removeLocksOf(owner: string): Promise<void> {
    for await (const { name: file } of this.list("locks")) {
      const { headers } = (await this.fetch({ action: "Stat", type: "locks", file })).resume();
      if (headers[lockOwnerHeader] === owner) (await this.fetch({ action: "Remove", type: "locks", file })).resume();
    }
  }

  #notePassed(key: string): void {
    if (this.#failingSince.delete(key) && this.#failingSince.size === 0) this.#options.onTrouble(undefined);
  }

  /** Throws it once it has lasted too long. */
  #noteFailure(key: string, failure: JobError): void {
    this.#scope.signal.throwIfAborted();
    const now = this.#scope.clock.elapsed();
    const since = this.#failingSince.get(key) ?? now;
    if (now - since >= this.#options.patienceMs) throw failure;
    this.#failingSince.set(key, since);
    this.#options.onTrouble(failure);
  }

  async #patiently<T>({ action, type }: Request, attempt: () => Promise<T>): Promise<T> {
    const key = `${action} ${type}`;
    const result = await this.#scope.retry({ baseMs: 200, maxMs: 5000 }, attempt, (error) => {
      if (!(error instanceof JobError) || error.reason === "StoreRefused") throw error;
      this.#noteFailure(key, error);
    });
    this.#notePassed(key);
    return result;
  }

  async #sign({ action, type, file = "", sizeBytes = 0, continuationToken = "" }: Request): Promise<SignedRequest> {
    const at = this.#scope.clock.elapsed();
    const key = `${action} ${type}/${file}`;
    const known = this.#signedReads.get(key);
    if (known && at - known.at < reuseMs) return known.signed;
    const request = { ...this.#options.item, action, type, file, sizeBytes: String(sizeBytes), continuationToken };
    const signed = await this.#signer.sign(request, this.#scope.signal);
    if (!/^https?:/.test(signed.url) || !URL.canParse(signed.url))
      throw new JobError("StoreRefused", "what the hub signed is not a URL");
    if (this.#signedReads.size >= 64) this.#signedReads.clear();
    if (action === "Read") this.#signedReads.set(key, { signed, at });
    return signed;
  }

  async #exchange(request: Request, signed: SignedRequest, body?: Body): Promise<IncomingMessage> {
    const response = await this.#send(request, signed, body);
    const { statusCode = 0 } = response;
    if ((statusCode >= 200 && statusCode < 300) || answers[request.action]?.includes(statusCode)) return response;
    const what = `${request.action} of ${request.type}`.toLowerCase();
    throw await failureOf(response, `the store at ${new URL(signed.url).origin} answered a ${what}`);
  }

  #send({ action, range, sizeBytes }: Request, signed: SignedRequest, body?: Body): Promise<IncomingMessage> {
    const url = new URL(signed.url);
    const headers = { ...signed.headers, ...(range && { range }), ...(body && { "content-length": sizeBytes }) };
    const options = { method: methods[action], headers, signal: this.#scope.signal, timeout: silenceMs };
    const tls = { ca: signed.caBundle || undefined, allowPartialTrustChain: true, rejectUnauthorized: true };
    const sent =
      url.protocol === "https:"
        ? httpsRequest(url, { ...options, ...tls, agent: this.#agents.https })
        : httpRequest(url, { ...options, agent: this.#agents.http });
    return new Promise((resolve, reject) => {
      const fail = ({ message, code }: NodeJS.ErrnoException): void => {
        const isUntrusted = Boolean((sent.socket as TLSSocket | null)?.authorizationError);
        const why = message || code;
        if (isUntrusted)
          reject(new JobError("StoreRefused", `the certificate of ${url.origin} is not trusted: ${why}`));
        else reject(new JobError("StoreUnavailable", `the connection to the store at ${url.origin} failed: ${why}`));
      };
      sent.on("error", fail).on("response", resolve);
      sent.on("timeout", () => sent.destroy(new Error(`it was silent for ${silenceMs / 1000}s`)));
      if (body) pipeline(body, sent).catch(fail);
      else sent.end();
    });
  }
}
