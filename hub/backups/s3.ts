import { X509Certificate } from "node:crypto";
import { request as httpRequest, type IncomingMessage } from "node:http";
import { request as httpsRequest } from "node:https";
import { setTimeout as sleep } from "node:timers/promises";
import aws4 from "aws4";
import { secretKeys } from "../../api/backup-names.ts";
import type { BackupStoreSpec } from "../../api/kinds/backup-store.ts";
import { sha256 } from "../../api/names.ts";
import type { storeConditions } from "../../api/reasons/backups.ts";
import type { ReasonOf } from "../../api/reasons/reasons.ts";
import { messageOf } from "../../kube/log.ts";
import { elementOf, type Listed, pageQuery, parsePage } from "../../proto/s3-xml.ts";

type Trouble = Exclude<ReasonOf<typeof storeConditions.ready>, "Reachable">;

/** Why a store cannot be used. The message names the setting that is to blame, and holds no secret. */
export class StoreError extends Error {
  override readonly name = "StoreError";
  readonly reason: Trouble;
  /** Of the server's answer, if there was one. */
  readonly httpStatus: number | undefined;

  constructor(reason: Trouble, message: string, httpStatus?: number) {
    super(message);
    this.reason = reason;
    this.httpStatus = httpStatus;
  }
}

export interface S3Credentials {
  accessKeyId: string;
  secretAccessKey: string;
}

export type Headers = Record<string, string>;

export interface S3Request {
  method: "HEAD" | "GET" | "PUT" | "DELETE";
  /** Empty for the bucket itself. */
  key: string;
  query?: Record<string, string>;
  headers?: Headers;
  /** Of the body, in hex. Most servers refuse any other body. */
  sha256?: string;
  body?: Buffer;
}

const silenceMs = 30_000;
const attempts = 3;
/** A page of a listing has under 1 MiB, and all else that is read whole is smaller. */
const maxBodyBytes = 8 * 2 ** 20;

export function listRequest(prefix: string, cursor?: string): S3Request {
  return { method: "GET", key: "", query: pageQuery(prefix, cursor) };
}

function authoritiesOf(bundle: string | undefined): string | undefined {
  if (!bundle) return undefined;
  const pem = bundle.includes("-----BEGIN") ? bundle : Buffer.from(bundle, "base64").toString();
  try {
    if (new X509Certificate(pem).raw.length > 0) return pem;
  } catch {
    // Told below.
  }
  throw new StoreError("CertificateNotTrusted", "spec.s3.caBundle holds no certificate in PEM, or in base64 of PEM");
}

/** The few calls of S3 that backups need, by path-style addresses. Every failure is a `StoreError`. */
export class Bucket {
  readonly caBundle: string | undefined;
  /** The header by which a write replaces nothing. None, once the server has said that it does not know that one. */
  ifAbsent: Headers = { "if-none-match": "*" };
  readonly #s3: BackupStoreSpec["s3"];
  readonly #credentials: S3Credentials;
  readonly #signal: AbortSignal | undefined;

  constructor(s3: BackupStoreSpec["s3"], credentials: S3Credentials, signal?: AbortSignal) {
    this.caBundle = authoritiesOf(s3.caBundle);
    this.#s3 = s3;
    this.#credentials = credentials;
    this.#signal = signal;
  }

