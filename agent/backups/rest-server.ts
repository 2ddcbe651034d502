import { once } from "node:events";
import { createServer, type IncomingMessage, type ServerResponse } from "node:http";
import { buffer } from "node:stream/consumers";
import { pipeline } from "node:stream/promises";
import type { Scope } from "../../kube/scope.ts";
import type { Bandwidth } from "../bandwidth.ts";
import { JobError } from "./job-error.ts";
import { type FileType, RepeatWrite, type Store } from "./store.ts";

const pathPattern = /^\/(?:config|(keys|locks|snapshots|index|data)\/([0-9a-f]{64})?)$/;
const listingType = "application/vnd.x.restic.rest.v2";

interface Exchange {
  request: IncomingMessage;
  response: ServerResponse;
  type: FileType;
  file: string;
}

/**
 * Speaks restic's REST protocol on a unix socket, and passes each request on to the store.
 *
 * restic writes its snapshot last, and does so even if it could not read everything. That one file is kept here until
 * `commit`, so every snapshot in a store is whole. The lock stays until then too, or a prune could take the data.
 */
export class RestServer {
  readonly #scope: Scope;
  readonly #store: Store;
  readonly #bandwidth: Bandwidth;
  readonly #failed = new AbortController();
  #snapshot: { id: string; content: Buffer } | undefined;

  constructor(scope: Scope, store: Store, bandwidth: Bandwidth) {
    this.#scope = scope;
    this.#store = store;
    this.#bandwidth = bandwidth;
  }

  /** Aborts, with a JobError, when the store cannot be used. restic would try on for minutes, and not know the cause. */
  get failed(): AbortSignal {
    return this.#failed.signal;
  }

  /** Gives the repository's address for restic. It serves until the scope ends. */
  async listen(socketPath: string): Promise<string> {
    // An upload lasts as long as the bandwidth and the hub make it.
    const server = createServer({ requestTimeout: 0, keepAliveTimeout: 0 }, (request, response) => {
      this.#serve(request, response).catch((error: unknown) => {
        if (error instanceof JobError) this.#failed.abort(error);
        else if (error instanceof RepeatWrite) response.writeHead(503, { connection: "close" }).end();
        else response.destroy();
      });
    });
    this.#scope.defer(() => server.close().closeAllConnections());
    await once(server.listen(socketPath), "listening");
    return `rest:http+unix://${socketPath}:/`;
  }

  async commit(snapshotId: string): Promise<void> {
    if (this.#snapshot?.id !== snapshotId)
      throw new JobError("ResticFailed", `restic did not write the snapshot ${snapshotId} that it reported`);
    await this.#store.write("snapshots", snapshotId, this.#snapshot.content);
  }

  async #serve(request: IncomingMessage, response: ServerResponse): Promise<void> {
    const match = pathPattern.exec(request.url ?? "");
    if (!match) return void response.writeHead(404).end();
    const exchange = { request, response, type: (match[1] ?? "config") as FileType, file: match[2] ?? "" };
    if (request.method === "POST") return this.#write(exchange);
    if (request.method === "DELETE") return this.#remove(exchange);
    return match[1] && !match[2] ? this.#list(exchange) : this.#read(exchange);
  }

  /** A lock must be refreshed in time, however busy the line is. */
  #paced(type: FileType, chunks: AsyncIterable<Buffer>): AsyncIterable<Buffer> {
    return type === "locks" ? chunks : this.#bandwidth.paced(this.#scope, chunks);
  }

  async #list({ response, type }: Exchange): Promise<void> {
    const files = [];
    for await (const file of this.#store.list(type)) files.push(file);
    response.writeHead(200, { "content-type": listingType }).end(JSON.stringify(files));
  }

  async #read({ request, response, type, file }: Exchange): Promise<void> {
    const action = request.method === "HEAD" ? "Stat" : "Read";
    const answer = await this.#store.fetch({ action, type, file, range: request.headers.range });
    const length = answer.headers["content-length"];
    response.writeHead(answer.statusCode ?? 502, length === undefined ? {} : { "content-length": length });
    await pipeline(this.#paced(type, this.#store.bodyOf(file, answer)), response).finally(() => answer.destroy());
  }

  async #write({ request, response, type, file }: Exchange): Promise<void> {
    if (type === "snapshots") {
      this.#snapshot = { id: file, content: await buffer(request) };
    } else {
      const body = this.#paced(type, request.iterator({ destroyOnReturn: false }));
      await this.#store.write(type, file, { sizeBytes: Number(request.headers["content-length"]), body });
    }
    response.end();
  }

  /** restic also tries to remove a file whose upload failed, and minds no refusal. */
  async #remove({ response, type, file }: Exchange): Promise<void> {
    if (type !== "locks") return void response.writeHead(403).end();
    if (!this.#snapshot) (await this.#store.fetch({ action: "Remove", type, file })).resume();
    response.end();
  }
}
