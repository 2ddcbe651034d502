import { spawn } from "node:child_process";
import { randomBytes } from "node:crypto";
import { once } from "node:events";
import { mkdir, readFile, rm, writeFile } from "node:fs/promises";
import { createServer, type IncomingMessage, type ServerResponse } from "node:http";
import type { AddressInfo } from "node:net";
import { createInterface } from "node:readline";
import { buffer } from "node:stream/consumers";
import { pipeline } from "node:stream/promises";
import { isResticId } from "../../api/backup-names.ts";
import type { Scope } from "../../kube/scope.ts";
import { lockOwnerHeader } from "../../proto/backup.ts";
import { fileKey, type OpenStore } from "./open-store.ts";
import { StoreError } from "./s3.ts";

/** restic could not do its job, for a cause other than the store's. */
export class ResticError extends Error {
  override readonly name = "ResticError";
  readonly reason: "OutOfMemory" | "RepositoryLocked" | "RepositoryUnusable" | "ResticFailed";

  constructor(reason: ResticError["reason"], message: string) {
    super(message);
    this.reason = reason;
  }
}

export interface RepositoryAccess {
  store: OpenStore;
  repository: string;
  /** Goes on its locks. */
  owner: string;
  /** Emptied before and after each run, so only one at a time may use it. */
  scratchDir: string;
  /** Snapshots that no listing may lack while the store has them. Each listing adds to it. */
  snapshots: Set<string>;
  onDataRead?: (bytes: number) => void;
  /** Given each line of restic's standard error. */
  onComplaint?: (line: string) => void;
}

export interface ResticResult {
  exitCode: number;
  /** The end of what it wrote to standard error. */
  errors: string;
}

const maxResidentMiB = 1024;
/** Few connections and small packs keep its temporary files within the 64 MiB of a pod's /dev/shm. */
const commonFlags = ["--no-cache", "--pack-size=8", "--option=rest.connections=2"];
const restTypes = /^\/(config|keys|locks|snapshots|index|data)\/?([0-9a-f]{64})?$/;

/** restic would take a listing that lacks snapshots at its word, and prune their data. This one throws instead. */
export async function listFiles(
  { store, repository, snapshots }: Pick<RepositoryAccess, "store" | "repository" | "snapshots">,
  type: string,
): Promise<{ name: string; size: number }[]> {
  const files = (await store.bucket.list(fileKey(repository, type)))
    .map(({ key, sizeBytes }) => ({ name: key.slice(key.lastIndexOf("/") + 1), size: sizeBytes }))
    .filter(({ name }) => isResticId(name));
  // A store that lists nothing at all would pass for one that has lost these.
  if (files.length === 0 && ["keys", "index", "data"].includes(type) && snapshots.size > 0) {
    await listFiles({ store, repository, snapshots }, "snapshots");
  }
  if (type !== "snapshots") return files;
  const listed = new Set(files.map(({ name }) => name));
  for (const id of snapshots) {
    if (listed.has(id) || !(await store.bucket.head(fileKey(repository, type, id)))) continue;
    throw new StoreError("StoreFailing", `${store.spec.s3.endpoint} left snapshots out of a listing of ${repository}`);
  }
  for (const id of listed) snapshots.add(id);
  return files;
}

/** restic's REST back end over the bucket. An error of the store ends the run, so that no outage passes for damage. */
class Gateway {
  readonly #access: RepositoryAccess;

  constructor(access: RepositoryAccess) {
    this.#access = access;
  }

