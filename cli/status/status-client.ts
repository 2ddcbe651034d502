import { type Client, Metadata, type MethodDefinition, type ServiceError, status } from "@grpc/grpc-js";
import type { NodeMaintenance } from "../../api/kinds/node-maintenance.ts";
import { printable } from "../../api/printable.ts";
import { openChannel } from "../../proto/channel.ts";
import type { ForeignGroupList, MaintenancePlan, PlanRequest, WatchRequest } from "../../proto/generated/status.ts";
import { loadStatusService } from "../../proto/load.ts";
import {
  listMethodOf,
  type Page,
  type StatusItems,
  type StatusKind,
  type WatchResponse,
} from "../../proto/status-service.ts";
import type { HubAccess } from "../connection.ts";

const callTimeoutMs = 15_000;

/** A call that failed. */
export class HubError extends Error {
  readonly code: status;

  constructor(code: status, message: string) {
    super(message);
    this.code = code;
  }
}

/** The hub does not run the feature that was asked about. */
export class SwitchedOff extends HubError {}

function impersonationNote({ impersonated }: HubAccess, code: status): string {
  if (!impersonated || code !== status.PERMISSION_DENIED) return "";
  return `; the hub does not apply the kubeconfig's "as: ${printable(impersonated)}", so get that right yourself or give --token-file`;
}

function explained(access: HubAccess, { code, details }: ServiceError): Error {
  const { address, tunnel } = access;
  const hub = tunnel?.target ? `the hub in pod ${printable(tunnel.target.name)}` : `the hub at ${address}`;
  const cause = (code === status.UNAVAILABLE && tunnel?.problem) || details;
  const said = printable(cause.replace(/^No connection established\. Last error: |\.? Resolution note: $/g, ""));
  if (code === status.DEADLINE_EXCEEDED) {
    return new HubError(code, `${hub} gave no answer within ${callTimeoutMs / 1000} s`);
  }
  if (code === status.FAILED_PRECONDITION) return new SwitchedOff(code, said);
  if (code === status.UNAVAILABLE) return new HubError(code, `${hub} is unavailable: ${said}`);
  return new HubError(code, `${hub} refused: ${said}${impersonationNote(access, code)}`);
}

export class StatusClient {
  readonly #access: HubAccess;
  readonly #channel: Client;
  readonly #service = loadStatusService();

  constructor(access: HubAccess) {
    this.#access = access;
    this.#channel = openChannel(access.address, access.ca, { identity: access.identity, tunnelled: !!access.tunnel });
  }

  /** Reads all pages. */
  async list<Kind extends StatusKind>(kind: Kind, node = ""): Promise<StatusItems[Kind][]> {
    const items: StatusItems[Kind][] = [];
    for (let pageToken = ""; ; ) {
      const page: Page<StatusItems[Kind]> = await this.#call(listMethodOf(kind), { node, pageSize: 1000, pageToken });
      items.push(...page.items);
      pageToken = page.nextPageToken;
      if (!pageToken) return items;
    }
  }

  /** Fails as `list` would, at the cost of one item. */
  async probe(kind: StatusKind, node = ""): Promise<void> {
    await this.#call(listMethodOf(kind), { node, pageSize: 1 });
  }

  /** It ends only by throwing, or when the signal aborts. */
  async *watch(request: WatchRequest, signal: AbortSignal): AsyncGenerator<WatchResponse> {
    const { path, requestSerialize, responseDeserialize } = this.#service.Watch as MethodDefinition<object, object>;
    const call = this.#channel.makeServerStreamRequest(
      path,
      requestSerialize,
      responseDeserialize,
      request,
      this.#metadata(),
    );
    const cancel = (): void => call.cancel();
    // A cancelled call fails once more, when nobody reads it any longer.
    call.on("error", () => {});
    signal.addEventListener("abort", cancel);
    try {
      if (!signal.aborted) yield* call;
    } catch (error) {
      if (!signal.aborted) throw explained(this.#access, error as ServiceError);
    } finally {
      signal.removeEventListener("abort", cancel);
      cancel();
    }
  }

  planMaintenance(
    request: Pick<PlanRequest, "node" | "requestorId" | "urgent"> &
      Pick<NodeMaintenance["spec"], "drainSpec" | "waitForPodCompletion">,
  ): Promise<MaintenancePlan> {
    return this.#call("PlanMaintenance", request);
  }

  foreignGroups(node: string): Promise<ForeignGroupList> {
    return this.#call("ListForeignGroups", { node });
  }

  close(): void {
    this.#channel.close();
  }

  #metadata(): Metadata {
    const metadata = new Metadata();
    if (this.#access.token) metadata.set("authorization", `Bearer ${this.#access.token}`);
    return metadata;
  }

  #call<Response>(name: string, request: object): Promise<Response> {
    const { path, requestSerialize, responseDeserialize } = this.#service[name] as MethodDefinition<object, Response>;
    const metadata = this.#metadata();
    const options = { deadline: Date.now() + callTimeoutMs };
    return new Promise((resolve, reject) => {
      const answered = (error: ServiceError | null, response?: Response): void =>
        error ? reject(explained(this.#access, error)) : resolve(response as Response);
      this.#channel.makeUnaryRequest(path, requestSerialize, responseDeserialize, request, metadata, options, answered);
    });
  }
}

export async function withHub<T>(access: HubAccess, use: (hub: StatusClient) => Promise<T>): Promise<T> {
  const hub = new StatusClient(access);
  try {
    return await use(hub);
  } finally {
    hub.close();
  }
}
