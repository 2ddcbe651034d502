import { readFile } from "node:fs/promises";
import { type Client, Metadata, type MethodDefinition, type ServiceError, status } from "@grpc/grpc-js";
import { messageOf } from "../../kube/log.ts";
import { loadBackupService } from "../../proto/backup.ts";
import { checkedToken, openChannel } from "../../proto/channel.ts";
import type { SignedRequest, SignRequest } from "../../proto/generated/backup.ts";
import { JobError } from "./job-error.ts";

export interface HubAccess {
  hubAddress: string;
  hubCaFile: string;
  hubTokenFile: string;
}

const deadlineMs = 10_000;
const refusals: unknown[] = [status.PERMISSION_DENIED, status.INVALID_ARGUMENT, status.UNIMPLEMENTED];

let method: MethodDefinition<SignRequest, SignedRequest> | undefined;

/** Has the hub sign requests to a store. Each job has its own, so that no connection stays open at rest. */
export class Signer {
  readonly #access: HubAccess;
  #client: Client | undefined;

  constructor(access: HubAccess) {
    this.#access = access;
  }

  /** Asks once. It throws StoreRefused if asking again is of no use, and otherwise HubUnavailable. */
  async sign(request: SignRequest, signal: AbortSignal): Promise<SignedRequest> {
    let client: Client | undefined;
    try {
      const { hubAddress, hubCaFile, hubTokenFile } = this.#access;
      const token = checkedToken(await readFile(hubTokenFile, "utf8"), hubTokenFile);
      const ca = await readFile(hubCaFile);
      signal.throwIfAborted();
      this.#client ??= openChannel(hubAddress, ca);
      client = this.#client;
      return await call(client, request, token, signal);
    } catch (error) {
      signal.throwIfAborted();
      const { code, details = messageOf(error) } = error as Partial<ServiceError>;
      if (refusals.includes(code)) throw new JobError("StoreRefused", `the hub refused to sign a request: ${details}`);
      // The connection may lead to a replica that no longer leads.
      if (client === this.#client) this.close();
      throw new JobError(
        "HubUnavailable",
        `the hub, which signs each request to the store, gives no answer: ${details}`,
      );
    }
  }

  close(): void {
    this.#client?.close();
    this.#client = undefined;
  }
}

function call(client: Client, request: SignRequest, token: string, signal: AbortSignal): Promise<SignedRequest> {
  method ??= loadBackupService().Sign as MethodDefinition<SignRequest, SignedRequest>;
  const { path, requestSerialize, responseDeserialize } = method;
  const metadata = new Metadata();
  metadata.set("authorization", `Bearer ${token}`);
  const options = { deadline: Date.now() + deadlineMs };
  return new Promise((resolve, reject) => {
    const cancel = (): void => running.cancel();
    const done = (error: ServiceError | null, answer?: SignedRequest): void => {
      signal.removeEventListener("abort", cancel);
      if (answer) resolve(answer);
      else reject(error);
    };
    const running = client.makeUnaryRequest(
      path,
      requestSerialize,
      responseDeserialize,
      request,
      metadata,
      options,
      done,
    );
    signal.addEventListener("abort", cancel);
  });
}