  /** Whoever has the answer can make this one request, for the 15 minutes that S3 allows. */
  sign({ method, key, query, headers, sha256: digest = sha256("") }: S3Request): { url: string; headers: Headers } {
    const { endpoint, bucket, region = "us-east-1" } = this.#s3;
    const { origin, host } = new URL(endpoint);
    const search = Object.entries(query ?? {}).map(([name, value]) => `${name}=${encodeURIComponent(value)}`);
    const objectPath = (key ? [bucket, ...key.split("/")] : [bucket]).map(encodeURIComponent).join("/");
    const path = `/${objectPath}${query ? `?${search.join("&")}` : ""}`;
    const request = {
      service: "s3",
      region,
      host,
      method,
      path,
      headers: { ...headers, "x-amz-content-sha256": digest },
    };
    const signed = Object.entries(aws4.sign(request, this.#credentials).headers ?? {})
      .map(([name, value]): [string, string] => [name.toLowerCase(), String(value)])
      .filter(([name]) => name !== "host");
    return { url: origin + path, headers: Object.fromEntries(signed) };
  }

  /** The caller reads the answer to its end. Undefined means that the server has no such object. */
  async send(request: S3Request): Promise<IncomingMessage | undefined> {
    for (let attempt = 1; ; attempt++) {
      try {
        return await this.#sendOnce(request);
      } catch (error) {
        this.#signal?.throwIfAborted();
        const failure = error instanceof StoreError ? error : this.#connectionError(error);
        const mayPass = (failure.httpStatus ?? 0) >= 500 || (error as NodeJS.ErrnoException).code === "ECONNRESET";
        if (!mayPass || attempt === attempts) throw failure;
        await sleep(200 * attempt);
      }
    }
  }

  /** The object's headers. */
  async head(key: string): Promise<IncomingMessage["headers"] | undefined> {
    return (await this.send({ method: "HEAD", key }))?.resume().headers;
  }

  async get(key: string): Promise<Buffer | undefined> {
    const response = await this.send({ method: "GET", key });
    return response && this.#bodyOf(response);
  }

  async put(key: string, body: Buffer, headers?: Headers): Promise<void> {
    const sized = { ...headers, "content-length": String(body.length) };
    (await this.send({ method: "PUT", key, headers: sized, body, sha256: sha256(body) }))?.resume();
  }

  /** Says whether it was written, as far as the server can tell that the object was not there. */
  async putNew(key: string, body: Buffer): Promise<boolean> {
    try {
      await this.put(key, body, this.ifAbsent);
    } catch (error) {
      const httpStatus = error instanceof StoreError && error.httpStatus;
      if (httpStatus === 412) return false;
      if (httpStatus !== 501) throw error;
      this.ifAbsent = {};
      await this.put(key, body);
    }
    return true;
  }

  async remove(key: string): Promise<void> {
    (await this.send({ method: "DELETE", key }))?.resume();
  }

  /** All pages, or an error. */
  async list(prefix: string): Promise<Listed[]> {
    const listed: Listed[] = [];
    let cursor: string | undefined;
    do {
      const response = await this.send(listRequest(prefix, cursor));
      const page = response && parsePage((await this.#bodyOf(response)).toString(), cursor);
      if (!page) throw this.#notS3("with no listing");
      listed.push(...page.objects);
      cursor = page.next;
    } while (cursor);
    return listed;
  }

  async #sendOnce(request: S3Request): Promise<IncomingMessage | undefined> {
    const { method, key, body } = request;
    const { url, headers } = this.sign(request);
    const response = await new Promise<IncomingMessage>((resolve, reject) => {
      const options = { method, headers, ca: this.caBundle, signal: this.#signal, timeout: silenceMs };
      const call = (url.startsWith("https:") ? httpsRequest : httpRequest)(url, options, resolve);
      call.on("error", reject);
      call.on("timeout", () => call.destroy(new Error(`it was silent for ${silenceMs / 1000} s`)));
      call.end(body);
    });
    const { statusCode = 0 } = response;
    if (statusCode >= 200 && statusCode < 300) return response;
    const xml = (await this.#bodyOf(response)).toString();
    const isAbsent = method === "HEAD" || (key !== "" && elementOf(xml, "Code") === "NoSuchKey");
    if (statusCode === 404 && isAbsent) return undefined;
    throw this.#answerError(request, response, xml);
  }

  async #bodyOf(response: IncomingMessage): Promise<Buffer> {
    const chunks: Buffer[] = [];
    let size = 0;
    try {
      for await (const chunk of response as AsyncIterable<Buffer>) {
        size += chunk.length;
        if (size > maxBodyBytes) break;
        chunks.push(chunk);
      }
    } catch (error) {
      throw this.#connectionError(error);
    }
    if (size > maxBodyBytes) throw this.#notS3("with far too much");
    return Buffer.concat(chunks);
  }

  #notS3(how: string, httpStatus?: number): StoreError {
    const message = `the endpoint ${this.#s3.endpoint} answers ${how}, which an S3 server would not; check spec.s3.endpoint`;
    return new StoreError("WrongEndpoint", message, httpStatus);
  }

  #connectionError(error: unknown): StoreError {
    const { endpoint, caBundle } = this.#s3;
    const { code = "" } = error as NodeJS.ErrnoException;
    if (/CERT|^UNABLE_TO_/.test(code)) {
      const advice = caBundle ? "check the CA in spec.s3.caBundle" : "if its CA is private, put it in spec.s3.caBundle";
      const message = `the certificate of the endpoint ${endpoint} is not trusted (${messageOf(error)}); ${advice}`;
      return new StoreError("CertificateNotTrusted", message);
    }
    if (code === "EPROTO" || code.startsWith("ERR_SSL")) return this.#notS3("without TLS");
    if (code.startsWith("HPE_")) return this.#notS3("in another protocol than HTTP");
    return new StoreError(
      "EndpointUnreachable",
      `the endpoint ${endpoint} cannot be reached: ${code || messageOf(error)}`,
    );
  }

  #answerError({ method, key }: S3Request, { statusCode = 0, headers }: IncomingMessage, xml: string): StoreError {
    const { endpoint, bucket } = this.#s3;
    const code = (elementOf(xml, "Code") ?? "").slice(0, 64);
    const misaddressed = this.#addressError(code, elementOf(xml, "Region") ?? headers["x-amz-bucket-region"]);
    if (misaddressed) return misaddressed;
    const verb = key === "" ? "list" : { HEAD: "read", GET: "read", PUT: "write to", DELETE: "delete from" }[method];
    if ([401, 403].includes(statusCode)) return new StoreError("AccessDenied", this.#denial(code, verb), statusCode);
    if (!code && statusCode < 500 && method !== "HEAD") return this.#notS3(`with HTTP ${statusCode}`, statusCode);
    const answer = `${statusCode} ${code}`.trim();
    return new StoreError(
      "StoreFailing",
      `${endpoint} answers ${answer} when asked to ${verb} the bucket ${bucket}`,
      statusCode,
    );
  }

  #addressError(code: string, itsRegion: string | string[] | undefined): StoreError | undefined {
    const { endpoint, bucket, region = "us-east-1" } = this.#s3;
    if (code === "NoSuchBucket" || code === "InvalidBucketName") {
      return new StoreError(
        "BucketNotFound",
        `the bucket ${bucket} does not exist at ${endpoint}; make it, or mend spec.s3.bucket`,
      );
    }
    if (code !== "AuthorizationHeaderMalformed" && code !== "PermanentRedirect") return undefined;
    const where = itsRegion ? `is in the region ${String(itsRegion).slice(0, 64)}` : "is in another region";
    return new StoreError(
      "WrongRegion",
      `the bucket ${bucket} ${where}, and is sought in ${region} at ${endpoint}; check spec.s3.region`,
    );
  }

  #denial(code: string, verb: string): string {
    const { endpoint, bucket } = this.#s3;
    const { accessKeyId, secretAccessKey } = secretKeys;
    if (code === "InvalidAccessKeyId") return `the credentials are wrong: ${endpoint} does not know the ${accessKeyId}`;
    if (code === "SignatureDoesNotMatch")
      return `the credentials are wrong: ${endpoint} refuses the ${secretAccessKey}`;
    if (code === "RequestTimeTooSkewed") return `the clock of ${endpoint} is too far from this machine's`;
    return `the credentials in ${accessKeyId} and ${secretAccessKey} may not ${verb} the bucket ${bucket} at ${endpoint}`;
  }
}