  async serve(request: IncomingMessage, response: ServerResponse): Promise<void> {
    const [, type, name] = restTypes.exec(request.url ?? "") ?? [];
    // That is the call which makes a repository's folders, and a bucket has none.
    if (!type) return void response.writeHead(request.method === "POST" ? 200 : 404).end();
    if (!name && type !== "config") {
      const files = JSON.stringify(await listFiles(this.#access, type));
      return void response.writeHead(200, { "content-type": "application/vnd.x.restic.rest.v2" }).end(files);
    }
    const key = fileKey(this.#access.repository, type, name);
    if (request.method === "GET" || request.method === "HEAD") return this.#read(key, type, request, response);
    return this.#change(key, type, request, response);
  }

  async #change(key: string, type: string, request: IncomingMessage, response: ServerResponse): Promise<void> {
    if (this.#access.store.spec.readOnly)
      throw new ResticError("ResticFailed", "restic tried to change a read-only store");
    if (request.method === "DELETE") await this.#access.store.bucket.remove(key);
    else await this.#write(key, type, await buffer(request));
    response.end();
  }

  async #read(key: string, type: string, request: IncomingMessage, response: ServerResponse): Promise<void> {
    const { store, onDataRead } = this.#access;
    const { range } = request.headers;
    const method = request.method === "HEAD" ? "HEAD" : "GET";
    const answer = await store.bucket.send({ method, key, headers: range ? { range } : {} }).catch((error: unknown) => {
      // The file is shorter than its index says, which is damage and no outage.
      if (error instanceof StoreError && error.httpStatus === 416) return 416 as const;
      throw error;
    });
    if (!answer || answer === 416) return void response.writeHead(answer ?? 404).end();
    const length = answer.headers["content-length"];
    response.writeHead(answer.statusCode ?? 200, length === undefined ? {} : { "content-length": length });
    if (type === "data") answer.on("data", (chunk: Buffer) => onDataRead?.(chunk.length));
    await pipeline(answer, response).catch((error: NodeJS.ErrnoException) => {
      // restic has hung up, as it does once it has met damage.
      if (error.code === "ERR_STREAM_PREMATURE_CLOSE") return;
      throw new StoreError("EndpointUnreachable", `the endpoint ${store.spec.s3.endpoint} broke off an answer`);
    });
  }

  async #write(key: string, type: string, body: Buffer): Promise<void> {
    const { store, owner } = this.#access;
    if (type !== "config") return store.bucket.put(key, body, type === "locks" ? { [lockOwnerHeader]: owner } : {});
    // A second config would make all that the repository holds unreadable.
    if (await store.bucket.putNew(key, body)) return;
    throw new StoreError("StoreFailing", `${store.spec.s3.endpoint} has ${key}, and had just said that it has not`);
  }
}

/** Gives the variables that lead restic to a gateway, which lasts as long as the scope. */
async function openGateway(scope: Scope, access: RepositoryAccess, fail: (error: unknown) => void): Promise<object> {
  const [gateway, password] = [new Gateway(access), randomBytes(24).toString("hex")];
  const authorization = `Basic ${Buffer.from(`hub:${password}`).toString("base64")}`;
  const server = createServer((request, response) => {
    if (request.headers.authorization === authorization) gateway.serve(request, response).catch(fail);
    else response.writeHead(401).end();
  });
  await once(server.listen(0, "127.0.0.1"), "listening");
  scope.defer(() => server.close().closeAllConnections());
  return {
    RESTIC_REPOSITORY: `rest:http://127.0.0.1:${(server.address() as AddressInfo).port}/`,
    RESTIC_REST_USERNAME: "hub",
    RESTIC_REST_PASSWORD: password,
  };
}

/** Go's own limit is only a wish. */
async function watchMemory(scope: Scope, pid: number | undefined, fail: (error: unknown) => void): Promise<void> {
  await writeFile(`/proc/${pid}/oom_score_adj`, "1000").catch(() => {});
  for (;;) {
    await scope.sleep(250);
    const status = await readFile(`/proc/${pid}/status`, "utf8").catch(() => "");
    if (Number(/^VmRSS:\s*(\d+)/m.exec(status)?.[1]) <= maxResidentMiB * 1024 || !status.includes("VmRSS")) continue;
    return fail(
      new ResticError("OutOfMemory", `restic needed more than the ${maxResidentMiB} MiB that it has in the hub`),
    );
  }
}

/** Runs restic on one repository, and kills it if the scope ends or the store fails. It never sees the credentials. */
export async function runRestic(
  parent: Scope,
  access: RepositoryAccess,
  args: string[],
  onLine: (line: string) => void = () => {},
): Promise<ResticResult> {
  const { store, repository, scratchDir } = access;
  const scope = parent.child();
  let failure: unknown;
  const fail = (error: unknown): void => {
    failure ??= error;
    scope.abort();
  };
  try {
    await rm(scratchDir, { recursive: true, force: true });
    await mkdir(scratchDir, { mode: 0o700 }).catch((error: Error) => {
      throw new ResticError(
        "ResticFailed",
        `the hub has no folder for restic; give it a writable TMPDIR: ${error.message}`,
      );
    });
    scope.defer(() => rm(scratchDir, { recursive: true, force: true }));
    const env = {
      ...(await openGateway(scope, access, fail)),
      PATH: process.env.PATH,
      TMPDIR: scratchDir,
      RESTIC_PASSWORD: store.passwordOf(repository),
      GOMAXPROCS: "1",
      GOMEMLIMIT: "256MiB",
    };
    const child = spawn("restic", [...commonFlags, ...args], {
      cwd: scratchDir,
      env,
      signal: scope.signal,
      killSignal: "SIGKILL",
    });
    child.on("error", (error: NodeJS.ErrnoException) => {
      if (error.name !== "AbortError")
        fail(new ResticError("ResticFailed", `the hub cannot run restic: ${error.message}`));
    });
    scope.spawn("restic's memory", () => watchMemory(scope, child.pid, fail));
    let errors = "";
    child.stderr.setEncoding("utf8").on("data", (text: string) => (errors = (errors + text).slice(-2000)));
    if (access.onComplaint) createInterface({ input: child.stderr }).on("line", access.onComplaint);
    createInterface({ input: child.stdout }).on("line", onLine);
    const exitCode = await new Promise<number | null>((resolve) => child.on("close", resolve));
    parent.signal.throwIfAborted();
    if (failure) throw failure;
    if (exitCode === null) throw new ResticError("OutOfMemory", "restic was killed, most likely for want of memory");
    return { exitCode, errors: errors.trim().replaceAll(/\s*\n\s*/g, "; ") };
  } finally {
    await scope.close();
  }
}

/** For an exit code other than 0. */
export function resticError(command: string, { exitCode, errors }: ResticResult): ResticError {
  const reason = ({ 10: "RepositoryUnusable", 11: "RepositoryLocked", 12: "RepositoryUnusable" } as const)[exitCode];
  return new ResticError(reason ?? "ResticFailed", `restic ${command} failed: ${errors.slice(-500)}`);
}
